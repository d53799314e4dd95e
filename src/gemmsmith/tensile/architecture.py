"""Tensile's names for a target, and which target a file is meant for."""

import re
from collections.abc import Collection
from typing import NamedTuple

from gemmsmith.devices import devices_of, target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import Target, find_target
from gemmsmith.tensile.document import Node

_PROTOTYPES = {"gfx940": "gfx942", "gfx941": "gfx942"}
"""Never sold, and LLVM has dropped them."""
_PREFERRED = (
    *("gfx942", "gfx90a", "gfx908", "gfx1100", "gfx1101", "gfx1102"),
    *("gfx1201", "gfx1200", "gfx1030"),
)
"""Those that marks speak of."""
_LATER = ("gfx950", "gfx1250")


class Schedule(NamedTuple):
    """How a logic file's header names its GPUs."""

    name: str
    devices: tuple[str, ...] = ("fallback",)


def _devices(*ids: str) -> tuple[str, ...]:
    return tuple(f"Device {each}" for each in ids)


_SCHEDULES = {
    "gfx908": Schedule("arcturus"),
    "gfx90a": Schedule("aldebaran"),
    "gfx942": Schedule("aquavanjaram", _devices("0049", "0050")),
    "gfx1010": Schedule("navi10"),
    "gfx1011": Schedule("navi12"),
    "gfx1012": Schedule("navi14"),
    "gfx1030": Schedule("navi21"),
    "gfx1100": Schedule("navi31"),
    "gfx1101": Schedule("navi32"),
    "gfx1102": Schedule("navi33"),
}


def schedule_for(target: Target) -> Schedule:
    return _SCHEDULES.get(target.name, Schedule(target.name))


def isa_of(target: Target) -> list[int]:
    digits = target.name.removeprefix("gfx")
    return [int(digits[:-2]), int(digits[-2], 16), int(digits[-1], 16)]


def named_arch(node: Node, compute_units: int | None = None) -> tuple[str, str]:
    """The architecture or device for a name in a file, and how that was decided."""
    name = re.split(r":|-strict$|v[0-9]$|\[", node.text().strip().lower())[0]
    try:
        target = target_of(_PROTOTYPES.get(name, name))
    except GemmsmithError:
        raise node.error(
            f"this file is for {name[:40]!r}, which is no target of gemmsmith's. Give --arch with "
            "one that `gemmsmith targets` lists."
        ) from None
    if name in _PROTOTYPES:
        return target.name, f"the file names {name}, a prototype of it"
    known = reversed(devices_of(target.name))
    by_size = {each.constants.compute_units: each.key for each in known}
    return by_size.get(compute_units or 0) or target.name, "the file names it"


def marked_arch(
    marks: Collection[str], file_name: str, wave32: bool, *, is_later: bool
) -> tuple[str, str]:
    """A test's marks list the architectures that it does not run on, of those known at its time.

    `is_later` says that the file is of a time that knew gfx950, as its marks may also show.
    """
    is_later |= any(mark.startswith(f"skip-{name}") for mark in marks for name in _LATER)
    known = (_PREFERRED[0], *_LATER, *_PREFERRED[1:]) if is_later else _PREFERRED
    lower = file_name.lower()
    hinted = [each for each in _LATER if each in lower]
    hinted += [each for each in (*_PREFERRED, *_LATER) if each[:5] in lower and each[3] == "1"]
    fitting = [each for each in known if not wave32 or 32 in find_target(each).wave_sizes]
    runs_on = {
        _PROTOTYPES.get(name, name)
        for name in (*_PREFERRED, *_LATER, *(() if is_later else _PROTOTYPES))
        if f"skip-{name}" not in marks
    }
    allowed = [each for each in (*hinted, *fitting, *_LATER) if each in runs_on]
    if allowed and any(mark.startswith("skip-gfx") for mark in marks):
        return allowed[0], "the file's marks allow it"
    return (hinted or fitting)[0], "a guess, as the file names none; --arch picks another"
