"""The TensileLite signature for a request, or the reason why its host could not launch it."""

from collections.abc import Iterator, Sequence

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.config import type_letters
from gemmsmith.gemm.abi.releases import Release
from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.gemm.abi.stages import ACTIVATIONS
from gemmsmith.gemm.settings import Settings
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.spec.activations import GRADIENTS
from gemmsmith.spec.formats import BF16, F16, F32, Format, find_format
from gemmsmith.spec.fusion import RUN_TIME, Fused, Fusion
from gemmsmith.spec.problem import Problem

_PERSISTENT = 3
"""The mode of Stream-K whose arguments say how many workgroups there are."""
_RENAMED = {each.formula: name for name, each in ACTIVATIONS.items()}


def activations_in(fusion: Fusion, release: Release) -> list[str]:
    """By their names in this ABI. The first is the default."""
    if fusion.activation == RUN_TIME:
        return [name for name in release.activations if name not in GRADIENTS]
    return [_RENAMED.get(name, name) for name in fusion.activations]


def signature_for(
    problem: Problem,
    epilogue: Fused,
    target: Target,
    settings: Settings,
    version: int,
    releases: Sequence[Release],
) -> Signature:
    """For the first of `releases` that can launch the kernel."""
    for applies, reason in _obstacles(problem, epilogue.fusion, target, settings):
        if applies:
            raise GemmsmithError(f"{reason}, or leave out --abi.")
    for release in releases:
        signature = _signature(problem, epilogue, settings, version, release)
        if not (lack := next(_lacks(signature, epilogue.fusion, target), None)):
            type_letters(problem, release)
            return signature
    raise GemmsmithError(f"{lack}, or leave out --abi.")


def _signature(
    problem: Problem, epilogue: Fused, settings: Settings, version: int, release: Release
) -> Signature:
    fusion, tensors = epilogue.fusion, {each.name: each for each in epilogue.tensors}
    wanted = set(activations_in(fusion, release))
    activations = "hipblaslt_all" if wanted <= set(release.own_activations) else "all"
    bias_types: tuple[Format, ...] = (problem.scalars,)
    bias_types += (F16, BF16) if problem.scalars == F32 else ()
    if fusion.bias:
        if tensors["bias"].format not in bias_types:
            raise GemmsmithError(
                f"hipBLASLt has no {tensors['bias'].type} bias. Use bias_type=f32, f16 or bf16."
            )
        bias_types = (*dict.fromkeys((tensors["bias"].format, *bias_types)),)
    return Signature(
        problem.scalars,
        version,
        scale_ab=fusion.scale_a or fusion.scale_b,
        scale_cd=bool(fusion.scale_c or fusion.scale_d),
        alpha_vector=fusion.alpha_vector,
        bias=fusion.bias,
        bias_types=bias_types if fusion.bias or fusion.bias_gradient else (),
        e=tensors["e"].format if "e" in tensors else None,
        # Tensile takes E only beside an activation.
        activations=activations if wanted != {"none"} or "e" in tensors else None,
        gradient=fusion.reads_e,
        amax=fusion.amax,
        stream_k=_PERSISTENT if _shares_k(settings) else 0,
        release=release,
        scaled="".join(each.name for each in problem.operands if each.scales),
        sparse=problem.sparse,
        exchanged=fusion.strided,
        bias_source=fusion.bias_gradient,
    )


def _shares_k(settings: Settings) -> bool:
    return bool(settings.stream_k) or (settings.split_k or 1) > 1


def _lacks(signature: Signature, fusion: Fusion, target: Target) -> Iterator[str]:
    """What keeps one release from launching it."""
    release, later = signature.release, "Use a later release"
    host = f"hipBLASLt {release.name}"
    if target.name in release.lacks:
        yield f"{host} has no {target.name}. {later}"
    if signature.scaled and not release.has_mx:
        yield f"{host} passes its own kernels no MX scales. {later}"
    for name in activations_in(fusion, release):
        if name not in release.activations:
            way_out = later if name in ACTIVATIONS else "Use another activation"
            yield f"{host} has no number for {name}. {way_out}"
    if signature.stream_k and release.stream_words != "last" and not signature.version:
        yield f"{host} tells a kernel its Stream-K workgroups in a later header. Use version 2"
    if signature.stream_k and release.stream_words == "moving" and signature.has_epilogue_arguments:
        yield (
            f"where K is shared, builds of {host} differ in where they put the epilogue's "
            "arguments. Use --split-k 1"
        )


def _obstacles(
    problem: Problem, fusion: Fusion, target: Target, settings: Settings
) -> Iterator[tuple[object, str]]:
    host = "hipBLASLt's host"
    yield problem.a.repacked, f"{host} does not repack quantised weights. Leave out --abi"
    yield problem.a.product_scales, f"{host} passes no block scales but MX. Use --type mxfp8"
    yield (
        any(each.scales and not each.k_contiguous for each in problem.operands),
        f"{host} lays MX scales out as their operand, and kernels read them along K. "
        "Use --layout TN",
    )
    yield problem.a.rows.is_gathered, f"{host} launches GEMMs only. Leave out --einsum"
    yield problem.batching != "strided", f"{host} keeps batches a stride apart. Leave out batching"
    own = [find_format(name, fnuz=Feature.FP8_FNUZ in target.features) for name in ("fp8", "bf8")]
    for form in filter(
        None, (*(each.multiplied for each in problem.formats), problem.out, fusion.aux)
    ):
        is_foreign = form.bits == 8 and not (form.is_integer or form.scaled or form in own)
        yield is_foreign, f"hipBLASLt has no {form} on {target.name}. Use fp8 or bf8"
    yield (
        "scalar" in (fusion.scale_a, fusion.scale_b)
        and any(form.multiplied.bits == 8 < form.bits for form in problem.formats),
        f"{host} has an input scaled before it is rounded to 8 bits, and kernels scale the result. "
        "Leave out the scales",
    )
    shuffled = problem.a.shuffled or problem.b.shuffled
    yield shuffled, f"{host} does not shuffle operands. Use another feed"
    yield (
        settings.stream or settings.workgroups,
        f"{host} counts the workgroups, and has room to share only a last round. "
        "Leave out stream and workgroups",
    )
    yield (
        settings.reduction not in (None, "fused"),
        f"{host} cannot launch a second kernel of ours. Use reduction=fused",
    )
    yield (
        fusion.amax and _shares_k(settings),
        f"amax and --split-k would both need the one set of counters that {host} gives. Keep one",
    )
    yield (
        fusion.bias_gradient and problem.sparse,
        "a sparse GEMM has no bias gradient. Leave that out",
    )
    yield from _of_bias_gradient(fusion, settings)
    lacking = {
        "--epilogue": fusion.function,
        "gate": fusion.gate,
        "strided": fusion.strided and not problem.sparse,
        "rounding=stochastic": fusion.rounding != "nearest",
    }
    for name, given in lacking.items():
        yield given, f"{host} has no arguments for {name}. Leave that out"
    yield (
        fusion.bias and fusion.reads_e,
        "beside dgelu, hipBLASLt's bias is an output. Leave out --bias",
    )
    yield (
        len({fusion.scale_a, fusion.scale_b} - {None}) > 1,
        "hipBLASLt's scales of A and B are both scalars or both vectors. Make them alike",
    )
    yield (
        len({fusion.bias, fusion.alpha_vector} - {None}) > 1,
        "hipBLASLt's bias and alpha vector run along one axis. Make them alike",
    )


def _of_bias_gradient(fusion: Fusion, settings: Settings) -> Iterator[tuple[object, str]]:
    if not fusion.bias_gradient:
        return
    in_workgroup = max(settings.k_waves or 1, settings.k_lanes or 1) > 1
    yield (
        _shares_k(settings) or (in_workgroup and fusion.bias_gradient != "d"),
        "hipBLASLt's host does not clear a bias gradient, so parts of K cannot add to it. "
        "Leave K unshared",
    )
    yield fusion.bias, "hipBLASLt has one pointer for a bias or its gradient. Keep one"
    yield (
        not fusion.reads_e and (fusion.aux or fusion.activations != ["none"]),
        "beside a bias gradient, hipBLASLt reads E, and its activations are gradients. Use dgelu",
    )
    yield (
        fusion.amax and fusion.bias_gradient == "d",
        "amax and a gradient of D would both need the workspace that hipBLASLt gives. Keep one",
    )
