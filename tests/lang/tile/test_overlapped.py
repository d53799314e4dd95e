"""gfx1250's loops, whose reads and multiplies go on between a barrier's signal and its wait."""

import re
from itertools import product

import pytest

from gemmsmith.isa.targets import TARGETS
from gemmsmith.lang.tile.schedule.modulo import STEP
from gemmsmith.lang.tile.schedule.overlapped import Overlapped
from gemmsmith.lang.tile.schedule.timeline import Read, Timeline
from tests.support.gemms import findings_at, kernel, partly_in_sweep


def test_a_buffer_is_read_and_refilled_only_behind_its_barriers():
    reads, kinds = [Read(0, n * STEP // 6, n % 2, n // 2, 8) for n in range(6)], set()
    for steps, cycles, ahead, buffers, barrier in product(
        (1, 2, 4, 16), (8, 64, 256, 1024), (1, 3), range(1, 9), (0, 147)
    ):
        length = steps * STEP
        plain = Timeline(TARGETS["gfx1250"], 4, length, 0, steps, cycles, reads, ahead, buffers)
        if (found := Overlapped.of(plain, barrier)) is plain:
            kinds.add("plain")
            continue
        times, full, free = [x[0] for x in found.timed_reads()], found.full_pair, found.free_pair
        assert full.signal < full.wait < min(times) and max(times) < free.signal < free.wait
        for time in found.copy_times(2):
            assert free.wait <= time + buffers * length and time < full.signal
        assert all(pair.signal // length == pair.wait // length for pair in (full, free))
        first, second = sorted([time % length for time in pair] for pair in (full, free))
        assert first == second or first[1] < second[0]
        kinds.add("one" if first == second else "two")
    assert kinds == {"plain", "one", "two"}


CASES = [
    ("bf16", "64x64x128", "2x2", 6),
    ("bf16", "128x128x128", "2x2", 4),
    ("bf16", "16x32x256", "1x1", 2),
    ("fp8", "32x32x512", "2x1", 8),
    ("mxfp4", "128x128x256", "2x2", 6),
]


@pytest.mark.parametrize("case", partly_in_sweep(CASES, CASES[0]))
def test_any_count_of_blocks_is_right_in_any_order_of_waves(case):
    kind, tile, waves, buffers = case
    built = kernel("gfx1250", kind, tile=tile, waves=waves, lds_buffers=buffers, feed="tensor")
    block_k = built.record.tile[2]
    for blocks in (1, 2, buffers + 3):
        assert findings_at(built, 19, 17, blocks * block_k - 32, seed=blocks) == []
    if waves != "1x1":
        gaps = re.findall(r"s_barrier_signal -1(.*?)s_barrier_wait -1", built.assembly, re.S)
        assert sum("ds_load" in gap and "v_wmma" in gap for gap in gaps) >= buffers
