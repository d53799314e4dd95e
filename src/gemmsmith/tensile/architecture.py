"""Tensile's names for a target."""

from typing import NamedTuple

from gemmsmith.isa.targets import Target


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
