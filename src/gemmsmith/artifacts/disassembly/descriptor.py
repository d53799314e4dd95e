"""A kernel descriptor as `.amdhsa_` directives. The bits are LLVM's `AMDHSAKernelDescriptor.h`."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gemmsmith.emu import CodeObject, Kernel
from gemmsmith.emu.decode import File
from gemmsmith.emu.loading.kernel import DESCRIPTOR
from gemmsmith.emu.machine import Machine

_LDS, _SCRATCH, _ARGUMENTS, _ENTRY, _RSRC3, _RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = range(9)
_SCALAR_COUNT = 15 << 6  # in RSRC1
_ACCUM_OFFSET = 63  # in RSRC3
_GFX9_SCALARS, _GFX9_RESERVED = 102, 6  # VCC and others come out of what is allocated


class _Field(NamedTuple):
    name: str
    word: int
    shift: int
    width: int = 1
    exists: Callable[[Machine], bool] = lambda machine: True
    default: int | None = 0  # None where it is not the same everywhere


def _generations(first: int, last: int = 99) -> Callable[[Machine], bool]:
    return lambda machine: first <= machine.generation <= last


def _is_gfx1250(machine: Machine) -> bool:
    return machine.family == "gfx1250"


def _is_rdna(machine: Machine) -> bool:
    return machine.generation > 9 and not _is_gfx1250(machine)


def _flags(prefix: str, names: str, word: int, first: int) -> Iterator[_Field]:
    return (_Field(prefix + name, word, bit) for bit, name in enumerate(names.split(), first))


_FIELDS = (
    _Field("group_segment_fixed_size", _LDS, 0, 32, default=None),
    _Field("private_segment_fixed_size", _SCRATCH, 0, 32, default=None),
    _Field("kernarg_size", _ARGUMENTS, 0, 32),
    _Field("user_sgpr_count", _RSRC2, 1, 5, lambda m: not _is_gfx1250(m)),
    _Field("user_sgpr_count", _RSRC2, 1, 6, _is_gfx1250),
    *_flags("user_sgpr_", "private_segment_buffer dispatch_ptr queue_ptr", _PROPERTIES, 0),
    *_flags("user_sgpr_", "kernarg_segment_ptr dispatch_id flat_scratch_init", _PROPERTIES, 3),
    _Field("user_sgpr_private_segment_size", _PROPERTIES, 6),
    _Field("user_sgpr_kernarg_preload_length", _PRELOAD, 0, 7),
    _Field("user_sgpr_kernarg_preload_offset", _PRELOAD, 7, 9),
    _Field("wavefront_size32", _PROPERTIES, 10, 1, _generations(10), None),
    _Field("uses_dynamic_stack", _PROPERTIES, 11),
    _Field("enable_private_segment", _RSRC2, 0, 1, lambda m: m.architected_scratch),
    _Field(
        "system_sgpr_private_segment_wavefront_offset",
        *(_RSRC2, 0, 1, lambda m: not m.architected_scratch),
    ),
    _Field("system_sgpr_workgroup_id_x", _RSRC2, 7, default=None),
    *_flags("system_sgpr_workgroup_", "id_y id_z info", _RSRC2, 8),
    _Field("system_vgpr_workitem_id", _RSRC2, 11, 2),
    _Field("float_round_mode_32", _RSRC1, 12, 2),
    _Field("float_round_mode_16_64", _RSRC1, 14, 2),
    _Field("float_denorm_mode_32", _RSRC1, 16, 2, default=None),
    _Field("float_denorm_mode_16_64", _RSRC1, 18, 2, default=None),
    _Field("dx10_clamp", _RSRC1, 21, 1, _generations(9, 11), 1),
    _Field("round_robin_scheduling", _RSRC1, 21, 1, _generations(12)),
    _Field("ieee_mode", _RSRC1, 23, 1, _generations(9, 11), 1),
    _Field("fp16_overflow", _RSRC1, 26),
    _Field("workgroup_processor_mode", _RSRC1, 29, 1, _is_rdna, None),
    _Field("memory_ordered", _RSRC1, 30, 1, _generations(10), None),
    _Field("forward_progress", _RSRC1, 31, 1, _generations(10), None),
    _Field("tg_split", _RSRC3, 16, 1, lambda m: m.accumulators == "unified"),
    _Field("shared_vgpr_count", _RSRC3, 0, 4, _generations(10, 11)),
    _Field("inst_pref_size", _RSRC3, 4, 6, _generations(11, 11)),
    _Field("inst_pref_size", _RSRC3, 4, 8, _generations(12)),
    _Field("named_barrier_count", _RSRC3, 14, 3, _is_gfx1250),
    *_flags("exception_fp_", "ieee_invalid_op denorm_src ieee_div_zero ieee_overflow", _RSRC2, 24),
    *_flags("exception_", "fp_ieee_underflow fp_ieee_inexact int_div_zero", _RSRC2, 28),
)


def settings(code: CodeObject, kernel: Kernel) -> list[int]:
    """The descriptor's words, without what `directives` does not keep to the bit."""
    words = _words(code, kernel)
    words[_ENTRY] = 0
    words[_RSRC1] &= ~_SCALAR_COUNT
    words[_RSRC3] &= ~_ACCUM_OFFSET if code.machine.accumulators == "unified" else -1
    return words


def directives(code: CodeObject, kernel: Kernel, used: Mapping[File, int]) -> dict[str, int]:
    """`used` counts the registers that the code names, of which a descriptor may say too little."""
    machine, words = code.machine, _words(code, kernel)
    found = {}
    for field in _FIELDS:
        value = words[field.word] >> field.shift & (1 << field.width) - 1
        if field.exists(machine) and value != field.default:
            found[field.name] = value
    granule = machine.register_granule * 64 // kernel.wave_size
    found["next_free_vgpr"] = granule * ((words[_RSRC1] & 63) + 1)
    if machine.accumulators == "unified":
        # With no accumulator in use, vector registers may run on past the offset, as AITER's do.
        needed = 0 if used[File.AGPR] else -(-used[File.VGPR] // 4)
        found["accum_offset"] = 4 * max((words[_RSRC3] & _ACCUM_OFFSET) + 1, needed)
    if machine.generation == 9:
        declared = min(kernel.scalar_registers - _GFX9_RESERVED, _GFX9_SCALARS)
    else:
        stated = kernel.metadata.get(".sgpr_count")
        declared = min(stated if isinstance(stated, int) else 0, kernel.scalar_registers)
    return found | {"next_free_sgpr": max(used[File.SGPR], declared)}


def _words(code: CodeObject, kernel: Kernel) -> list[int]:
    return list(DESCRIPTOR.unpack_from(code.image, code.symbols[f"{kernel.name}.kd"].address))
