"""Writing a GEMM kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.settings import parse_settings
from gemmsmith.isa.targets import Feature, Target, find_target
from gemmsmith.runtime.build import build
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.spec import formats
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import Problem, parse_size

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
    layout: str = "TN",
    size: str | Sequence[int] = (4096, 4096, 4096),
    *,
    output: str | PathLike[str] | None = None,
    type_b: str | None = None,
    out_type: str | None = None,
    tile: str | Sequence[int] | None = None,
    sparse: bool = False,
    block_scales: bool = False,
    settings: Mapping[str, object] | None = None,
    check: bool = True,
) -> GemmResult:
    """Write a kernel for `size`, which is right at every size, and check it on the emulator.

    It is saved in the folder `output`, if that is given and the check finds nothing.
    """
    target = find_target(arch)
    a, b = _format(type, target), _format(type_b or type, target)
    out = _format(out_type, target) if out_type else _default_output(a, b)
    problem = Problem(a, b, out, layout.strip().upper(), sparse, block_scales)
    given = {name.lower(): _text(value).lower() for name, value in (settings or {}).items()}
    chosen = parse_settings(None if tile is None else _text(tile), given)
    kernel = build(*generate(problem, target, parse_size(_text(size)), chosen))
    result = _checked(kernel) if check else GemmResult(kernel, [], [])
    if output is not None and not result.findings:
        kernel.save(output)
    return result


def _text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _format(name: str, target: Target) -> Format:
    return formats.find_format(name, fnuz=Feature.FP8_FNUZ in target.features)


def _default_output(a: Format, b: Format) -> Format:
    if a.is_integer and b.is_integer:
        return formats.I32
    wider = max(a, b, key=lambda form: form.bits)
    if wider.bits <= 8:
        return formats.BF16
    return formats.F32 if wider == formats.XF32 else wider


def _checked(kernel: GemmKernel) -> GemmResult:
    # The emulator is slow to import, and callers that skip the check should not pay for it.
    from gemmsmith.emu import load_code_object
    from gemmsmith.runtime.load import load_assembly
    from gemmsmith.runtime.sweep import cases, run_case, sweep

    listed = cases(kernel.record, brief=True)
    code = load_code_object(kernel.code_object)
    findings: list[Finding] = []
    if any(run_case(code, kernel.record, case) for case in listed):
        findings, listed = sweep(load_assembly(kernel.assembly), kernel.record, listed)
    return GemmResult(kernel, [str(case) for case in listed], findings)
