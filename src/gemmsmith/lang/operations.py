"""Which kinds have which operations, and how the two sides of an operator are made to agree.

A constant takes the kind of the value beside it. Among integers u64 wins, then i32. Floats never
mix with another kind.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import Reg
from gemmsmith.lang import integers, wide
from gemmsmith.lang.conditions import Condition, compare
from gemmsmith.lang.kinds import FLOAT_KINDS, WORD, Kind, checked, words_of
from gemmsmith.lang.registers import R, Registers
from gemmsmith.lang.sources import Source

Table = dict[Kind, dict[str, Callable[..., Any]]]
"""Each kind's operations, by symbol or name."""

_RANKS = {Kind.U32: 0, Kind.I32: 1, Kind.U64: 2}
_BITS = Kind.BITS  # An enum's members are slow to look up.
_COMMUTATIVE = ("+", "*")
_SHIFTS = ("<<", ">>")
_DIVISIONS = ("//", "%", "divmod", "ceil_div")
_WRAPPING = ("+", "-", "*", "&", "|", "^", "where")
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "lg"}


def agree(symbol: str, x: R, y: R | float) -> tuple[R, Any]:
    """The operands, with the first of the kind that the operation is done in."""
    x = _as_number(x)
    if not isinstance(y, Registers):
        if type(y) is int and 0 < y < 1 << 31 and x.kind in _RANKS:
            return x, y
        return x, _constant(symbol, x.kind, y)
    if y.k is not x.k:
        raise GemmsmithError("these values belong to different kernels.")
    y = _as_number(y)
    if x.kind is not y.kind:
        if x.kind not in _RANKS or y.kind not in _RANKS:
            raise GemmsmithError(
                f"`{symbol}` cannot combine {x.kind} with {y.kind}. Convert one with .to(kind)."
            )
        if symbol in _SHIFTS:
            y = y.part(0)
        elif _RANKS[y.kind] > _RANKS[x.kind]:
            if y.kind is Kind.U64 and symbol in _COMMUTATIVE:
                x, y = y, x
            else:
                x = x.signed if y.kind is Kind.I32 else convert(x, y.kind)
    return x, _constant(symbol, x.kind, 0) if y.high == 0 else y


def _as_number(x: R) -> R:
    return x.view(Kind.U32) if x.kind is _BITS and x.reg.size == 1 else x


def _constant(symbol: str, kind: Kind, number: object) -> int | float:
    constant = checked(number, kind)
    if symbol in _SHIFTS and constant < 0:
        raise GemmsmithError(f"cannot shift by {constant}. Shift the other way.")
    if symbol in _DIVISIONS and constant <= 0:
        raise GemmsmithError(f"cannot divide by {constant}. Use a positive divisor.")
    return constant if symbol in _WRAPPING else checked(constant, kind, wraps=False)


def apply(symbol: str, x: R, y: R | float, table: Table | None = None) -> Any:
    x, y = agree(symbol, x, y)
    return require(symbol, x, (table or BINARY).get(x.kind, {}))(x, y)


def require(name: str, x: R, table: dict[str, Any]) -> Any:
    if name not in table:
        way_out = _WAYS_OUT.get((name, x.kind in FLOAT_KINDS), "Convert them with .to(kind).")
        if x.kind is Kind.BITS:
            way_out = "Take one register with .part(index, kind=...)."
        raise GemmsmithError(f"{x.kind} values have no `{name}`. {way_out}")
    return table[name]


_WAYS_OUT = {
    ("/", False): "Divide u32 with `//`, or convert with .to(Kind.F32).",
    ("**", False): "Multiply or shift.",
    ("**", True): "Multiply, or use .sqrt(), .exp() and .log().",
}
"""By the operation, and whether the kind is a float."""


def unary(name: str, x: R, table: Table | None = None) -> R:
    x = _as_number(x)
    result: R = require(name, x, (table or UNARY).get(x.kind, {}))(x)
    return result


def _compare(relation: str, x: R, y: R | float) -> Condition:
    return compare(x.k, relation, x.kind, x.reg, x.source(y))


def _float(op: str, x: R, y: R | float) -> R:
    return x.compute(f"v_{op}_{x.kind}", x.reg, x.source(y))


def _subtract_f64(x: R, y: R | float) -> R:
    return (
        _float("add", x, -y) if isinstance(y, float) else x.compute("v_fma_f64", y.reg, -1.0, x.reg)
    )


def _divide_f32(x: R, y: R | float) -> R:
    divisor = x.like(y) if isinstance(y, float) and y == 0 else y
    return _float(
        "mul", x, 1 / divisor if isinstance(divisor, int | float) else unary("/", divisor)
    )


def _pair(method: Callable[..., Reg], x: R, y: R | int) -> R:
    if isinstance(y, int):
        return x.result(method(x.k, x.reg, y))
    return x.result(method(x.k, x.reg, y.reg, signed=y.kind is Kind.I32))


def _add_64(method: Callable[..., Reg], x: R, y: R | int) -> R:
    if isinstance(y, int) and y == 0:
        return x.now()
    result = _pair(method, x, y)
    # An address and a distance make an address, and two addresses a distance.
    if isinstance(y, int) or not y.is_readonly:
        result.is_readonly = x.is_readonly
    else:
        result.is_readonly = method is wide.add and not x.is_readonly
    return result


def _multiply_64(x: R, y: R | int) -> R:
    return x.like(0) if isinstance(y, int) and y == 0 else _pair(wide.multiply, x, y)


def _shift_64(way: str, x: R, y: R | int) -> R:
    return x.result(wide.shift(x.k, x.reg, way, y if isinstance(y, int) else y.reg.part(0)))


def _widened(x: R, y: R | int) -> R:
    return x.like(y) if isinstance(y, int) else convert(y, Kind.U64)


def _bitwise_64(symbol: str, x: R, y: R | int) -> R:
    y = _widened(x, y)
    return x.result(x.k.join(*(apply(symbol, x.part(n), y.part(n)).reg for n in range(2))))


def _compare_64(relation: str, x: R, y: R | int) -> Condition:
    return wide.relate(x.k, relation, x.reg, _widened(x, y).reg)


def _extreme_64(relation: str, x: R, y: R | int) -> R:
    return select(x, _compare_64(relation, x, y), y)


def _absolute_float(x: R) -> R:
    *low, top = x.split(1)
    words = (*low, integers.bit_and(top, 0x7FFF_FFFF))
    return x.result(x.k.join(*(word.reg for word in words)) if low else words[0].reg)


def _instruction(mnemonic: str, x: R) -> R:
    return x.compute(mnemonic, x.reg)


_COMPARISONS = {symbol: partial(_compare, relation) for symbol, relation in _RELATIONS.items()}
_WORDS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "+": integers.add,
    "-": integers.subtract,
    "*": integers.multiply,
    "<<": integers.shift_left,
    ">>": integers.shift_right,
    "&": integers.bit_and,
    "|": partial(integers.merge, "or"),
    "^": partial(integers.merge, "xor"),
    "min": partial(integers.extreme, "min"),
    "max": partial(integers.extreme, "max"),
}
_FLOATS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "+": partial(_float, "add"),
    "*": partial(_float, "mul"),
    "min": partial(_float, "min"),
    "max": partial(_float, "max"),
}
BINARY: Table = {
    Kind.U32: {**_WORDS, "times_high": integers.multiply_high},
    Kind.I32: _WORDS,
    Kind.U64: {
        **{symbol: partial(_compare_64, relation) for symbol, relation in _RELATIONS.items()},
        **{symbol: partial(_bitwise_64, symbol) for symbol in "&|^"},
        "+": partial(_add_64, wide.add),
        "-": partial(_add_64, wide.subtract),
        "*": _multiply_64,
        "<<": partial(_shift_64, "lshl"),
        ">>": partial(_shift_64, "lshr"),
        "min": partial(_extreme_64, "lt"),
        "max": partial(_extreme_64, "gt"),
    },
    Kind.F32: {**_FLOATS, "-": partial(_float, "sub"), "/": _divide_f32},
    Kind.F64: {**_FLOATS, "-": _subtract_f64},
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rndne"}


def _of_floats(kind: Kind) -> dict[str, Callable[..., Any]]:
    roundings = {name: partial(_instruction, f"v_{op}_{kind}") for name, op in _ROUNDINGS.items()}
    return {"abs": _absolute_float, **roundings}


UNARY: Table = {
    Kind.I32: {"abs": lambda x: integers.extreme("max", x, integers.subtract_from(x, 0))},
    Kind.F32: {
        **_of_floats(Kind.F32),
        "exp2": partial(_instruction, "v_exp_f32"),
        "log2": partial(_instruction, "v_log_f32"),
        "sqrt": partial(_instruction, "v_sqrt_f32"),
        "/": partial(_instruction, "v_rcp_f32"),
    },
    Kind.F64: _of_floats(Kind.F64),
}


def convert(x: R, kind: Kind) -> R:
    x = _as_number(x)
    if kind is x.kind:
        return x.now()
    if x.kind in _RANKS and kind in _RANKS:
        if kind is not Kind.U64:
            return x.part(0, kind=kind).now()
        words = wide.halves(x.k, x.reg, signed=x.kind is Kind.I32)
        return type(x)(x.k, x.k.join(*words), kind)
    if {x.kind, kind} & {Kind.U64, Kind.BITS}:
        way_out = "Use .view(kind)." if Kind.BITS in (x.kind, kind) else "Go through u32."
        raise GemmsmithError(f"{x.kind} cannot be converted to {kind}. {way_out}")
    return x.compute(f"v_cvt_{kind}_{x.kind}", x.reg, kind=kind)


def select(x: R, condition: Condition, otherwise: R | float) -> R:
    yes, no = agree("where", x, otherwise)
    if yes.reg.size == 1:
        reg = condition.choose(yes.reg, yes.source(no))
        if yes.kind in FLOAT_KINDS:
            return yes.result(reg)
        high, align = integers.high_of(no), integers.align_of(no)
        return yes.result(reg, max(yes.high, high), min(yes.align, align))
    if not isinstance(no, Registers):
        others: list[Source] = [*words_of(no, yes.kind)] * (yes.reg.size // yes.kind.size)
    else:
        others = [
            word.reg for word in (no if no.kind is yes.kind else convert(no, yes.kind)).split(1)
        ]
    if len(others) != yes.reg.size:
        raise GemmsmithError("`where` chooses between values of one size. Take a .part().")
    words = (condition.choose(yes.reg.part(n), other) for n, other in enumerate(others))
    return yes.result(x.k.join(*words))


def times_wide(x: R, other: R | int, plus: R | None) -> R:
    for factor in (x, other):
        if isinstance(factor, Registers) and (factor.kind in FLOAT_KINDS or factor.reg.size > 1):
            raise GemmsmithError(f"times_wide takes 32-bit integers, not {factor.kind}.")
    if plus is not None and plus.kind is not Kind.U64:
        plus = convert(plus, Kind.U64)
    is_shift = isinstance(other, int) and other.bit_count() == 1 and x.high * other <= WORD
    if is_shift and x.uniform and x.kind is Kind.U32 and plus is not None and plus.uniform:
        return type(x)(x.k, wide.add(x.k, plus.reg, integers.multiply(x, other).reg), Kind.U64)
    addend = None if plus is None else plus.reg
    product = wide.multiply_add(x.k, x.reg, x.source(other), addend)
    return type(x)(x.k, product, Kind.U64)
