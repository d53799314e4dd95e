"""Storing the intermediate as the second product takes it, and arranging scales."""

from functools import partial
from math import gcd

from gemmsmith.experts import tiles
from gemmsmith.experts.jobs import Job, take_job
from gemmsmith.experts.operands import scale_offset
from gemmsmith.experts.plan import Plan, rounded_up
from gemmsmith.index.layout import Layout
from gemmsmith.lang import (
    Buffer,
    Kernel,
    Kind,
    RegisterTile,
    TileLayout,
    Value,
    copy,
    load,
    row_major,
)
from gemmsmith.lang.buffers import LARGEST
from gemmsmith.lang.tile.feed.scale_panels import PANEL, PLACES
from gemmsmith.lang.tile.layouts import AXES, COLUMN, ROW, per_lane
from gemmsmith.lang.transpose import columns
from gemmsmith.quantise.arithmetic import codes_of, magnitude_bits, scale_for

_THREADS = 256
_VECTOR = 8


def store_intermediate(job: Job, tile: RegisterTile, column: Value) -> None:
    if job.plan.requantises:
        copy(tiles.unquantised(job).at(0, column), tile)
    elif job.plan.intermediate.scales:
        _store_quantised(job, tile, 0, column)
    else:
        copy(tiles.intermediate(job).at(0, column), tile)


def requantise(plan: Plan) -> Kernel:
    """For scales that are shared by more columns than a workgroup of the gated product has."""
    job, rows = take_job(plan, "requantise", _THREADS), plan.requantised_rows
    k, first = job.k, job.part * rows
    k.exit_if(first >= job.rows)
    width = rounded_up(plan.moe.intermediate, _VECTOR * _THREADS // rows)
    layout = row_major(k, (rows, width), plan.moe.out)
    _store_quantised(job, load(tiles.unquantised(job).at(first), layout), first, 0)
    return k


def _store_quantised(job: Job, tile: RegisterTile, row: Value | int, column: Value | int) -> None:
    """The tile begins at that place in the block, and holds whole groups that share a scale."""
    k, plan, layout = job.k, job.plan, tile.layout
    operand, width, (rows, breadth) = plan.intermediate, plan.moe.intermediate, tile.shape
    assert operand.scales is not None
    form, group = operand.format, min(operand.scales.k, breadth)
    # With each group as a row of its own, its largest magnitude is a reduction.
    groups = Layout.of((group, COLUMN, 1), (breadth // group, ROW, rows))
    threads, elements = (each.compose(COLUMN, groups) for each in (layout.threads, layout.elements))
    stacked = TileLayout((rows * breadth // group, group), threads, elements)
    peaks = RegisterTile(k, stacked, tile.format, tile.words).map(magnitude_bits).amax(1)
    scale_of = partial(scale_for, form=form, powers_of_two=plan.moe.powers_of_two)
    scales = {
        divmod(place, rows)[::-1]: scale_of(peak.view(Kind.F32))
        for (place, _), peak in zip(peaks.layout.points, peaks.words, strict=True)
    }

    own_row, own_column = (per_lane(k, layout.threads(k.thread, axis)) for axis in AXES)
    own_row, own_column = own_row + row, own_column + column
    buffer = Buffer(job.share_of("intermediate_scales"))
    for (down, across), scale in scales.items():
        at = own_column + across * group
        offset = scale_offset(operand, width, own_row + down, at // group)
        is_stored = (own_row + down < job.rows) & (at % group == 0) & (at < width)
        size = operand.scales.format.bits // 8
        buffer.at(offset.where(is_stored, LARGEST)).store(scale.stored, size)

    pitch, numbers = plan.stride * form.bits // 8, tile.numbers()
    buffer = Buffer(job.share_of("intermediate"), job.rows * pitch)
    start = own_row * pitch + own_column * form.bits // 8
    for run in layout.runs(gcd(group, 128 // form.bits)):
        own = [numbers[each] for each in run.elements]
        whole_words = own * max(32 // form.bits // len(own), 1)
        codes = codes_of(whole_words, scales[run.row, run.column // group], form)
        offset = (start + run.row * pitch).where(own_column + run.column < width, LARGEST)
        (buffer.at(offset) + run.column * form.bits // 8).store(codes, len(own) * form.bits // 8)


def arrange(plan: Plan) -> Kernel:
    """Gathers the MX scales of a panel of slots. A thread transposes 4 rows of 4 blocks."""
    job = take_job(plan, "arrange", _THREADS)
    k, first, blocks = job.k, job.part * PANEL, plan.tokens.scale_lines(1, plan.moe.hidden)[1]
    k.exit_if(first >= job.rows)
    rows, together = PLACES.inverse("byte").renamed(index=ROW), 4 * _THREADS // (PANEL // 4)
    repeats = -(-blocks // together)
    layout = TileLayout(
        (PANEL, repeats * together),
        rows.every(4).then(Layout.of((together // 4, COLUMN, 4))),
        Layout.of((4, COLUMN, 1)).then(rows.first(4)).then(Layout.of((repeats, COLUMN, together))),
    )
    words = load(tiles.token_scales(job).at(first), layout).words
    buffer = Buffer(job.share_of("arranged_scales") + job.part * (blocks * PANEL), blocks * PANEL)
    start = per_lane(k, layout.threads(k.thread, COLUMN)) * PANEL + k.thread % (PANEL // 4) * 4
    for repeat in range(repeats):
        for block, word in enumerate(columns(words[4 * repeat : 4 * repeat + 4], 8)):
            buffer.at(start + (repeat * together + block) * PANEL).store(word)
    return k
