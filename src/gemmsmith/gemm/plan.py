"""Every choice that makes a kernel. Emitters read it and decide nothing."""

from dataclasses import dataclass
from functools import cached_property

from gemmsmith.gemm.feed.base import Feed
from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.mac.base import Mac
from gemmsmith.gemm.sink import Epilogue
from gemmsmith.gemm.tiling import Tiling
from gemmsmith.gemm.work import WholeTiles
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Target
from gemmsmith.lang.convert import kind_of
from gemmsmith.lang.kernel import POINTER
from gemmsmith.spec.problem import Problem

_SPARE_REGISTERS = 4
"""The thread's number, and what alignment wastes."""


@dataclass(frozen=True)
class Plan:
    target: Target
    problem: Problem
    tiling: Tiling
    work: WholeTiles
    feed_a: Feed
    feed_b: Feed
    mac: Mac
    sink: Epilogue
    lds_buffers: int

    @cached_property
    def mac_feeds(self) -> tuple[PackedFeed, ...]:
        return self.mac.packed_feeds(self.tiling)

    @property
    def packed_inputs(self) -> tuple[PackedFeed, ...]:
        return (*self.feed_a.packed_inputs, *self.feed_b.packed_inputs, *self.mac_feeds)

    @property
    def sum_registers(self) -> int:
        """Of one thread."""
        tiling = self.tiling
        count = tiling.a.count * tiling.b.count * tiling.result_elements.size
        return count * self.problem.sums.bits // 32

    @property
    def lds_bytes(self) -> int:
        return self.feed_a.lds_bytes + self.feed_b.lds_bytes

    @cached_property
    def loop_registers(self) -> dict[File, int]:
        feeds = (self.feed_a, self.feed_b, *self.mac_feeds)
        beside = sum(feed.registers for feed in feeds) + self.mac.registers(self.tiling)
        counts = {File.VGPR: beside + _SPARE_REGISTERS, File.AGPR: 0}
        for file in (self.mac.shape.file, self.mac.shape.scratch_file):
            if file:
                counts[file] += self.sum_registers
        return counts

    @property
    def arguments(self) -> dict[str, str]:
        scalar = str(kind_of(self.problem.scalars))
        arguments = {
            **dict.fromkeys(("m", "n", "k", "batch"), "u32"),
            **dict.fromkeys("abcd", POINTER),
            **{f"ld{matrix}": "u32" for matrix in "abcd"},
            **{f"stride_{matrix}": "u64" for matrix in "abcd"},
            "alpha": scalar,
            "beta": scalar,
        }
        for packed in self.packed_inputs:
            arguments |= {packed.argument: POINTER, f"stride_{packed.argument}": "u64"}
        return arguments

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.tiling.a.extent, self.tiling.b.extent, self.tiling.depth

    @property
    def waves(self) -> tuple[int, int]:
        return self.tiling.a.waves.distinct().size, self.tiling.b.waves.distinct().size

    @property
    def name(self) -> str:
        problem = self.problem
        types = dict.fromkeys(map(str, (problem.a, problem.b)))
        tile = "x".join(map(str, self.tile))
        return "_".join(("gemm", *types, "to", str(problem.out), problem.layout.lower(), tile))
