"""gemmsmith's own ABI."""

from collections.abc import Iterator
from dataclasses import dataclass

from gemmsmith.asm.printer import print_program
from gemmsmith.gemm.abi.arguments import early_arguments, late_arguments
from gemmsmith.gemm.job import Job
from gemmsmith.gemm.plan import Abi, Plan
from gemmsmith.ir.program import Program
from gemmsmith.lang.arguments import Parameter, lay_out
from gemmsmith.lang.kernel import Kernel

OWN_NAME = "gemmsmith"


@dataclass(frozen=True)
class OwnAbi(Abi):
    prefix = "gemm"

    def parameters(self, plan: Plan) -> list[Parameter]:
        return lay_out(early_arguments(plan) | late_arguments(plan))

    def begin(self, plan: Plan, name: str, label_prefix: str = "") -> Kernel:
        early, late = early_arguments(plan), late_arguments(plan)
        shape = plan.target, plan.tiling.threads, early, late
        k = Kernel(name, *shape, hoist_loads=False, preload=True, label_prefix=label_prefix)
        k.blocks[0].heading = "Load the arguments that the first loads need"
        return k

    def jobs(self, plan: Plan, k: Kernel) -> Iterator[Job]:
        return plan.work.jobs(k)

    def assembly(self, plan: Plan, programs: list[Program]) -> str:
        return print_program(*programs)


OWN = OwnAbi()
