"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple

from gemmsmith.isa.targets import Feature, Target


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 21.9
    start_slots_per_load: float = 4.68
    split_slots: float = 24.4
    crowded_start: float = 2.02
    first_latency: float = 0.279
    first_moving: float = 0.727
    first_computing: float = 1.3
    ragged_slots: float = 1.98

    # An iteration, if memory kept up
    loop_slots: float = 19.6
    issue: float = 1.14
    others_issue: float = 0.0343
    arithmetic: float = 0.101
    lds: float = 0.971
    lds_bursts: float = 0.338
    step_stall: float = 0.283
    barriers: float = 0.679
    few_sets_stall: float = 28.6
    single_b_stall: float = 15.5
    whole_stall: float = 70.7
    lone_write_stall: float = 1.82
    lone_step_lds: float = 0.0415
    write_stall: float = 0.456
    switch_stall: float = 0.639
    inner_sharpness: float = 3.2

    # Memory
    misses_in_flight: float = 1.04
    cache: float = 1.2
    split_lines: float = 1.57
    mixed_limits: float = 9.62
    serial: float = 1.48
    serial_start: float = 0.5
    mixed_serial_start: float = 3.87
    streamed_misses: float = 0.251
    l2_queueing: float = 1.12
    crowded_channels: float = 0.69
    run_start: float = 1.36
    mixed_run_start: float = 7.69
    fabric: float = 1.01

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.831
    copied_trip: float = 1.36
    held_trip: float = 1.5
    staged_more: float = 0.0553
    copied_more: float = 0.563
    held_more: float = 0.962
    staged_lag: float = 0.243
    copied_lag: float = 0.0783
    held_lag: float = 0.0575
    staged_transfer: float = 0.204
    copied_transfer: float = 0.764
    held_transfer: float = 0.418
    whole_transfer: float = 0.836
    taking_turns: float = 0.333
    barrier_lag: float = 2.62
    lost_lead: float = 1.12
    first_blocks: float = 1.01

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 8.37
    staged_sharpness: float = 27.2
    copied_sharpness: float = 48.4
    deep_sharpness: float = 32.4
    held_sharpness: float = 8.68
    lone_sharpness: float = 1.17
    staged_pause: float = 0.484
    half_staged_pause: float = 0.053
    copied_pause: float = 0.00997
    crowded_pause: float = 0.0541
    crowded_sharpness: float = 1.31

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
    end_slots: float = 15.8
    slots_per_column: float = 2.97
    slots_per_sum: float = 0.532
    slots_per_rounded_sum: float = 3.72
    slots_per_integer_sum: float = 1.32
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 1.79
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.186
    end_sharpness: float = 1.4
    end_latency: float = 4.08
    slices_stall: float = 224
    stores: float = 1.02
    narrow_stores: float = 0.082
    slices: float = 10.1

    # Sharing K
    hand_over: float = 2.82
    shared_slots: float = 27
    partial_stores: float = 1.15
    gather: float = 0.399
    owners_trips: float = 13.3
    gather_slots: float = 1.19
    gather_bytes: float = 0.802
    streamed: float = 1.01
    streamed_jobs: float = 0.599
    streamed_gather: float = 0.787

    # The launch
    code_bytes: float = 1230
    shared_bytes: float = 246
    loop_instructions: float = 19.9
    read_instructions: float = 3.51
    load_instructions: float = 1.84
    drain_fetches: float = 0.179
    prologue_loads: float = 1.57
    bytes_per_instruction: float = 4.79
    bytes_per_sum: float = 11.4
    bytes_per_agpr: float = 12.5
    bytes_per_sliced_sum: float = 30.7
    bytes_per_column_sum: float = 5.04
    bytes_per_rounded_sum: float = 22.1
    bytes_per_remapped_sum: float = 8
    owned_bytes: float = 749
    bytes_per_owned_sum: float = 9.5
    bytes_per_owned_agpr: float = 32.2
    overlap: float = 0.972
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
