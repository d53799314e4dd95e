"""Conversions to and from small floats, and the stochastic ones to 16 bits.

Their names say what they do: `v_cvt_scalef32_sr_pk8_fp4_bf16` divides eight bf16 values by a
float32 scale and rounds them stochastically to fp4.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.site import Reader, Site
from gemmsmith.emu.valu import small_floats
from gemmsmith.emu.valu.integer import next_random
from gemmsmith.emu.valu.numbers import (
    FP16_OVERFLOW,
    NUMBERS,
    U32,
    Number,
    interpreter,
    narrow,
    to_bits,
    without_overflow,
)
from gemmsmith.emu.valu.results import Effect, in_turn, part_writer, result_writer
from gemmsmith.emu.valu.sources import is_high, register_bits, source, typed_constant, with_sign

_SMALL = "|".join(small_floats.NAMES)
NAME = re.compile(
    rf"v_cvt_(?=.*(?:{_SMALL}|sr_))(?P<scale>scalef32_|scale_)?(?P<random>sr_)?"
    r"(?:2x)?(?P<count>pk\d*_)?(?P<result>\w+?)_(?P<given>[a-z0-9]+)"
)
_NAN_SCALE = 255


class _Conversion:
    def __init__(self, site: Site) -> None:
        parts = NAME.fullmatch(site.inst.name)
        assert parts is not None
        self.site, self.inst = site, site.inst
        self.scale, self.is_random = parts["scale"], bool(parts["random"])
        self.count = int(parts["count"][2:-1] or 2) if parts["count"] else 1
        self.result, self.given = parts["result"], parts["given"]
        self.source_roles = [role for role in self.inst.operands if role.startswith("src")]
        if self.inst.modifier("clamp") or self.inst.modifier("omod"):
            raise site.unsupported("clamp or omod (clamp selects E5M3)")

    def widening(self) -> Effect:
        form = small_floats.small_float(self.given, self.site.machine)
        number, table = NUMBERS[self.result], small_floats.values_of(form)
        words, scale = self._words("src0", U32), self._scale()
        skipped = self._source_part(form.bits * self.count)

        def compute(batch: Batch) -> list[Array]:
            codes = [read(batch) >> skipped for read in words]
            values = [table[each] for each in small_floats.unpack(codes, form.bits, self.count)]
            if scale:
                factor = scale(batch)
                values = [each * factor for each in values]
            return small_floats.pack([_finished(v, number, batch) for v in values], number.bits)

        return self._effect(compute, number.bits * self.count)

    def narrowing(self) -> Effect:
        number = NUMBERS.get(self.result)
        form = (
            small_floats.SmallFloat(16, number.dtype)
            if number
            else small_floats.small_float(self.result, self.site.machine)
        )
        elements, scale = self._elements(NUMBERS[self.given]), self._scale()
        seed = self.site.read(self.source_roles[-2 if scale else -1]) if self.is_random else None

        def compute(batch: Batch) -> list[Array]:
            values = [read(batch) for read in elements]
            if scale:
                divisor = scale(batch)
                values = [each / divisor for each in values]
            if seed:
                pairs = zip(values, self._randoms(seed(batch), form.bits), strict=False)
                values = [small_floats.round_randomly(*pair, form.dtype) for pair in pairs]
            if number:
                return small_floats.pack([_finished(each, number, batch) for each in values], 16)
            saturates = bool(batch.mode & FP16_OVERFLOW)
            if scale and saturates and form.bits == 8:
                values = [np.where(np.isinf(each), np.nan, each) for each in values]
            codes = [small_floats.encode(each, form, saturates=saturates) for each in values]
            return small_floats.pack(codes, form.bits)

        return self._effect(compute, form.bits * len(elements))

    def _words(self, role: str, number: Number) -> list[Reader]:
        operand = typed_constant(self.site, self.site.operand(role), number)
        if operand.width == 1:
            return [register_bits(self.site, role, number)]
        return [self.site.read(operand, word) for word in range(operand.width)]

    def _source_part(self, bits: int) -> int:
        """Where the codes start, if they fill less than a register."""
        if bits == 16:
            return 16 * is_high(self.site, "src0")
        if bits > 16:
            return 0
        return 8 * (
            self.inst.modifier("op_sel") & 3 if self.scale else self.inst.modifier("byte_sel")
        )

    def _elements(self, number: Number) -> list[Reader]:
        roles = self.source_roles[: len(self.source_roles) - bool(self.scale) - self.is_random]
        if len(roles) == self.count:
            return [source(self.site, role, number, flushes=False) for role in roles]
        columns = [list(self._split(role, number)) for role in roles]
        return [read for row in zip(*columns, strict=True) for read in row]

    def _split(self, role: str, number: Number) -> Iterator[Reader]:
        operand, interpret = self.site.operand(role), interpreter(number)

        def element(word: Reader, shift: int) -> Reader:
            sign = number.sign << shift
            signed = with_sign(word, sign, negate=operand.neg, absolute=operand.abs)
            return lambda batch: interpret(signed(batch) >> shift)

        for word in self._words(role, number):
            yield from (element(word, shift) for shift in range(0, 32, number.bits))

    def _scale(self) -> Reader | None:
        """The power of two that the small values stand scaled by, as float64."""
        if not self.scale:
            return None
        read = self.site.read(self.source_roles[-1])
        if self.scale == "scalef32_":
            return lambda batch: _power_of_two(read(batch) >> 23 & 0xFF)
        lanes, shifts = self._shared_scales()

        def shared(batch: Batch) -> Array:
            words = read(batch)
            every_lane = np.broadcast_to(words, (len(words), batch.lanes))
            return _power_of_two(every_lane[:, lanes] >> shifts & 0xFF)

        return shared

    def _shared_scales(self) -> tuple[Array, Array]:
        """The lane and the bit where each lane finds its E8M0 scale, on gfx1250."""
        select, lane = self.inst.modifier("scale_sel"), np.arange(32, dtype=np.uint32)
        upper, second = lane >> 4, select >> 1 & 1
        if self.given in ("fp8", "bf8"):
            if select > 8:
                raise self.site.unsupported("this choice of scales for blocks of 16")
            byte = upper if select & 8 else np.full_like(lane, 2 * second + (select >> 2))
        else:
            byte = second + 2 * upper if select & 4 else 2 * second + upper
        return lane & 15 | 16 * (select & 1), 8 * byte

    def _randoms(self, state: Array, bits: int) -> Iterator[Array]:
        """A 32-bit fraction for each element in turn."""
        by_halves = bits == 16 or (self.count > 2 and self.site.machine.generation >= 12)
        while True:
            yield from (state << 16, state & 0xFFFF0000) if by_halves else (state,)
            state = next_random(state)

    def _effect(self, compute: Callable[[Batch], list[Array]], bits: int) -> Effect:
        site = self.site
        if bits == 8:
            byte = self.inst.modifier("byte_sel") or self.inst.modifier("op_sel") >> 2
            writers = [part_writer(site, 8 * byte, 8)]
        elif bits == 16:
            writers = [part_writer(site, 16 * is_high(site, "dst"), 16)]
        elif bits == 32:
            writers = [result_writer(site, U32)]
        elif self.inst.variant.startswith("dpp"):
            raise site.unsupported("DPP")
        else:
            writers = [site.write("dst", word) for word in range(bits // 32)]
        return Effect(compute, in_turn(writers))


def _power_of_two(exponents: Array) -> Array:
    return np.where(exponents == _NAN_SCALE, np.nan, np.ldexp(1.0, exponents.astype(int) - 127))


def _finished(values: Array, number: Number, batch: Batch) -> Array:
    narrowed = narrow(values, number)
    if number.bits == 16 and batch.mode & FP16_OVERFLOW:
        narrowed = without_overflow(narrowed, values, number)
    return to_bits(narrowed, number)


def compile_look_up(site: Site) -> Effect:
    """`v_perm_pk16`: sixteen 4-bit indices into a table, whose upper part is the first source."""
    bits = int(site.inst.name[len("v_perm_pk16_b")])
    tables, indices = (
        [site.read(role, word) for role in roles for word in range(site.operand(role).width)]
        for roles in (("src1", "src0"), ("src2",))
    )

    def compute(batch: Batch) -> list[Array]:
        entries = small_floats.unpack([read(batch) for read in tables], bits, 16)
        chosen = small_floats.unpack([read(batch) for read in indices], 4, 16)
        return small_floats.pack([np.choose(index, entries) for index in chosen], bits)

    return Effect(compute, in_turn([site.write("dst", word) for word in range(bits // 2)]))


def compile_conversion(site: Site) -> Effect:
    """Any instruction whose name `NAME` matches."""
    conversion = _Conversion(site)
    is_widening = conversion.given in small_floats.NAMES
    return conversion.widening() if is_widening else conversion.narrowing()
