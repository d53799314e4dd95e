"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. `python -m benchmarks.estimate --fit` fits them to the timing
model on random sizes.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 302
    start_slots_per_load: float = 45.4
    split_slots: float = 22.8
    crowded_start: float = 0.526
    first_latency: float = 0.908
    first_tile: float = 0.34

    # An iteration, if memory kept up
    loop_slots: float = 10.4
    issue: float = 0.56
    lds: float = 1.17
    step_stall: float = 0.376
    barrier_stall: float = 4.46
    few_sets_stall: float = 18
    load_stall: float = 0.133
    inner_sharpness: float = 19.4

    # Memory
    window: float = 1.01
    cache: float = 1.32
    split_lines: float = 1.13
    evictions: float = 0.0311
    slowest_latency: float = 0.999
    mixed_limits: float = 7.38
    streamed_misses: float = 0.129
    own_transfer: float = 0.0467
    own_work: float = 0.125
    staged_lead: float = 0.805
    copied_lead: float = 0.68
    held_lead: float = 0.68

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 2.65
    staged_sharpness: float = 34.4
    copied_sharpness: float = 8.45
    deep_sharpness: float = 6.09
    held_sharpness: float = 3.68
    crowded_sharpness: float = 16.1

    # After the loop
    end_slots: float = 33.1
    slots_per_column: float = 70
    slots_per_sum: float = 0.735
    slots_per_rounded_sum: float = 3.95
    slots_per_edge_sum: float = 0.875
    stores: float = 0.898
    narrow_stores: float = 0.107
    slices: float = 15.2

    # Sharing K
    hand_over: float = 0.948
    partial_stores: float = 0.835
    gather: float = 0.871
    gather_bytes: float = 0.465
    streamed: float = 0.977
    streamed_jobs: float = 0.235
    streamed_gather: float = 3.4

    # The launch
    code_bytes: float = 2250
    bytes_per_instruction: float = 7.6
    bytes_per_sum: float = 18.6
    overlap: float = 0.864
    activity: float = 1.04
