"""What TensileLite's host works out for a launch: the grid, and the words that follow from it."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.work.counts import INTEGERS
from gemmsmith.spec.problem import Size

_WORD = 1 << 32
_COUNTER_BYTES = 4 * 16 * 40960
"""Of the array that each hipBLASLt handle clears once, and its kernels leave clear."""


class Hosted(NamedTuple):
    words: dict[str, int]
    grid: tuple[int, int, int]
    workspace: dict[str, int]


class HostRecord(BaseModel):
    """The `tensile` key of `kernel.json`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    version: Annotated[int, Field(ge=0)]
    """`KernArgsVersion`."""
    words: dict[str, Annotated[int, Field(ge=0, lt=_WORD)]]
    """Arguments that are the same in every call."""
    flat_grid: bool
    stream_k: Literal[0, 1, 2, 3] = 0
    workgroups: Annotated[int, Field(ge=1, le=1 << 16)] = 1
    """With `stream_k`. The host takes one for each compute unit."""
    slot_bytes: Annotated[int, Field(ge=0, le=1 << 24)] = 0
    """Of the workspace, for each workgroup."""
    counters: bool = False

    def launch(self, size: Size, tile: tuple[int, int, int], threads: int) -> Hosted:
        down, across = INTEGERS.tiles_along(size.m, size.n, size.batch, tile)
        count, words = INTEGERS.tiles(size.m, size.n, size.batch, tile), dict(self.words)
        grid = (count, 1, 1) if self.flat_grid or not count else (down, across, size.batch)
        if self.stream_k:
            words |= self._stream_words(down, across, count, -(-size.k // tile[2]))
            count = self.workgroups
            grid = count, 1, 1
        if max([grid[0] * threads, *words.values()]) >= _WORD or max(grid[1:]) >= 1 << 16:
            raise GemmsmithError(
                f"{size} has more tiles than TensileLite's grid can hold. Divide the problem."
            )
        workspace = {"partials": count * self.slot_bytes} if self.slot_bytes else {}
        if self.counters:
            workspace["flags"] = _COUNTER_BYTES
        x, y, z = grid
        return Hosted(words | {"workgroups": count}, (max(x, 1), y, z), workspace)

    def _stream_words(self, down: int, across: int, tiles: int, iterations: int) -> dict[str, int]:
        """By the host's own rules, in which an empty K has no iteration."""
        groups = self.workgroups
        words = {"iterations": iterations, "all_iterations": tiles * iterations}
        divisors = {"tiles_m": down, "iterations": iterations, "tiles_mn": down * across}
        for name, divisor in divisors.items():
            words[f"{name}_magic"], words[f"{name}_shift"] = _magic(divisor)
        if self.stream_k == 1:
            return words | {"own_iterations": -(-tiles * iterations // groups)}
        streamed = min(tiles, groups + tiles % groups) if tiles % groups else groups
        each, spare = divmod(streamed * iterations, groups)
        shares = {"own_iterations": each, "spare_iterations": spare}
        return words | shares | {"groups": groups, "streamed": streamed}


def _magic(divisor: int) -> tuple[int, int]:
    """A multiplier that divides any word, and its shift. The shift's top bit is a carry."""
    if not divisor:
        return 0, 0
    worst = _WORD - 1 - _WORD % divisor
    shift = next(n for n in range(33) if _WORD << n > worst * (-(_WORD << n) % divisor))
    carry, multiplier = divmod(-(-(_WORD << shift) // divisor), _WORD)
    return multiplier, shift | carry << 31
