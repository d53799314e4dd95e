"""An elementwise formula, as data: `kernel.json` stores it, and kernel and reference compute it.

It is a list of nodes, operands first. `max(x * gain, 0)` is:

    0  ("x",)               the value so far
    1  ("input", "gain")    a tensor of the epilogue
    2  ("mul", 0, 1)
    3  ("constant", 0.0)
    4  ("max", 2, 3)        the last node is the result
"""

from collections import Counter

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formats import F32, Format

Node = tuple[str | int | float, ...]
Formula = tuple[Node, ...]

ARITIES = {
    **dict.fromkeys(("abs", "exp2", "log2", "sqrt"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max"), 2),
    **dict.fromkeys(("less", "less_equal"), 4),
}
"""A comparison's last two operands are its results where it holds and where it does not."""
MOST_NODES = 200
_F32_ONLY = frozenset({"exp2", "log2", "sqrt", "div"})

_SUM, _PRODUCT, _ATOM = range(3)
_INFIX = {"add": ("+", _SUM), "sub": ("-", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)}
_COMPARISONS = {"less": "<", "less_equal": "<="}


def inputs_of(formula: Formula) -> list[str]:
    return [str(node[1]) for node in formula if node[0] == "input"]


def constants_of(formula: Formula) -> list[float]:
    return [float(node[1]) for node in formula if node[0] == "constant"]


def is_computable(formula: Formula, form: Format) -> bool:
    """Whether a kernel that works in `form` has its operations, and needs no fraction it lacks."""
    if form.is_integer and not all(number.is_integer() for number in constants_of(formula)):
        return False
    return form == F32 or not any(node[0] in _F32_ONLY for node in formula)


def require_valid(formula: Formula) -> None:
    """For a formula that was read from a file."""
    for place, (op, *rest) in enumerate(node or ("",) for node in formula):
        if op in ARITIES:
            valid = len(rest) == ARITIES[str(op)] and all(
                isinstance(each, int) and 0 <= each < place for each in rest
            )
        else:
            are_names = [isinstance(each, str) for each in rest]
            valid = are_names == {"x": [], "input": [True], "constant": [False]}.get(str(op))
        if not valid:
            raise GemmsmithError(f"node {place} of an epilogue's formula is not an operation.")
    if not 0 < len(formula) <= MOST_NODES:
        raise GemmsmithError(f"an epilogue's formula has 1 to {MOST_NODES} nodes.")


def spelled(formula: Formula) -> list[str]:
    """Assignments for people to read: one for each result that is used twice, and last for x."""
    uses = Counter(operand for op, *rest in formula if op in ARITIES for operand in rest)
    lines: list[str] = []
    texts: list[tuple[str, int]] = []
    for place, (op, *rest) in enumerate(formula):
        if op not in ARITIES:
            texts.append((f"{rest[0]:g}" if op == "constant" else str((rest or [op])[0]), _ATOM))
            continue
        texts.append(_operation(str(op), [texts[int(operand)] for operand in rest]))
        if uses[place] > 1:
            name = f"t{len(lines) + 1}"
            lines.append(f"{name} = {texts[-1][0]}")
            texts[-1] = name, _ATOM
    return [*lines, f"x = {texts[-1][0]}"]


def _operation(op: str, operands: list[tuple[str, int]]) -> tuple[str, int]:
    """Operands and result are each a text, and how tightly it binds."""
    if op in _INFIX:
        sign, binding = _INFIX[op]
        (left, left_binding), (right, right_binding) = operands
        left = left if left_binding >= binding else f"({left})"
        right = right if right_binding > binding else f"({right})"
        return f"{left} {sign} {right}", binding
    texts = [text for text, _ in operands]
    if op in _COMPARISONS:
        op, texts[:2] = "where", [f"{texts[0]} {_COMPARISONS[op]} {texts[1]}"]
    return f"{op}({', '.join(texts)})", _ATOM
