"""The interface of an ABI, which is also gemmsmith's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from gemmsmith.asm.printer import print_program
from gemmsmith.gemm.abi.arguments import early_arguments, late_arguments
from gemmsmith.gemm.job import Job
from gemmsmith.ir.program import Program
from gemmsmith.lang.arguments import Parameter, lay_out
from gemmsmith.lang.kernel import Kernel

if TYPE_CHECKING:
    from gemmsmith.gemm.plan import Plan


@dataclass(frozen=True)
class Abi:
    """The other parts ask the kernel for arguments by name, and for a flat workgroup number."""

    prefix: ClassVar[str] = "gemm"
    """Of the kernel's name."""

    def adopt(self, plan: "Plan") -> "Plan":
        """The plan with this ABI."""
        return plan

    def parameters(self, plan: "Plan") -> list[Parameter]:
        return lay_out(early_arguments(plan) | late_arguments(plan))

    def begin(self, plan: "Plan", name: str, label_prefix: str = "") -> Kernel:
        early, late = early_arguments(plan), late_arguments(plan)
        threads = plan.tiling.threads
        k = Kernel(name, plan.target, threads, early, late, label_prefix=label_prefix)
        k.blocks[0].heading = f"Load the first arguments: {', '.join(early)}"
        return k

    def jobs(self, plan: "Plan", k: Kernel) -> Iterator[Job]:
        return plan.work.jobs(k)

    def assembly(self, plan: "Plan", programs: list[Program]) -> str:
        return print_program(*programs)

    def facts(self, plan: "Plan") -> dict[str, str]:
        """For people, where this ABI changes how the kernel works."""
        return {}


OWN = Abi()
