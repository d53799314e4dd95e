"""What an instruction can read: registers and constants, and which encodings take which."""

from gemmsmith.ir.program import Operand
from gemmsmith.ir.registers import File, Reg

Source = Reg | int | float
"""An integer is a bit pattern. A float must be one of `INLINE_FLOATS`."""

_SGPR = File.SGPR  # An enum's members are slow to look up.

INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0)

SHORT_FORMS: dict[str, str | None] = {
    **{
        name: name
        for name in (
            "v_add_nc_u32", "v_and_b32", "v_or_b32", "v_xor_b32", "v_min_u32", "v_max_u32",
            "v_min_i32", "v_max_i32", "v_mul_u32_u24", "v_add_f32", "v_mul_f32", "v_min_f32",
            "v_max_f32", "v_mul_hi_u32_u24",
        )
    },
    "v_sub_nc_u32": "v_subrev_nc_u32",
    "v_sub_f32": "v_subrev_f32",
    "v_lshlrev_b32": None,
    "v_lshrrev_b32": None,
    "v_ashrrev_i32": None,
}  # fmt: skip
"""Instructions with a 32-bit encoding, whose second source must be a vector register, and the
instruction that does the same with the sources exchanged."""


def is_vector(source: Operand) -> bool:
    return type(source) is Reg and source.file is not _SGPR


def is_literal(source: Operand) -> bool:
    """Whether it is a constant that takes a word of its own after the instruction."""
    return type(source) is int and not -16 <= source <= 64


def as_word(source: Source) -> Source:
    """An integer as 32 bits, negative where that makes it an inline constant."""
    if type(source) is not int:
        return source
    word = source & 0xFFFF_FFFF
    return word - (1 << 32) if word >= (1 << 32) - 16 else word


def copier(file: File, word: Source) -> str:
    """The instruction that copies `word` to a register of `file`."""
    if file is File.AGPR:
        return "v_accvgpr_write_b32"
    if type(word) is Reg and word.file is File.AGPR:
        return "v_accvgpr_read_b32"
    return f"{file}_mov_b32"
