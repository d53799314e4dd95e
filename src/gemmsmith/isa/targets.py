"""Every GPU that gemmsmith knows, one row of capabilities each.

Code asks a target what it can do (`Feature.TENSOR_MOVER in target.features`), never for its
name. What a whole generation shares, such as how it spells instructions, hangs on `generation`.
"""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError, unknown_name

SIMDS = 4
"""In one compute unit, on every target."""


class Generation(IntEnum):
    """An instruction-set family. Later ones compare greater."""

    GFX9 = 90
    GFX10 = 100
    GFX11 = 110
    GFX12 = 120
    GFX125 = 125


class Feature(Enum):
    ACCUMULATORS_ONLY = auto()
    """Matrix results live in accumulator registers, which memory instructions cannot reach."""
    UNIFIED_REGISTERS = auto()
    """Vector and accumulator registers come out of one file of 512."""
    ALIGNED_TUPLES = auto()
    """Operands wider than one vector register start at an even one."""
    REGISTER_BANKS = auto()
    """More than 256 vector registers, reached through `s_set_vgpr_msb`."""
    TENSOR_MOVER = auto()
    MULTICAST = auto()
    """On some stepping that the code is for, one load can serve a cluster of workgroups."""
    DIRECT_TO_LDS_4 = auto()
    DIRECT_TO_LDS_16 = auto()
    TRANSPOSING_LDS = auto()
    PACKED_F32 = auto()
    PACK_TO_16_BITS = auto()
    """One instruction rounds two f32 to a pair of f16 or bf16."""
    VECTOR_ADD_64 = auto()
    VECTOR_MOVE_64 = auto()
    DOT_F16 = auto()
    DOT_I8 = auto()
    DOT_I8_WITH_SIGNS = auto()
    """The dot4 that takes each input's signedness as a modifier."""
    DOT_BF16 = auto()
    DOT_F16_ACCUMULATING = auto()
    """The two-operand dot2, which adds into its destination."""
    DOT_BF16_ACCUMULATING = auto()
    FP8_FNUZ = auto()
    FP8_OCP = auto()
    SCALED_CONVERSIONS = auto()
    """One instruction widens small floats and multiplies them by a power of two."""


class Stepping(NamedTuple):
    """The revisions of a chip that code is written for, where they differ."""

    oldest: str = ""
    """The code is right on this one and on all later ones."""
    suffix: str = ""
    """Follows the architecture in the target's full name."""
    is_processor: bool = False
    """LLVM and ROCm know the full name, and its code objects load only where a GPU reports it."""


_ONLY_STEPPING = Stepping()


@dataclass(frozen=True)
class Target:
    name: str
    generation: Generation
    matrix: str | None
    """The family of matrix instructions, a key of the tables in `isa.matrix`."""
    wave_sizes: tuple[int, ...]
    """The wave sizes it can run. The first is the one in use."""
    features: frozenset[Feature]
    vgprs: int = 256
    """Vector registers that one wave can name."""
    agprs: int = 0
    sgprs: int = 106
    simd_vgprs: int = 1024
    """Vector registers that the waves of one SIMD share, at the target's native wave size."""
    lds_bytes: int = 64 << 10
    """The most that one workgroup can have."""
    lds_banks: int = 32
    preloaded_words: int = 0
    """Of arguments, that a wave can start with in registers, beside the pointer to them all."""
    opcodes_of: str | None = None
    """A sibling whose opcode table serves, for a target that `isa.opcodes` has no table of."""
    stepping: Stepping = _ONLY_STEPPING

    @property
    def full_name(self) -> str:
        """What `find_target` finds it by. `name` is the architecture alone."""
        return self.name + self.stepping.suffix

    @property
    def processor(self) -> str:
        """What a code object is built for."""
        return self.full_name if self.stepping.is_processor else self.name

    @property
    def wave_size(self) -> int:
        return self.wave_sizes[0]

    @property
    def register_file(self) -> int:
        """Vector registers that a SIMD's waves share, without accumulators that lie apart."""
        file = self.simd_vgprs * min(self.wave_sizes) // self.wave_size
        return file // 2 if Feature.ACCUMULATORS_ONLY in self.features else file

    def registers_per_wave(self, waves: int) -> int:
        """Vector and accumulator registers each of a workgroup's `waves` can have in all."""
        on_one_simd = -(-waves // SIMDS)
        shared = self.simd_vgprs * min(self.wave_sizes) // self.wave_size // on_one_simd
        # Registers are granted in blocks, of up to 24 where the file is half as large again.
        granted = shared - shared % (24 if self.simd_vgprs % 3 == 0 else 16)
        return min(granted, self.vgprs + self.agprs)

    def with_wave_size(self, lanes: int) -> "Target":
        if lanes not in self.wave_sizes:
            raise GemmsmithError(f"{self.name} has no wave{lanes} mode. Use wave={self.wave_size}.")
        others = (size for size in self.wave_sizes if size != lanes)
        return replace(self, wave_sizes=(lanes, *others))


def _cdna(
    name: str,
    matrix: str,
    features: frozenset[Feature],
    *,
    lds_bytes: int = 64 << 10,
    lds_banks: int = 32,
    preloaded_words: int = 0,
) -> Target:
    return Target(
        name, Generation.GFX9, matrix, (64,), features,
        agprs=256, sgprs=102, simd_vgprs=512, lds_bytes=lds_bytes, lds_banks=lds_banks,
        preloaded_words=preloaded_words,
    )  # fmt: skip


def _rdna(
    name: str, matrix: str | None, features: frozenset[Feature], *, file: int = 1024
) -> Target:
    generation = Generation(int(name[3:5]) * 10)
    return Target(name, generation, matrix, (32, 64), features, simd_vgprs=file)


_NO_DOT = frozenset[Feature]()
_DOT = frozenset({Feature.DOT_F16, Feature.DOT_F16_ACCUMULATING, Feature.DOT_I8})
_CDNA1 = _DOT | {Feature.ACCUMULATORS_ONLY, Feature.DIRECT_TO_LDS_4}
_CDNA2 = _DOT | {
    Feature.UNIFIED_REGISTERS,
    Feature.ALIGNED_TUPLES,
    Feature.DIRECT_TO_LDS_4,
    Feature.PACKED_F32,
}
_CDNA3 = _CDNA2 | {Feature.VECTOR_ADD_64, Feature.VECTOR_MOVE_64, Feature.FP8_FNUZ}
_CDNA4 = _CDNA2 | {
    Feature.VECTOR_ADD_64,
    Feature.VECTOR_MOVE_64,
    Feature.FP8_OCP,
    Feature.SCALED_CONVERSIONS,
    Feature.DOT_BF16,
    Feature.DOT_BF16_ACCUMULATING,
    Feature.PACK_TO_16_BITS,
    Feature.DIRECT_TO_LDS_16,
    Feature.TRANSPOSING_LDS,
}
_RDNA3 = _DOT - {Feature.DOT_I8} | {Feature.DOT_BF16, Feature.DOT_I8_WITH_SIGNS}
_RDNA4 = _RDNA3 - {Feature.DOT_F16_ACCUMULATING} | {Feature.FP8_OCP}
_CDNA5 = frozenset(
    {
        Feature.REGISTER_BANKS,
        Feature.DOT_I8_WITH_SIGNS,
        Feature.ALIGNED_TUPLES,
        Feature.TENSOR_MOVER,
        Feature.TRANSPOSING_LDS,
        Feature.PACKED_F32,
        Feature.PACK_TO_16_BITS,
        Feature.VECTOR_ADD_64,
        Feature.VECTOR_MOVE_64,
        Feature.FP8_OCP,
    }
)

TARGETS = {
    target.name: target
    for target in (
        _cdna("gfx908", "cdna1", _CDNA1),
        _cdna("gfx90a", "cdna2", _CDNA2),
        _cdna("gfx942", "cdna3", _CDNA3, preloaded_words=14),
        _cdna("gfx950", "cdna4", _CDNA4, lds_bytes=160 << 10, lds_banks=64, preloaded_words=14),
        _rdna("gfx1010", None, _NO_DOT),
        _rdna("gfx1011", None, _DOT),
        _rdna("gfx1012", None, _DOT),
        _rdna("gfx1013", None, _NO_DOT),
        _rdna("gfx1030", None, _DOT),
        _rdna("gfx1031", None, _DOT),
        _rdna("gfx1032", None, _DOT),
        _rdna("gfx1033", None, _DOT),
        _rdna("gfx1034", None, _DOT),
        _rdna("gfx1035", None, _DOT),
        _rdna("gfx1036", None, _DOT),
        _rdna("gfx1100", "rdna3", _RDNA3, file=1536),
        _rdna("gfx1101", "rdna3", _RDNA3, file=1536),
        _rdna("gfx1102", "rdna3", _RDNA3),
        _rdna("gfx1103", "rdna3", _RDNA3),
        _rdna("gfx1150", "rdna3", _RDNA3),
        _rdna("gfx1151", "rdna3", _RDNA3, file=1536),
        _rdna("gfx1152", "rdna3", _RDNA3),
        _rdna("gfx1153", "rdna3", _RDNA3),
        _rdna("gfx1200", "rdna4", _RDNA4, file=1536),
        _rdna("gfx1201", "rdna4", _RDNA4, file=1536),
        Target(
            "gfx1250", Generation.GFX125, "cdna5", (32,), _CDNA5 | {Feature.MULTICAST},
            vgprs=1024, lds_bytes=320 << 10, lds_banks=64, preloaded_words=30,
            stepping=Stepping("A0"),
        ),
    )
}  # fmt: skip

# A GPU of stepping A0 reports itself as gfx1250 unless told otherwise, so that name serves both.
STEPPINGS = {
    target.full_name: target
    for target in (
        replace(
            TARGETS["gfx1250"],
            stepping=Stepping("A0", "-strict", is_processor=True),
            features=_CDNA5,
        ),
        replace(
            TARGETS["gfx1250"],
            stepping=Stepping("B0", "-b0"),
            features=_CDNA5 | {Feature.SCALED_CONVERSIONS, Feature.MULTICAST},
        ),
    )
}


def stepping_of(target: Target, revision: str) -> Target:
    """The target of code that is built for `target`, and whose metadata names a revision."""
    later = STEPPINGS.get(f"{target.name}-{revision.lower()}")
    return later if later and not target.stepping.suffix else target


def plain_name(name: str) -> str:
    """As the tables spell it: `mi300x` for `MI-300X`, and `gfx90a` for `gfx90a:xnack-`."""
    return "".join(filter(str.isalnum, name.split(":")[0])).lower()


def find_target(name: str) -> Target:
    """For an architecture, in any letter case. `devices.target_of` also takes a device."""
    key = plain_name(name)
    if key in TARGETS:
        return TARGETS[key]
    for full_name, target in STEPPINGS.items():
        if key == plain_name(full_name):
            return target
    error = unknown_name("target", name, [*TARGETS, *STEPPINGS])
    raise GemmsmithError(f"{error} `gemmsmith targets` lists them all.")
