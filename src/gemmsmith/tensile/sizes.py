"""The problem sizes of a Tensile file: one extent for each index."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.tensile.datatypes import PACKED_I8
from gemmsmith.tensile.document import Node
from gemmsmith.tensile.problem import ProblemType

MOST_SIZES = 200_000
"""In one configuration."""
Extents = tuple[int, ...]

_LEADING_DIMENSIONS = 4
_EXACT_KEYS = (
    *("sizes", "count", "stridesA", "stridesB", "stridesC", "stridesD"),
    *("padStartA", "padEndA", "padStartB", "padEndB"),
)


def read_extents(node: Node, problem: ProblemType) -> Extents:
    """Leading dimensions may follow. They steer nothing, so they are dropped."""
    count, values = problem.index_count, node.items()
    if len(values) not in (count, count + _LEADING_DIMENSIONS):
        raise node.error(
            f"this size has {len(values)} numbers, and the problem type has {count} indices. "
            "A batched GEMM takes [M, N, batch, K], and one without `Batched` [M, N, K]."
        )
    return tuple(value.integer(0, SIZE_LIMIT - 1) for value in values[:count])


def read_sizes(node: Node, problem: ProblemType, already: int) -> list[Extents]:
    """Of `ProblemSizes`. The file has had `already` sizes before these."""
    found: list[Extents] = []
    for item in node.items():
        for kind, entry in item.entries(("Exact", "Range", "MinStride"), "kind of size").items():
            if kind == "Range":
                found += _range(entry, problem.index_count, already + len(found))
            elif kind == "Exact":
                found.append(read_extents(_listed(entry), problem))
    return list(dict.fromkeys(found))


def _listed(exact: Node) -> Node:
    if not exact.is_map:
        return exact
    exact.entries(_EXACT_KEYS)
    return exact.need("sizes")


def _range(node: Node, count: int, already: int) -> list[Extents]:
    """A bare number copies the extent of that index, and an index left out copies the first."""
    given = node.items()[:count]
    steps = {index: _steps(each) for index, each in enumerate(given) if each.is_list}
    sources = [index if each.is_list else each.integer() for index, each in enumerate(given)]
    sources += [0] * (count - len(sources))
    for position, source in enumerate(sources):
        # A copy of a copy.
        sources[position] = source = sources[source] if 0 <= source < position else source
        if source not in steps:
            raise node.error(
                f"a bare {source} in a Range copies the size of index {source}, which has no list "
                f"of its own. For a size of {source}, write [{source}]."
            )
    if (total := already + prod(each.length for each in steps.values())) > MOST_SIZES:
        raise node.error(
            f"with this Range the file expands to {total:,} sizes, and the limit is "
            f"{MOST_SIZES:,}. Use larger steps."
        )
    columns = list(steps)
    extents = (map(each.nth, range(each.length)) for each in steps.values())
    return [tuple(row[columns.index(source)] for source in sources) for row in product(*extents)]


class _Steps(NamedTuple):
    first: int
    step: int
    growth: int
    """Of the step, at each step."""
    last: int

    def nth(self, n: int) -> int:
        return self.first + n * self.step + n * (n - 1) // 2 * self.growth

    @property
    def length(self) -> int:
        if self.first == self.last:
            return 1
        return bisect_right(range(SIZE_LIMIT), self.last, key=self.nth)


def _steps(node: Node) -> _Steps:
    values = node.integers(0, SIZE_LIMIT - 1)
    if not 1 <= len(values) <= 4:
        raise node.expected("[size], [first, last], [first, step, last] or four numbers")
    first, last = values[0], max(values[0], values[-1])
    step, growth = (first, 0) if len(values) < 3 else (values[1], values[2] * (len(values) == 4))
    if step == growth == 0 and last > first:
        raise node.error(f"the range {list(values)} has a step of 0, so it never ends. Give one.")
    return _Steps(first, step, growth, last)


def size_of(problem: ProblemType, extents: Extents) -> Size:
    """As the kernel sees it, with each kind of index packed into one."""
    m, n, k, batch = (
        prod(extents[index] for index in problem.indices(axis)) for axis in Size._fields
    )
    k *= 4 if problem.multiplied == PACKED_I8 else 1
    m, n = (n, m) if problem.sparse == 2 else (m, n)
    n *= batch if problem.grouped else 1
    return Size(*(min(extent, SIZE_LIMIT - 1) for extent in (m, n, k, batch)))


def spread(sizes: Sequence[Extents], count: int) -> list[Extents]:
    """At most `count`, evenly from the least work to the most."""
    ordered = sorted(set(sizes), key=lambda extents: (prod(extents), extents))
    if len(ordered) <= count:
        return ordered
    return [ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)]
