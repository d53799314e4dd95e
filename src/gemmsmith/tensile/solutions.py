"""What a Tensile solution asks of a kernel, in gemmsmith's terms."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmsmith.lang.tile.mac.vector import LANES_ALONG_M
from gemmsmith.tensile.notes import Verdict
from gemmsmith.tensile.parameters import ALGORITHMS, PARAMETERS
from gemmsmith.tensile.problem import ProblemType

VECTOR_UNIT = 0
"""In place of an instruction's side."""

_DEFAULTS: dict[str, Any] = {
    "MatrixInstruction": (),
    "WorkGroup": (16, 16, 1),
    "ThreadTile": (4, 4),
    "DepthU": 16,
    "GlobalSplitU": 1,
    "GlobalSplitUAlgorithm": "MultipleBuffer",
    "1LDSBuffer": 0,
    "BufferStore": True,
}
_Pair = tuple[int, int]


class SolutionRequest(NamedTuple):
    """Solutions that differ only in superseded parameters are equal. None is no preference."""

    tile: _Pair | None = None
    block_k: int | None = None
    instruction: tuple[int, int] | None = None
    """Its side, and how many blocks it multiplies at once."""
    waves: _Pair | None = None
    """A count of 0 stands for threads that are no whole grid of waves."""
    k_waves: int | None = None
    wave: int | None = None
    lds_buffers: int | None = None
    feeds: tuple[str | None, str | None] = (None, None)
    splits: int = 1
    reduction: str | None = None
    stream: str | None = None
    stores: str | None = None
    addressing: str | None = None
    rejection: str | None = None

    def for_kernel(self, problem: ProblemType) -> "SolutionRequest":
        """A complex kernel's tile counts parts, and one with a sparse B computes D's transpose."""
        if problem.is_complex:
            return self._replace(tile=self.tile and (2 * self.tile[0], 2 * self.tile[1]))
        if problem.sparse != 2:
            return self
        tile, waves = (pair and (pair[1], pair[0]) for pair in (self.tile, self.waves))
        return self._replace(tile=tile, waves=waves, feeds=self.feeds[::-1])


def requested_by(given: Mapping[str, Any], wave_size: int) -> SolutionRequest:
    """`wave_size` stands for a `WavefrontSize` that is not given."""
    values = _DEFAULTS | dict(given)
    if rejections := [
        f"{name}: {PARAMETERS[name].reason}"
        for name, value in given.items()
        if value and PARAMETERS[name].verdict is Verdict.REJECTED
    ]:
        return SolutionRequest(rejection="; ".join(rejections))
    lanes = values.get("WavefrontSize") or wave_size
    instruction = values["MatrixInstruction"]
    tile, waves = (_matrix_tile if instruction else _vector_tile)(values, lanes)
    streamed = _stream_k(values)
    splits = max(values["GlobalSplitU"], 1)
    return SolutionRequest(
        tile=tile,
        block_k=values["DepthU"] if values["DepthU"] > 0 else None,
        instruction=(min(instruction[:2]), instruction[3]) if instruction else (VECTOR_UNIT, 1),
        waves=waves,
        k_waves=values["WorkGroup"][2],
        wave=values.get("WavefrontSize"),
        lds_buffers={0: 2, 1: 1}.get(values["1LDSBuffer"]),
        feeds=(_feed(values, "A"), _feed(values, "B")),
        splits=splits,
        reduction=ALGORITHMS.get(values["GlobalSplitUAlgorithm"], "atomic") if splits > 1 else None,
        stream=("all" if streamed == 1 else "two_tile") if streamed else None,
        stores="lds" if values.get("StoreRemapVectorWidth", 0) > 0 else None,
        addressing=None if values["BufferStore"] else "global",
    )


def requested_by_name(custom_kernel: str) -> SolutionRequest:
    """A custom kernel's source is not at hand, but its name often gives its tile."""
    match = re.search(r"_MT([1-9][0-9]{0,3})x([1-9][0-9]{0,3})x([1-9][0-9]{0,3})", custom_kernel)
    return (
        SolutionRequest((int(match[1]), int(match[2])), int(match[3]))
        if match
        else SolutionRequest()
    )


def _stream_k(values: Mapping[str, Any]) -> int:
    """As `StreamK` numbers it. Later releases name a strategy instead."""
    strategy = values.get("TileProcessingStrategy", "None")
    if strategy == "DataParallel" or values.get("StreamKForceDPOnly"):
        return 0
    return int(values.get("StreamK") or 3 * (strategy == "StreamK"))


def _feed(values: Mapping[str, Any], side: str) -> str | None:
    if values.get(f"DirectToVgpr{side}"):
        return "direct"
    if values.get("TDMInst", 0) & (1 if side == "A" else 2):
        return "tensor"
    is_direct = values.get("DirectToLds") in (1, 2 if side == "A" else 3)
    return "lds" if values.get(f"DirectToLds{side}", is_direct) else None


def _vector_tile(values: Mapping[str, Any], lanes: int) -> tuple[_Pair, _Pair]:
    (down, across, _), per_thread = values["WorkGroup"], values["ThreadTile"]
    along_n = lanes // LANES_ALONG_M
    whole = down % LANES_ALONG_M == across % along_n == 0
    waves = (down // LANES_ALONG_M, across // along_n) if whole else (0, 0)
    return (down * per_thread[0], across * per_thread[1]), waves


def _matrix_tile(values: Mapping[str, Any], lanes: int) -> tuple[_Pair, _Pair]:
    """Three spellings: nine numbers, a logic file's derived keys, and the older Tensile's."""
    side, side_n, _, blocks, *rest = values["MatrixInstruction"]
    if rest:
        blocks_m, count_m, count_n, down, across = rest
    elif "MIWaveTile" in values and "MIWaveGroup" in values:
        blocks_m = values["MIBlock"][4] if "MIBlock" in values else blocks
        (count_m, count_n), (down, across) = values["MIWaveTile"], values["MIWaveGroup"]
    else:
        group = values["WorkGroup"]
        fragments, waves = max(group[0] // side, 1), max(group[0] * group[1] // lanes, 1)
        blocks_m = min(fragments, blocks)
        down = min(fragments // blocks_m, waves)
        across = waves // down
        count_m, count_n = values["ThreadTile"][0], max(values["ThreadTile"][1] // side, 1)
    blocks_n = max(blocks // blocks_m, 1)
    tile = side * blocks_m * count_m * down, side_n * blocks_n * count_n * across
    return tile, (down, across)
