"""Reading a source: its lane, its part of the register, its sign and its type."""

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.decode import File, Operand
from gemmsmith.emu.decode.codes import float_constant, is_float_constant
from gemmsmith.emu.site import Reader, Site
from gemmsmith.emu.valu.dpp import shuffled
from gemmsmith.emu.valu.numbers import BF16, F16, U32, Number, flushed, interpreter

# The lowest bit and the length of each SDWA selection.
SDWA_PARTS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))
_OP_SEL_BITS = {"src0": 0, "src1": 1, "src2": 2, "dst": 3}


def is_high(site: Site, role: str) -> bool:
    """Whether a 16-bit operand is the upper half of its register."""
    return site.operand(role).high or bool(site.inst.modifier("op_sel") >> _OP_SEL_BITS[role] & 1)


def sdwa_part(site: Site, modifier: str) -> tuple[int, int]:
    """The bits that an SDWA selection names."""
    if site.inst.modifier(modifier) >= len(SDWA_PARTS):
        raise site.unsupported(f"the reserved value of {modifier}")
    return SDWA_PARTS[site.inst.modifier(modifier)]


def typed_constant(site: Site, operand: Operand, number: Number) -> Operand:
    """An inline float constant with the bits that an operand of this type receives."""
    if operand.file is not File.CONSTANT or not is_float_constant(operand.number):
        return operand
    # gfx1250 hands a bf16 operand the float32 constant, for op_sel to take the upper half of.
    narrow = number is F16 or (number is BF16 and site.machine.generation < 12)
    constant_type = number.name if narrow else "b64" if number.bits == 64 else "b32"
    return operand._replace(value=float_constant(operand.number, constant_type))


def register_bits(site: Site, role: str, number: Number = U32) -> Reader:
    """A source's whole register or pair, after DPP and SDWA."""
    operand = typed_constant(site, site.operand(role), number)
    read = site.read64(operand) if number.bits == 64 else site.read(operand)
    variant = site.inst.variant
    if variant.startswith("dpp") and role == "src0":
        return shuffled(site, read)
    if variant == "sdwa" and role in ("src0", "src1"):
        return bit_field(read, *sdwa_part(site, f"{role}_sel"), signed=operand.sext)
    return read


def bit_field(read: Reader, first: int, length: int, *, signed: bool = False) -> Reader:
    """Some bits of what `read` gives, moved down."""
    if length == 32:
        return read
    if signed:
        up, down = 32 - first - length, 32 - length
        return lambda batch: ((read(batch) << up).view(np.int32) >> down).view(np.uint32)
    mask = (1 << length) - 1
    return lambda batch: read(batch) >> first & mask


def with_sign(read: Reader, sign: int, *, negate: bool, absolute: bool = False) -> Reader:
    """`read` with the bits in `sign` cleared, flipped or both."""
    if absolute and negate:
        return lambda batch: read(batch) | sign
    if absolute:
        return lambda batch: (read(batch) | sign) ^ sign
    return (lambda batch: read(batch) ^ sign) if negate else read


def as_values(read: Reader, number: Number, *, flushes: bool = True) -> Reader:
    """Register bits as values of a type, with denormals flushed where MODE says so."""
    if number is U32:
        return read
    interpret, keeps = interpreter(number), number.keeps_input_denormals
    if not (keeps and flushes):
        return lambda batch: interpret(read(batch))

    def read_values(batch: Batch) -> Array:
        values = interpret(read(batch))
        return values if batch.mode & keeps else flushed(values, number)

    return read_values


def source(site: Site, role: str, number: Number, *, flushes: bool = True) -> Reader:
    """A source with every modifier applied, as values of a type."""
    return as_values(source_bits(site, role, number), number, flushes=flushes)


def source_bits(site: Site, role: str, number: Number) -> Reader:
    """A source with every modifier applied. Above a 16-bit one there may be other bits."""
    operand = site.operand(role)
    read = register_bits(site, role, number)
    if number.bits == 16 and is_high(site, role):
        read = bit_field(read, 16, 16)
    return with_sign(read, number.sign, negate=operand.neg, absolute=operand.abs)
