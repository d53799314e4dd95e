"""Tables of sizes, with a header that names M, N and K."""

import re

from gemmsmith.errors import GemmsmithError
from gemmsmith.files.tables import Columns, Header, header_in, is_summary
from gemmsmith.spec.problem import Size
from gemmsmith.tune.groups import grouped_calls
from gemmsmith.tune.names import NO, Fields, exchanged, field_name

_SEPARATORS = ",;\t| "
_BY_GROUP = re.compile(r'\(\d+(?:"?[,;\t|] *"?\d+)+\)')
"""How hipblaslt-bench prints a size or a stride of each group, commas and all. A spreadsheet
takes those for the ends of cells."""
_LIST_END = re.compile(r"\(\d+|\d+\)")
_MOVED_NUMBER = re.compile(r"(?<=[,;\t])\[\d+\]:")
_SUMMARY = "it sums up other rows, and is no size."


def table_of(line: str) -> Header | None:
    """The table that starts with this line, if it is a header."""
    # hipblaslt-bench numbers its header: `[0]:transA,transB`.
    return header_in(_MOVED_NUMBER.sub("", line).rpartition("]:")[2], _SEPARATORS, _columns)


def _columns(names: list[str], separator: str) -> Columns | None:
    columns = [field_name(name.partition("(")[0]) for name in names]
    # A sentence can name M, N and K too.
    is_prose = separator == " " and 2 * columns.count(None) > len(columns)
    if is_prose or not {"m", "n", "k"} <= set(columns):
        return None
    # Only as a bench's flag does the precision cover the output too.
    return tuple("type" if name == "precision" else name for name in columns)


def calls_in_row(table: Header, line: str) -> list[Fields]:
    """In BLAS terms. Only a table with a `transA` column is in those already."""
    cells = _cells_by_group(table, line) if "grouped" in table.columns else table.cells(line)
    if is_summary(cells):
        raise GemmsmithError(_SUMMARY)
    if any(table.columns[len(cells) :]):
        raise GemmsmithError(
            f"it has {len(cells)} cell{'s' * (len(cells) > 1)}, and the header has "
            f"{len(table.columns)}."
        )
    fields = dict.fromkeys("mnk", "") | table.named(cells)
    turned = fields if "trans_a" in table.columns else exchanged(fields)
    if turned.get("grouped", NO[0]) in NO or "+" not in turned["n"]:
        return [turned]
    return grouped_calls(turned, {name: turned[name].split("+") for name in "mnk"})


def _cells_by_group(table: Header, line: str) -> list[str]:
    """With each list in one cell."""
    joined, lists = _BY_GROUP.subn(lambda listed: "+".join(re.findall(r"\d+", listed[0])), line)
    cells = table.cells(joined)
    if any(map(_LIST_END.fullmatch, cells)) or (lists and any(cells[len(table.columns) :])):
        raise GemmsmithError(
            "its cells do not match the header's. A spreadsheet splits a list such as (96,96) "
            "into cells, so moving, adding or deleting a column there mixes up the row. "
            "Give the table as hipblaslt-bench printed it."
        )
    return cells


class Totals:
    """Tells a row of totals that has no label by its numbers."""

    def __init__(self) -> None:
        self._sums, self._last, self._rows = (0, 0, 0), (0, 0, 0), 0

    def require_other(self, size: Size) -> None:
        m, n, k = row = size[:3]
        # Multiples of one shape, such as cubes of 1024, 2048 and 3072, add up too.
        is_multiple = (m * self._last[1], m * self._last[2]) == (
            n * self._last[0],
            k * self._last[0],
        )
        if self._rows > 1 and row == self._sums and not is_multiple:
            raise GemmsmithError(_SUMMARY)
        self._sums = self._sums[0] + m, self._sums[1] + n, self._sums[2] + k
        self._last, self._rows = row, self._rows + 1
