"""Launching any kernel on memory that is on a GPU already."""

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import NamedTuple

from gemmsmith.emu import Buffer, Launch
from gemmsmith.hip.launching import Dispatch, Program
from gemmsmith.launch.numbers import Array


class GpuMemory(NamedTuple):
    gpu: int
    address: int
    size: int
    stream: Callable[[], int]
    """Gives the stream in whose order its values are ready."""
    on_host: Callable[[], Array]
    """Gives a copy of its bytes."""


loaded = cache(Program)
"""Code stays loaded, since a captured graph may launch it at any time."""


def enqueue(program: Program, launch: Launch, memory: Mapping[Buffer, GpuMemory]) -> None:
    """Launch on the memory's stream, and do not wait."""
    if not prod(launch.grid):  # The emulator takes an empty grid, and HIP does not.
        return
    gpu = program.gpu
    dispatch = Dispatch(program, launch, next(iter(memory.values())).stream())
    dispatch.point({buffer: each.address for buffer, each in memory.items()})
    with gpu.current():
        dispatch.enqueue()
