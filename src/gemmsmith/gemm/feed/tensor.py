"""From memory to LDS by the tensor data mover, each wave copying a share of the lines.

The mover takes 64-bit strides and fills with zero past the matrix's edges, so no tile is special.
"""

from dataclasses import dataclass, replace

from gemmsmith.gemm.feed.base import Fetch, Stream, Sweep
from gemmsmith.gemm.feed.image import Image, LdsFeed, LdsStream, unchanged_image
from gemmsmith.gemm.feed.window import Origin
from gemmsmith.gemm.job import Job, as_value, in_bytes, line_address
from gemmsmith.gemm.tiling import Side
from gemmsmith.gemm.timetable import Route
from gemmsmith.isa.targets import Target
from gemmsmith.lang import TensorCopy, Value
from gemmsmith.lang.tensor import PAD_INTERVALS

_PADDINGS = range(0, 144, 16)


@dataclass(frozen=True)
class TensorFeed(LdsFeed):
    line_bytes: int
    kind = "tensor"

    @property
    def registers(self) -> int:
        return self.image.reader_registers

    def bind(self, job: Job) -> Stream:
        return _TensorStream(self, job)


def plan_tensor(target: Target, side: Side, buffers: int) -> TensorFeed:
    tight = unchanged_image(target, side, buffers)
    lines = tight.lines + -tight.lines % side.waves.size
    tried = []
    for padding in _PADDINGS:
        tried.append(image := replace(tight, lines=lines, pitch=tight.pitch + padding))
        if not image.conflicts():
            break
    else:
        image = min(tried, key=Image.conflicts)
    return TensorFeed(side, image, tight.pitch)


class _TensorStream(LdsStream):
    def __init__(self, feed: TensorFeed, job: Job) -> None:
        super().__init__(job.k, feed.image, Route.COPIED, pieces=1)
        k, side = job.k, feed.side
        self.feed, self.job = feed, job
        self._lines = feed.image.lines // side.waves.size
        self._first_line = as_value(k, k.wave * self._lines).named(f"{side.name}_first_line")
        self._lds_start = (self._first_line * feed.image.pitch).named(f"{side.name}_lds_start")
        self._origin = Origin(job, side)
        self._leading = self._origin.leading

    def fetch_first(self, sweep: Sweep) -> None:
        self._describe(sweep.first)
        self._load(0, (self.job.k_end - sweep.first).signed)

    def prepare(self, sweep: Sweep) -> None:
        super().prepare(sweep)
        self._copy.move_to(self._address(sweep.next))

    def load(self, tile: Fetch, piece: int) -> None:
        self._load(tile.number, tile.k_left)
        self._copy.advance(self._stride)

    def _load(self, tile: int, k_left: Value) -> None:
        source = self.side.source
        left = k_left >> source.k_per_element - 1
        if source.k_contiguous:
            self._copy.limit(columns=self._in_units(left.max(0).min(self.side.depth)))
        else:
            self._copy.limit(rows=self._own_lines(left.min(self.side.depth)))
        self._copy.load(self.buffers[self.buffer_index(tile)].at(self._lds_start))

    def _describe(self, k_index: Value) -> None:
        side, form, pitch = self.side, self.side.source.format, self.image.pitch
        unit = max(1, form.bits // 8)
        # The mover pads only rows of certain sizes. Others are copied too wide, and the excess
        # lies past the column limit.
        skips = self.feed.line_bytes in PAD_INTERVALS
        self._copy = TensorCopy(
            self._address(k_index),
            element_bytes=unit,
            rows=self._lines,
            columns=(self.feed.line_bytes if skips else pitch) // unit,
            stride=self._in_units(self._leading),
            lds_padding=pitch - self.feed.line_bytes if skips else 0,
            name=side.name,
        )
        rows = self.job.spans[side.name].rows
        self._stride: Value | int = side.depth * form.bits // 8
        if side.source.k_contiguous:
            self._copy.limit(rows=self._own_lines(rows.signed))
        else:
            self._copy.limit(columns=rows)
            self._stride = self._leading.times_wide(self._stride).named(f"{side.name}_stride")

    def _address(self, k_index: Value) -> Value:
        start = self._origin.at(k_index)
        return line_address(start, self._first_line, self._leading, self.side.source.format)

    def _own_lines(self, lines: Value) -> Value:
        return (lines - self._first_line).max(0).min(self._lines)

    def _in_units(self, elements: Value) -> Value:
        """Elements narrower than a byte are moved as bytes."""
        form = self.side.source.format
        return elements if form.bits >= 8 else in_bytes(elements, form)
