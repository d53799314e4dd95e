"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple

from gemmsmith.isa.targets import Feature, Target


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 22.8
    start_slots_per_load: float = 2.55
    split_slots: float = 26.5
    crowded_start: float = 2.26
    first_latency: float = 0.196
    first_moving: float = 0.782
    first_computing: float = 1.56
    ragged_slots: float = 2.52

    # An iteration, if memory kept up
    loop_slots: float = 41
    issue: float = 1.08
    others_issue: float = 0.0315
    arithmetic: float = 0.0938
    lds: float = 0.956
    lds_bursts: float = 0.38
    step_stall: float = 0.249
    barriers: float = 0.918
    few_sets_stall: float = 27.2
    single_b_stall: float = 14.9
    whole_stall: float = 70.7
    lone_write_stall: float = 2.02
    lone_step_lds: float = 0.0354
    write_stall: float = 0.417
    switch_stall: float = 0.639
    inner_sharpness: float = 3.25

    # Memory
    misses_in_flight: float = 1.04
    cache: float = 1.18
    split_lines: float = 1.56
    mixed_limits: float = 9.23
    serial: float = 1.48
    serial_start: float = 0.589
    mixed_serial_start: float = 4.19
    streamed_misses: float = 0.254
    l2_queueing: float = 1.14
    crowded_channels: float = 0.679
    run_start: float = 1.51
    mixed_run_start: float = 9.35
    fabric: float = 1.01

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.874
    copied_trip: float = 1.35
    held_trip: float = 1.5
    staged_more: float = 0.0512
    copied_more: float = 0.53
    held_more: float = 1
    staged_lag: float = 0.152
    copied_lag: float = 0.0731
    held_lag: float = 0.0534
    staged_transfer: float = 0.179
    copied_transfer: float = 0.834
    held_transfer: float = 0.36
    whole_transfer: float = 0.836
    taking_turns: float = 0.301
    barrier_lag: float = 3.46
    lost_lead: float = 1.15
    first_blocks: float = 1.09

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 8.95
    staged_sharpness: float = 23.2
    copied_sharpness: float = 56
    deep_sharpness: float = 34.3
    held_sharpness: float = 8.99
    lone_sharpness: float = 1.09
    staged_pause: float = 0.49
    half_staged_pause: float = 0.0407
    copied_pause: float = 0.00933
    crowded_pause: float = 0.0491
    crowded_sharpness: float = 1.17

    # An iteration that the tensor data mover feeds
    read_slots: float = 1
    fold_slots: float = 1.1
    fold_switches: float = 0.5
    copy_slots: float = 8
    held_slots: float = 2
    steps: float = 1.5
    deep_steps: float = 0.5
    overlapped_sharpness: float = 3
    crowded_barriers: float = 0.5
    crowded_work: float = 1.1
    gaps: float = 1.15
    gap_sharpness: float = 6
    standing: float = 1
    whole_trip: float = 1
    lag: float = 1
    one_lag: float = 1.5
    two_lag: float = 3
    single_lead: float = 0.6
    unloaded: float = 0.3
    one_unloaded: float = 1.3
    two_unloaded: float = 1
    trip_sharpness: float = 10
    outer_barriers: float = 1.5

    # After the loop
    end_slots: float = 11.6
    slots_per_column: float = 2.45
    slots_per_sum: float = 0.448
    slots_per_rounded_sum: float = 2.91
    slots_per_integer_sum: float = 1.59
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 2.34
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.2
    end_sharpness: float = 1.73
    end_latency: float = 3.84
    slices_stall: float = 243
    stores: float = 1.02
    narrow_stores: float = 0.0898
    slices: float = 9.42

    # Sharing K
    hand_over: float = 2.81
    shared_slots: float = 27.7
    partial_stores: float = 1.19
    gather: float = 0.343
    owners_trips: float = 11.5
    gather_slots: float = 2.04
    gather_bytes: float = 0.726
    streamed: float = 1.02
    streamed_jobs: float = 0.517
    streamed_gather: float = 0.692

    # The launch
    code_bytes: float = 1200
    shared_bytes: float = 257
    loop_instructions: float = 18.7
    read_instructions: float = 3.56
    load_instructions: float = 1.9
    drain_fetches: float = 0.125
    prologue_loads: float = 1.36
    bytes_per_instruction: float = 4.87
    bytes_per_sum: float = 11.5
    bytes_per_agpr: float = 12.6
    bytes_per_sliced_sum: float = 30.1
    bytes_per_column_sum: float = 4.54
    bytes_per_rounded_sum: float = 22.6
    bytes_per_remapped_sum: float = 8
    owned_bytes: float = 727
    bytes_per_owned_sum: float = 9.79
    bytes_per_owned_agpr: float = 36
    overlap: float = 0.963
    activity: float = 1.01


WITH_MOVER = Weights(
    start_slots=132,
    start_slots_per_load=10.4,
    split_slots=25.1,
    crowded_start=0.412,
    first_latency=0.945,
    first_moving=0.744,
    first_computing=0.94,
    ragged_slots=5.65,
    loop_slots=14.1,
    issue=0.444,
    others_issue=0.0357,
    arithmetic=0.135,
    lds=0.879,
    few_sets_stall=34.7,
    whole_stall=54.8,
    switch_stall=0.354,
    inner_sharpness=5.81,
    mixed_limits=12.8,
    serial=1.99,
    mixed_serial_start=5.09,
    streamed_misses=0.217,
    l2_queueing=1.16,
    crowded_channels=1.49,
    fabric=1.05,
    held_trip=2.31,
    held_more=0.915,
    held_lag=0.103,
    held_transfer=0.264,
    whole_transfer=0.479,
    taking_turns=0.27,
    lost_lead=1.32,
    first_blocks=0.632,
    held_sharpness=9.08,
    lone_sharpness=1.13,
    crowded_sharpness=0.921,
    read_slots=2.37,
    fold_slots=0.903,
    fold_switches=0.307,
    copy_slots=14.3,
    steps=0.691,
    deep_steps=0.388,
    overlapped_sharpness=3.8,
    crowded_barriers=1.9,
    crowded_work=0.958,
    gaps=1.36,
    gap_sharpness=5.32,
    standing=3.1,
    whole_trip=1.08,
    one_lag=1.97,
    two_lag=3.89,
    unloaded=0.323,
    one_unloaded=3.2,
    two_unloaded=2.47,
    trip_sharpness=6.36,
    outer_barriers=1.22,
    end_slots=29.9,
    slots_per_column=9.58,
    slots_per_sum=0.694,
    slots_per_remapped_sum=1.21,
    remap_stall=168,
    crowded_end=0.188,
    end_sharpness=1.21,
    end_latency=2.03,
    slices_stall=136,
    stores=1.01,
    slices=11.1,
    hand_over=2.52,
    shared_slots=23,
    partial_stores=1.1,
    gather=0.526,
    owners_trips=18.7,
    gather_slots=0.354,
    gather_bytes=0.837,
    streamed=0.945,
    streamed_jobs=0.728,
    streamed_gather=1.3,
    code_bytes=1080,
    shared_bytes=522,
    loop_instructions=7.84,
    read_instructions=0.356,
    load_instructions=0.476,
    drain_fetches=0.888,
    prologue_loads=3.34,
    bytes_per_instruction=15.9,
    bytes_per_sum=1.71,
    bytes_per_sliced_sum=27.9,
    bytes_per_column_sum=3,
    owned_bytes=500,
    bytes_per_owned_sum=6,
    overlap=0.667,
)
"""gfx1250's loops and prologues are unlike any other target's, so it has a fit of its own."""
_USUAL = Weights()


def weights_for(target: Target) -> Weights:
    return WITH_MOVER if Feature.TENSOR_MOVER in target.features else _USUAL
