"""Transposing a small block that one lane holds."""

from collections.abc import Iterator, Sequence

from gemmsmith.ir.registers import File
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.values import Value

_HALVES = (0x0504_0100, 0x0706_0302)
"""Byte selectors that join the low, or the high, halves of two words."""
_BYTES = (0x0501_0400, 0x0703_0602)
"""Byte selectors that interleave the low, or the high, two bytes of two words."""


def selectors(bits: int) -> tuple[int, ...]:
    """The constants that `columns` uses, for a caller that wants them loaded ahead of a loop."""
    return {16: _HALVES, 8: _HALVES + _BYTES}.get(bits, ())


def columns(rows: Sequence[Value], bits: int) -> Iterator[Value]:
    """Each column of the block in turn. A column must fill whole registers."""
    k = rows[0].k
    size = len(rows) * bits // 32

    def permute(low: Value, high: Value, selector: int) -> Value:
        return low.compute("v_perm_b32", high.reg, low.reg, selector)

    for index in range(rows[0].reg.size * 32 // bits):
        if bits >= 32 and len(rows) == 1:
            yield rows[0].part(index * size, size)
            continue
        column = Value(k, k.new(File.VGPR, size), Kind.BITS)
        if bits >= 32:
            words = bits // 32
            for number, row in enumerate(rows):
                column.part(number * words, words).set(row.part(index * words, words))
        else:
            if bits == 16:
                halves = [row.part(index // 2) for row in rows]
            elif index % 2 == 0:
                sources = [row.part(index // 4) for row in rows]
                pairs = zip(sources[::2], sources[1::2], strict=True)
                halves = [permute(*pair, _BYTES[index // 2 % 2]) for pair in pairs]
            for word in range(size):
                pair = halves[2 * word], halves[2 * word + 1]
                column.part(word).set(permute(*pair, _HALVES[index % 2]))
        yield column
