"""What a launch of a GEMM kernel truly does, read from its arguments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.emu import Buffer, Kernel, Launch
from gemmsmith.emu.launch import placed_arguments
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.work.counts import INTEGERS
from gemmsmith.launch.binding import blank_launches
from gemmsmith.spec.parts import FACTORS
from gemmsmith.spec.problem import Size, flops_of
from gemmsmith.timing.workload import NOTHING_KNOWN, Known

_COUNT = np.dtype("<u4")


class Work(NamedTuple):
    size: Size
    flops: float
    known: Known


def sized_launches(
    record: KernelRecord, size: Size, group_sizes: Sequence[int] | None = None
) -> list[Launch]:
    """On buffers of zeros. Without `group_sizes`, columns are shared evenly."""
    launches = blank_launches(record, size)
    if group_sizes is not None:
        names = [each.name for each in record.arguments]
        table = launches[0].args[names.index("group_sizes")].value
        assert isinstance(table, Buffer)
        table.write(0, np.array(group_sizes, _COUNT))
    return launches


def grouped_size(size: Size, group_sizes: Sequence[int]) -> Size:
    """The size with as many groups as are listed. Its N is a bound on their columns."""
    if not all(isinstance(each, int | np.integer) and each >= 0 for each in group_sizes):
        raise GemmsmithError("--group-sizes are counts of columns. Give whole numbers from 0.")
    if size.batch not in (1, len(group_sizes)):
        raise GemmsmithError(
            f"--size has {size.batch:,} groups, and --group-sizes lists {len(group_sizes):,}. "
            "Give one count for each group."
        )
    if not 0 < sum(group_sizes) <= size.n:
        raise GemmsmithError(
            f"--group-sizes add up to {sum(group_sizes):,} columns. "
            f"Give 1 to {size.n:,}, the N of --size."
        )
    return size._replace(batch=len(group_sizes))


def work_of(record: KernelRecord, kernel: Kernel, launch: Launch) -> Work | None:
    """None where the launch does not pass the record's m, n and k."""
    placed = dict(placed_arguments(launch, kernel))
    given = {each.name: placed.get(each.offset) for each in record.arguments}
    numbers = {
        name: int.from_bytes(value[:4], "little")
        for name, value in given.items()
        if name in Size._fields and isinstance(value, bytes)
    }
    if not numbers.keys() >= {"m", "n", "k"}:
        return None
    size, alpha, table = Size(**numbers), given.get("alpha"), given.get("group_sizes")
    if isinstance(alpha, bytes) and not any(alpha) and not _is_set(given, FACTORS["alpha"]):
        return Work(size, 0, NOTHING_KNOWN)  # A and B are not read
    if not isinstance(table, Buffer) or not size.batch:
        flops = flops_of(size, record.batching, bool(record.problem.out.part))
        return Work(size, flops, NOTHING_KNOWN)

    listed = table.read(0, min(table.size // 4, size.batch) * 4).view(_COUNT)
    counts = np.diff(np.minimum(listed.cumsum(dtype=np.int64), size.n), prepend=0)
    columns, tile = int(counts.sum()), record.tile[1]
    of_groups = {"a", "a_scales", *(each.argument for each in record.packed if each.side == "a")}
    of_groups |= {each.name for each in record.epilogue.inputs if each.shape == "m"}
    shares = {
        buffer: np.count_nonzero(counts) / size.batch
        for name, buffer in given.items()
        if name in of_groups and isinstance(buffer, Buffer) and _is_set(given, f"stride_{name}")
    }
    # The grid has room for a ragged tile in every group. Stream-K's workgroups are not tiles.
    _, room = INTEGERS.tiles_along(size.m, size.n, size.batch, record.tile, grouped=True)
    working = int(INTEGERS.ceil_div(counts, tile).sum()) / room
    operands = frozenset(each for each in map(given.get, "ab") if isinstance(each, Buffer))
    known = Known(None if record.work.kind == "stream" else working, operands, shares)
    return Work(size, flops_of(size._replace(n=columns), "grouped"), known)


def _is_set(given: dict[str, Buffer | bytes | None], name: str) -> bool:
    return isinstance(value := given.get(name), bytes) and any(value)
