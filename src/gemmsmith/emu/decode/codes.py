"""What the operand codes of the hardware stand for."""

from functools import cache

from gemmsmith.emu.decode.instruction import EXEC, M0, NULL, TTMP, VCC, File, Operand

FIRST_CONSTANT = 128
LITERAL64 = 254
LITERAL = 255
FIRST_VECTOR = 256

_FIRST_FLOAT = 240
_FLOAT_TEXTS = ("0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0", "0.15915494")
# For each type: its bits, the bits of 0.5, the step of its exponent and the bits of 1 / (2 pi).
_FLOATS = {
    "b32": (32, 0x3F000000, 1 << 23, 0x3E22F983),
    "b64": (64, 0x3FE << 52, 1 << 52, 0x3FC45F306DC9C882),
    "f16": (16, 0x3800, 1 << 10, 0x3118),
    "i16": (16, 0x3800, 1 << 10, 0x3118),
    "bf16": (16, 0x3F00, 1 << 7, 0x3E22),
}
_SPECIAL = {
    230: "src_flat_scratch_base_lo",
    231: "src_flat_scratch_base_hi",
    235: "src_shared_base",
    236: "src_shared_limit",
    237: "src_private_base",
    238: "src_private_limit",
    239: "src_pops_exiting_wave_id",
    251: "src_vccz",
    252: "src_execz",
    253: "src_scc",
    254: "src_lds_direct",
}
_PAIRS = {VCC: "vcc", EXEC: "exec"}
_GFX9_PAIRS = {**_PAIRS, 102: "flat_scratch", 104: "xnack_mask"}


class BadOperand(Exception):
    """An operand code that means nothing, or registers past the end of their file."""


def is_float_constant(code: int) -> bool:
    """Whether a code is one of the inline floating-point constants."""
    return _FIRST_FLOAT <= code < _FIRST_FLOAT + len(_FLOAT_TEXTS)


def float_constant(code: int, constant_type: str) -> int:
    """The bits of an inline floating-point constant, as an operand of this type sees them."""
    bits, half, step, inverse_two_pi = _FLOATS[constant_type]
    power, negative = divmod(code - _FIRST_FLOAT, 2)
    return inverse_two_pi if power == 4 else half + power * step | negative << bits - 1


def registers_text(prefix: str, first: int, width: int) -> str:
    """A run of registers as LLVM prints it."""
    return f"{prefix}{first}" if width == 1 else f"{prefix}[{first}:{first + width - 1}]"


@cache
def scalar_operand(code: int, width: int, constant_type: str, generation: int) -> Operand:
    """The operand for any code below 255."""
    if code < FIRST_CONSTANT:
        return _scalar_register(code, width, generation)
    if code <= 208:
        number = code - 128 if code <= 192 else 192 - code
        value = number % (1 << (64 if constant_type == "b64" else 32))
        return Operand(File.CONSTANT, code, width, value, str(number))
    if is_float_constant(code):
        value, text = float_constant(code, constant_type), _FLOAT_TEXTS[code - _FIRST_FLOAT]
        if constant_type == "i16":
            text = hex(value)
        elif constant_type == "b64" and text == _FLOAT_TEXTS[-1]:
            text = "0.15915494309189532"
        return Operand(File.CONSTANT, code, width, value, text)
    if code in _SPECIAL:
        return Operand(File.SPECIAL, code, width, text=_SPECIAL[code])
    raise BadOperand(f"operand code {code} is reserved")


def _scalar_register(code: int, width: int, generation: int) -> Operand:
    if generation >= 11 and code in (M0, NULL):
        code = M0 + NULL - code
    pairs = _GFX9_PAIRS if generation == 9 else _PAIRS
    if code in (M0, NULL):
        text = "m0" if code == M0 else "null"
    elif code & ~1 in pairs and width <= 2:
        text = pairs[code & ~1] + ("" if width == 2 else ("_lo", "_hi")[code & 1])
    else:
        # The hardware ignores the low bits of a misaligned run.
        code &= -min(1 << (width - 1).bit_length(), 4)
        prefix, first = ("ttmp", code - TTMP) if code >= TTMP else ("s", code)
        text = registers_text(prefix, first, width)
    if code != NULL and code + width > FIRST_CONSTANT:
        raise BadOperand(f"{width} scalar registers from {code} do not exist")
    return Operand(File.SGPR, code, width, text=text)


def literal_operand(bits: int, code: int, width: int, constant_type: str, name: str) -> Operand:
    """A constant that follows the instruction. `name` tells how 32 bits grow to 64."""
    if constant_type != "b64" and not name.endswith("f64"):
        bits &= 0xFFFFFFFF
    value = bits
    if code == LITERAL and constant_type == "b64":
        if name.endswith("f64"):
            value = bits << 32
        elif name.endswith(("_i64", "i64_i32")) and bits >> 31:
            value = bits | 0xFFFFFFFF << 32
    is_half = constant_type.endswith("16") and not name.startswith(("v_pk_", "v_dot"))
    return Operand(File.CONSTANT, code, width, value, hex(bits & 0xFFFF if is_half else bits))
