"""Timing launches on a GPU."""

from statistics import median
from typing import NamedTuple

import numpy as np

from gemmsmith.errors import GemmsmithError
from gemmsmith.gpu.device import NULL_STREAM, Allocation, Event, Gpu, open_gpu
from gemmsmith.gpu.launching import Program, Resident
from gemmsmith.runtime.calls.binding import blank_launches
from gemmsmith.runtime.calls.numbers import Array, codes_of, pack_bits, round_to
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import Size

ROUNDS = 7
_ROUND_US = 10_000
_MOST_IN_A_ROUND = 200
_BLOCK_BYTES = 12 << 20
"""Copied at once. It holds whole elements of every width."""


class Timing(NamedTuple):
    time_us: float
    """Of one call, in the median round."""
    spread: float
    """The slowest round less the fastest, over the median."""
    calls: int
    """In each round."""


def time_kernel(kernel: GemmKernel, size: Size, gpu: Gpu | None = None) -> Timing:
    """One call at that size, on GPU 0 unless another is given."""
    return time_size(Program(gpu or open_gpu(), kernel.code_object), kernel.record, size)


def require_output(size: Size) -> None:
    if not size.m * size.n * size.batch:
        raise GemmsmithError(
            f"{size} has no output, so there is nothing to time. Give a larger size."
        )


def time_size(program: Program, record: KernelRecord, size: Size) -> Timing:
    """A and B are random, since zeros draw less power and so run at a higher clock."""
    require_output(size)
    resident = Resident(program, blank_launches(record, size))
    noise = {side.upper(): _noise(record.problem.input(side)) for side in "ab"}
    with program.gpu.current():
        for buffer, memory in resident.memory.items():
            if not buffer.pointers and (name := buffer.name.partition("[")[0]) in noise:
                _fill(memory, noise[name])
    return time_resident(resident)


def time_resident(resident: Resident) -> Timing:
    """Rounds of calls back to back on the same buffers, each round between two events."""
    start, stop = Event(resident.gpu), Event(resident.gpu)

    def each_of(calls: int) -> float:
        start.record(NULL_STREAM)
        resident.enqueue(calls)
        stop.record(NULL_STREAM)
        return stop.microseconds_since(start) / calls

    with resident.gpu.current():
        each_of(1)  # loads the code
        calls = max(1, min(int(_ROUND_US / max(each_of(1), 1)), _MOST_IN_A_ROUND))
        each_of(calls)  # raises the clock
        rounds = [each_of(calls) for _ in range(ROUNDS)]
    middle = median(rounds)
    return Timing(middle, (max(rounds) - min(rounds)) / middle if middle else 0.0, calls)


def _noise(form: Format) -> Array:
    """Packed values from a normal distribution, which are repeated to fill a matrix."""
    values = np.random.default_rng(0).standard_normal(1 << 14) * (32 if form.is_integer else 1)
    return pack_bits(codes_of(round_to(values, form)), form.bits)


def _fill(memory: Allocation, noise: Array) -> None:
    block = np.resize(noise, min(memory.size, _BLOCK_BYTES))
    for offset in range(0, memory.size, max(block.size, 1)):
        memory.write(offset, block[: memory.size - offset])
