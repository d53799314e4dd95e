"""A GEMM kernel's arguments in gemmsmith's own ABI, in their order."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gemmsmith.lang.arguments import POINTER
from gemmsmith.lang.convert import kind_of
from gemmsmith.spec.epilogue import Tensor

if TYPE_CHECKING:
    from gemmsmith.gemm.plan import Plan


def early_arguments(plan: "Plan") -> dict[str, str]:
    """What the first loads depend on. These stay in registers."""
    arguments = dict.fromkeys(("m", "n", "k", "batch"), "u32") | dict.fromkeys("ab", POINTER)
    if not plan.problem.contraction:
        arguments |= {"stride_a": "u64", "stride_b": "u64", "lda": "u32", "ldb": "u32"}
    arguments["alpha"] = str(kind_of(plan.problem.scalars))
    return arguments | dict.fromkeys(plan.work.arguments, "u32")


def late_arguments(plan: "Plan") -> dict[str, str]:
    """These are fetched where they are used."""
    problem = plan.problem
    arguments: dict[str, str] = {}
    for tensor in plan.sink.epilogue.tensors:
        arguments |= _of_tensor(tensor, contracted=bool(problem.contraction))
    for packed in plan.packed_inputs:
        arguments |= {packed.argument: POINTER, f"stride_{packed.argument}": "u64"}
    if problem.contraction:
        arguments |= problem.contraction.arguments()
    if problem.batching == "grouped":
        arguments["group_sizes"] = POINTER
    if partials := plan.sink.partials:
        arguments["partials"] = POINTER
        if partials.reduction == "fused":
            arguments["flags"] = POINTER
    early = early_arguments(plan)
    return {name: kind for name, kind in arguments.items() if name not in early}


def _of_tensor(tensor: Tensor, *, contracted: bool) -> Iterator[tuple[str, str]]:
    name, shape = tensor.name, tensor.shape
    yield name, str(kind_of(tensor.format)) if shape == "value" else POINTER
    if shape in ("m", "n") or (shape == "mn" and not contracted):
        yield f"stride_{name}", "u64"
    if shape == "mn" and not contracted:
        yield f"ld{name}", "u32"
    if tensor.strided:
        yield f"inc{name}", "u32"
