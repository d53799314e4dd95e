"""Faults of the hardware in one instruction: it assembles, and some GPUs get it wrong.

Unlike a hazard, a fault may depend on the kernel's descriptor and on what registers hold. The
emulator computes the instruction as intended.

The sources are LLVM's workarounds, unless another is named:

- A 64-bit shift by the last allocated register (gfx90a to gfx950): `fixShift64HighRegBug`.
- The short form of `v_cvt_f32_fp8` and `v_cvt_f32_bf8` (gfx942): `FeatureCvtFP8VOP1Bug`.
- Packed f32 arithmetic with some `op_sel` on a later source (gfx950): `fixPkF32InvalidOpSel`.
- A 64-bit multiply-add that overwrites a source (gfx110x): `FeatureMADIntraFwdBug`.
- A wave32 that starts with under 16 SGPRs set (gfx1100, gfx1102): `FeatureUserSGPRInit16Bug`.
  LLVM names no symptom. We assume that only the workgroup ids, which its padding moves, are at
  risk, so only a read of one is reported. Generated kernels are always padded.
- A misaligned wide scalar load that overwrites its address: early-clobber loads under XNACK.
- A dual-issue pair that reads the last register (gfx1250): `FeatureVOPD3F64OPYSrcHazard`.
- Unpredictable tensor padding (gfx1250): the manual.
- What stepping A0 lacks: comgr's HotSwap, and LLVM's `gfx1250-strict`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Batch, scalar_bits, vector_bits
from gemmsmith.emu.decode import M0, File, Instruction
from gemmsmith.emu.hazards.traits import VECTORS, Traits
from gemmsmith.emu.machine import Machine
from gemmsmith.emu.site import Site, sgpr

if TYPE_CHECKING:
    from gemmsmith.emu.loading.kernel import Kernel

_FEWEST_INITIALISED = 16
_REGISTER_BLOCK = 8
_PADS = 1 << 20
_A0 = "gfx1250's stepping A0"

Test = Callable[[Batch], Array]
"""Whether a fault strikes, with a row for each wave or one for all."""


class Suspect(NamedTuple):
    """An instruction, and what surrounds it."""

    inst: Instruction
    site: Site
    kernel: Kernel
    replays: bool  # a page fault may repeat a memory instruction
    reads_start: bool  # it is the first to read a system register's first value


class Fault(NamedTuple):
    targets: tuple[str, ...]
    names: tuple[str, ...]  # these and `targets` go by the start of a name
    strikes: Callable[[Suspect], Test | bool]
    complaint: str


def _always(_: Suspect) -> bool:
    return True


def _starts_with_few_registers(s: Suspect) -> bool:
    """LLVM's padding moves only the system registers, so a kernel that reads none is let be."""
    given = s.kernel.first_system_register + len(s.kernel.system_values)
    return s.reads_start and s.kernel.wave_size == 32 and given < _FEWEST_INITIALISED


def _overwrites_vector_source(s: Suspect) -> bool:
    """LLVM lets the result lie on the addend's high half where it needs only the low one."""
    t = Traits(s.inst, s.kernel.wave_size)
    addend = t.role("src2")
    return bool(t.writes & (t.role("src0") | t.role("src1") | addend & -addend) & VECTORS)


def _shifts_by_last_register(s: Suspect) -> bool:
    amount = s.inst.operands["src0"]
    end = amount.number + 1
    is_last = end == s.kernel.vector_registers and not end % _REGISTER_BLOCK
    return amount.file is File.VGPR and is_last


def _pairs_with_last_register(s: Suspect) -> bool:
    if s.inst.second is None or s.inst.operands["dst"].width == 1:
        return False
    last = vector_bits(s.kernel.vector_registers - 1)
    return bool(Traits(s.inst.second, s.kernel.wave_size).reads & last)


def _selects_late_high_half(s: Suspect) -> bool:
    selected = s.inst.modifier("op_sel")
    return bool(selected & 6) if "_fma_" in s.inst.name else selected & 3 == 2


def _may_repeat_with_new_address(s: Suspect) -> Test | bool:
    """A load that is aligned to its size lies in one page, so all of it faults or none."""
    t, site = Traits(s.inst, s.kernel.wave_size), s.site
    words = s.inst.operands["dst"].width
    if words == 1 or not s.replays or not t.writes & t.reads:
        return False
    size = 4 << (words - 1).bit_length()
    base, immediate = site.read("saddr"), s.inst.modifier("offset") % size
    if "soffset" not in s.inst.operands:
        return lambda batch: (base(batch) + immediate) % size >= 4
    offset, scale = site.read("soffset"), 4 * words if s.inst.modifier("scale_offset") else 1
    return lambda batch: (base(batch) + offset(batch) * scale + immediate) % size >= 4


def _pads_part_words(s: Suspect) -> Test:
    flags, sizes = (s.site.read_scalar("group1", word) for word in (0, 3))
    return lambda batch: (
        (flags(batch) & _PADS != 0) & ((sizes(batch) >> 16 << (flags(batch) >> 16 & 3)) % 4 != 0)
    )


def _pads_with_one_field(s: Suspect) -> Test:
    flags = s.site.read_scalar("group1")
    return lambda batch: (
        (flags(batch) & _PADS != 0) & ((flags(batch) >> 22 & 7 == 0) != (flags(batch) >> 25 == 0))
    )


def _tensor_multicasts(s: Suspect) -> Test:
    flags = s.site.read_scalar("group1")
    return lambda batch: flags(batch) & 0xFFFF != 0


def _load_multicasts(s: Suspect) -> Test:
    m0 = s.site.read(sgpr(M0))
    return lambda batch: m0(batch) & 0xFFFF != 0


def _m0_is_wide(s: Suspect) -> Test:
    m0 = s.site.read(sgpr(M0))
    return lambda batch: m0(batch) > 0xFFFF


def _is_unaligned(s: Suspect) -> Test:
    address, size = s.site.read("vaddr"), int(s.inst.name[-2:]) // 8
    return lambda batch: (
        (address(batch) % size != 0) & (True if batch.active is None else batch.active)
    )


_FAULTS = (
    Fault(
        ("gfx1100", "gfx1102"), ("",), _starts_with_few_registers,
        "reads a system register in a wave32 that starts with fewer than 16 scalar registers set, "
        "which this GPU can get wrong. Raise .amdhsa_user_sgpr_count until the workgroup's ids end "
        "at s15, and read them there",
    ),
    Fault(
        ("gfx110",), ("v_mad_co_u64_u32", "v_mad_co_i64_i32"), _overwrites_vector_source,
        "overwrites one of its sources, which this GPU gets wrong. Give it new registers",
    ),
    Fault(
        ("gfx90a", "gfx942", "gfx950"), ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64"),
        _shifts_by_last_register,
        "shifts by the kernel's last vector register, which this GPU misreads. Shift by a copy",
    ),
    Fault(
        ("gfx942",), ("v_cvt_f32_fp8", "v_cvt_f32_bf8"),
        lambda s: s.inst.encoding == "vop1" and not s.inst.variant,
        "is unreliable in its short form on this GPU. Use the _sdwa form",
    ),
    Fault(
        ("gfx950",), ("v_pk_add_f32", "v_pk_mul_f32", "v_pk_fma_f32"), _selects_late_high_half,
        "has an op_sel that this GPU sometimes gets wrong. Set it on the first source only, or "
        "use two unpacked instructions, as `gemmsmith opt` does",
    ),
    Fault(
        ("gfx9", "gfx101", "gfx125"), ("s_load_",), _may_repeat_with_new_address,
        "overwrites its address and is not aligned to its size, so a page fault can repeat it "
        "with another address. Load into other registers",
    ),
    Fault(
        ("gfx125",), ("v_",), _pairs_with_last_register,
        "reads the kernel's last vector register beside a 64-bit operation, which this GPU gets "
        "wrong. Split the pair",
    ),
    Fault(
        ("gfx125",), ("tensor_load",), _pads_with_one_field,
        "has just one of pad_interval and pad_amount at 0, which the manual calls unpredictable. "
        "Pad by 8 bytes or more, after 16 or more",
    ),
    Fault(
        ("gfx125",), ("tensor_load",), _pads_part_words,
        "pads rows that are no multiple of 4 bytes, which the manual forbids. Widen the tile",
    ),
    Fault(
        ("gfx1250-strict",),
        tuple(f"v_wmma_{to}_16x16x128_{of}8_" for to in ("f16", "f32") for of in ("fp", "bf")),
        _always, f"does not exist on {_A0}. Use two of the 16x16x64 form",
    ),
    Fault(
        ("gfx1250-strict",),
        tuple(f"v_wmma{kind}_f32_32x16x128" for kind in ("", "_scale", "_scale16")),
        _always, f"does not exist on {_A0}. Use two of v_wmma_scale_f32_16x16x128_f8f6f4",
    ),
    Fault(
        ("gfx1250-strict",), ("v_wmma_f32_16x16x128_f8f6f4",), _always,
        f"cannot be resumed after a trap on {_A0}. Use v_wmma_scale, with scales of 1",
    ),
    Fault(
        ("gfx1250-strict",), ("v_cvt_scale_pk",), _always,
        f"does not exist on {_A0}. Convert and scale in two steps",
    ),
    Fault(
        ("gfx1250-strict",), ("v_cvt_pk_fp8_f32", "v_cvt_sr_fp8_f32", "v_cvt_f32_fp8"),
        lambda s: bool(s.inst.modifier("clamp")),
        f"asks for E5M3, which {_A0} lacks. Leave out clamp",
    ),
    Fault(
        ("gfx1250-strict",), ("ds_load_2addr", "ds_store_2addr", "ds_storexchg_2addr"),
        _is_unaligned, f"is not aligned to its element, as {_A0} requires. Use two single accesses",
    ),
    Fault(
        ("gfx1250-strict",), ("ds_load_addtid", "ds_store_addtid"), _m0_is_wide,
        f"has an M0 of over 16 bits, which {_A0} cuts short. Give the address in a register",
    ),
    Fault(
        ("gfx1250-strict",), ("tensor_load",), _tensor_multicasts,
        f"multicasts, which hangs {_A0}. Clear the descriptor's workgroup mask",
    ),
    Fault(
        ("gfx1250-strict",), ("cluster_load",), _load_multicasts,
        f"multicasts, which {_A0} cannot. Clear the workgroup mask in M0",
    ),
)  # fmt: skip


def faults_of(machine: Machine) -> list[Fault]:
    """Those of one target."""
    return [each for each in _FAULTS if machine.processor.startswith(each.targets)]


def starting_registers(kernel: Kernel) -> int:
    """The system registers, whose first values `Suspect.reads_start` is about."""
    return scalar_bits(kernel.first_system_register, len(kernel.system_values))


class Faults(dict[Instruction, tuple[tuple[Test, str], ...]]):
    """For each instruction of a kernel, the tests to make before it runs, with their complaints."""

    def __init__(self, machine: Machine, kernel: Kernel, *, replays: bool) -> None:
        self._machine, self._kernel, self._replays = machine, kernel, replays
        self._faults = faults_of(machine)
        self._names = tuple(name for each in self._faults for name in each.names)
        is_watched = any(each.strikes is _starts_with_few_registers for each in self._faults)
        self._untouched = starting_registers(kernel) if is_watched else 0

    def __missing__(self, inst: Instruction) -> tuple[tuple[Test, str], ...]:
        tests: list[tuple[Test, str]] = []
        reads_start = self._reads_start(inst)
        if not inst.name.startswith(self._names):
            return self.setdefault(inst, ())
        for _, names, strikes, complaint in self._faults:
            if inst.name.startswith(names):
                site = Site(inst, self._machine, self._kernel.wave_size)
                if test := strikes(Suspect(inst, site, self._kernel, self._replays, reads_start)):
                    tests.append((_in_every_wave if test is True else test, complaint))
        return self.setdefault(inst, tuple(tests))

    def _reads_start(self, inst: Instruction) -> bool:
        """Instructions come here in the order in which they first run."""
        if not self._untouched:
            return False
        traits = Traits(inst, self._kernel.wave_size)
        reads = bool(traits.reads & self._untouched)
        self._untouched = 0 if reads else self._untouched & ~traits.writes
        return reads

    def met(self, inst: Instruction, batch: Batch) -> list[tuple[str, int]]:
        """Each fault that the instruction is about to meet, with the first row that does."""
        rows = ((complaint, np.nonzero(test(batch))[0]) for test, complaint in self[inst])
        return [(complaint, int(struck[0])) for complaint, struck in rows if len(struck)]


def _in_every_wave(_: Batch) -> Array:
    return np.ones(1, np.bool_)
