"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple

from gemmsmith.isa.targets import Feature, Target


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 34.3
    start_slots_per_load: float = 5.5
    split_slots: float = 23.8
    crowded_start: float = 1.62
    first_latency: float = 0.388
    first_moving: float = 0.707
    first_computing: float = 1.37
    ragged_slots: float = 2.43

    # An iteration, if memory kept up
    loop_slots: float = 16.7
    issue: float = 1.16
    others_issue: float = 0.0363
    arithmetic: float = 0.111
    lds: float = 0.934
    lds_bursts: float = 0.337
    step_stall: float = 0.261
    barriers: float = 0.56
    few_sets_stall: float = 30.3
    single_b_stall: float = 15.6
    whole_stall: float = 70.7
    lone_write_stall: float = 1.81
    lone_step_lds: float = 0.0502
    write_stall: float = 0.508
    switch_stall: float = 0.639
    inner_sharpness: float = 3.31

    # Memory
    misses_in_flight: float = 1.03
    cache: float = 1.17
    split_lines: float = 1.57
    mixed_limits: float = 8.6
    serial: float = 1.3
    serial_start: float = 0.444
    mixed_serial_start: float = 5.01
    streamed_misses: float = 0.176
    l2_queueing: float = 1.14
    crowded_channels: float = 0.773
    run_start: float = 1.23
    mixed_run_start: float = 8.19
    fabric: float = 1.01

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.884
    copied_trip: float = 1.32
    held_trip: float = 1.49
    staged_more: float = 0.055
    copied_more: float = 0.638
    held_more: float = 0.991
    staged_lag: float = 0.21
    copied_lag: float = 0.0822
    held_lag: float = 0.0663
    staged_transfer: float = 0.203
    copied_transfer: float = 0.633
    held_transfer: float = 0.577
    whole_transfer: float = 0.836
    taking_turns: float = 0.376
    barrier_lag: float = 2.56
    lost_lead: float = 0.916
    first_blocks: float = 1.14

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 8.85
    staged_sharpness: float = 25
    copied_sharpness: float = 53.3
    deep_sharpness: float = 17.1
    held_sharpness: float = 8.45
    lone_sharpness: float = 1.18
    staged_pause: float = 0.486
    half_staged_pause: float = 0.0561
    copied_pause: float = 0.0106
    crowded_pause: float = 0.0784
    crowded_sharpness: float = 1.39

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
    end_slots: float = 21.2
    slots_per_column: float = 4.19
    slots_per_sum: float = 0.565
    slots_per_rounded_sum: float = 3.33
    slots_per_integer_sum: float = 1.25
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 1.56
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.17
    end_sharpness: float = 1.33
    end_latency: float = 3.59
    slices_stall: float = 262
    stores: float = 1.01
    narrow_stores: float = 0.0671
    slices: float = 9.74

    # Sharing K
    hand_over: float = 2.82
    shared_slots: float = 24
    partial_stores: float = 1.12
    gather: float = 0.405
    owners_trips: float = 13.4
    gather_slots: float = 0.547
    gather_bytes: float = 0.942
    streamed: float = 1.01
    streamed_jobs: float = 0.679
    streamed_gather: float = 0.774

    # The launch
    code_bytes: float = 1210
    shared_bytes: float = 240
    loop_instructions: float = 20.3
    read_instructions: float = 3.54
    load_instructions: float = 1.91
    drain_fetches: float = 0.252
    prologue_loads: float = 1.75
    bytes_per_instruction: float = 4.71
    bytes_per_sum: float = 12
    bytes_per_agpr: float = 11.7
    bytes_per_sliced_sum: float = 31.5
    bytes_per_column_sum: float = 5.27
    bytes_per_rounded_sum: float = 22.1
    bytes_per_remapped_sum: float = 8
    owned_bytes: float = 772
    bytes_per_owned_sum: float = 9.05
    bytes_per_owned_agpr: float = 39.8
    overlap: float = 1.01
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
