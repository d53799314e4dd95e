"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple

from gemmsmith.isa.targets import Feature, Target


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 45.9
    start_slots_per_load: float = 6.19
    split_slots: float = 24.8
    crowded_start: float = 0.535
    first_latency: float = 0.746
    first_moving: float = 0.456
    first_computing: float = 1.41
    ragged_slots: float = 5.53

    # An iteration, if memory kept up
    loop_slots: float = 15.2
    issue: float = 1.22
    others_issue: float = 0.0373
    arithmetic: float = 0.122
    lds: float = 1.19
    lds_bursts: float = 0.152
    step_stall: float = 0.142
    barriers: float = 0.455
    few_sets_stall: float = 32.8
    single_b_stall: float = 16.2
    whole_stall: float = 70.7
    lone_write_stall: float = 1.52
    lone_step_lds: float = 0.0581
    write_stall: float = 0.647
    switch_stall: float = 0.639
    inner_sharpness: float = 4.23

    # Memory
    misses_in_flight: float = 1.02
    cache: float = 1.16
    split_lines: float = 1.53
    mixed_limits: float = 6.9
    serial: float = 1.35
    serial_start: float = 0.29
    mixed_serial_start: float = 5.79
    streamed_misses: float = 0.194
    l2_queueing: float = 1.28
    crowded_channels: float = 1.02
    run_start: float = 1.23
    mixed_run_start: float = 8.45
    fabric: float = 0.962

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.952
    copied_trip: float = 1.25
    held_trip: float = 1.32
    staged_more: float = 0.0587
    copied_more: float = 0.655
    held_more: float = 0.861
    staged_lag: float = 0.115
    copied_lag: float = 0.0803
    held_lag: float = 0.0769
    staged_transfer: float = 0.164
    copied_transfer: float = 0.722
    held_transfer: float = 0.696
    whole_transfer: float = 0.836
    taking_turns: float = 0.391
    barrier_lag: float = 2.24
    lost_lead: float = 0.721
    first_blocks: float = 1.01

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 10.8
    staged_sharpness: float = 18.7
    copied_sharpness: float = 48.9
    deep_sharpness: float = 19.2
    held_sharpness: float = 7.28
    lone_sharpness: float = 1.09
    staged_pause: float = 0.47
    half_staged_pause: float = 0.0632
    copied_pause: float = 0.0132
    crowded_pause: float = 0.0887
    crowded_sharpness: float = 1.71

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
    end_slots: float = 25.9
    slots_per_column: float = 7.85
    slots_per_sum: float = 0.612
    slots_per_rounded_sum: float = 3.91
    slots_per_integer_sum: float = 1.06
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 0.429
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.178
    end_sharpness: float = 1.51
    end_latency: float = 2.55
    slices_stall: float = 310
    stores: float = 1.09
    narrow_stores: float = 0.0773
    slices: float = 14.5

    # Sharing K
    hand_over: float = 2.78
    shared_slots: float = 22.8
    partial_stores: float = 1.06
    gather: float = 0.481
    owners_trips: float = 14.8
    gather_slots: float = 0.39
    gather_bytes: float = 0.951
    streamed: float = 0.995
    streamed_jobs: float = 0.871
    streamed_gather: float = 1.51

    # The launch
    code_bytes: float = 1160
    shared_bytes: float = 381
    loop_instructions: float = 18.9
    read_instructions: float = 3.37
    load_instructions: float = 0.588
    drain_fetches: float = 0.479
    prologue_loads: float = 2.09
    bytes_per_instruction: float = 5.19
    bytes_per_sum: float = 12.4
    bytes_per_agpr: float = 11.7
    bytes_per_sliced_sum: float = 30.4
    bytes_per_column_sum: float = 3.19
    bytes_per_rounded_sum: float = 24.1
    bytes_per_remapped_sum: float = 8
    owned_bytes: float = 639
    bytes_per_owned_sum: float = 6.6
    bytes_per_owned_agpr: float = 32.8
    overlap: float = 1.03
    activity: float = 1.02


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
    activity=1.01,
)
"""gfx1250's loops and prologues are unlike any other target's, so it has a fit of its own."""
_USUAL = Weights()


def weights_for(target: Target) -> Weights:
    return WITH_MOVER if Feature.TENSOR_MOVER in target.features else _USUAL
