"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. `python -m benchmarks.estimate --fit` fits them to the timing
model on random sizes.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 204
    start_slots_per_load: float = 25.1
    split_slots: float = 21
    crowded_start: float = 0.58
    first_latency: float = 1.58
    first_tile: float = 0.685

    # An iteration, if memory kept up
    loop_slots: float = 10.1
    issue: float = 0.415
    lds: float = 1.16
    step_stall: float = 0.231
    barrier_stall: float = 2.55
    few_sets_stall: float = 13.5
    load_stall: float = 0.074
    inner_sharpness: float = 7.54

    # Memory
    window: float = 1.02
    cache: float = 1.31
    split_lines: float = 1.31
    evictions: float = 0.0248
    slowest_latency: float = 1
    mixed_limits: float = 8.49
    streamed_misses: float = 0.0694
    own_transfer: float = 0.115
    own_work: float = 0.253
    staged_lead: float = 1.05
    copied_lead: float = 0.817
    held_lead: float = 0.876

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 2.78
    staged_sharpness: float = 13.4
    copied_sharpness: float = 12.2
    deep_sharpness: float = 6.08
    held_sharpness: float = 4.18
    crowded_sharpness: float = 26.5

    # After the loop
    end_slots: float = 37.1
    slots_per_column: float = 63.4
    slots_per_sum: float = 0.521
    slots_per_rounded_sum: float = 4.25
    slots_per_edge_sum: float = 0.876
    stores: float = 0.966
    narrow_stores: float = 0.0791
    slices: float = 18.9

    # Sharing K
    hand_over: float = 1.43
    partial_stores: float = 0.845
    gather: float = 0.918
    gather_bytes: float = 0.404
    streamed: float = 1.01
    streamed_jobs: float = 4.34
    streamed_gather: float = 0.897

    # The launch
    code_bytes: float = 2300
    bytes_per_instruction: float = 7.22
    bytes_per_sum: float = 19.7
    overlap: float = 0.918
    activity: float = 1.04
