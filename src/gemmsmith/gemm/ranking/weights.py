"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 61.7
    start_slots_per_load: float = 11.8
    split_slots: float = 25.8
    crowded_start: float = 0.474
    first_latency: float = 1.09
    first_moving: float = 0.685
    first_computing: float = 1.58
    ragged_slots: float = 5.34

    # An iteration, if memory kept up
    loop_slots: float = 12
    issue: float = 0.425
    others_issue: float = 0.0316
    arithmetic: float = 0.0476
    lds: float = 1.19
    lds_bursts: float = 0.294
    step_stall: float = 0.168
    barriers: float = 0.479
    few_sets_stall: float = 47.8
    single_b_stall: float = 24.2
    whole_stall: float = 65.3
    lone_write_stall: float = 3.57
    lone_step_lds: float = 0.229
    write_stall: float = 0.727
    switch_stall: float = 0.582
    inner_sharpness: float = 2.71

    # Memory
    misses_in_flight: float = 1.04
    cache: float = 1.18
    split_lines: float = 1.38
    mixed_limits: float = 6.16
    streamed_misses: float = 0.266
    l2_queueing: float = 1.41
    fabric: float = 0.991

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.943
    copied_trip: float = 0.948
    held_trip: float = 1.49
    staged_more: float = 0.0626
    copied_more: float = 0.368
    held_more: float = 0.302
    staged_lag: float = 0.11
    copied_lag: float = 0.304
    held_lag: float = 0.11
    staged_transfer: float = 0.192
    copied_transfer: float = 1.1
    held_transfer: float = 0.673
    whole_transfer: float = 0.901
    taking_turns: float = 0.21
    barrier_lag: float = 1.75
    lost_lead: float = 0.915
    first_blocks: float = 0.653

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 3.59
    staged_sharpness: float = 23.9
    copied_sharpness: float = 15.3
    deep_sharpness: float = 14.4
    held_sharpness: float = 7.63
    lone_sharpness: float = 1.75
    crowded_sharpness: float = 5.91

    # After the loop
    end_slots: float = 44.3
    slots_per_column: float = 24.7
    slots_per_sum: float = 0.636
    slots_per_rounded_sum: float = 2.74
    slots_per_integer_sum: float = 1.35
    slots_per_edge_sum: float = 1.03
    slots_per_agpr: float = 0.312
    slots_per_remapped_sum: float = 1.01
    remap_stall: float = 160
    crowded_end: float = 0.444
    end_sharpness: float = 3.06
    end_latency: float = 1.82
    slices_stall: float = 57.5
    stores: float = 1.12
    narrow_stores: float = 0.0645
    slices: float = 13.4

    # Sharing K
    hand_over: float = 3.7
    shared_slots: float = 23.5
    partial_stores: float = 0.858
    gather: float = 0.195
    gather_slots: float = 0.279
    gather_bytes: float = 1.02
    streamed: float = 1
    streamed_jobs: float = 0.721
    streamed_gather: float = 1.25

    # The launch
    code_bytes: float = 1240
    shared_bytes: float = 335
    loop_instructions: float = 16.9
    prologue_loads: float = 1.3
    bytes_per_instruction: float = 8.18
    bytes_per_sum: float = 8.75
    bytes_per_agpr: float = 7.7
    bytes_per_sliced_sum: float = 38.6
    bytes_per_column_sum: float = 13.7
    bytes_per_rounded_sum: float = 19.6
    overlap: float = 0.816
    activity: float = 1
