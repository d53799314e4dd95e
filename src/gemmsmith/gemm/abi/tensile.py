"""Kernels that TensileLite's host, and so hipBLASLt, can launch. See docs/hipblaslt.md.

Their order of tiles is their own, whatever the header says, and `InternalSupportParams` tells the
host so. To share K they are launched as Stream-K kernels, because only those are given a
workspace, counters and the real strides of C and D all at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemmsmith.asm.printer import print_program
from gemmsmith.gemm.abi.config import custom_config
from gemmsmith.gemm.abi.sharing import most_ways, rounds
from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.gemm.abi.totals import StoredTotals
from gemmsmith.gemm.arrivals import count_arrival
from gemmsmith.gemm.job import Job, size_of
from gemmsmith.gemm.plan import Abi, Plan
from gemmsmith.gemm.work.counts import VALUES
from gemmsmith.ir.program import Program
from gemmsmith.lang import Global, Kernel, Kind, Value
from gemmsmith.lang.arguments import Parameter, load_together, metadata_of
from gemmsmith.lang.fences import wait_for_stores

_CODE_OBJECT_VERSION = 4
"""That of hipBLASLt's build, whose linker takes no mixture."""
_EARLY = (("SizesFree0", "SizesSum0"), ("A", "B"), ("strideA0", "strideB1"), ("alpha", "alpha"))
"""What the first loads depend on: the first and last of each run of neighbours."""
_RARE_ALONG_N = frozenset({"bias", "alpha_vector"})
"""Of the vectors along N, hipBLASLt passes B's scales alone."""
_GREATEST_AT = 8
"""Where amax gathers in the host's counters, after the count of waves."""


@dataclass(frozen=True)
class TensileAbi(Abi):
    signature: Signature
    prefix = "Custom_gemmsmith"
    totals = StoredTotals

    def adopt(self, plan: Plan) -> Plan:
        if self.signature.exchanged:
            return plan
        return replace(plan, sink=replace(plan.sink, unstaged=_RARE_ALONG_N))

    def parameters(self, plan: Plan) -> list[Parameter]:
        return self.signature.parameters

    def begin(self, plan: Plan, name: str, label_prefix: str = "") -> Kernel:
        return _HostedKernel(name, plan, self.signature)

    def jobs(self, plan: Plan, k: Kernel) -> Iterator[Job]:
        assert isinstance(k, _HostedKernel)
        if self.signature.stream_k:
            yield from rounds(k, plan.work)
            return
        yield from plan.work.jobs(k)
        if self.signature.amax:
            _publish_amax(k, plan)

    def assembly(self, plan: Plan, programs: list[Program]) -> str:
        config = {"custom.config": custom_config(plan, self.signature)}
        return print_program(*programs, version=_CODE_OBJECT_VERSION, more=config)

    def facts(self, plan: Plan) -> dict[str, str]:
        version, release = self.signature.version, self.signature.release
        facts = {"ABI": f"TensileLite's, with KernArgsVersion {version}, for {release.title}"}
        if self.signature.stream_k:
            facts["work"] = (
                "whole rounds of tiles on the host's Stream-K workgroups, then the last round's K "
                f"split up to {most_ways(plan.work)} ways, with a workspace"
            )
        return facts


class _HostedKernel(Kernel):
    """Derives what the other parts ask for from what the host gives."""

    def __init__(self, name: str, plan: Plan, signature: Signature) -> None:
        super().__init__(name, plan.target, plan.tiling.threads, {}, hoist_loads=False)
        self.signature, self.parameters = signature, signature.parameters
        self._by_name = {each.name: each for each in self.parameters}
        spelt = [signature.spelling(each.name) for each in self.parameters]
        for run in _EARLY:
            first, last = map(spelt.index, run)
            self.arguments |= load_together(self._segment, self.parameters[first : last + 1])
        number = super().group(0)
        if not signature.stream_k:
            # Releases differ on where they flatten the grid. This is right either way.
            down, across = VALUES.tiles_along(size_of(self, "m"), size_of(self, "n"), 1, plan.tile)
            down, across = (across, down) if signature.exchanged else (down, across)
            number += down * (super().group(1) + across * super().group(2))
        self.number = self.variable(number, name="workgroup")

    def group(self, axis: int = 0) -> Value:
        return self.constant(0) if axis else self.number

    def fetch(self, name: str) -> Value:
        if name == "amax":
            return self.as_passed("flags") + _GREATEST_AT
        if name == "groups" and name not in self._by_name:
            return self.as_passed("workgroups")
        if self.signature.exchanged and name in ("ldc", "ldd", "lde"):
            return self.constant(1)
        if name == "ldbias_terms":
            return self.as_passed("m")
        if name == "stride_bias_terms":
            return self.as_passed("m").times_wide(self.as_passed("n"))
        if not name.startswith("stride_"):
            return self.as_passed(name)
        if name in self._by_name:
            return self.as_passed(name).to(Kind.U64)
        return self.constant(0, Kind.U64)

    def as_passed(self, name: str) -> Value:
        return super().fetch(name)

    def _metadata(self) -> dict[str, object]:
        spelt = [replace(p, name=self.signature.spelling(p.name)) for p in self.parameters]
        return super()._metadata() | {".args": metadata_of(spelt)}


def _publish_amax(k: _HostedKernel, plan: Plan) -> None:
    """The host clears its counters once, and never the result."""
    k.section("The last wave to finish hands amax over, and leaves the counters zero")
    wait_for_stores(k)
    last = plan.work.order.tiles(k) * (k.threads // k.target.wave_size) - 1
    arrival = count_arrival(k, Global(k.fetch("flags")), last)
    with k.when(arrival == last, "not_last_wave"), k.when(k.lane == 0):
        gathered = Global(k.fetch("amax"))
        greatest = gathered.load(plan.problem.scalars.bits // 8, policy="device")
        Global(k.as_passed("amax")).store(greatest)
        zeros = k.registers(greatest.reg.size)
        zeros.set(0)
        gathered.store(zeros, policy="device")
