"""A job's rows of A or B, as a tile in memory: rows by K, however it is stored."""

from gemmsmith.gemm.job import Job, size_of
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.rows import offset_along
from gemmsmith.lang import GlobalTile, WeightsTile
from gemmsmith.lang.tile.memory import GatheredTile, MemoryTile, Packed
from gemmsmith.spec.operand import Operand


def input_tile(plan: Plan, job: Job, name: str) -> MemoryTile:
    tile, source = _elements(plan, job, name), plan.problem.operand(name)
    tile.multicast = job.multicasts.get(name)
    if not source.rows_beside:
        return tile
    k, span, (argument, block) = job.k, job.spans[name], source.rows_beside
    before = span.first % block.rows
    shape = (before + span.rows).ceil_div(block.rows), size_of(k, "k").ceil_div(block.k)
    start, stride = job.matrix(argument, block.format), k.fetch(f"ld{argument}")
    scales = GlobalTile(start, block.format, shape, stride, zero_fill=False)
    scales.address = scales.address_of(span.first // block.rows, 0)
    return tile.with_scales(scales, before)


def _elements(plan: Plan, job: Job, name: str) -> MemoryTile:
    k, span = job.k, job.spans[name]
    k.section(f"Where the tile's rows of {name.upper()} begin")
    feed = plan.feed_a if name == "a" else plan.feed_b
    source = feed.operand.source
    shape = span.rows, size_of(k, "k") // source.k_per_element
    if source.repacked:
        whole_shape = size_of(k, "m"), shape[1]
        return WeightsTile(job.strided(name), source, whole_shape).at(span.first)
    packed = Packed(job.strided, span.index)
    if source.shuffled:
        return MemoryTile(k, source.format, shape, packed)
    if source.rows.is_gathered:
        return _gathered(job, source, MemoryTile(k, source.format, shape))
    stride, start = k.fetch(f"ld{name}"), job.matrix(name, source.format)
    stored = shape if source.k_contiguous else shape[::-1]
    whole = GlobalTile(start, source.format, stored, stride, zero_fill=False, packed=packed)
    whole.address = whole.address_of(*((span.first, 0) if source.k_contiguous else (0, span.first)))
    return whole if source.k_contiguous else whole.T


def _gathered(job: Job, source: Operand, like: MemoryTile) -> GatheredTile:
    k, name, first = job.k, source.name, job.spans[source.name].first
    batch, rows, along_k = (
        offset_along(source.rows, k, axis) for axis in ("batch", "m" if name == "a" else "n", "k")
    )
    start = batch(job.batch).times_wide(like.format.bits // 8, plus=k.fetch(name))
    offsets = (lambda row: rows(row + first), along_k)
    return GatheredTile(k, start, like.format, like.shape, offsets)
