"""64-bit integer arithmetic on pairs of registers, for addresses."""

from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.conditions import Condition, compare
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.kinds import WORD
from gemmsmith.lang.sources import Source, is_vector

_WITH_CARRY = {
    "add": ("s_add_u32", "s_addc_u32", "v_add_co_u32", "v_add_co_ci_u32"),
    "sub": ("s_sub_u32", "s_subb_u32", "v_sub_co_u32", "v_sub_co_ci_u32"),
}


def halves(k: Emitter, number: Reg | int, *, signed: bool = False) -> tuple[Reg | int, Reg | int]:
    """The low and high words of a pair, or of a word or a constant made that wide."""
    if isinstance(number, int):
        return number & WORD, number >> 32 & WORD
    if number.size == 2:
        return number.part(0), number.part(1)
    if not signed:
        return number, 0
    if is_vector(number):
        return number, k.valu("v_ashrrev_i32", 31, number)
    return number, k.salu("s_ashr_i32", number, 31)


def _file_for(*sources: Source) -> File:
    return File.VGPR if any(map(is_vector, sources)) else File.SGPR


def add(
    k: Emitter, pair: Reg, addend: Reg | int, *, signed: bool = False, into: Reg | None = None
) -> Reg:
    in_one = Feature.VECTOR_ADD_64 in k.target.features and _file_for(pair, addend) is File.VGPR
    if in_one and type(addend) is Reg and addend.size == 2:
        return k.valu("v_lshl_add_u64", pair, 0, addend, size=2, into=into)
    return _with_carry(k, "add", pair, halves(k, addend, signed=signed), into)


def subtract(k: Emitter, pair: Reg, other: Reg | int, *, signed: bool = False) -> Reg:
    return _with_carry(k, "sub", pair, halves(k, other, signed=signed), None)


def _with_carry(
    k: Emitter, op: str, pair: Reg, other: tuple[Source, Source], into: Reg | None
) -> Reg:
    scalar_low, scalar_high, vector_low, vector_high = _WITH_CARRY[op]
    low, high = other

    def write(total: Reg) -> Reg:
        if total.file is File.SGPR:
            k.salu(scalar_low, pair.part(0), low, into=total.part(0))
            k.salu(scalar_high, pair.part(1), high, into=total.part(1))
        else:
            carry = k.new(File.SGPR, k.mask_size)
            k.emit(vector_low, total.part(0), carry, *k.vector_sources(pair.part(0), low))
            k.emit(vector_high, total.part(1), carry, *k.vector_sources(pair.part(1), high, carry))
        return total

    if into:
        return write(into)
    return k.derive(f"{op}_64", (pair, low, high), _file_for(pair, low), 2, write)


def _write_product(k: Emitter, product: Reg, left: Source, right: Source, addend: Source) -> None:
    if product.file is File.VGPR:
        # The pair is the same for many products, so it is the one worth copying to a vector.
        pair, *factors = k.vector_sources(addend, left, right)
        k.emit("v_mad_u64_u32", product, k.new(File.SGPR, k.mask_size), *factors, pair)
    else:
        k.salu("s_mul_i32", left, right, into=product.part(0))
        k.salu("s_mul_hi_u32", left, right, into=product.part(1))


def multiply_add(k: Emitter, left: Reg, right: Source, addend: Reg | None) -> Reg:
    """The full product of two unsigned words, plus a pair."""
    file = _file_for(left, right)
    sources = left, right, addend if addend and file is File.VGPR else 0
    product = k.derive("mad_64", sources, file, 2, lambda into: _write_product(k, into, *sources))
    return add(k, product, addend) if addend and file is File.SGPR else product


def multiply(k: Emitter, pair: Reg, factor: Reg | int, *, signed: bool = False) -> Reg:
    """The low 64 bits of the product."""
    if isinstance(factor, int) and factor > 0 and factor.bit_count() == 1:
        return shift(k, pair, "lshl", factor.bit_length() - 1)
    low, high = halves(k, factor, signed=signed)

    def write(product: Reg) -> None:
        _write_product(k, product, pair.part(0), low, 0)
        top = product.part(1)
        for word, other in ((pair.part(1), low), (pair.part(0), high)):
            if other == 0:
                continue
            if product.file is File.VGPR:
                k.valu("v_add_nc_u32", top, k.valu("v_mul_lo_u32", word, other), into=top)
            else:
                k.salu("s_add_u32", top, k.salu("s_mul_i32", word, other), into=top)

    return k.derive("mul_64", (pair, low, high), _file_for(pair, low), 2, write)


def shift(k: Emitter, pair: Reg, way: str, count: Reg | int) -> Reg:
    """`way` is `lshl` or `lshr`."""
    if isinstance(count, int) and not 0 < count < 64:
        return k.join(0, 0) if count else k.snapshot(pair)
    if is_vector(pair) or is_vector(count):
        return k.valu(f"v_{way}rev_b64", count, pair, size=2)
    return k.salu(f"s_{way}_b64", pair, count, size=2)


def relate(k: Emitter, relation: str, left: Reg, right: Reg) -> Condition:
    """An unsigned comparison of pairs. The scalar unit has none for order, so it goes by words."""
    if is_vector(left) or is_vector(right):
        return compare(k, relation, "u64", left, right)

    def words(relation: str, index: int) -> Condition:
        return compare(k, relation, "u32", left.part(index), right.part(index))

    if relation in ("eq", "lg"):
        equal = words("eq", 0) & words("eq", 1)
        return equal if relation == "eq" else ~equal
    return words(f"{relation[0]}t", 1) | words("eq", 1) & words(relation, 0)
