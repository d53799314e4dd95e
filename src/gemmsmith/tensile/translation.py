"""From a Tensile problem type to a request for a kernel."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmsmith.devices import Device, target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.isa.targets import Feature
from gemmsmith.spec.formats import F32, MX_BLOCK, Format, find_format
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.datatypes import PACKED_I8, SINGLE, TYPES, DataType
from gemmsmith.tensile.notes import Note
from gemmsmith.tensile.problem import INDEX_LETTERS, ProblemType

_AXES = ("m", "n")
_EITHER_AXIS = 3
_ANY_SIZE = Size(1, 1, 1)
_ACTIVATIONS = {
    "hipblaslt_all": "none gelu relu",
    "all": "none abs thresholded_relu gelu leaky_relu relu sigmoid scaled_tanh scaled_gelu silu",
}
ACTIVATION_NAMES = {
    **{name: name for name in ("none", "abs", "gelu", "relu", "sigmoid", "dgelu", "silu")},
    **{name: name for name in ("drelu", "swish", "clamp")},
    "clippedrelu": "thresholded_relu",
    "leakyrelu": "leaky_relu",
    "tanh": "scaled_tanh",
    "geluscaling": "scaled_gelu",
}
"""From Tensile's to ours."""
_CURVED = ("gelu", "sigmoid", "scaled_tanh", "scaled_gelu", "silu", "swish")
"""Only an epilogue in f32 has these, in Tensile as here."""


@dataclass(frozen=True)
class Usage:
    """What a Tensile kernel is told at run time, and a kernel here when it is built."""

    bias_type: DataType | None = None
    factor_axis: int = 0
    activations: tuple[str, ...] = ()
    """Those that the configuration runs, by our names."""
    gate_type: DataType | None = None


class Translation(NamedTuple):
    request: Request
    notes: tuple[Note, ...]


_REFUSALS: tuple[tuple[Callable[[ProblemType], object], str], ...] = (
    (
        lambda p: p.operation.startswith("Convolution"),
        "OperationType: a convolution is not built. Write it as a TensorContraction",
    ),
    (
        lambda p: p.padded_a or p.padded_b,
        "ZeroPadA, ZeroPadB: kernels read no padding that is not in memory. Pad the tensor",
    ),
    (
        lambda p: p.mirrored_a or p.mirrored_b,
        "MirrorDimsA, MirrorDimsB: strides cannot be negative. Reverse the tensor",
    ),
    (
        lambda p: p.sparse == 2 and (p.grouped or p.gradient or p.operation != "GEMM"),
        "Sparse: B is compressed only in a GEMM without groups or gradients. Use Sparse: 1",
    ),
    (
        lambda p: p.is_complex and (p.operation != "GEMM" or p.strides_ab or p.strides_cd),
        "DataType: a complex kernel is a GEMM without initial strides. Reshape the problem",
    ),
    (
        lambda p: p.is_complex and len(p.types) > 1,
        "DataType: a complex kernel has one type throughout. Leave out the other types",
    ),
    (
        lambda p: p.is_complex and (p.bias or p.activated),
        "UseBias, Activation: a complex kernel has no epilogue. Leave them out",
    ),
    (lambda p: p.back_to_back, "B2BGemm: a kernel computes one product. Build one for each"),
    (
        lambda p: p.f16_as_bf16,
        "Fp16AltImpl: kernels round f16 to the nearest bf16, which this does not. "
        "Use DataType: B with DataTypeA: H and DataTypeB: H",
    ),
    (
        lambda p: p.f32_as not in (SINGLE, TYPES["X"]),
        "F32XdlMathOp: f32 is multiplied as S or X. Give DataType the other type",
    ),
    (
        lambda p: p.stochastic and p.rounds_to_8_bits,
        "StochasticRounding: kernels round their inputs to nearest. Leave it out",
    ),
    (
        lambda p: p.scales_before_rounding,
        "UseScaleAB: Tensile scales an input before it rounds it to 8 bits, and kernels scale "
        "the accumulators. Store the input in 8 bits",
    ),
    (
        lambda p: not p.clips and p.dest.is_8_bit_float,
        "Fp32toFp8SWClip: 8-bit results always saturate. Leave it out",
    ),
    (
        lambda p: {p.block_a, p.block_b} - {0, MX_BLOCK},
        f"MXBlockA, MXBlockB: an MX type has a scale for each {MX_BLOCK} elements. Use that block",
    ),
    (
        lambda p: max(p.block_rows_a, p.block_rows_b) > 1,
        "MXBlockFreeA, MXBlockFreeB: each row has its own MX scales. Repeat them, and leave it out",
    ),
    (
        lambda p: {p.scale_type_a, p.scale_type_b} != {TYPES["E8"]},
        "DataTypeMXSA, DataTypeMXSB: MX scales are powers of two. Use E8",
    ),
    (
        lambda p: p.weight_groups,
        "ScaleBlockSizesA: kernels take int4 weights repacked. Use `gemmsmith gemm --type int4`",
    ),
    (
        lambda p: p.sparse and p.strides_cd,
        "UseInitialStridesCD: it is for dense GEMMs. Leave it out",
    ),
    (lambda p: p.all_to_all, "FusedGemmA2A: a kernel writes to its own GPU only. Leave it out"),
)

_STRIDES_ARE_ARGUMENTS = "strides are always arguments: pass the constant"
_ALWAYS_SCALED = "4-bit and 6-bit floats always have MX scales: pass scales of 1"
_AS_TRANSPOSE = (
    "the kernel computes D's transpose: pass the compressed B as its A, N as its M, and the "
    "leading dimensions of C and D as increments"
)
_OWN_SHUFFLE = "the feed `shuffled`, whose order is in kernel.json and is not Tensile's"
_DIFFERENCES: tuple[tuple[Callable[[ProblemType], object], Note], ...] = (
    (lambda p: not p.beta, Note("UseBeta", "every kernel takes beta: pass 0, and C is not read")),
    (
        lambda p: p.grouped,
        Note("GroupedGemm", "the groups of one launch share M and K; others need a launch each"),
    ),
    (lambda p: p.constant_strides_a, Note("SetConstStrideA", _STRIDES_ARE_ARGUMENTS)),
    (lambda p: p.constant_strides_b, Note("SetConstStrideB", _STRIDES_ARE_ARGUMENTS)),
    (lambda p: p.constant_strides_bias, Note("SetConstStrideBias", _STRIDES_ARE_ARGUMENTS)),
    (
        lambda p: p.multiplied == PACKED_I8,
        Note("DataType", "4xi8 is i8 with one more summed index, of extent 4"),
    ),
    (lambda p: _lacks_scales(p, "a"), Note("DataTypeA", _ALWAYS_SCALED)),
    (lambda p: _lacks_scales(p, "b"), Note("DataTypeB", _ALWAYS_SCALED)),
    (lambda p: p.swizzled_a, Note("SwizzleTensorA", _OWN_SHUFFLE)),
    (lambda p: p.swizzled_b, Note("SwizzleTensorB", _OWN_SHUFFLE)),
)


def request_for(
    problem: ProblemType,
    arch: str | Device,
    usage: Usage | None = None,
    settings: Mapping[str, object] | None = None,
) -> Translation:
    """With no choice of tile. It raises the reason if gemmsmith cannot compute the problem.

    The user's `settings` outrank the problem type.
    """
    if reasons := list(_refusals(problem, arch, settings or {})):
        raise GemmsmithError("; ".join(reasons))
    notes = [note for applies, note in _DIFFERENCES if applies(problem)]
    usage = usage or Usage()
    if problem.sparse == 2:
        notes += [] if _is_hosted(settings or {}) else [Note("Sparse", _AS_TRANSPOSE)]
        problem, usage = problem.transposed(), replace(usage, factor_axis=1 - usage.factor_axis)
    a, b = map(problem.input, "ab")
    einsum = _einsum(problem)
    request = Request(
        arch,
        a,
        None if einsum else problem.layout,
        None if b == a else b,
        problem.dest.format(),
        sparse=problem.sparse == 1,
        einsum=einsum,
    )
    if (problem.dest, problem.compute) == (TYPES["I"], SINGLE):
        request = request.with_settings({"scalars": F32})
    scalars = request.planner(_ANY_SIZE).problem.scalars
    notes += _widened(
        "ComputeDataType", "accumulators are scaled", problem.compute, problem, scalars
    )
    own = dict(_epilogue(problem, usage, scalars, notes, _is_hosted(settings or {})))
    if problem.grouped or not problem.strided_batched:
        own["batching"] = "grouped" if problem.grouped else "pointers"
    if problem.strides_cd and not einsum:
        own["strided"] = "true"
    swizzled = {"feed_a": problem.swizzled_a, "feed_b": problem.swizzled_b}
    own |= {feed: "shuffled" for feed, applies in swizzled.items() if applies}
    request = request.with_settings(own).with_settings(settings or {})
    notes += _one_of_several(problem, dict(request.settings))
    request.planner(_ANY_SIZE)
    return Translation(request, tuple(dict.fromkeys(notes)))


def _refusals(
    problem: ProblemType, arch: str | Device, settings: Mapping[str, object]
) -> Iterator[str]:
    yield from (reason for applies, reason in _REFUSALS if _holds(applies, problem))
    target = target_of(arch)
    is_fnuz = Feature.FP8_FNUZ in target.features
    if "FNUZ" in problem.kinds and not is_fnuz:
        yield (
            "DataType: a type that ends in N is FNUZ, as are 11 to 14 in Tensile 5, and Tensile's "
            f"8-bit types on {target.name} are OCP. Leave out the N, or build for gfx942"
        )
    if "OCP" in problem.kinds and is_fnuz:
        yield (
            f"DataType: the types numbered 15 to 18 are OCP, and Tensile's on {target.name} are "
            "FNUZ. Use 11 to 14, or build for gfx950"
        )
    for side in "ab":
        try:
            problem.input(side)
        except GemmsmithError as reason:
            yield f"DataType{side.upper()}: {reason}"
            continue
        if _lacks_scales(problem, side) and _is_hosted(settings):
            yield f"DataType{side.upper()}: {_ALWAYS_SCALED}, which this ABI has no place for"
    if problem.sparse and problem.metadata_layout and _is_hosted(settings):
        yield "MetadataLayout: kernels read a sparse operand's indices along K. Use 0"


def _is_hosted(settings: Mapping[str, object]) -> bool:
    return str(settings.get("abi")).startswith("tensile")


def _holds(applies: Callable[[ProblemType], object], problem: ProblemType) -> bool:
    """A type that gemmsmith lacks is named once, and not by each test that meets it."""
    with suppress(GemmsmithError):
        return bool(applies(problem))
    return False


def _lacks_scales(problem: ProblemType, side: str) -> bool:
    return find_format(problem.stored(side)).scaled and not problem.block(side)


def _widened(
    key: str, what: str, asked: DataType, problem: ProblemType, scalars: Format
) -> Iterator[Note]:
    """Arithmetic may be more precise than was asked, and never less."""
    form = find_format(asked.format())
    if scalars == (form.part if problem.is_complex else form):
        return
    # A whole number that f32 would round is far outside the range of i8.
    if not (scalars.holds(form) or (form.is_integer and problem.dest == TYPES["I8"])):
        raise GemmsmithError(f"{key}: {what} in {scalars}, which does not hold {form}")
    yield Note(key, f"{what} in {scalars}, which loses nothing")


def _einsum(problem: ProblemType) -> str | None:
    """Only a contraction's kernel has a stride for the fastest index of A and B."""
    packed = problem.multiplied == PACKED_I8
    if problem.operation == "GEMM" and not (problem.strides_ab or packed):
        return None
    a, b, d = (
        "".join(INDEX_LETTERS[index] for index in reversed(indices))
        for indices in (problem.indices_a, problem.indices_b, range(problem.count_d))
    )
    within_word = "h" * packed
    return f"{a}{within_word},{b}{within_word}->{d}"


def _epilogue(
    problem: ProblemType, usage: Usage, scalars: Format, notes: list[Note], is_hosted: bool
) -> Iterator[tuple[str, str]]:
    def require_scalars(key: str, what: str, *types: DataType) -> None:
        if scalars.name not in (each.format() for each in types):
            raise GemmsmithError(f"{key}: {what} has the type of alpha, {scalars}. Ask for that")

    vectors = {"alpha_vector": problem.alpha_vector}
    listed = problem.bias_types or (problem.compute,)
    if problem.bias and problem.gradient:
        yield "bias_gradient", problem.bias_source
        if not is_hosted:
            require_scalars("BiasDataTypeList", "a bias gradient", *listed)
        if not is_hosted and any(each.format() != scalars.name for each in listed):
            notes.append(Note("BiasDataTypeList", f"of these, a bias gradient is in {scalars}"))
    elif problem.bias:
        vectors["bias"] = problem.bias
        yield "bias_type", _bias_type(problem, usage, scalars, listed)
    for name, axes in vectors.items():
        if axes:
            yield name, _AXES[usage.factor_axis if axes == _EITHER_AXIS else axes - 1]
    if problem.scale_ab:
        yield from (("scale_a", problem.scale_ab), ("scale_b", problem.scale_ab))
    if problem.scale_cd:
        yield from (("scale_c", "scalar"), ("scale_d", "scalar"))
    if problem.use_e:
        yield "aux", problem.e.format()
    if problem.stochastic and problem.dest.is_8_bit_float:
        yield "rounding", "stochastic"
    if problem.gated:
        gate_types = problem.gate_types or (problem.dest,)
        gate = usage.gate_type or (problem.dest if problem.dest in gate_types else gate_types[0])
        yield "gate", gate.format()
        if len(gate_types) > 1:
            reason = (
                f"a kernel has one gate type, here {gate.format()}; --set gate=T builds another"
            )
            notes.append(Note("GateResidualDataTypeList", reason))
    if problem.amax:
        yield "amax", "true"
        require_scalars("DataTypeAmaxD", "amax", problem.amax_type)
    if problem.activated:
        key, what = "ActivationComputeDataType", "the activation is computed"
        notes += _widened(key, what, problem.activation_compute, problem, scalars)
        yield "activation", ",".join(_activations(problem, usage, scalars))


def _bias_type(
    problem: ProblemType, usage: Usage, scalars: Format, listed: tuple[DataType, ...]
) -> str:
    """The first that the epilogue can read, of those that the file names."""
    named = usage.bias_type, problem.dest if problem.dest in listed else None, *listed
    for name in (each.format() for each in named if each):
        if name == scalars.name or (scalars == F32 and scalars.holds(find_format(name))):
            return name
    raise GemmsmithError(f"BiasDataTypeList: an epilogue in {scalars} reads none of these types")


def _activations(problem: ProblemType, usage: Usage, scalars: Format) -> list[str]:
    """Those of Tensile's kernel, and any other that the configuration would run."""
    offered = ["dgelu", "none"] if problem.gradient else _ACTIVATIONS[problem.activations].split()
    possible = [name for name in offered if scalars == F32 or name not in _CURVED]
    return list(dict.fromkeys((*possible, *usage.activations)))


def _one_of_several(problem: ProblemType, settings: Mapping[str, str]) -> Iterator[Note]:
    """Tensile's kernels choose these at run time."""
    bias_type = settings.get("bias_type")
    listed = {each.format() for each in problem.bias_types}
    if bias_type and listed != {bias_type} and not _is_hosted(settings):
        reason = f"a kernel has one bias type, here {bias_type}; --set bias_type=T builds another"
        yield Note("BiasDataTypeList", reason)
    vectors = (
        ("UseBias", "bias", problem.bias),
        ("UseScaleAlphaVec", "alpha_vector", problem.alpha_vector),
    )
    for key, name, axes in vectors:
        if axes == _EITHER_AXIS and (axis := settings.get(name)):
            other = f"--set {name}={'n' if axis == 'm' else 'm'}"
            yield Note(key, f"a kernel has one axis, here {axis}; {other} builds the other")
