"""The numbers that describe a device, and the errors that were measured with them.

Compute units, LDS and caches come from ROCm's "GPU specifications". Instinct clocks, bandwidths and
line sizes, and MI455X's sizes, come from the CDNA white papers. No source lists the compute units
of MI308X, RX 5700 XT, V520, RX 5500 XT, BC-250, Van Gogh, RX 6500 XT, 680M or 610M. MI300X's power
constants are set to give the 1,207 MHz that is published for a large bf16 GEMM.
"""

import math
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple

from gemmsmith.errors import unknown_name

_LARGEST_VALUE = 1 << 40
_LARGEST_COUNTS = {"compute_units": 1 << 16, "xcds": 256, "wave_slots": 32, "memory_queue": 512}


@dataclass(frozen=True)
class Constants:
    """Times are cycles of the shader clock unless named otherwise. docs/profile.md has a table."""

    compute_units: int
    xcds: int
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

    # A file may leave these out.
    memory_queue: int = 16
    loaded_l2_latency: float = 0.001
    channel_conflicts: float = 0.001
    round_drift: float = 0.001
    partial_lines: float = 0.001
    shortest_us: float = 0.5
    power_of_narrow_matrix: float = 1
    power_of_vector: float = 0.5
    power_of_lds: float = 0.001
    power_per_fabric_byte: float = 0.0001
    power_slack_us: float = 0.01
    voltage_floor_mhz: float = 1

    @property
    def cached_gbs(self) -> float:
        """The most that the last-level cache passes."""
        return max(self.fabric_gbs, self.memory_gbs)

    def fabric_rate(self, action: str) -> float:
        """GB/s beyond L2, for a "load", a "store" or an "atomic"."""
        return {"load": self.fabric_gbs, "store": self.store_gbs, "atomic": self.atomic_gbs}[action]


TYPES = {field.name: field.type for field in fields(Constants)}
DEFAULTS = {each.name: each.default for each in fields(Constants) if each.default is not MISSING}


def checked_constant(name: str, value: object) -> float:
    if name not in TYPES:
        raise ValueError(unknown_name("constant", name, TYPES))
    whole, largest = TYPES[name] is int, _LARGEST_COUNTS.get(name, _LARGEST_VALUE)
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        raise ValueError(f"{name} must be a {'whole ' * whole}number")
    assert isinstance(value, int | float)
    if not 1e-9 <= value <= largest:
        raise ValueError(f"{name} is {value}, and must be above 0 and at most {largest:,}")
    return value


GEMM = "any GEMM"


class Calibration(NamedTuple):
    """Relative errors on measurements that the fit did not see, and how those were made."""

    rows: int
    median: float
    p90: float
    warm: bool = False
    """Whether they were timed again and again on the same buffers."""
    overhead_us: float = 0
    """What their benchmark added to each time. It is no part of the device."""
    kernels: tuple[str, ...] = (GEMM,)
    """The kinds of kernel that were timed: `GEMM`, "f64 GEMM" or the like, or a kernel's name."""
    left_out: bool = False
    """Whether each error is from a fit that saw no kernel of that row's family."""

    @property
    def errors(self) -> dict[str, float]:
        return {
            "rows": self.rows,
            "median": self.median,
            "p90": self.p90,
            "left_out": self.left_out,
        }


def checked_calibration(table: dict[str, Any]) -> Calibration:
    # Files without `warm` are from when every time was warm.
    numbers = {"overhead_us": 0, **table}
    warm, kernels = numbers.pop("warm", True), numbers.pop("kernels", [GEMM])
    left_out = numbers.pop("left_out", False)
    if set(numbers) != {"rows", "median", "p90", "overhead_us"} or not all(
        isinstance(each, int | float) and 0 <= each < math.inf for each in numbers.values()
    ):
        raise ValueError("[calibration] takes the numbers rows, median and p90")
    names = isinstance(kernels, list) and all(isinstance(each, str) for each in kernels)
    if not (isinstance(warm, bool) and isinstance(left_out, bool) and names):
        raise ValueError(
            "under [calibration], warm and left_out are true or false, and kernels lists names"
        )
    return Calibration(**numbers, warm=warm, kernels=tuple(kernels), left_out=left_out)
