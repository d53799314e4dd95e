"""The choices that a user can take away from the planner."""

from dataclasses import dataclass

MOST_WORKGROUPS = 1 << 16
MOST_RESIDENT_BYTES = 3072
"""Of a row of A that stays in registers. A wave's 32 such rows take three quarters of them."""


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the planner. docs/gemm.md describes each."""

    tile: tuple[int, int] | None = None
    block_k: int | None = None
    waves: tuple[int, int] | None = None
    k_waves: int | None = None
    wave: int | None = None
    mac: str | None = None
    instruction: int | None = None
    unroll: int | None = None
    k_lanes: int | None = None
    feed_a: str | None = None
    feed_b: str | None = None
    lds_buffers: int | None = None
    workgroup_mapping: int | None = None
    stagger: int | None = None
    multicast: bool | None = None
    split_k: int | None = None
    reduction: str | None = None
    stream_k: bool = False
    stream: str | None = None
    resident_k: int | None = None
    workgroups: int | None = None
    stores: str | None = None
    addressing: str | None = None
    abi: str | None = None
