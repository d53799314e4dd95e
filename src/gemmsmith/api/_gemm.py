"""Writing a GEMM kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemmsmith.artifacts.build import build
from gemmsmith.artifacts.folder import GemmKernel, require_replaceable_kernel
from gemmsmith.collector import collector_paused
from gemmsmith.devices import DeviceLike, find_device
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request, as_text, joined_settings
from gemmsmith.spec.problem import parse_size

if TYPE_CHECKING:
    from gemmsmith.emu import Finding


@dataclass(frozen=True)
class GemmResult:
    kernel: GemmKernel
    checked: list[str]
    """The cases that the emulator ran."""
    findings: "list[Finding]"
    notes: tuple[str, ...] = ()
    """Of code that no case came to, if there is any."""


def gemm(
    arch: DeviceLike,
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
    group_size: int | None = None,
    zero_points: bool = False,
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

    `arch` is a device, its file or an architecture. The kernel is saved in the folder `output`,
    if that is given and the check finds nothing.
    """
    given = joined_settings(
        settings, split_k=split_k, stream_k=stream_k or None, activation=activation, abi=abi
    )
    if bias:
        given.setdefault("bias", "m")
    request = Request(
        find_device(arch),
        type,
        layout,
        type_b=type_b,
        out_type=out_type,
        tile=None if tile is None else as_text(tile),
        sparse=sparse,
        block_scales=block_scales,
        einsum=einsum,
        group_size=group_size,
        zero_points=zero_points,
    )
    planner = request.with_settings(given).planner(parse_size(as_text(size)), epilogue)
    if output is not None:
        require_replaceable_kernel(Path(output))
    with collector_paused():
        kernel = build(*generate(planner))
    result = _checked(kernel) if check else GemmResult(kernel, [], [])
    if output is not None and not result.findings:
        kernel.save(output)
    return result


def _checked(kernel: GemmKernel) -> GemmResult:
    # The emulator is slow to import, and callers that skip the check should not pay for it.
    from gemmsmith.artifacts.load import load_assembly
    from gemmsmith.emu import load_code_object
    from gemmsmith.verify.cases import check_paths

    code = load_code_object(kernel.code_object)
    checked = check_paths(code, kernel.record, brief=True)
    if checked.findings:  # Only assembly gives them lines.
        code = load_assembly(kernel.assembly)
        checked = check_paths(code, kernel.record, brief=True)
    is_partial = checked.coverage.unreached and not checked.findings
    notes = (checked.coverage.note(code),) if is_partial else ()
    return GemmResult(kernel, [str(case) for case in checked.ran], checked.findings, notes)
