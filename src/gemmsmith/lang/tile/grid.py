"""Which block of a result is this workgroup's, in an order that suits the caches.

The hardware hands workgroups to XCDs in turn. Renumbering gives each XCD, and so each L2 cache, a
run of neighbouring blocks. A run goes down `workgroup_mapping` rows of blocks and then across, so
the blocks in flight together cover a nearly square part of the result and share their inputs.
"""

from typing import Any

import numpy as np

from gemmsmith.devices import Constants, find_device
from gemmsmith.lang.division import SMALL_DIVIDEND
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.layouts import Point, require_shape
from gemmsmith.lang.tile.memory import MemoryTile
from gemmsmith.lang.values import Value


def block_index(result: MemoryTile, block: Point) -> tuple[Value, Value]:
    """This workgroup's first row and column, in a flat grid of one workgroup for each block."""
    k = result.k
    device = find_device(k.written_for).constants
    down, across = map(Value.ceil_div, result.shape, require_shape(block))
    number = renumbered(k, k.group(0), down * across, device.xcds)
    row, column = mapped(k, number, down, across, int(squarest_mapping(device, *block)))
    return row * block[0], column * block[1]


def squarest_mapping(device: Constants, rows: Any, columns: Any) -> Any:
    """The power of two that makes an XCD's blocks squarest. The block may be arrays of them."""
    squarest = np.sqrt(np.maximum(device.compute_units // device.xcds * columns // rows, 1))
    return 2 ** np.floor(np.log2(squarest))


def renumbered(k: Kernel, number: Value, total: Value, xcds: int) -> Value:
    """A workgroup whose number is not below `total` ends here."""
    k.exit_if(number >= total, rare=True)
    if xcds == 1:
        return number
    with remarked(k, f"Renumber, so that each of {xcds} XCDs has a run of tiles"):
        turn, xcd = divmod(number, xcds)
        share, spare = divmod(total, xcds)
        result: Value = xcd * share + xcd.min(spare) + turn
    return result


def mapped(
    k: Kernel, number: Value, rows: Value, columns: Value, workgroup_mapping: int
) -> tuple[Value, Value]:
    """The row and column among that many blocks. The last group may have fewer rows."""
    row, column = k.variable(number), k.variable(0)
    # The shortest launches have one column, and so skip a division.
    with k.when(columns > 1, "one_column"):
        down, across = _in_groups(
            k, row.now().at_most(number.high), rows, columns, workgroup_mapping
        )
        row.set(down)
        column.set(across)
    return row.now(), column.now()


def _in_groups(
    k: Kernel, number: Value, rows: Value, columns: Value, workgroup_mapping: int
) -> tuple[Value, Value]:
    column, down = divmod(number, workgroup_mapping)
    group, across = quick_divmod(k, column, columns)
    top = group * workgroup_mapping
    if workgroup_mapping > 1:
        across, down = k.variable(across), k.variable(down)
        with k.when(rows - top < workgroup_mapping, "all_rows", rare=True):
            place = (across * workgroup_mapping + down).at_most(number.high)
            whole, rest = quick_divmod(k, place, rows - top)
            across.set(whole)
            down.set(rest)
    return top + down, across


def quick_divmod(k: Kernel, x: Value, divisor: Value) -> tuple[Value, Value]:
    """Every workgroup's first load waits for these, and its numbers are nearly always small."""
    whole = k.variable(x.at_most(SMALL_DIVIDEND - 1) // divisor)
    with k.when(x >= SMALL_DIVIDEND, "small", rare=True):
        whole.set(x // divisor)
    quotient = whole.now().at_most(x.high)
    return quotient, (x - quotient * divisor).at_most(x.high)
