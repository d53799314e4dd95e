"""The strip of a matrix that a pipeline walks along, one block in each iteration."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.memory import Global
from gemmsmith.lang.ragged import Vector, load_ragged
from gemmsmith.lang.tile.layouts import Point, as_value
from gemmsmith.lang.tile.memory import GlobalTile, MemoryTile, in_bytes, line_address
from gemmsmith.lang.values import Value


class Chunk(NamedTuple):
    """Where one load of a thread begins in the block."""

    line: Value
    byte: Value
    lines_on: int = 0
    """Adds to `line`. Loads that differ only in this share their arithmetic."""
    bytes_on: int = 0
    """Adds to `byte`. Loads that differ only in this share a register of offsets."""


class Strip:
    def __init__(self, name: str, tile: MemoryTile, block: Point, stop: Value, step: int) -> None:
        """The loop goes along the rows of `tile`, to `stop` of its own index, `step` at a time."""
        self.name, self.tile, self.k, self.format = name, tile, tile.k, tile.format
        self.width, self.length = block
        self.spacing = step // self.length
        """How much of the loop's index one element stands for."""
        self.along_lines = not tile.is_transposed
        """Whether the loop follows neighbours in memory."""
        if tile.is_picked and not self.along_lines:
            raise GemmsmithError(
                f"a pipeline walks along picked rows, and this one would cross those of {name}. "
                "Give the other axis."
            )
        across, along = tile.shape
        self.existing = across.min(self.width) if across.high > self.width else across
        """How much of the width."""
        self.may_end_early = tile.zero_fill and along.reg != stop.reg
        self.end = stop
        if self.may_end_early:
            self.end = stop.min(along.min(stop.ceil_div(self.spacing)) * self.spacing)

    @property
    def matrix(self) -> GlobalTile:
        assert isinstance(self.tile, GlobalTile)
        return self.tile

    @property
    def pitch(self) -> Value:
        """Bytes from one line to the next."""
        return in_bytes(self.matrix.stride, self.format)

    @property
    def is_odd(self) -> Condition:
        """Whether some line begins at an odd address."""
        odd: Condition = (self.matrix.address.part(0) | self.pitch) & 1 != 0
        return odd

    def at(self, index: Value) -> Value:
        """The address of the block that begins there."""
        along = as_value(self.k, index // self.spacing)
        line, inner = (0, along) if self.along_lines else (along, 0)
        return self.matrix.address_of(line, inner)

    def limits(self, along: Value | int) -> tuple[Value | int, Value | int]:
        """How many lines of a block of that length exist, and how many bytes of each."""
        lines, inner = (self.existing, along) if self.along_lines else (along, self.existing)
        bits = self.format.bits
        return lines, (inner * bits + 7) // 8 if bits % 8 else inner * (bits // 8)

    def load_masked(
        self, start: Value, index: Value, chunks: Sequence[Chunk], into: Sequence[Value], width: int
    ) -> None:
        """From the block that has its `start` at `index`, with zero past the matrix's edges."""
        k, form = self.k, self.format
        left = (self.end.max(index) if self.may_end_early else self.end) - index
        lines, size = self.limits(left.ceil_div(self.spacing).min(self.length))
        vectors = []
        for chunk, registers in zip(chunks, into, strict=False):
            line, byte = chunk.line + chunk.lines_on, chunk.byte + chunk.bytes_on
            k.move(registers.reg, 0)
            own = self.matrix.line(line).per_lane()
            address = line_address(start + byte, own, self.matrix.stride, form)
            left = (size - byte.per_lane()).signed
            vectors.append(Vector(Global(address), registers, left, line.per_lane() < lines))
        together = min(self.end.align // self.spacing, self.length) if self.along_lines else 1
        granule = form.bits * max(together, 1) // 8
        load_ragged(k, vectors, width, gcd(max(granule, 1), width))
