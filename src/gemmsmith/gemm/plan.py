"""Every choice that makes a kernel. Emitters read it and decide nothing."""

from dataclasses import dataclass
from functools import cached_property

from gemmsmith.gemm.abi.base import OWN, Abi
from gemmsmith.gemm.feed.base import Feed
from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.mac.base import Mac
from gemmsmith.gemm.sink.sink import Sink
from gemmsmith.gemm.sink.totals import InputSums
from gemmsmith.gemm.tiling import ROW, K, Tiling
from gemmsmith.gemm.work.kinds import Work
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Target
from gemmsmith.spec.problem import Problem

_SPARE_REGISTERS = 4
"""The thread's number, and what alignment wastes."""


@dataclass(frozen=True)
class Plan:
    target: Target
    problem: Problem
    tiling: Tiling
    work: Work
    feed_a: Feed
    feed_b: Feed
    mac: Mac
    sink: Sink
    lds_buffers: int
    abi: Abi = OWN

    @cached_property
    def mac_feeds(self) -> tuple[PackedFeed, ...]:
        return self.mac.packed_feeds(self.tiling)

    @property
    def packed_inputs(self) -> tuple[PackedFeed, ...]:
        return (*self.feed_a.packed_inputs, *self.feed_b.packed_inputs, *self.mac_feeds)

    @cached_property
    def input_sums(self) -> InputSums | None:
        epilogue = self.sink.epilogue
        names = [stage.name for stage in epilogue.stages if stage.kind in ("sum_a", "sum_b")]
        return InputSums(epilogue[names[0]], self.tiling, self.problem.sums) if names else None

    @property
    def column_registers(self) -> int:
        return self.tiling.column_registers(self.problem.sums)

    @property
    def loop_lds_bytes(self) -> int:
        return self.feed_a.lds_bytes + self.feed_b.lds_bytes

    @property
    def lds_bytes(self) -> int:
        return max(self.loop_lds_bytes, self.sink.lds_bytes)

    @cached_property
    def loop_registers(self) -> dict[File, int]:
        feeds, shape = (self.feed_a, self.feed_b, *self.mac_feeds), self.mac.shape
        beside = sum(feed.registers for feed in feeds) + self.mac.registers(self.tiling)
        sums = self.column_registers * self.tiling.b.count
        counts = shape.registers(sums, beside + _SPARE_REGISTERS)
        if self.input_sums:
            counts[shape.file] += self.input_sums.registers
            counts[File.VGPR] += max(port.registers for port in shape.ports)
        return counts

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.tiling.a.extent, self.tiling.b.extent, self.tiling.depth

    @property
    def waves(self) -> tuple[int, int, int]:
        a, b = self.tiling.sides
        return a.waves_along(ROW), b.waves_along(ROW), b.waves_along(K)

    @property
    def name(self) -> str:
        problem = self.problem
        types = dict.fromkeys(map(str, (problem.a, problem.b)))
        layout = "einsum" if problem.contraction else problem.layout.lower()
        tile = "x".join(map(str, self.tile))
        return "_".join((self.abi.prefix, *types, "to", str(problem.out), layout, tile))

    @property
    def second_name(self) -> str | None:
        """Of the kernel that finishes what this one leaves in the workspace."""
        partials = self.sink.partials
        return f"{self.name}_finish" if partials and partials.reduction != "fused" else None
