"""One job's sums in registers, and the multiplier that adds to them."""

from gemmsmith.gemm.banks import column_groups
from gemmsmith.gemm.feed.base import Stream
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.mac.base import Step, Sums
from gemmsmith.gemm.plan import Plan
from gemmsmith.ir.registers import File
from gemmsmith.lang import Value


class Accumulator:
    def __init__(self, plan: Plan, job: Job, a: Stream, b: Stream) -> None:
        self._plan, self._k, self._a, self._b = plan, job.k, a, b
        self._packed = {feed.argument: feed.bind(job) for feed in plan.mac_feeds}
        self.streams = [*self._packed.values(), a, b]
        """All that the multiplier reads: scales or sparse indices, A and B."""
        shape = plan.mac.shape
        self._groups = self._registers("sums", shape.file)
        self._sums = self._by_fragment(self._groups)
        scratch = self._registers("partial", shape.scratch_file) if shape.scratch_file else []
        self._scratch = self._by_fragment(scratch)
        self._input_sums = plan.input_sums and plan.input_sums.bind(job, plan.mac)

    def _registers(self, name: str, file: File) -> list[Value]:
        """One run for each group of columns that must lie together."""
        size, groups = self._plan.column_registers, column_groups(self._plan.tiling)
        return [self._k.registers(columns * size, name, file, bank) for bank, columns in groups]

    def _by_fragment(self, groups: list[Value]) -> Sums:
        size = self._plan.column_registers
        columns = [column for group in groups for column in group.split(size)]
        return [column.split(size // self._plan.tiling.a.count) for column in columns]

    def clear(self) -> None:
        for group in self._groups:
            group.set(0)
        if self._input_sums:
            self._input_sums.clear()

    def add_step(self, tile: int, index: int) -> None:
        packed = {name: stream.registers(tile) for name, stream in self._packed.items()}
        a, b = self._a.fragments(tile, index), self._b.fragments(tile, index)
        step = Step(self._plan.tiling, index, a, b, packed, self._scratch)
        self._plan.mac.multiply(self._k, self._sums, step)
        if self._input_sums:
            self._input_sums.multiply(step)

    def finish(self) -> Sums:
        if self._input_sums:
            self._input_sums.publish()
        return self._sums
