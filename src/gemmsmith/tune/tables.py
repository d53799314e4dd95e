"""Tables of sizes, with a header that names M, N and K."""

import csv
from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError
from gemmsmith.tune.fields import Fields, field_name

_SEPARATORS = ",;\t| "


@dataclass(frozen=True)
class Table:
    separator: str
    columns: tuple[str | None, ...]

    def row(self, line: str) -> Fields:
        cells = _cells(line, self.separator)
        if any(cells[len(self.columns) :]) or any(self.columns[len(cells) :]):
            raise GemmsmithError(
                f"it has {len(cells)} cell{'s' * (len(cells) > 1)}, and the header has "
                f"{len(self.columns)}."
            )
        fields: dict[str, str] = {}
        for name, cell in zip(self.columns, cells, strict=False):
            if name and cell and fields.setdefault(name, cell) != cell:
                raise GemmsmithError(
                    f"two columns of one meaning give {fields[name][:40]!r} and {cell[:40]!r}. "
                    "Remove one."
                )
        return dict.fromkeys("mnk", "") | fields


def table_of(line: str) -> Table | None:
    """The table that starts with this line, if it is a header."""
    for separator in _SEPARATORS:
        # hipblaslt-bench numbers its header: `[0]:transA,transB`.
        cells = _cells(line.rpartition("]:")[2], separator) if separator in line else []
        columns = [field_name(cell.partition("(")[0]) for cell in cells]
        # A sentence can name M, N and K too.
        is_prose = separator == " " and 2 * columns.count(None) > len(columns)
        if {"m", "n", "k"} <= set(columns) and not is_prose:
            if "trans_a" not in columns:
                # PyTorch's row-major M and N are BLAS n and m.
                columns = [{"m": "n", "n": "m"}.get(name or "", name) for name in columns]
            return Table(separator, tuple(columns))
    return None


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    except csv.Error:
        cells = [line]
    return [cell.strip().strip("'") for cell in cells]
