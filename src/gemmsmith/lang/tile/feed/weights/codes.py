"""From an octet of codes to the numbers that they stand for, exactly and in few instructions."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.sources import Source, is_literal
from gemmsmith.spec.formats import F16, FP8_FNUZ, Format

PAIRS = range(4)
BIASES = (1024, 64)
"""The f16 numbers whose last place is bit 0, and bit 4."""
_BIAS_BITS = (0x6400_6400, 0x5400_5400)
_E2M1_AS_E5M2 = (0x00, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46)
_ZERO_BYTE = 0x0C
"""As a selector of `v_perm_b32`."""


class Field(NamedTuple):
    """Where something begins in the registers that a load has filled."""

    reg: Reg
    byte: int = 0

    def plus(self, count: int) -> "Field":
        return Field(self.reg, self.byte + count)

    @property
    def word(self) -> Reg:
        return self.reg.part(self.byte // 4)

    @property
    def bit(self) -> int:
        return self.byte % 4 * 8


class Codes:
    """`halves` gives four registers of two f16 each, in the order of K."""

    def __init__(self, k: Emitter, form: Format) -> None:
        from gemmsmith.isa import opcodes  # Slow to import, and most kernels never need it.

        self.k, self.format = k, form
        self._known = opcodes.mnemonics(k.target.name, k.target.wave_size)
        self._name = f"fp{form.bits}"

    def constant(self, word: int) -> Source:
        """In a scalar register, which also keeps the instruction short."""
        return self.k.salu("s_mov_b32", word) if is_literal(word) else word

    # Integers

    def integers(self, fields: Sequence[Field], *, biased: bool) -> list[Reg]:
        """In the fraction of a subnormal f16 or, if `biased`, of one of the `BIASES`.

        The odd pairs of 4-bit codes lie four bits up, which spares a shift.
        """
        k, constant, word = self.k, self.constant, fields[0].word
        if self.format.bits != 4:
            words = (
                self._joined(*fields) if self.format.bits == 6 else [word, fields[0].plus(4).word]
            )
            top = k.in_vector(_BIAS_BITS[0]) if biased else 0
            selectors = 0x0501_0500, 0x0503_0502
            return [k.valu("v_perm_b32", top, w, constant(s)) for w in words for s in selectors]
        pairs = []
        for each in (word, k.valu("v_lshrrev_b32", 8, word)):
            for mask, bias in zip((0x000F_000F, 0x00F0_00F0), _BIAS_BITS, strict=True):
                if biased:
                    pairs.append(k.valu("v_and_or_b32", each, constant(mask), k.in_vector(bias)))
                else:
                    pairs.append(k.valu("v_and_b32", constant(mask), each))
        return pairs

    def _joined(self, low: Field, high: Field) -> list[Reg]:
        """Codes of 6 bits, one to a byte."""
        k, constant, half = self.k, self.constant, high.bit // 16
        selectors = f"op_sel:[0,{half}]", f"op_sel_hi:[1,{half}]"
        tops = k.valu("v_pk_lshrrev_b16", constant(4 << 16), high.word, modifiers=selectors)
        return [
            k.valu("v_and_or_b32", k.valu("v_lshlrev_b32", shift, tops), constant(0x3030_3030), own)
            for shift, own in zip((4, 2), self._nibbles(low.word, 0x0F0F_0F0F), strict=True)
        ]

    def _nibbles(self, word: Reg, mask: int) -> list[Reg]:
        """The lower of each byte, and the upper."""
        both = word, self.k.valu("v_lshrrev_b32", 4, word)
        return [self.k.valu("v_and_b32", self.constant(mask), each) for each in both]

    # Floats, by the hardware's conversions

    @cached_property
    def scaled_conversion(self) -> str | None:
        """With `{}` for the result's type."""
        is_able = Feature.SCALED_CONVERSIONS in self.k.target.features
        if not is_able or self.format.is_integer or self.format == FP8_FNUZ:
            return None
        names = (f"v_cvt_{kind}_{{}}_{self._name}" for kind in ("scalef32_pk", "scale_pk8"))
        return next(name for name in names if name.format("f16") in self._known)

    @property
    def _takes_octets(self) -> bool:
        return "pk8" in (self.scaled_conversion or "")

    def scale_operand(self, exponent: Field | int, into: Reg | None = None) -> Source:
        """An E8M0 as the scaled conversion takes it: in every byte, or as an f32's exponent."""
        k = self.k
        if isinstance(exponent, int):
            return k.in_vector(exponent * (0x0101_0101 if self._takes_octets else 1 << 23))
        if self._takes_octets:
            return k.valu(
                "v_perm_b32", 0, exponent.word, exponent.bit // 8 * 0x0101_0101, into=into
            )
        return moved(k, exponent, 23, into)

    def scaled(
        self, codes: Field, scale: Source, form: Format, into: Reg | None = None
    ) -> list[Reg]:
        assert self.scaled_conversion is not None
        k, name, size = self.k, self.scaled_conversion.format(form), self.format.bits // 4
        if self._takes_octets:
            result = k.valu(name, codes.reg.part(codes.byte // 4, size), scale, size=4, into=into)
            return [result.part(pair) for pair in PAIRS]
        pairs = []
        for pair in PAIRS:
            field = codes.plus(pair * size)
            part, own = field.bit // (8 * size), into and into.part(pair)
            selector = (f"op_sel:[{part & 1},{part >> 1},0]",) if part else ()
            pairs.append(k.valu(name, field.word, scale, into=own, modifiers=selector))
        return pairs

    @cached_property
    def widening_factor(self) -> int | None:
        """By which `floats` fall short. None if the target cannot give them."""
        features = self.k.target.features
        if self.format.is_integer or self.format.bits != 8:
            return None
        if Feature.FP8_FNUZ in features:
            return 1 if self.format == FP8_FNUZ else 2
        return 1 if Feature.FP8_OCP in features and self.format != FP8_FNUZ else None

    def floats(self, codes: Field) -> list[Reg]:
        k, words = self.k, (codes.word, codes.plus(4).word)
        halves = [each for word in words for each in (word, k.valu("v_lshrrev_b32", 16, word))]
        pairs = [k.valu("v_cvt_pk_f32_fp8", each, size=2, file=File.VGPR) for each in halves]
        return [pair.part(n) for pair in pairs for n in range(2)]

    # Floats, as f16 on any target

    @property
    def halves_factor(self) -> int:
        """By which `halves` fall short."""
        assert self.format.bias is not None
        return 1 if self.scaled_conversion or self.format.bits == 4 else 1 << 15 - self.format.bias

    def halves(self, codes: Field, exponent: int = 0) -> list[Reg]:
        """Codes of 4 bits can be given times 2 to the `exponent`."""
        k, constant = self.k, self.constant
        if self.scaled_conversion:
            return self.scaled(codes, self.scale_operand(127 + exponent), F16)
        if self.format.bits == 8:
            # The sign stays, and the other fields move down by a bit.
            tops = [
                k.valu("v_perm_b32", 0, word, constant(selector))
                for word in (codes.word, codes.plus(4).word)
                for selector in (0x010C_000C, 0x030C_020C)
            ]
            down = [k.valu("v_pk_ashrrev_i16", 1, x, modifiers=("op_sel_hi:[0,1]",)) for x in tops]
            return [k.valu("v_and_b32", constant(0xBF80_BF80), each) for each in down]
        # The upper byte of an f16 holds every E2M1, so a magnitude looks it up in two registers.
        table = bytes(code and code + (exponent << 2) for code in _E2M1_AS_E5M2)
        low, high = (int.from_bytes(table[n : n + 4], "little") for n in (0, 4))
        signs = k.valu("v_lshlrev_b32", 4, codes.word), codes.word
        found = [
            k.valu("v_perm_b32", k.in_vector(high), constant(low), magnitudes)
            for magnitudes in self._nibbles(codes.word, 0x0707_0707)
        ]
        even, odd = (
            k.valu("v_and_or_b32", sign, constant(0x8080_8080), each)
            for sign, each in zip(signs, found, strict=True)
        )
        selectors = (bytes((_ZERO_BYTE, pair, _ZERO_BYTE, 4 + pair)) for pair in PAIRS)
        return [
            k.valu("v_perm_b32", odd, even, constant(int.from_bytes(each, "little")))
            for each in selectors
        ]


def moved(k: Emitter, field: Field, bit: int, into: Reg | None = None) -> Reg:
    """With the field at that bit, and its neighbours beside it."""
    name = "v_lshlrev_b32" if bit > field.bit else "v_lshrrev_b32"
    return k.valu(name, abs(bit - field.bit), field.word, into=into)
