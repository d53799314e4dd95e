"""The launch arithmetic and a library's formula as C, by evaluating them on text.

Every number is a `uint64_t`. Products saturate, so a count that overflows is still too large.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gemmsmith.artifacts.pick import cost_terms
from gemmsmith.gemm.work.counts import Counting, Counts, Sharing


def _operator(spelling: str) -> Callable[["_Term", object], "_Term"]:
    return lambda a, b: _Term(spelling.format(a, b, p=a.prefix), a.prefix)


@dataclass(frozen=True)
class _Term:
    text: str
    prefix: str

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError(f"only C knows whether {self} holds")

    __add__ = _operator("({} + {})")
    __sub__ = _operator("({} - {})")
    __rsub__ = _operator("({1} - {0})")
    __mul__ = _operator("{p}_times({}, {})")
    __floordiv__ = _operator("({} / {})")
    __mod__ = _operator("({} % {})")
    __gt__ = _operator("({} > {})")
    __or__ = _operator("({} || {})")


class _Body:
    """The statements of one function."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._declared: dict[str, object] = {}
        self.counting = Counting(
            lambda a, b: self.term(f"{prefix}_up({a}, {b})"),
            lambda a, b: self.term(f"{prefix}_least({a}, {b})"),
            lambda a, b: self.term(f"{prefix}_most({a}, {b})"),
            lambda condition, yes, no: self.term(f"({condition} ? {yes} : {no})"),
            self._named,
        )
        self.size = [self._named(name, f"size[{at}]") for at, name in enumerate(_AXES)]
        self.tile = [self.term(f"tile[{at}]") for at in range(3)]
        self.sharing = Sharing._make(self.term(f"work->{name}") for name in Sharing._fields)

    def term(self, text: str) -> _Term:
        return _Term(text, self._prefix)

    def _named(self, name: str, value: object) -> _Term:
        if self._declared.setdefault(name, value) != value:
            raise ValueError(f"{name} names two counts")
        return self.term(name)

    def text(self, results: dict[str, object]) -> str:
        declared = {f"const uint64_t {name}": value for name, value in self._declared.items()}
        return "\n".join(f"  {name} = {value};" for name, value in (declared | results).items())


_AXES = "m", "n", "k", "batch"


def counts_in_c(prefix: str) -> dict[str, str]:
    """What the template `counts` asks for."""
    body = _Body(prefix)
    counts = body.counting.counts(body.size, body.tile, body.term("grouped"), body.sharing)
    x, y = body.counting.grid(body.term("workgroups"), body.term("width"))
    patch = _Body(prefix)
    sides = patch.counting.cluster_sides(patch.size, patch.tile, patch.term("least"))
    return {
        "cluster": patch.text({"const uint64_t down": sides[0], "const uint64_t across": sides[1]}),
        "sharing_fields": ", ".join(Sharing._fields),
        "count_fields": ", ".join(Counts._fields),
        "counts": body.text({f"counts->{name}": each for name, each in counts._asdict().items()}),
        "grid_x": str(x),
        "grid_y": str(y),
    }


def cost_terms_in_c(prefix: str) -> str:
    """Statements that fill `terms`."""
    body = _Body(prefix)
    device = body.term("units"), body.term("resident")
    terms = cost_terms(body.counting, body.size, body.tile, body.sharing, *device)
    return body.text({f"terms[{at}]": term for at, term in enumerate(terms)})
