"""A complex GEMM as a real one over the parts of its elements.

Each row of A and each column of B becomes two, of its real and of its imaginary parts. That real
product is 2M x 2N x K, which is the four multiplications of a complex one, and each 2x2 block of it
makes one element of D. So the planner and the main loop know nothing of complex numbers, and
conjugating changes only signs in the epilogue.
"""

from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.epilogue import Epilogue, Stage, Tensor
from gemmsmith.spec.fusion import Fusion
from gemmsmith.spec.operand import Operand, Result
from gemmsmith.spec.problem import Problem
from gemmsmith.spec.rows import Rows

FACTORS = {"alpha": "alpha_imag", "beta": "beta_imag"}
"""The arguments with their real parts, and with their imaginary ones."""


@dataclass(frozen=True)
class PartRows(Rows):
    """Of the matrix `name` of a complex problem."""

    name: str
    whole: Problem
    is_gathered = True

    def order(self, layout: str) -> tuple[str, str]:
        return self.whole.order

    @property
    def stands_for(self) -> Problem:
        return self.whole


def in_parts(problem: Problem) -> Problem:
    part = problem.scalars
    a, b = (
        Operand(each.name, part, each.k_contiguous, PartRows(each.name, problem))
        for each in problem.operands
    )
    return Problem(a, b, Result(part, PartRows("d", problem)))


def complex_epilogue(problem: Problem, fusion: Fusion | None = None) -> Epilogue:
    """It has no stage for alpha and beta, since formulas are real: they always apply."""
    for name, value in vars(fusion or Fusion()).items():
        if value != getattr(Fusion, name):
            raise GemmsmithError(f"a {problem.out} kernel fuses nothing. Leave out the {name}.")
    scalars, out = problem.scalars.name, problem.out.name
    names = (*FACTORS, *FACTORS.values())
    values = (Tensor(name, "value", scalars, default=int(name == "alpha")) for name in names)
    return Epilogue(
        (*values, Tensor("c", "mn", out), Tensor("d", "mn", out)), (Stage("store", "d"),)
    )
