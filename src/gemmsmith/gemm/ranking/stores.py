"""What stores cost where one that fills part of a line pays for more, and when LDS is worth it.

The accumulators as they lie give a store only a fragment or two of rows in each column. After
`sink.exchange.Remap` it has all the rows of its wave.
"""

from typing import NamedTuple

import numpy as np

from gemmsmith.gemm.divisions import Divisions
from gemmsmith.gemm.ranking.needs import Forecaster
from gemmsmith.gemm.sink.columns import STORE_BYTES
from gemmsmith.lang.tile.feed.forecast import Column
from gemmsmith.lang.tile.tiling import M, N

_PASSAGE_BYTES = 24
"""Of LDS's bandwidth for each result: a write and a read of 4, their issue and their conflicts."""


class Stores(NamedTuple):
    through_lds: Column
    traffic: Column
    """Beyond L2, for each byte of D."""


def forecast_stores(forecaster: Forecaster, divisions: Divisions) -> Stores:
    """No size has a say in it, so a tuned kernel needs no setting to store alike."""
    c, target = forecaster.device.constants, forecaster.target
    size = forecaster.problem.out.bits // 8
    atom, rows = forecaster.atom, divisions.tile_m // divisions.waves_m
    fragment = atom.inputs[0].rows
    # Fragments take turns along M until a lane's results fill a store.
    turns = max(STORE_BYTES // size // max(atom.run(M), atom.run(N)), 1)
    direct = fragment * np.gcd(rows // fragment, turns)

    def traffic(piece: Column) -> Column:
        """Pieces lie end to end, so some straddle two lines."""
        unwritten = c.line_bytes - np.gcd(piece, c.line_bytes)
        return 1 + c.partial_lines * unwritten / piece

    before, after = traffic(direct * size), traffic(rows * size)
    bytes_a_cycle = c.store_gbs * 1e3 / (c.clock_mhz * c.compute_units)
    passage = _PASSAGE_BYTES / (4 * target.lds_banks * c.lds_ports)
    pays = size * (before - after) / bytes_a_cycle > passage
    return Stores(pays, np.where(pays, after, before))
