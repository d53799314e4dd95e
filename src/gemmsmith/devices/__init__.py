"""Devices as data: a TOML file each, whose tables say where every constant comes from.

`find_device` gives a `Device`, whose `Constants` the timing model and the planner read. A file
beside this one is found by its name, which `isa.targets` lists under the device's target.
"""

import json
import math
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.files import read_text
from gemmsmith.isa.targets import TARGETS, Target, plain_name

VERSION = 1
SOURCES = ("documented", "fitted", "assumed")
_DATA = Path(__file__).parent
_LARGEST_FILE = 1 << 20
_LARGEST_VALUE = 1 << 40
_LARGEST_COUNTS = {"compute_units": 1 << 16, "chiplets": 256, "wave_slots": 32}


@dataclass(frozen=True)
class Constants:
    """Times are cycles of the shader clock unless named otherwise. docs/profile.md has a table."""

    compute_units: int
    chiplets: int
    wave_slots: int
    lds_bytes: int
    line_bytes: int
    l1_bytes: int
    l2_bytes: int
    last_level_bytes: int
    clock_mhz: float

    matrix_holds_vector: float
    vector_latency: float
    branch_cycles: float
    barrier_cycles: float
    scalar_latency: float
    memory_issue: float
    lds_ports: float
    lds_latency: float
    l1_rate: float
    l1_latency: float
    tag_rate: float
    window_bytes: float

    l2_rate: float
    l2_latency: float
    fabric_gbs: float
    fabric_ns: float
    memory_gbs: float
    memory_efficiency: float
    memory_ns: float
    loaded_latency: float
    shared_miss: float
    warm_bytes: float
    store_gbs: float
    atomic_gbs: float

    launch_us: float
    fetch_ns: float
    dispatch_ns: float
    round_overlap: float

    power_budget: float
    power_exponent: float
    power_per_byte: float
    power_of_wide_matrix: float
    power_of_integer_matrix: float

    def fabric_rate(self, action: str) -> float:
        """GB/s beyond L2, for a "load", a "store" or an "atomic"."""
        return {"load": self.fabric_gbs, "store": self.store_gbs, "atomic": self.atomic_gbs}[action]


_TYPES = {field.name: field.type for field in fields(Constants)}


class Calibration(NamedTuple):
    """Relative errors on measurements that the fit did not see."""

    rows: int
    median: float
    p90: float


@dataclass(frozen=True)
class Device:
    name: str
    arch: str
    constants: Constants
    sources: Mapping[str, str]
    """For each constant, one of `SOURCES`."""
    calibration: Calibration | None = None

    @property
    def target(self) -> Target:
        return TARGETS[self.arch]

    @property
    def accuracy(self) -> str:
        """What is printed beside every estimate."""
        if not self.calibration:
            return "not calibrated"
        rows, median, p90 = self.calibration
        return f"error {median:.1%} median, {p90:.0%} at the 90th percentile, on {rows} timings"

    def require_arch(self, arch: str, file: str) -> None:
        """Refuse a kernel that this device cannot run."""
        if arch != self.arch:
            suited = [name for name in known_devices() if _shipped(name).arch == arch]
            way_out = f"Use --device {' or '.join(suited)}" if suited else "Write a device file"
            raise GemmsmithError(
                f"{file} is built for {arch}, but {self.name} is a {self.arch}. {way_out}."
            )

    def refitted(self, values: Mapping[str, Any]) -> "Device":
        """The device with these constants changed, and so with no measured error."""
        sources = {**self.sources, **dict.fromkeys(values, "fitted")}
        return Device(self.name, self.arch, replace(self.constants, **values), sources)

    def to_toml(self) -> str:
        """A file that stands alone."""
        quoted = json.dumps(self.name, ensure_ascii=False)
        lines = [f"version = {VERSION}", f"name = {quoted}", f'arch = "{self.arch}"']
        tables: dict[str, dict[str, float]] = {source: {} for source in SOURCES}
        for name, value in asdict(self.constants).items():
            tables[self.sources[name]][name] = value
        tables["calibration"] = self.calibration._asdict() if self.calibration else {}
        for title, table in tables.items():
            if table:
                lines += ["", f"[{title}]", *(f"{name} = {table[name]}" for name in table)]
        return "\n".join(lines) + "\n"


def known_devices() -> list[str]:
    return sorted(path.stem for path in _DATA.glob("*.toml"))


def find_device(name: str | Path) -> Device:
    """A device by its name, its architecture (the usual device of that) or a TOML file's path."""
    if isinstance(name, Path) or name.lower().endswith(".toml"):
        return _read(Path(name))
    key, known = plain_name(name), known_devices()
    if key in TARGETS:
        key = next((each.name for each in TARGETS[key].devices if each.name in known), key)
    if key in known:
        return _shipped(key)
    for target in TARGETS.values():
        if key == target.name or any(key == each.name for each in target.devices):
            raise GemmsmithError(
                f"the timing model has no constants for {name}. Give --device a file (.toml) "
                f'with arch = "{target.name}", like = "{_nearest(target)}" and what differs: '
                "see docs/profile.md."
            )
    error = unknown_name("device", name, known)
    raise GemmsmithError(f"{error} Or give a device file (.toml): see docs/profile.md.")


def nearest_device(arch: str) -> Device:
    """The usual device of an architecture, or else one whose compute units are of its kind."""
    device = _shipped(_nearest(TARGETS[arch]))
    return device if device.arch == arch else replace(device, arch=arch, calibration=None)


def _nearest(target: Target) -> str:
    known = known_devices()
    kin = [target, *(each for each in TARGETS.values() if each.generation is target.generation)]
    return next(device.name for each in kin for device in each.devices if device.name in known)


@cache
def _shipped(name: str) -> Device:
    return _read(_DATA / f"{name}.toml")


def _read(path: Path) -> Device:
    try:
        document = tomllib.loads(read_text(path, _LARGEST_FILE))
        if (version := document.pop("version", VERSION)) not in (VERSION, str(VERSION)):
            raise GemmsmithError(
                f"{path} has version {version!r}, and this gemmsmith reads version {VERSION}. "
                "Upgrade gemmsmith."
            )
        return _parse(document, path.stem)
    except (ValueError, RecursionError) as error:
        raise GemmsmithError(
            f"{path} is not a device file: {str(error).rstrip('.')}. See docs/profile.md."
        ) from error


def _parse(document: dict[str, Any], stem: str) -> Device:
    for key, value in document.items():
        if key not in ("name", "arch", "like", "calibration", *SOURCES):
            raise ValueError(f"{key!r} must stand under [documented], [fitted] or [assumed]")
        if not isinstance(value, str if key in ("name", "arch", "like") else dict):
            raise ValueError(f"{key} has a value of the wrong kind")
    values: dict[str, Any] = {}
    arch = plain_name(document.get("arch", ""))
    if "like" in document:
        if plain_name(document["like"]) not in known_devices():
            raise ValueError(unknown_name("device", document["like"], known_devices()))
        like = _shipped(plain_name(document["like"]))
        values, arch = asdict(like.constants), arch or like.arch
    sources = dict.fromkeys(values, "assumed")  # what holds for one device is a guess for another
    if not arch:
        raise ValueError('it names no target. Start from a device, as with like = "mi300x"')
    if arch not in TARGETS:
        raise ValueError(unknown_name("arch", arch, TARGETS))
    for source in SOURCES:
        for name, value in document.get(source, {}).items():
            values[name], sources[name] = _checked(name, value), source
    if missing := [name for name in _TYPES if name not in values]:
        raise ValueError(f'it lacks {", ".join(missing[:4])}. Start from one with like = "mi300x"')
    if values["chiplets"] > values["compute_units"]:
        raise ValueError("it has more chiplets than compute units")
    calibration = _calibration(document["calibration"]) if "calibration" in document else None
    return Device(document.get("name", stem), arch, Constants(**values), sources, calibration)


def _checked(name: str, value: object) -> float:
    if name not in _TYPES:
        raise ValueError(unknown_name("constant", name, _TYPES))
    whole, largest = _TYPES[name] is int, _LARGEST_COUNTS.get(name, _LARGEST_VALUE)
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        raise ValueError(f"{name} must be a {'whole ' * whole}number")
    assert isinstance(value, int | float)
    if not 1e-9 <= value <= largest:
        raise ValueError(f"{name} is {value}, and must be above 0 and at most {largest:,}")
    return value


def _calibration(table: dict[str, Any]) -> Calibration:
    numbers = all(isinstance(each, int | float) and math.isfinite(each) for each in table.values())
    if set(table) != set(Calibration._fields) or not numbers:
        raise ValueError("[calibration] takes the numbers rows, median and p90")
    return Calibration(**table)
