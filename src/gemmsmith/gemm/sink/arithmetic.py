"""An epilogue's formulas as instructions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import add, mul, sub, truediv

from gemmsmith.gemm.sink.access import Reader
from gemmsmith.lang import Kernel, Kind, Value
from gemmsmith.lang.kinds import f32_source
from gemmsmith.spec.formats import Format
from gemmsmith.spec.formula import ARITIES, Formula

_TOGETHER = 4
"""Elements whose instructions take turns, so that none waits on the one just before it."""
_EXPONENT = 0x7F80_0000
_MIXERS = (0x9E37_79B1, 0x85EB_CA6B, 0xC2B2_AE35)


def magnitude(x: Value) -> Value:
    if x.kind is Kind.I32:
        return x.max(-x)
    if x.kind is Kind.F64:
        return x.max(x * -1)
    positive: Value = x.view(Kind.U32) & 0x7FFF_FFFF
    return positive.view(Kind.F32)


def _instruction(mnemonic: str) -> Callable[[Value], Value]:
    return lambda x: x.compute(mnemonic, x.reg)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": add,
    "sub": lambda a, b: b.fma(-1, a) if a.kind is Kind.F64 else sub(a, b),
    "mul": mul,
    "div": truediv,
    "min": Value.min,
    "max": Value.max,
    "abs": magnitude,
    "exp2": _instruction("v_exp_f32"),
    "log2": _instruction("v_log_f32"),
    "sqrt": _instruction("v_sqrt_f32"),
    "less": lambda a, b, yes, no: yes.where(a < b, no),
    "less_equal": lambda a, b, yes, no: yes.where(a <= b, no),
    "fma": Value.fma,
    "reciprocal": _instruction("v_rcp_f32"),
}


def _selected(formula: Formula) -> dict[int, tuple[str, list[int]]]:
    """The operations to emit. A product that only feeds a sum joins it."""
    operations = {
        place: (str(op), [int(each) for each in rest])
        for place, (op, *rest) in enumerate(formula)
        if op in ARITIES
    }
    uses = Counter(operand for _, operands in operations.values() for operand in operands)
    for place, (op, operands) in list(operations.items()):
        if op == "div" and formula[operands[0]] == ("constant", 1):
            operations[place] = "reciprocal", operands[1:]
        for product, addend in (operands, operands[::-1]) if op == "add" else ():
            if formula[product][0] == "mul" and uses[product] == 1:
                operations[place] = "fma", [*operations.pop(product)[1], addend]
                break
    return operations


def _constant(k: Kernel, number: float, kind: Kind) -> Value:
    if kind is Kind.F64:
        return k.variable(number, kind)
    source = f32_source(number) if kind is Kind.F32 else int(number)
    return Value(k, k.valu("v_mov_b32", source), kind)


def apply(
    k: Kernel, formula: Formula, numbers: Sequence[Value], inputs: Mapping[str, Reader]
) -> None:
    """Replace each of `numbers` by the formula's value for it."""
    operations = _selected(formula)
    constants = {
        place: _constant(k, float(node[1]), numbers[0].kind)
        for place, node in enumerate(formula)
        if node[0] == "constant"
    }
    for first in range(0, len(numbers), _TOGETHER):
        positions = range(first, min(first + _TOGETHER, len(numbers)))
        values = {position: dict(constants) for position in positions}
        for place, node in enumerate(formula):
            for position, known in values.items():
                if node[0] == "x":
                    known[place] = numbers[position]
                elif node[0] == "input":
                    read, kind = inputs[str(node[1])](position), numbers[position].kind
                    known[place] = read if read.kind is kind else read.to(kind)
                elif place in operations:
                    op, operands = operations[place]
                    known[place] = _OPERATIONS[op](*(known[operand] for operand in operands))
                if place == len(formula) - 1 and node[0] != "x":
                    numbers[position].set(known[place])


def dither(number: Value, out: Format, key: Value) -> None:
    """Round down or up, each as likely as the number is near to it. `key` is hashed for chance."""
    for mixer in _MIXERS[1:]:
        key = (key ^ key >> 16) * mixer
    # The top 23 bits as a fraction, by way of a float from 1 to 2.
    chance = (key >> 9 | 0x3F80_0000).view(Kind.F32) - 1
    scaled, last_place = number, None
    if out.bias is not None:
        binade = (number.view(Kind.U32) & _EXPONENT).max(128 - out.bias << 23).min(200 << 23)
        last_place = binade - (out.mantissa << 23)
        scaled = number * ((254 << 23) - last_place).view(Kind.F32)
    below = scaled.compute("v_floor_f32", scaled.reg)
    rounded = (below + 1).where(chance < scaled - below, below)
    number.set(rounded if last_place is None else rounded * last_place.view(Kind.F32))


def element_key(seed: Value, batch: Value, row: Value, column: Value) -> Value:
    """Depends on the element's place in D alone, not on the tile or on who computes it."""
    key: Value = ((seed.view(Kind.U32) * _MIXERS[1] + batch) * _MIXERS[2] + column) * _MIXERS[0]
    return (key ^ key >> 15) + row
