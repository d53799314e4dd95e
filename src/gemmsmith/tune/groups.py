"""A grouped GEMM of hipBLASLt's, whose groups may differ in any size, as calls of ours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gemmsmith.errors import GemmsmithError
from gemmsmith.files.tables import whole_number
from gemmsmith.tune.names import Fields


def grouped_calls(fields: Fields, sizes: Mapping[str, Sequence[str]]) -> list[Fields]:
    """One call for each m and k, since the groups of a launch differ only in n.

    `sizes` lists m, n and k by group. A size that is given once holds for all.
    """
    count = max(len(sizes[name]) for name in "mnk")
    for name in "mnk":
        if len(sizes[name]) not in (1, count):
            raise GemmsmithError(
                f"it gives {name} {len(sizes[name])} times for {count} groups. "
                "Give it once, or for each."
            )
    batch = whole_number("a size", fields.get("batch", "1"))
    columns: dict[tuple[int, int], list[int]] = defaultdict(list)
    for group in range(count):
        m, n, k = (whole_number("a size", sizes[x][group % len(sizes[x])]) for x in "mnk")
        columns[m, k].append(n)
    # A router leaves some experts without a token.
    busy = {key: each for key, each in columns.items() if any(each)} or columns
    return [
        {
            **fields,
            **{"m": str(m), "n": str(batch * sum(each)), "k": str(k)},
            **{"batch": str(batch * len(each)), "grouped": "true"},
        }
        for (m, k), each in busy.items()
    ]
