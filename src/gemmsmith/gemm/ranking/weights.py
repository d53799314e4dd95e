"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. `python -m benchmarks.estimate --fit` fits them to the timing
model on random sizes.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 427
    start_slots_per_load: float = 15.4
    split_slots: float = 19.2
    crowded_start: float = 0.339
    first_latency: float = 0.675
    first_tile: float = 0.84

    # An iteration, if memory kept up
    loop_slots: float = 13.7
    issue: float = 0.544
    others_issue: float = 0.0351
    arithmetic: float = 0.0756
    lds: float = 1.13
    lds_bursts: float = 0.142
    step_stall: float = 0.211
    barrier_stall: float = 1.83
    few_sets_stall: float = 25.2
    single_b_stall: float = 16.8
    tensor_stall: float = 68.3
    switch_stall: float = 0.339
    inner_sharpness: float = 4.37

    # Memory
    window: float = 1.02
    cache: float = 1.27
    split_lines: float = 1.26
    mixed_limits: float = 5.73
    streamed_misses: float = 0.263
    own_transfer: float = 0.0196
    whole_transfer: float = 0.0731
    own_work: float = 0.0661
    staged_lead: float = 0.821
    copied_lead: float = 1.35
    held_lead: float = 0.709

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 3.16
    staged_sharpness: float = 13.5
    copied_sharpness: float = 19.6
    deep_sharpness: float = 19.9
    held_sharpness: float = 4.73
    crowded_sharpness: float = 4.48

    # After the loop
    end_slots: float = 87
    slots_per_column: float = 49.1
    slots_per_sum: float = 0.606
    slots_per_rounded_sum: float = 2.79
    slots_per_edge_sum: float = 0.799
    stores: float = 1.08
    narrow_stores: float = 0.064
    slices: float = 16.1

    # Sharing K
    hand_over: float = 1.9
    partial_stores: float = 0.704
    gather: float = 0.693
    gather_bytes: float = 0.417
    streamed: float = 1.01
    streamed_jobs: float = 0.749
    streamed_gather: float = 0.604

    # The launch
    code_bytes: float = 2120
    bytes_per_instruction: float = 7.91
    bytes_per_sum: float = 19.3
    overlap: float = 0.986
    activity: float = 0.939
