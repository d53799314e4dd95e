"""The ways to divide a problem among workgroups and waves that the settings leave open."""

from collections.abc import Iterator
from itertools import product

from gemmsmith.gemm.estimate import STREAMED, Division, Estimator
from gemmsmith.gemm.mac.base import Shape
from gemmsmith.gemm.settings import Settings
from gemmsmith.isa.targets import SIMDS
from gemmsmith.lang.kernel import MAX_THREADS

EXTENTS = (16, 32, 48, 64, 96, 128, 160, 192, 224, 256)
"""The planner's own choices for a tile's sides."""
MAX_EXTENT = 512
_WAVE_COUNTS = (1, 2, 4, 8, 16)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_LEAST_K_PER_SPLIT = 128


def divisions(estimator: Estimator, settings: Settings) -> list[Division]:
    """Best first."""
    found = []
    for tile in _tiles(estimator, settings):
        splits = _splits(estimator, settings, tile)
        for waves in _wave_grids(estimator, settings, tile):
            options = (Division(tile, waves, count) for count in splits)
            found.append(min((estimator.cycles(option), option) for option in options))
    return [division for _, division in sorted(found)]


def _tiles(estimator: Estimator, settings: Settings) -> list[tuple[int, int]]:
    if settings.tile:
        return [settings.tile]
    return list(product(EXTENTS, EXTENTS))


def _splits(estimator: Estimator, settings: Settings, tile: tuple[int, int]) -> list[int]:
    if settings.stream_k or settings.split_k:
        return [STREAMED if settings.stream_k else settings.split_k or 1]
    units, tiles = estimator.target.device.compute_units, estimator.tiles(tile)
    room = min(units * estimator.resident(tile) // tiles, estimator.size.k // _LEAST_K_PER_SPLIT)
    ragged_last_round = [STREAMED] if units / 2 < tiles < 8 * units else []
    return [count for count in _SPLITS if count <= max(room, 1)] + ragged_last_round


def _wave_grids(
    estimator: Estimator, settings: Settings, tile: tuple[int, int]
) -> Iterator[tuple[int, int, int]]:
    shape, wave_size = estimator.shape, estimator.target.wave_size
    a, b = shape.ports
    if max(tile) > MAX_EXTENT or tile[0] % 16 or tile[1] % 16:
        return
    for down, across in product(_WAVE_COUNTS, repeat=2):
        if (
            settings.waves in (None, (down, across))
            and tile[0] % (down * a.rows) == tile[1] % (across * b.rows) == 0
            and (shape.row_block is None or shape.row_block % (tile[0] // down) == 0)
        ):
            # Waves that the tile has no rows for can take slices of a long K.
            spare = SIMDS // (down * across)
            long_k = not settings.depth and estimator.size.k >= spare * _LEAST_K_PER_SPLIT
            own_choices = {1, spare} if spare and long_k else {1}
            for along_k in [settings.k_waves] if settings.k_waves else sorted(own_choices):
                if down * across * along_k * wave_size <= MAX_THREADS:
                    yield down, across, along_k


def why_none(shape: Shape, settings: Settings) -> str:
    a, b = shape.ports
    if max(settings.tile or (0,)) > MAX_EXTENT:
        return f"a side of a tile is at most {MAX_EXTENT}"
    reason = (
        f"each side must be a multiple of 16 and divide into whole {a.rows}x{b.rows} fragments "
        f"among 1, 2, 4, 8 or 16 waves, of at most {MAX_THREADS} threads in all"
    )
    if shape.row_block:
        reason += f", and a wave's share of M must divide the scale block of {shape.row_block}"
    return reason
