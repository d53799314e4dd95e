"""From a Tensile problem type to a request for a kernel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.formats import F32, XF32, Format, find_format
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
_CURVED = ("gelu", "sigmoid", "scaled_tanh", "scaled_gelu", "silu")
"""Only an epilogue in f32 has these, in Tensile as here."""


@dataclass(frozen=True)
class Usage:
    """What a Tensile kernel is told at run time, and a kernel here when it is built."""

    bias_type: DataType | None = None
    factor_axis: int = 0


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
)

_STRIDES_ARE_ARGUMENTS = "strides are always arguments: pass the constant"
_DIFFERENCES: tuple[tuple[Callable[[ProblemType], object], Note], ...] = (
    (lambda p: not p.beta, Note("UseBeta", "every kernel takes beta: pass 0, and C is not read")),
    (
        lambda p: p.sparse == 2,
        Note("Sparse", "only A can be compressed, so B is read dense, with its zeros"),
    ),
    (
        lambda p: p.grouped,
        Note("GroupedGemm", "the groups of one launch share M and K; others need a launch each"),
    ),
    (lambda p: p.constant_strides_a, Note("SetConstStrideA", _STRIDES_ARE_ARGUMENTS)),
    (lambda p: p.constant_strides_b, Note("SetConstStrideB", _STRIDES_ARE_ARGUMENTS)),
    (lambda p: p.constant_strides_bias, Note("SetConstStrideBias", _STRIDES_ARE_ARGUMENTS)),
    (
        lambda p: p.f16_as_bf16,
        Note("Fp16AltImpl", "f16 is multiplied as it is, and not rounded to bf16 first"),
    ),
    (
        lambda p: p.stochastic,
        Note("StochasticRounding", "it concerns narrowing the inputs, which are not narrowed"),
    ),
    (
        lambda p: p.gradient and p.activated,
        Note("ActivationType", "the gradient is always dgelu; --set activation=none leaves it out"),
    ),
    (
        lambda p: p.multiplied == PACKED_I8,
        Note("DataType", "4xi8 is i8 with one more summed index, of extent 4"),
    ),
)


def request_for(
    problem: ProblemType,
    arch: str,
    usage: Usage | None = None,
    settings: Mapping[str, object] | None = None,
) -> Translation:
    """With no choice of tile. It raises the reason if gemmsmith cannot compute the problem.

    The user's `settings` outrank the problem type.
    """
    for applies, reason in _REFUSALS:
        if applies(problem):
            raise GemmsmithError(reason)
    notes = [note for applies, note in _DIFFERENCES if applies(problem)]
    a, b = (_input_format(problem, side, notes) for side in "ab")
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
    if scalars.name != problem.compute.format():
        notes.append(Note("ComputeDataType", f"sums are scaled in {scalars}, the type of alpha"))
    own = dict(_epilogue(problem, usage or Usage(), scalars, notes))
    if problem.grouped or not problem.strided_batched:
        own["batching"] = "grouped" if problem.grouped else "pointers"
    if problem.strides_cd and not einsum:
        own["strided"] = "true"
    request = request.with_settings(own).with_settings(settings or {})
    notes += _one_of_several(problem, dict(request.settings))
    request.planner(_ANY_SIZE)
    return Translation(request, tuple(dict.fromkeys(notes)))


def _input_format(problem: ProblemType, side: str, notes: list[Note]) -> str:
    stored, multiplied = problem.stored(side), problem.multiplied.format(side)
    if not find_format(multiplied).holds(find_format(stored)):
        reason = f"{stored} inputs are multiplied as they are, not rounded to {multiplied} first"
        notes.append(Note("DataType", reason))
    return XF32.name if stored == multiplied == F32.name and problem.f32_as != SINGLE else stored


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
    problem: ProblemType, usage: Usage, scalars: Format, notes: list[Note]
) -> Iterator[tuple[str, str]]:
    def require_scalars(key: str, what: str, *types: DataType) -> None:
        if any(each.format() != scalars.name for each in types):
            notes.append(Note(key, f"{what} is in {scalars}"))

    vectors = {"alpha_vector": problem.alpha_vector}
    if problem.bias and problem.gradient:
        yield "bias_gradient", problem.bias_source
        require_scalars("BiasDataTypeList", "a bias gradient", *problem.bias_types)
    elif problem.bias:
        vectors["bias"] = problem.bias
        listed = problem.bias_types or (problem.compute,)
        chosen = usage.bias_type or (problem.dest if problem.dest in listed else listed[0])
        converts = scalars == F32 and chosen != TYPES["I"]
        yield "bias_type", chosen.format() if converts else scalars.name
    for name, axes in vectors.items():
        if axes:
            yield name, _AXES[usage.factor_axis if axes == _EITHER_AXIS else axes - 1]
    if problem.scale_ab:
        yield from (("scale_a", problem.scale_ab), ("scale_b", problem.scale_ab))
    if problem.scale_cd:
        yield from (("scale_c", "scalar"), ("scale_d", "scalar"))
    if problem.use_e:
        yield "aux", problem.e.format()
    if problem.amax:
        yield "amax", "true"
        require_scalars("DataTypeAmaxD", "amax", problem.amax_type)
    if problem.activated:
        require_scalars("ActivationComputeDataType", "the activation", problem.activation_compute)
        offered = _ACTIVATIONS[problem.activations].split()
        possible = [name for name in offered if scalars == F32 or name not in _CURVED]
        yield "activation", "dgelu" if problem.gradient else ",".join(possible)


def _one_of_several(problem: ProblemType, settings: Mapping[str, str]) -> Iterator[Note]:
    """Tensile's kernels choose these at run time."""
    bias_type = settings.get("bias_type")
    listed = {each.format() for each in problem.bias_types}
    if bias_type and listed != {bias_type} and not settings.get("abi", "").startswith("tensile"):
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
