"""Writing a GEMM kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request, as_text, joined_settings
from gemmsmith.runtime.build import build
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.spec.problem import parse_size

if TYPE_CHECKING:
    from gemmsmith.emu import Finding


@dataclass(frozen=True)
class GemmResult:
    kernel: GemmKernel
    checked: list[str]
    """The cases that the emulator ran."""
    findings: "list[Finding]"


def gemm(
    arch: str,
    type: str = "bf16",
    layout: str | None = None,
    size: str | Sequence[int] = (4096, 4096, 4096),
    *,
    output: str | PathLike[str] | None = None,
    type_b: str | None = None,
    out_type: str | None = None,
    tile: str | Sequence[int] | None = None,
    sparse: bool = False,
    block_scales: bool = False,
    einsum: str | None = None,
    split_k: int | None = None,
    stream_k: bool = False,
    bias: bool = False,
    activation: str | None = None,
    epilogue: Callable[..., Any] | None = None,
    abi: str | None = None,
    settings: Mapping[str, object] | None = None,
    check: bool = True,
) -> GemmResult:
    """Write a kernel for `size`, which is right at every size, and check it on the emulator.

    It is saved in the folder `output`, if that is given and the check finds nothing.
    """
    given = joined_settings(
        settings, split_k=split_k, stream_k=stream_k or None, activation=activation, abi=abi
    )
    if bias:
        given.setdefault("bias", "m")
    request = Request(
        arch,
        type,
        layout,
        type_b=type_b,
        out_type=out_type,
        tile=None if tile is None else as_text(tile),
        sparse=sparse,
        block_scales=block_scales,
        einsum=einsum,
    )
    planner = request.with_settings(given).planner(parse_size(as_text(size)), epilogue)
    kernel = build(*generate(planner))
    result = _checked(kernel) if check else GemmResult(kernel, [], [])
    if output is not None and not result.findings:
        kernel.save(output)
    return result


def _checked(kernel: GemmKernel) -> GemmResult:
    # The emulator is slow to import, and callers that skip the check should not pay for it.
    from gemmsmith.emu import load_code_object
    from gemmsmith.runtime.checking.sweep import cases, run_case, sweep
    from gemmsmith.runtime.load import load_assembly

    listed = cases(kernel.record, brief=True)
    code = load_code_object(kernel.code_object)
    findings: list[Finding] = []
    if any(run_case(code, kernel.record, case) for case in listed):
        findings, listed = sweep(load_assembly(kernel.assembly), kernel.record, listed)
    return GemmResult(kernel, [str(case) for case in listed], findings)
