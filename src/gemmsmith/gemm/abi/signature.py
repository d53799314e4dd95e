"""The arguments that TensileLite's host passes to a GEMM kernel.

The host packs them from its record of the solution, with no padding, and never reads the code
object's own list. The source is hipBLASLt's `ContractionSolution.cpp`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gemmsmith.gemm.abi.releases import EARLIEST, Release
from gemmsmith.lang.arguments import POINTER, Parameter
from gemmsmith.lang.convert import kind_of
from gemmsmith.spec.formats import Format


class Version(NamedTuple):
    """A `KernArgsVersion`."""

    words: tuple[str, ...]
    """Of the header, after the count of GEMMs."""
    flat_grid: bool
    ordering: Callable[[int], dict[str, int]]
    """The header's bits for a `WorkGroupMapping`."""


_ANY_XCD = 0x3FF << 22 | 1 << 16
_INFO = ("kernel_info0", "kernel_info1", "workgroups")
VERSIONS = {
    0: Version(_INFO[:1], False, lambda mapping: {"kernel_info0": (min(mapping, 255) & 0xFF) << 8}),
    1: Version(_INFO, True, lambda mapping: {"kernel_info1": mapping & 0xFFFF_FFFF}),
    2: Version(_INFO, True, lambda mapping: {"kernel_info1": _ANY_XCD | mapping & 0xFFFF}),
}
USUAL_VERSION = 2

_STREAM_WORDS = {
    "tiles_m_magic": "MagicNumberProblemNumGroupTiles0",
    "tiles_m_shift": "MagicShiftProblemNumGroupTiles0",
    "iterations": "ItersPerTile",
    "iterations_magic": "MagicNumberItersPerTile",
    "iterations_shift": "MagicShiftItersPerTile",
    "tiles_mn_magic": "MagicNumProblemNumGroupTiles0By1",
    "tiles_mn_shift": "MagicShiftProblemNumGroupTiles0By1",
    "all_iterations": "TotalIters",
    "own_iterations": "SKItersPerWG",
}
_TWO_TILE_WORDS = {"groups": "skGrid", "streamed": "skTiles", "spare_iterations": "skExtraIters"}
_MATRICES = "dcab"
SPELLINGS = {
    **{"gemm_info": "Gemm info", "workgroups": "numWG"},
    **{f"kernel_info{n}": f"kernel info{n}" for n in range(2)},
    **{"m": "SizesFree0", "n": "SizesFree1", "batch": "SizesFree2", "k": "SizesSum0"},
    **{name: name.upper() for name in (*_MATRICES, "e")},
    **{f"ld{name}": f"stride{name.upper()}0" for name in _MATRICES},
    **{f"stride_{name}": f"stride{name.upper()}1" for name in _MATRICES},
    **{f"scale_{name}": f"AddressScale{name.upper()}" for name in _MATRICES},
    **{"partials": "AddressWS", "flags": "AddressFlags", "alpha_vector": "AddressScaleAlphaVec"},
    **{"bias_type": "biasType", "stride_bias": "StrideBias"},
    **{"lde": "StrideE0", "stride_e": "StrideE1", "amax": "AddrAmaxOut"},
    **{"activation_alpha": "activationAlpha", "activation_beta": "activationBeta"},
    **{"activation": "activationType", **_STREAM_WORDS, **_TWO_TILE_WORDS},
    **{f"{side}_scales": f"MXS{side.upper()}" for side in "ab"},
    **{f"ld{side}_scales": f"strideMXS{side.upper()}0" for side in "ab"},
    **{f"stride_{side}_scales": f"strideMXS{side.upper()}1" for side in "ab"},
    **{"a_indices": "MetaData", "lda_indices": "strideMetadata0"},
    **{"stride_a_indices": "strideMetadata1", "bias_terms": "bias", "bias_gradient": "bias"},
    **{"bias_gradient_type": "biasType", "stride_bias_gradient": "StrideBias"},
}
"""What TensileLite's own kernels call the arguments."""
_BESIDE_AMAX = {"partials": "AmaxWS", "flags": "AmaxSync"}
_IN_TRANSPOSE = {
    **{"m": "n", "n": "m"},
    **{stem + x: stem + y for stem in ("", "ld", "stride_", "scale_") for x, y in ("ab", "ba")},
    **{f"ld{name}": f"inc{name}" for name in "cde"},
}
_FROM_TRANSPOSE = {ours: theirs for theirs, ours in _IN_TRANSPOSE.items()}


@dataclass(frozen=True)
class Signature:
    """What decides the arguments. The matrices' types do not."""

    scalars: Format
    """Tensile's compute type."""
    version: int = USUAL_VERSION
    universal: bool = True
    """Whether the header comes first. If not it follows beta, without the count of GEMMs."""
    batched: bool = True
    beta: bool = True
    scale_ab: str | None = None
    """`scalar` or `vector`."""
    scale_cd: bool = False
    alpha_vector: str | None = None
    """The axis that it runs along, as for `bias`."""
    bias: str | None = None
    bias_types: tuple[Format, ...] = ()
    """The first is the usual one."""
    either_axis: bool = False
    """An argument says which way the vectors run."""
    e: Format | None = None
    activations: str | None = None
    """`all` or `hipblaslt_all`."""
    gradient: bool = False
    amax: bool = False
    stream_k: int = 0
    """Tensile's mode of it."""
    reduces: bool = False
    """`MultipleBufferSingleKernel`, whose arguments are there even if K is not split."""
    release: Release = EARLIEST
    scaled: str = ""
    """The operands that have MX scales."""
    sparse: bool = False
    exchanged: bool = False
    """`Sparse: 2`. Kernels compress only A, so this one computes D's transpose: its A is the
    host's B, its M the host's N, and the host's leading dimension of D is its increment."""
    bias_source: str | None = None
    """`a`, `b` or `d`, if the bias is the gradient that sums it."""

    @property
    def has_epilogue_arguments(self) -> bool:
        return any(self._epilogue(""))

    def spelling(self, name: str) -> str:
        name = _FROM_TRANSPOSE.get(name, name) if self.exchanged else name
        return (SPELLINGS | (_BESIDE_AMAX if self.amax else {})).get(name, name)

    @property
    def parameters(self) -> list[Parameter]:
        parameters, offset = [], 0
        for name, kind in self._fields():
            own = _IN_TRANSPOSE.get(name, name) if self.exchanged else name
            parameters.append(Parameter(own, kind, offset))
            offset += parameters[-1].size
        return parameters

    def header(self, mapping: int | None = None) -> dict[str, int]:
        """The words that no size changes: one GEMM with its arguments inline, and K unsplit."""
        words = {"gemm_info": 1, "kernel_info0": 0 if self.stream_k else 1, "kernel_info1": 0}
        for name, bits in (
            {} if mapping is None else VERSIONS[self.version].ordering(mapping)
        ).items():
            words[name] |= bits
        words |= {"factor_axis": 0, "unused": 0}
        return {name: words[name] for name, _ in self._fields() if name in words}

    def _fields(self) -> Iterator[tuple[str, str]]:
        header, scalar = _words(*VERSIONS[self.version].words), str(kind_of(self.scalars))
        if self.universal:
            yield from _words("gemm_info") + header
        yield from _words("m", "n", *["batch"] * self.batched, "k")
        matrices = [*"dc"]
        for side in "ab":
            matrices += [side, *[f"{side}_scales"] * (side in self.scaled)]
        matrices += ["a_indices"] * self.sparse
        yield from _pointers(*matrices, *("partials", "flags") * bool(self.stream_k))
        for name in matrices:
            yield from self._strides(name)
        yield from ((name, scalar) for name in ("alpha", *["beta"] * self.beta))
        if not self.universal:
            yield from header
        yield from self._epilogue(scalar)
        if self.reduces:
            yield from _pointers("d", "flags") + _words("unused")
        if self.stream_k and self.release.stream_words == "last":
            yield from _words(*_STREAM_WORDS, *(_TWO_TILE_WORDS if self.stream_k > 1 else ()))

    def _epilogue(self, scalar: str) -> Iterator[tuple[str, str]]:
        if self.scale_ab:
            yield from _pointers("scale_a", "scale_b")
        if self.scale_cd:
            yield from _pointers("scale_c", "scale_d")
        if self.alpha_vector:
            yield from _pointers("alpha_vector")
        if self.bias_source == "d":
            yield from _pointers("bias_terms")
        elif self.bias or self.bias_source:
            name = "bias_gradient" if self.bias_source else "bias"
            yield from _pointers(name) + _words(f"{name}_type", f"stride_{name}")
        if self.either_axis:
            yield from _words("factor_axis")
        if self.e:
            yield from _pointers("e") + self._strides("e")
        if self.activations:
            yield from (("activation_alpha", scalar), ("activation_beta", scalar))
            yield "activation", "i32"
        if self.amax:
            yield from _pointers("amax", "partials", "flags")

    def _strides(self, matrix: str) -> list[tuple[str, str]]:
        return _words(f"ld{matrix}", *[f"stride_{matrix}"] * self.batched)


def _words(*names: str) -> list[tuple[str, str]]:
    return [(name, "u32") for name in names]


def _pointers(*names: str) -> list[tuple[str, str]]:
    return [(name, POINTER) for name in names]
