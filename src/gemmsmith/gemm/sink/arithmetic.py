"""An epilogue's formulas as instructions."""

from collections.abc import Callable, Mapping, Sequence

from gemmsmith.gemm.sink.access import Reader
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang import Kernel, Kind, Value
from gemmsmith.lang.convert import rounded_to
from gemmsmith.lang.formulas import OPERATIONS, selected
from gemmsmith.lang.kinds import f32_source
from gemmsmith.lang.pairs import as_pair
from gemmsmith.spec.formats import Format
from gemmsmith.spec.formula import Formula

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


# Where a value's own functions refuse a kind that epilogues have.
_OPERATIONS: dict[str, Callable[..., Value]] = OPERATIONS | {
    "sub": lambda a, b: b.fma(-1, a) if a.kind is Kind.F64 else a - b,
    "abs": magnitude,
    "exp2": _instruction("v_exp_f32"),
    "log2": _instruction("v_log_f32"),
    "sqrt": _instruction("v_sqrt_f32"),
    "reciprocal": _instruction("v_rcp_f32"),
}


def _constant(k: Kernel, number: float, kind: Kind) -> Value:
    if kind is Kind.F64:
        return k.variable(number, kind)
    source = f32_source(number) if kind is Kind.F32 else int(number)
    return Value(k, k.valu("v_mov_b32", source), kind)


def apply(
    k: Kernel,
    formula: Formula,
    numbers: Sequence[Value],
    inputs: Mapping[str, Reader],
    *,
    in_pairs: bool = True,
) -> None:
    """Replace each of `numbers` by the formula's value for it."""
    operations = selected(formula)
    if in_pairs and _goes_in_pairs(k, formula, numbers):
        _apply_to_pairs(k, formula, numbers, inputs)
        return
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


def instructions_for(formula: Formula, *, in_pairs: bool = True) -> float:
    """Roughly, for each element. Factors are multiplied in pairs, or once for a column."""
    operations = [node[0] for node in formula if node[0] not in ("x", "input", "constant")]
    return len(operations) / ((3 if in_pairs else 1.5) if set(operations) == {"mul"} else 1)


def instructions_to_pack(form: Format, target: Target) -> float:
    """Roughly, for each element."""
    if form.bits != 16:
        return 0.5 if form.bits > 16 else 16
    return 0.5 if Feature.PACK_TO_16_BITS in target.features else 2.75


def _goes_in_pairs(k: Kernel, formula: Formula, numbers: Sequence[Value]) -> bool:
    """For a product of f32 factors, where one instruction multiplies two pairs."""
    return (
        Feature.PACKED_F32 in k.target.features
        and numbers[0].kind is Kind.F32
        and len(numbers) % 2 == 0
        and formula[-1][0] == "mul"
        and all(node[0] in ("x", "input", "mul") for node in formula)
    )


def _apply_to_pairs(
    k: Kernel, formula: Formula, numbers: Sequence[Value], inputs: Mapping[str, Reader]
) -> None:
    """A pair is one operand if it lies so, and else two that are joined once they must be."""
    joined: dict[tuple[Reg, ...], Reg] = {}
    products: dict[tuple[Reg, ...], Reg] = {}

    def read_pair(read: Reader, first: int) -> tuple[Reg, ...]:
        two = [rounded_to(read(first + n), Kind.F32) for n in range(2)]
        return (whole,) if (whole := as_pair(*two)) else (two[0].reg, two[1].reg)

    def operand(pair: tuple[Reg, ...]) -> Reg:
        if pair not in joined:
            joined[pair] = k.join(*pair, file=File.VGPR) if pair[1:] else pair[0]
        return joined[pair]

    def product(x: tuple[Reg, ...], y: tuple[Reg, ...], into: Reg | None) -> Reg:
        if into or len(x + y) < 4:
            return k.valu("v_pk_mul_f32", operand(x), operand(y), size=2, into=into)
        if x + y not in products:
            products[x + y] = result = k.new(File.VGPR, 2)
            for half in range(2):
                k.valu("v_mul_f32", x[half], y[half], into=result.part(half))
        return products[x + y]

    for start in range(0, len(numbers), 2 * _TOGETHER):
        firsts = range(start, min(start + 2 * _TOGETHER, len(numbers)), 2)
        values: dict[int, list[tuple[Reg, ...]]] = {first: [] for first in firsts}
        for place, (op, *rest) in enumerate(formula, 1):
            for first, known in values.items():
                if op != "mul":
                    read = inputs[str(rest[0])] if rest else numbers.__getitem__
                    known.append(read_pair(read, first))
                    continue
                into = numbers[first].reg._replace(size=2) if place == len(formula) else None
                known.append((product(known[int(rest[0])], known[int(rest[1])], into),))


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
