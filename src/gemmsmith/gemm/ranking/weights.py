"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 74.9
    start_slots_per_load: float = 15.4
    split_slots: float = 26.3
    crowded_start: float = 0.663
    first_latency: float = 1.57
    first_moving: float = 0.507
    first_computing: float = 1.48
    ragged_slots: float = 5.85

    # An iteration, if memory kept up
    loop_slots: float = 12.2
    issue: float = 0.415
    others_issue: float = 0.0311
    arithmetic: float = 0.0463
    lds: float = 1.2
    lds_bursts: float = 0.275
    step_stall: float = 0.166
    barriers: float = 0.388
    few_sets_stall: float = 50
    single_b_stall: float = 25.6
    whole_stall: float = 75.1
    lone_write_stall: float = 3.94
    write_stall: float = 0.724
    switch_stall: float = 0.596
    inner_sharpness: float = 2.8

    # Memory
    misses_in_flight: float = 1.73
    cache: float = 1.11
    split_lines: float = 1.42
    mixed_limits: float = 4.82
    streamed_misses: float = 0.266
    own_transfer: float = 0.00831
    whole_transfer: float = 0.358
    latency: float = 0.587
    l2_queueing: float = 1.99
    fabric: float = 1.01

    # From a block's loads to its last use, by its route
    staged_trip: float = 1.91
    copied_trip: float = 1.66
    held_trip: float = 2.14
    staged_more: float = 0.0405
    copied_more: float = 0.877
    held_more: float = 0.411
    staged_lag: float = 0.0332
    copied_lag: float = 0.295
    held_lag: float = 0.284
    lost_lead: float = 0.679
    first_blocks: float = 0.625

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 6.58
    staged_sharpness: float = 33
    copied_sharpness: float = 72.3
    deep_sharpness: float = 8.81
    held_sharpness: float = 8.28
    lone_sharpness: float = 0.717
    crowded_sharpness: float = 6.02

    # After the loop
    end_slots: float = 51.6
    slots_per_column: float = 26.1
    slots_per_sum: float = 0.604
    slots_per_rounded_sum: float = 2.16
    slots_per_integer_sum: float = 1.17
    slots_per_edge_sum: float = 0.914
    slots_per_agpr: float = 0.303
    slots_per_remapped_sum: float = 1
    remap_stall: float = 150
    crowded_end: float = 0.778
    end_sharpness: float = 5.14
    end_latency: float = 1.97
    slices_stall: float = 59.7
    stores: float = 1.13
    narrow_stores: float = 0.0633
    slices: float = 15.2

    # Sharing K
    hand_over: float = 3.85
    shared_slots: float = 24.1
    partial_stores: float = 0.783
    gather: float = 0.207
    gather_slots: float = 0.283
    gather_bytes: float = 1.11
    streamed: float = 1
    streamed_jobs: float = 0.721
    streamed_gather: float = 1.25

    # The launch
    code_bytes: float = 1260
    shared_bytes: float = 320
    loop_instructions: float = 24.1
    prologue_loads: float = 2.8
    bytes_per_instruction: float = 5.95
    bytes_per_sum: float = 9.5
    bytes_per_agpr: float = 9.32
    bytes_per_sliced_sum: float = 33.7
    bytes_per_column_sum: float = 6.34
    bytes_per_rounded_sum: float = 29.3
    overlap: float = 0.776
    activity: float = 0.986
