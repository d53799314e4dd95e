"""Every choice that makes a kernel. Emitters read it and decide nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import lcm
from typing import ClassVar

from gemmsmith.devices import Device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.gemm.sink.totals import InputTotals
from gemmsmith.gemm.work.kinds import Work
from gemmsmith.ir.program import Program
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Target
from gemmsmith.lang.arguments import Parameter
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import Feed
from gemmsmith.lang.tile.feed.packed import PackedFeed
from gemmsmith.lang.tile.feed.scales import SideFeed
from gemmsmith.lang.tile.feed.walk import CHANNEL_BYTES
from gemmsmith.lang.tile.mac.base import Mac
from gemmsmith.lang.tile.tiling import ROW, K, Tiling
from gemmsmith.spec.problem import Problem, Size

_SPARE_REGISTERS = 4
"""The thread's number, and what alignment wastes."""


class DoesNotFitError(GemmsmithError):
    """The reason alone. `generate` adds the way out."""


class Abi(ABC):
    """How a host hands a kernel its arguments and its workgroups.

    The other parts ask the kernel for arguments by name, and for a flat workgroup number.
    """

    prefix: ClassVar[str]
    """Of the kernel's name."""
    totals: ClassVar[type[InputTotals]] = InputTotals

    def adopt(self, plan: "Plan") -> "Plan":
        """The plan, changed for what this host usually passes."""
        return plan

    def planned(self, size: Size) -> Size:
        """Of the product that is planned, for a call of this size."""
        return size

    def stated_tile(self, plan: "Plan") -> tuple[int, int, int]:
        """In a caller's elements."""
        return plan.tile

    @abstractmethod
    def parameters(self, plan: "Plan") -> list[Parameter]: ...

    @abstractmethod
    def begin(self, plan: "Plan", name: str, label_prefix: str = "") -> Kernel: ...

    @abstractmethod
    def jobs(self, plan: "Plan", k: Kernel) -> Iterator[Job]: ...

    @abstractmethod
    def assembly(self, plan: "Plan", programs: list[Program]) -> str: ...

    def facts(self, plan: "Plan") -> dict[str, str]:
        """For people, where this ABI changes how the kernel works."""
        return {}


@dataclass(frozen=True)
class Resident:
    """The kernel's other loop, for calls with this K: see `gemm.resident`."""

    k: int
    columns: int
    """Fragments of B in a block."""
    buffers: int
    sets: int
    """Of registers for a fragment of B."""
    is_staged: bool
    """B goes through registers to LDS."""

    @property
    def lead(self) -> int:
        """Blocks from the one that is multiplied to the one that is loaded."""
        return 2 if self.is_staged else self.buffers - 1

    @property
    def unroll(self) -> int:
        """Blocks after which buffers repeat, and the two accumulators that columns take in turn."""
        return lcm(self.buffers, 2)


@dataclass(frozen=True)
class Plan:
    device: Device
    target: Target
    """The device's, at the wave size in use."""
    problem: Problem
    tiling: Tiling
    work: Work
    feed_a: Feed
    feed_b: Feed
    mac: Mac
    sink: Sink
    lds_buffers: int
    abi: Abi
    stagger: int = 1
    """So many rows of tiles in turn begin at different K."""
    resident: Resident | None = None

    @property
    def stagger_blocks(self) -> int:
        """From one row of tiles to the next: enough to reach another channel of L2."""
        bits = min(source.format.bits / source.k_per_element for source in self.problem.operands)
        return max(int(8 * CHANNEL_BYTES / bits) // self.tiling.block_k, 1)

    @cached_property
    def mac_feeds(self) -> tuple[SideFeed, ...]:
        return self.mac.feeds_beside(self.tiling, self.lds_buffers)

    @property
    def packed_inputs(self) -> tuple[PackedFeed, ...]:
        feeds = *self.feed_a.packed_inputs, *self.feed_b.packed_inputs, *self.mac_feeds
        return tuple(each for each in feeds if isinstance(each, PackedFeed))

    @cached_property
    def input_totals(self) -> InputTotals | None:
        epilogue = self.sink.epilogue
        names = [stage.name for stage in epilogue.stages if stage.kind in ("sum_a", "sum_b")]
        return (
            self.abi.totals(epilogue[names[0]], self.tiling, self.problem.accumulator_type)
            if names
            else None
        )

    @property
    def column_registers(self) -> int:
        return self.tiling.column_registers(self.problem.accumulator_type)

    @property
    def loop_lds_bytes(self) -> int:
        return self.feed_a.lds_bytes + self.feed_b.lds_bytes

    @property
    def lds_bytes(self) -> int:
        return max(self.loop_lds_bytes, self.sink.lds_bytes)

    @cached_property
    def loop_registers(self) -> dict[File, int]:
        feeds, atom = (self.feed_a, self.feed_b, *self.mac_feeds), self.mac.atom
        beside = sum(feed.registers for feed in feeds) + self.mac.registers(self.tiling)
        accumulators = self.column_registers * self.tiling.b.count
        counts = atom.registers(accumulators, beside + _SPARE_REGISTERS)
        if self.input_totals:
            counts[atom.file] += self.input_totals.registers
            counts[File.VGPR] += max(fragment.registers for fragment in atom.inputs)
        return counts

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.tiling.a.extent, self.tiling.b.extent, self.tiling.block_k

    @property
    def waves(self) -> tuple[int, int, int]:
        a, b = self.tiling.operands
        return a.waves_along(ROW), b.waves_along(ROW), b.waves_along(K)

    @property
    def name(self) -> str:
        problem = self.problem.stated
        types = dict.fromkeys(map(str, problem.formats))
        option, order = problem.order
        layout = order.lower() if option == "layout" else option
        tile = "x".join(map(str, self.tile))
        return "_".join((self.abi.prefix, *types, "to", str(problem.out), layout, tile))

    @property
    def second_name(self) -> str | None:
        """Of the kernel that finishes what this one leaves in the workspace."""
        partials = self.sink.partials
        return f"{self.name}_finish" if partials and partials.reduction != "fused" else None
