"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 72.2
    start_slots_per_load: float = 14.8
    split_slots: float = 26.4
    crowded_start: float = 0.7
    first_latency: float = 1.46
    first_moving: float = 0.571
    first_computing: float = 1.53
    ragged_slots: float = 6.35

    # An iteration, if memory kept up
    loop_slots: float = 12.6
    issue: float = 0.383
    others_issue: float = 0.0352
    arithmetic: float = 0.0577
    lds: float = 1.2
    lds_bursts: float = 0.291
    step_stall: float = 0.171
    barrier_stall: float = 1.39
    few_sets_stall: float = 49.3
    single_b_stall: float = 24.8
    whole_stall: float = 75.1
    lone_write_stall: float = 2.28
    write_stall: float = 0.809
    switch_stall: float = 0.596
    inner_sharpness: float = 2.74

    # Memory
    misses_in_flight: float = 1.45
    cache: float = 1.1
    split_lines: float = 1.4
    mixed_limits: float = 5.27
    streamed_misses: float = 0.266
    own_transfer: float = 0.00868
    whole_transfer: float = 0.358
    latency: float = 0.703
    l2_queueing: float = 1.91
    fabric: float = 1.01

    # From a block's loads to its last use, by its route
    staged_trip: float = 1.6
    copied_trip: float = 1.47
    held_trip: float = 1.66
    staged_more: float = 0.046
    copied_more: float = 0.768
    held_more: float = 0.452
    staged_lag: float = 0.0419
    copied_lag: float = 0.276
    held_lag: float = 0.311
    lost_lead: float = 0.746
    first_blocks: float = 0.635

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 9.04
    staged_sharpness: float = 33.1
    copied_sharpness: float = 55.7
    deep_sharpness: float = 10.7
    held_sharpness: float = 11
    lone_sharpness: float = 0.652
    crowded_sharpness: float = 4.68

    # After the loop
    end_slots: float = 50.1
    slots_per_column: float = 23.2
    slots_per_sum: float = 0.607
    slots_per_rounded_sum: float = 2.1
    slots_per_integer_sum: float = 1.05
    slots_per_edge_sum: float = 0.943
    slots_per_agpr: float = 0.372
    crowded_end: float = 0.768
    end_sharpness: float = 4.02
    end_latency: float = 1.69
    slices_stall: float = 70.6
    stores: float = 1.05
    narrow_stores: float = 0.0547
    slices: float = 13.7

    # Sharing K
    hand_over: float = 3.4
    shared_slots: float = 26.1
    partial_stores: float = 0.325
    gather: float = 0.416
    gather_slots: float = 0.331
    gather_bytes: float = 0.8
    streamed: float = 1
    streamed_jobs: float = 0.721
    streamed_gather: float = 1.25

    # The launch
    code_bytes: float = 1350
    shared_bytes: float = 273
    loop_instructions: float = 16
    prologue_loads: float = 0.928
    bytes_per_instruction: float = 8.64
    bytes_per_sum: float = 5.8
    bytes_per_agpr: float = 9.43
    bytes_per_sliced_sum: float = 47
    bytes_per_column_sum: float = 19.3
    bytes_per_rounded_sum: float = 14.2
    overlap: float = 0.824
    activity: float = 0.985
