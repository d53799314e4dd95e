"""64-bit integer arithmetic on pairs of registers, for addresses."""

from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.emitter import Emitter, Source, is_vector


def _halves(k: Emitter, number: Source, *, signed: bool = False) -> tuple[Source, Source]:
    if type(number) is not Reg:
        return int(number) & 0xFFFF_FFFF, int(number) >> 32
    if number.size == 2:
        return number.part(0), number.part(1)
    if not signed:
        return number, 0
    if is_vector(number):
        return number, k.valu("v_ashrrev_i32", 31, number)
    return number, k.salu("s_ashr_i32", number, 31)


def add(
    k: Emitter, pair: Reg, addend: Source, *, signed: bool = False, into: Reg | None = None
) -> Reg:
    low, high = _halves(k, addend, signed=signed)
    if not is_vector(pair) and not is_vector(addend):
        total = into or k.never_changes(k.new(File.SGPR, 2))
        k.salu("s_add_u32", pair.part(0), low, into=total.part(0))
        k.salu("s_addc_u32", pair.part(1), high, into=total.part(1))
        return total
    if Feature.VECTOR_ADD_64 in k.target.features and type(addend) is Reg and addend.size == 2:
        return k.valu("v_lshl_add_u64", pair, 0, addend, size=2, into=into)
    total = into or k.never_changes(k.new(File.VGPR, 2))
    carry = k.new(File.SGPR, k.mask_size)
    k.emit("v_add_co_u32", total.part(0), carry, *k.vector_sources(pair.part(0), low))
    k.emit("v_add_co_ci_u32", total.part(1), carry, *k.vector_sources(pair.part(1), high, carry))
    return total


def multiply_add(k: Emitter, left: Reg, right: Source, addend: Reg | None) -> Reg:
    """The full product of two unsigned words, plus a pair."""
    if is_vector(left) or is_vector(right):
        product = k.never_changes(k.new(File.VGPR, 2))
        # The pair is the same for many products, so it is the one worth copying to a vector.
        pair, *factors = k.vector_sources(addend or 0, left, right)
        k.emit("v_mad_u64_u32", product, k.new(File.SGPR, k.mask_size), *factors, pair)
        return product
    product = k.never_changes(k.new(File.SGPR, 2))
    k.salu("s_mul_i32", left, right, into=product.part(0))
    k.salu("s_mul_hi_u32", left, right, into=product.part(1))
    return add(k, product, addend) if addend else product


def multiply(k: Emitter, pair: Reg, factor: Source) -> Reg:
    """The low 64 bits of a pair times an unsigned word."""
    if type(factor) is int and factor & factor - 1 == 0:
        return shift(k, pair, factor.bit_length() - 1)
    if (type(factor) is Reg and factor.size != 1) or (type(factor) is int and factor >> 32):
        raise TypeError("a u64 value can be multiplied by a u32 only")
    product = multiply_add(k, pair.part(0), factor, None)
    high = product.part(1)
    if is_vector(product):
        k.valu("v_add_nc_u32", high, k.valu("v_mul_lo_u32", pair.part(1), factor), into=high)
    else:
        k.salu("s_add_u32", high, k.salu("s_mul_i32", pair.part(1), factor), into=high)
    return product


def shift(k: Emitter, pair: Reg, left_by: int) -> Reg:
    way = "lshl" if left_by > 0 else "lshr"
    if is_vector(pair):
        return k.valu(f"v_{way}rev_b64", abs(left_by), pair, size=2)
    return k.salu(f"s_{way}_b64", pair, abs(left_by), size=2)
