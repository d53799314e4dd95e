"""How long each shape takes, and on how many workgroups. It is the timing model in closed form."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf
from typing import NamedTuple

from gemmsmith.devices import Constants
from gemmsmith.devices.power import clock_share
from gemmsmith.gemm.ranking.iteration import smooth_max
from gemmsmith.gemm.resident.shape import COLUMNS, MAPPING, OVERRUN, SIDE, Shape, block_k
from gemmsmith.gemm.settings import MOST_WORKGROUPS
from gemmsmith.isa.targets import SIMDS
from gemmsmith.isa.units import timing
from gemmsmith.lang.buffers import LARGEST
from gemmsmith.lang.tile.layouts import WIDEST_ACCESS
from gemmsmith.spec.problem import Size

_MOST_ROUNDS = 12
_INSTRUCTION_BYTES = 7


class Weights(NamedTuple):
    """What the closed form cannot count. `benchmarks.resident` fits them to the timing model."""

    start_slots: float = 651
    start_bytes: float = 2570
    """Of code outside the loop."""
    block_cycles: float = 146
    """A block's barrier, branch and addresses."""
    stores_in_flight: float = 0.757
    """Their latency over a load's. Accesses complete in order."""
    misses_in_flight: float = 1.15
    issue_sharpness: float = 5.25
    """Of the smooth maximum of a column's multiplies and its instructions."""
    sharpness: float = 7.68
    """Of that of all that bounds a column."""


WEIGHTS = Weights()


class Option(NamedTuple):
    microseconds: float
    shape: Shape
    workgroups: int


def best_option(
    shape: Shape, c: Constants, size: Size, warm: bool, workgroups: int | None = None
) -> Option:
    """Its time is infinite if the size is left to the other loop."""
    size = Size(*(max(extent, 1) for extent in size))
    down = -(-size.m // shape.rows) * size.batch
    counts = [workgroups] if workgroups else _workgroups(c, down, _most_across(shape, size))
    options = (
        Option(Launch(shape, c, size, warm, each).microseconds, shape, each) for each in counts
    )
    return min(options, key=lambda option: option.microseconds)


def _most_across(shape: Shape, size: Size) -> int:
    """A launch has no more workgroups than its tiles have iterations."""
    return -(-size.n // max(COLUMNS)) * shape.k // block_k(shape.problem)


def _workgroups(c: Constants, down: int, most: int) -> list[int]:
    """The most that make each number of rounds."""
    rounds = range(1, _MOST_ROUNDS + 1)
    across = {min(max(each * c.compute_units // down, 1), most) for each in rounds}
    return [min(each * down, MOST_WORKGROUPS) for each in sorted(across)]


@dataclass
class Launch:
    """A `run` is a workgroup's columns. There are `down` by `across` of them in a batch."""

    shape: Shape
    c: Constants
    size: Size
    warm: bool
    workgroups: int
    weights: Weights = WEIGHTS

    def __post_init__(self) -> None:
        shape, (m, n, _, batch) = self.shape, self.size
        resident = shape.resident
        assert resident is not None
        self.resident, self.out_bytes = resident, shape.problem.out.bits // 8
        self.down = -(-m // shape.rows)
        afforded = self.workgroups // (self.down * batch)
        self.most_across = min(afforded, _most_across(shape, self.size))
        width = resident.columns * SIDE
        self.run = ceil(ceil(n / width) / max(self.most_across, 1)) * width
        self.across = -(-n // self.run)
        self.working = self.down * self.across * batch

    @property
    def microseconds(self) -> float:
        """The first pass shows how hard the chip is driven, which sets the clock for the second."""
        if not self._is_served:
            return inf
        c = self.c
        first = self._time(c.clock_mhz, inf)
        cycles = c.compute_units * c.clock_mhz * (first + c.power_slack_us)
        return self._time(c.clock_mhz * float(clock_share(c, self._energy / cycles)), first)

    @property
    def _is_served(self) -> bool:
        """As `kernel` decides, for dense matrices."""
        m, _, k, _ = self.size
        in_reach = (self.run + OVERRUN) * max(m * self.out_bytes, self.shape.row_bytes) < LARGEST
        is_whole = m * self.out_bytes % WIDEST_ACCESS == 0
        return k == self.shape.k and self.most_across > 0 and in_reach and is_whole

    @cached_property
    def _matrix(self) -> float:
        """Cycles for one fragment of B."""
        return self.shape.steps * self.shape.fragments * self.shape.atom.cycles

    @cached_property
    def _instructions(self) -> tuple[float, float]:
        """For one fragment of B: those of vector memory, and all others."""
        shape = self.shape
        loads = shape.loads(SIDE) + shape.is_scaled
        stores = max(shape.results * self.out_bytes / WIDEST_ACCESS, 1)
        # A step's reads of LDS, and a wait.
        reads = shape.steps * (shape.atom.inputs[1].registers / 4 + shape.is_scaled + 1)
        multiplies = shape.steps * shape.fragments * shape.atom.instructions
        beside = (1 + self.resident.is_staged) * loads + stores
        return loads + stores, multiplies + reads + beside + shape.arithmetic

    @cached_property
    def _bytes(self) -> tuple[float, float, float]:
        """Of A, B and D."""
        (m, n, _, batch), row = self.size, self.shape.row_bytes
        return m * row * batch, n * row * batch, m * n * batch * self.out_bytes

    @cached_property
    def _near(self) -> tuple[float, float]:
        """Of A and B, from L2."""
        a, b, _ = self._bytes
        return a * self.across, b * self.down

    @cached_property
    def _far(self) -> tuple[float, float]:
        """What misses L2. An XCD's workgroups share rows, and columns."""
        together = max(min(self.working, self.c.compute_units) / self.c.xcds, 1)
        rows = min(max(min(MAPPING, together), together / self.across), self.down)
        columns = min(together / rows, self.across)
        return self._near[0] / columns, self._near[1] / rows

    @cached_property
    def _energy(self) -> float:
        c, shape = self.c, self.shape
        form = shape.problem.a.format
        narrow = c.power_of_integer_matrix if form.is_integer else c.power_of_narrow_matrix
        vector = shape.arithmetic * timing(shape.target).issue
        lds = (SIMDS + self.resident.is_staged) * SIDE * shape.row_bytes
        column = self._matrix * (narrow if form.bits == 8 else 1) + c.power_of_vector * vector
        column += c.power_of_lds * lds / (4 * shape.target.lds_banks * c.lds_ports)
        stored = self._bytes[2]
        moved = c.power_per_byte * (sum(self._near) + stored)
        moved += c.power_per_fabric_byte * (sum(self._far) + stored)
        return self.working * self.run / SIDE * column + moved

    def _time(self, clock: float, first: float) -> float:
        """`first` is the time of a pass with idle queues, which says how full they are."""
        c = self.c
        accesses, others = self._instructions
        turns = self.resident.unroll * self.resident.columns
        looped = min(turns, self.run / SIDE) * (accesses + others)
        loading = 2 * self.shape.loads(self.shape.rows)
        code = self.weights.start_bytes + _INSTRUCTION_BYTES * (loading + looped)
        full, rest = divmod(self.working - 1, c.compute_units)
        cycles = self._round(rest + 1, clock, first)
        if full:
            gap = c.dispatch_ns * clock / 1e3
            cycles += full * (self._round(c.compute_units, clock, first) + gap)
        return c.launch_us + code / 64 * c.fetch_ns / 1e3 + cycles / clock

    def _round(self, running: int, clock: float, first: float) -> float:
        c, w, shape = self.c, self.weights, self.shape
        slot, per_ns, every = timing(shape.target).issue, clock / 1e3, sum(self._bytes)
        cold = max(1 - self.warm * c.warm_bytes / every, 0)
        near = sum(self._near) + self._bytes[2]
        l2_load = near / (c.l2_rate * c.compute_units * c.clock_mhz * first)
        in_l2 = c.l2_latency * (1 + l2_load * c.loaded_l2_latency)
        queueing = 1 + c.loaded_latency * cold * every / (c.memory_gbs * 1e3 * first)

        def moving(side: int, loaded: float, stored: float) -> list[float]:
            """Cycles of this unit's misses in flight, and of what all units share."""
            far = self._far[side] / self._near[side]
            beyond = cold * self._bytes[side] / self._near[side]
            missing = c.fabric_ns * far**c.shared_miss + c.memory_ns * beyond**c.shared_miss
            latency = w.misses_in_flight * (in_l2 + missing * per_ns * queueing)
            fabric_ns = loaded * far / c.fabric_gbs + stored / c.store_gbs
            memory_ns = (loaded * beyond + stored * cold) / (c.memory_gbs * c.memory_efficiency)
            own = (loaded + w.stores_in_flight * stored) * latency / c.window_bytes
            return [own, running * max(fabric_ns, memory_ns) * per_ns]

        accesses, others = self._instructions
        issuing = accesses * c.memory_issue + others * slot
        computing = smooth_max(w.issue_sharpness, self._matrix, issuing)
        computing += w.block_cycles / self.resident.columns
        of_column = moving(1, SIDE * shape.row_bytes, shape.rows * SIDE * self.out_bytes)
        column = float(smooth_max(w.sharpness, computing, *of_column))
        ahead = self.resident.lead * self.resident.columns * SIDE
        start = max(moving(0, (shape.rows + ahead) * shape.row_bytes, 0))
        start += w.start_slots * slot
        return start + self.run / SIDE * column
