"""Writing a GEMM kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.options import parse_options
from gemmsmith.isa.targets import Feature, find_target
from gemmsmith.runtime.build import build
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.spec import formats
from gemmsmith.spec.contraction import parse_contraction
from gemmsmith.spec.formats import Format
from gemmsmith.spec.fusion import epilogue_of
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
    settings: Mapping[str, object] | None = None,
    check: bool = True,
) -> GemmResult:
    """Write a kernel for `size`, which is right at every size, and check it on the emulator.

    It is saved in the folder `output`, if that is given and the check finds nothing.
    """
    target = find_target(arch)
    find_format = partial(formats.find_format, fnuz=Feature.FP8_FNUZ in target.features)
    given = {name.lower(): _text(value) for name, value in (settings or {}).items()}
    for name, value in (
        ("split_k", split_k),
        ("stream_k", stream_k or None),
        ("activation", activation),
    ):
        if value is not None and given.setdefault(name, _text(value)) != _text(value):
            raise GemmsmithError(
                f"{name} is given as both {_text(value)} and {given[name]}. Keep one."
            )
    if bias:
        given.setdefault("bias", "m")
    options = parse_options(None if tile is None else _text(tile), given, find_format)

    if einsum is not None and layout is not None:
        raise GemmsmithError("an einsum gives the order of its own indices. Leave out --layout.")
    a, b = find_format(type), find_format(type_b or type)
    problem = Problem(
        a,
        b,
        find_format(out_type) if out_type else _default_output(a, b),
        "TN" if layout is None else layout.strip().upper(),
        sparse,
        block_scales,
        options.batching,
        None if einsum is None else parse_contraction(einsum),
    )
    stages = epilogue_of(replace(options.fusion, function=epilogue), problem.out, problem.scalars)
    kernel = build(*generate(problem, stages, target, parse_size(_text(size)), options.settings))
    result = _checked(kernel) if check else GemmResult(kernel, [], [])
    if output is not None and not result.findings:
        kernel.save(output)
    return result


def _text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()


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
