"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 61
    start_slots_per_load: float = 9.7
    split_slots: float = 25.7
    crowded_start: float = 0.563
    first_latency: float = 1.01
    first_moving: float = 0.82
    first_computing: float = 1.38
    ragged_slots: float = 5.31

    # An iteration, if memory kept up
    loop_slots: float = 12.1
    issue: float = 0.417
    others_issue: float = 0.0381
    arithmetic: float = 0.0967
    lds: float = 1.17
    lds_bursts: float = 0.304
    step_stall: float = 0.146
    barriers: float = 0.429
    few_sets_stall: float = 36.4
    single_b_stall: float = 19.5
    whole_stall: float = 70.7
    lone_write_stall: float = 2.69
    lone_step_lds: float = 0.0758
    write_stall: float = 0.754
    switch_stall: float = 0.639
    inner_sharpness: float = 2.71

    # Memory
    misses_in_flight: float = 1.01
    cache: float = 1.15
    split_lines: float = 1.46
    mixed_limits: float = 6.46
    limits_in_runs: float = 4.5
    streamed_misses: float = 0.266
    l2_queueing: float = 1
    crowded_channels: float = 1
    run_start: float = 0.4
    mixed_run_start: float = 1.5
    fabric: float = 0.998

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.995
    copied_trip: float = 0.964
    held_trip: float = 1.62
    staged_more: float = 0.0626
    copied_more: float = 0.248
    held_more: float = 0.382
    staged_lag: float = 0.107
    copied_lag: float = 0.244
    held_lag: float = 0.0979
    staged_transfer: float = 0.112
    copied_transfer: float = 1.08
    held_transfer: float = 0.403
    whole_transfer: float = 0.836
    taking_turns: float = 0.204
    barrier_lag: float = 1.91
    lost_lead: float = 1.06
    first_blocks: float = 0.641

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 5.62
    staged_sharpness: float = 20.6
    copied_sharpness: float = 29.3
    deep_sharpness: float = 11.6
    held_sharpness: float = 8.01
    lone_sharpness: float = 1.35
    staged_pause: float = 0.349
    half_staged_pause: float = 0.0485
    copied_pause: float = 0.0343
    crowded_pause: float = 0.0554
    crowded_sharpness: float = 3.6

    # After the loop
    end_slots: float = 41.5
    slots_per_column: float = 22.8
    slots_per_sum: float = 0.641
    slots_per_rounded_sum: float = 3.98
    slots_per_integer_sum: float = 1.37
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 0.314
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.417
    end_sharpness: float = 2.99
    end_latency: float = 2.27
    slices_stall: float = 60
    stores: float = 1.07
    narrow_stores: float = 0.0619
    slices: float = 12.4

    # Sharing K
    hand_over: float = 3.52
    shared_slots: float = 23.4
    partial_stores: float = 0.953
    gather: float = 0.2
    owners_trips: float = 4
    gather_slots: float = 0.284
    gather_bytes: float = 1.01
    streamed: float = 0.993
    streamed_jobs: float = 0.733
    streamed_gather: float = 1.35

    # The launch
    code_bytes: float = 1240
    shared_bytes: float = 364
    loop_instructions: float = 16.1
    prologue_loads: float = 0.992
    bytes_per_instruction: float = 8.71
    bytes_per_sum: float = 7.61
    bytes_per_agpr: float = 8.74
    bytes_per_sliced_sum: float = 35.9
    bytes_per_column_sum: float = 19.9
    bytes_per_rounded_sum: float = 14.6
    bytes_per_owned_sum: float = 14
    bytes_per_owned_agpr: float = 16
    overlap: float = 0.897
    activity: float = 1.02
