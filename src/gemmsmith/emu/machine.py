"""The targets that the emulator runs, a row each. Semantics ask a row, never a target's name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gemmsmith.errors import unknown_name

# Where flat addresses reach LDS and scratch. Any place clear of the buffers would do.
APERTURE_SIZE = 1 << 32
SHARED_BASE = 0x1000_0000_0000_0000
PRIVATE_BASE = 0x2000_0000_0000_0000


@dataclass(frozen=True)
class Machine:
    """What the emulator needs to know of a target, beyond its opcodes."""

    arch: str
    elf_machine: int  # the low byte of e_flags
    generation: int  # 9 (CDNA 1 to 4), 10, 11 or 12 (RDNA 4 and gfx1250)
    family: str  # names its cache scopes, buffer descriptor and matrix layouts
    hazards: str  # names its row in `emu.hazards`
    wave_sizes: tuple[int, ...] = (32, 64)
    lds_bytes: int = 65536  # for one workgroup
    vector_registers: int = 256
    register_granule: int = 4  # what the descriptor counts vector registers in, at 64 lanes
    accumulators: str = ""  # "separate", or "unified" with the vector registers
    packed_thread_ids: bool = True  # x, y and z share v0
    ids_in_ttmp: bool = False  # workgroup ids arrive in trap registers
    architected_scratch: bool = True  # the kernel sets up no scratch base of its own
    clusters: bool = False
    fnuz: bool = False  # fp8 and bf8 are the FNUZ formats, not OCP's
    flushes_atomics: bool = False  # an f32 sum in memory takes and leaves no subnormals
    suffix: str = ""  # of the name of a stepping that differs from the usual one

    @property
    def processor(self) -> str:
        """LLVM's name, which tells steppings apart."""
        return self.arch + self.suffix


_GFX908 = Machine(
    "gfx908", 0x30, 9, "gfx908", "gfx908", (64,),
    accumulators="separate", packed_thread_ids=False, architected_scratch=False,
    flushes_atomics=True,
)  # fmt: skip
_GFX90A = Machine(
    "gfx90a", 0x3F, 9, "gfx90a", "gfx90a", (64,),
    register_granule=8, accumulators="unified", architected_scratch=False, flushes_atomics=True,
)  # fmt: skip
_GFX942 = Machine(
    "gfx942", 0x4C, 9, "gfx942", "gfx942", (64,),
    register_granule=8, accumulators="unified", fnuz=True,
)  # fmt: skip
_GFX950 = Machine(
    "gfx950", 0x4F, 9, "gfx942", "gfx950", (64,),
    lds_bytes=163840, register_granule=8, accumulators="unified",
)  # fmt: skip
_GFX101 = Machine("", 0, 10, "gfx10", "gfx101", packed_thread_ids=False, architected_scratch=False)
_GFX103 = replace(_GFX101, hazards="gfx103")
_GFX110 = Machine("", 0, 11, "gfx11", "gfx110")
_GFX115 = replace(_GFX110, hazards="gfx115")
_GFX120 = Machine("", 0, 12, "gfx12", "gfx120", ids_in_ttmp=True)
_GFX1250 = Machine(
    "gfx1250", 0x49, 12, "gfx1250", "gfx125", (32,),
    lds_bytes=327680, vector_registers=1024, register_granule=8, ids_in_ttmp=True, clusters=True,
)  # fmt: skip
_GFX1250_A0 = replace(_GFX1250, elf_machine=0xEB, hazards="gfx125-a0", suffix="-strict")


def _variants(base: Machine, **elf_machines: int) -> list[Machine]:
    return [replace(base, arch=arch, elf_machine=code) for arch, code in elf_machines.items()]


MACHINES = {
    machine.arch: machine
    for machine in (
        _GFX908,
        _GFX90A,
        _GFX942,
        _GFX950,
        *_variants(_GFX101, gfx1010=0x33, gfx1011=0x34, gfx1012=0x35, gfx1013=0x42),
        *_variants(_GFX103, gfx1030=0x36, gfx1031=0x37, gfx1032=0x38, gfx1033=0x39),
        *_variants(_GFX103, gfx1034=0x3E, gfx1035=0x3D, gfx1036=0x45),
        *_variants(_GFX110, gfx1100=0x41, gfx1101=0x46, gfx1102=0x47, gfx1103=0x44),
        *_variants(_GFX115, gfx1150=0x43, gfx1151=0x4A, gfx1152=0x55, gfx1153=0x58),
        *_variants(_GFX120, gfx1200=0x48, gfx1201=0x4E),
        _GFX1250,
    )
}
PROCESSORS = MACHINES | {_GFX1250_A0.processor: _GFX1250_A0}
"""With the other steppings. LLVM's plain `gfx1250` is B0."""

# The entries of a kernel's metadata that say it is meant for another stepping: ROCm's, and ours.
_MARKS = {"gfx1250": ((".gfx1250_revision", "gemmsmith.oldest_stepping"), {"A0": _GFX1250_A0})}


_CLUSTER_MARK = "gemmsmith.clusters_from_stepping"


def machine_for(arch: str) -> Machine:
    """The row of a target, named in any letter case."""
    if arch.lower() not in PROCESSORS:
        raise unknown_name("target", arch, PROCESSORS)
    return PROCESSORS[arch.lower()]


def clusters_need_b0(metadata: Mapping[str, Any]) -> bool:
    """Whether the kernel works without clusters too, and is to be launched so on stepping A0."""
    return metadata.get(_CLUSTER_MARK) == "B0"


def oldest_stepping(machine: Machine, metadata: Mapping[str, Any]) -> Machine:
    """The row whose hazards and faults a kernel with this metadata must avoid."""
    keys, steppings = _MARKS.get(machine.arch, ((), {}))
    marks = (str(metadata.get(key)) for key in keys)
    return next((steppings[mark] for mark in marks if mark in steppings), machine)
