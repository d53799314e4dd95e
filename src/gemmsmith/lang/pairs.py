"""Runs of f32 registers, taken two at a time where the target has packed arithmetic."""

from collections import deque
from collections.abc import Sequence

from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.conditions import Condition, compare
from gemmsmith.lang.control import Control
from gemmsmith.lang.convert import QUIET_NAN
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.values import Value


def as_pair(low: Value, high: Value) -> Reg | None:
    """The two as an operand of packed f32 arithmetic, if the target has it and they lie so."""
    k, whole = low.k, low.reg._replace(size=2)
    is_next = high.reg.virtual is whole.virtual and high.reg.start == whole.start + 1
    is_packed = Feature.PACKED_F32 in k.target.features and whole.file is File.VGPR
    return whole if is_next and is_packed and k.is_aligned(whole) else None


def add_numbers(totals: Sequence[Value], left: Sequence[Value], right: Sequence[Value]) -> None:
    """Of the totals' kind, whatever that of the others."""
    k, kind = totals[0].k, totals[0].kind
    for first in range(0, len(totals), 2):
        twos = [each[first : first + 2] for each in (totals, left, right)]
        pairs = [as_pair(*two) for two in twos] if kind is Kind.F32 and len(twos[0]) == 2 else []
        if pairs and all(pairs):
            k.valu("v_pk_add_f32", *filter(None, pairs[1:]), into=pairs[0])
            continue
        for total, x, y in zip(*twos, strict=True):
            total.set(x.view(kind) + y.view(kind))


def make_nans_plain(k: Control, numbers: Sequence[Value]) -> None:
    """Turn each NaN into `QUIET_NAN`, in code that a wave without one skips."""
    with k.when(_may_hold_a_nan(k, numbers).any(), "no_nan", rare=True):
        for number in numbers:
            bits = number.view(Kind.U32)
            bits.set(bits.where(number == number, QUIET_NAN))


def _may_hold_a_nan(k: Control, numbers: Sequence[Value]) -> Condition:
    """A NaN survives every product and sum. One that infinities make is only a false alarm."""
    pairs = [pair for pair in map(as_pair, numbers[::2], numbers[1::2]) if pair]
    in_pairs = 2 * len(pairs) == len(numbers)
    left = deque(pairs if in_pairs else (number.reg for number in numbers))
    while len(left) > (1 if in_pairs else 2):
        sources = [left.popleft() for _ in range(min(len(left), 3))]
        name = f"v_{'pk_' * in_pairs}{'fma' if len(sources) == 3 else 'add'}_f32"
        left.append(k.valu(name, *sources, size=1 + in_pairs))
    first, last = left[0].part(0), left[-1].part(int(in_pairs))
    return compare(k, "u", "f32", first, last)
