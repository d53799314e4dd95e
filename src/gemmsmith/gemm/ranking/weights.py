"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 61.6
    start_slots_per_load: float = 9.91
    split_slots: float = 25.8
    crowded_start: float = 0.558
    first_latency: float = 1.02
    first_moving: float = 0.811
    first_computing: float = 1.38
    ragged_slots: float = 5.27

    # An iteration, if memory kept up
    loop_slots: float = 12
    issue: float = 0.404
    others_issue: float = 0.0373
    arithmetic: float = 0.0658
    lds: float = 1.18
    lds_bursts: float = 0.309
    step_stall: float = 0.143
    barriers: float = 0.44
    few_sets_stall: float = 42
    single_b_stall: float = 22.9
    whole_stall: float = 69.3
    lone_write_stall: float = 3.28
    lone_step_lds: float = 0.223
    write_stall: float = 0.703
    switch_stall: float = 0.615
    inner_sharpness: float = 2.66

    # Memory
    misses_in_flight: float = 1.03
    cache: float = 1.15
    split_lines: float = 1.41
    mixed_limits: float = 6.7
    streamed_misses: float = 0.266
    l2_queueing: float = 1.32
    fabric: float = 0.999

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.997
    copied_trip: float = 0.963
    held_trip: float = 1.47
    staged_more: float = 0.0627
    copied_more: float = 0.25
    held_more: float = 0.41
    staged_lag: float = 0.11
    copied_lag: float = 0.241
    held_lag: float = 0.124
    staged_transfer: float = 0.119
    copied_transfer: float = 1.08
    held_transfer: float = 0.481
    whole_transfer: float = 0.871
    taking_turns: float = 0.185
    barrier_lag: float = 1.86
    lost_lead: float = 1.02
    first_blocks: float = 0.62

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 5.82
    staged_sharpness: float = 21.1
    copied_sharpness: float = 25.4
    deep_sharpness: float = 11.6
    held_sharpness: float = 7.63
    lone_sharpness: float = 1.41
    staged_pause: float = 0.329
    half_staged_pause: float = 0.049
    copied_pause: float = 0.0658
    crowded_pause: float = 0.0621
    crowded_sharpness: float = 3.84

    # After the loop
    end_slots: float = 42.3
    slots_per_column: float = 23.3
    slots_per_sum: float = 0.644
    slots_per_rounded_sum: float = 3.86
    slots_per_integer_sum: float = 1.38
    slots_per_edge_sum: float = 1.06
    slots_per_agpr: float = 0.314
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 170
    crowded_end: float = 0.433
    end_sharpness: float = 3.19
    end_latency: float = 2.17
    slices_stall: float = 60.2
    stores: float = 1.09
    narrow_stores: float = 0.0619
    slices: float = 12.5

    # Sharing K
    hand_over: float = 3.57
    shared_slots: float = 23.4
    partial_stores: float = 0.902
    gather: float = 0.196
    gather_slots: float = 0.284
    gather_bytes: float = 1
    streamed: float = 0.994
    streamed_jobs: float = 0.734
    streamed_gather: float = 1.36

    # The launch
    code_bytes: float = 1230
    shared_bytes: float = 366
    loop_instructions: float = 16.2
    prologue_loads: float = 1.01
    bytes_per_instruction: float = 8.71
    bytes_per_sum: float = 7.8
    bytes_per_agpr: float = 7.85
    bytes_per_sliced_sum: float = 36
    bytes_per_column_sum: float = 20.4
    bytes_per_rounded_sum: float = 14.6
    overlap: float = 0.89
    activity: float = 1.02
