"""What the estimate cannot take from a device's constants, because only a simulation shows it.

Names that end in `slots` count issue slots, and `stall` cycles. A sharpness is that of a smooth
maximum, and the others are factors. They are fitted to the timing model on random sizes, and
`python -m benchmarks.estimate --fit` fits them again.
"""

from typing import NamedTuple

from gemmsmith.isa.targets import Feature, Target


class Weights(NamedTuple):
    # Before the loop
    start_slots: float = 46
    start_slots_per_load: float = 11.2
    split_slots: float = 25.1
    crowded_start: float = 0.557
    first_latency: float = 0.867
    first_moving: float = 0.64
    first_computing: float = 1.38
    ragged_slots: float = 6.03

    # An iteration, if memory kept up
    loop_slots: float = 13
    issue: float = 0.444
    others_issue: float = 0.0357
    arithmetic: float = 0.135
    lds: float = 1.27
    lds_bursts: float = 0.13
    step_stall: float = 0.132
    barriers: float = 0.408
    few_sets_stall: float = 32.4
    single_b_stall: float = 18.5
    whole_stall: float = 70.7
    lone_write_stall: float = 1.67
    lone_step_lds: float = 0.0758
    write_stall: float = 0.617
    switch_stall: float = 0.639
    inner_sharpness: float = 3.74

    # Memory
    misses_in_flight: float = 1.02
    cache: float = 1.11
    split_lines: float = 1.46
    mixed_limits: float = 8.06
    serial: float = 1.94
    serial_start: float = 0.278
    mixed_serial_start: float = 5.21
    streamed_misses: float = 0.217
    l2_queueing: float = 1.14
    crowded_channels: float = 1.11
    run_start: float = 0.59
    mixed_run_start: float = 9.52
    fabric: float = 1.05

    # From a block's loads to its last use, by its route
    staged_trip: float = 0.947
    copied_trip: float = 1.14
    held_trip: float = 1.3
    staged_more: float = 0.069
    copied_more: float = 0.313
    held_more: float = 0.915
    staged_lag: float = 0.0917
    copied_lag: float = 0.0766
    held_lag: float = 0.103
    staged_transfer: float = 0.0962
    copied_transfer: float = 0.898
    held_transfer: float = 0.257
    whole_transfer: float = 0.836
    taking_turns: float = 0.275
    barrier_lag: float = 2
    lost_lead: float = 1.32
    first_blocks: float = 0.632

    # How well each kind of pipeline overlaps the two
    single_sharpness: float = 9.73
    staged_sharpness: float = 13.8
    copied_sharpness: float = 44.9
    deep_sharpness: float = 17.9
    held_sharpness: float = 9.56
    lone_sharpness: float = 1.13
    staged_pause: float = 0.309
    half_staged_pause: float = 0.0815
    copied_pause: float = 0.0167
    crowded_pause: float = 0.0967
    crowded_sharpness: float = 0.97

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
    end_slots: float = 29.9
    slots_per_column: float = 9.3
    slots_per_sum: float = 0.615
    slots_per_rounded_sum: float = 3.75
    slots_per_integer_sum: float = 1.16
    slots_per_edge_sum: float = 1.05
    slots_per_agpr: float = 0.428
    slots_per_remapped_sum: float = 1.03
    remap_stall: float = 175
    crowded_end: float = 0.193
    end_sharpness: float = 1.57
    end_latency: float = 1.96
    slices_stall: float = 175
    stores: float = 1.01
    narrow_stores: float = 0.0613
    slices: float = 10.9

    # Sharing K
    hand_over: float = 2.41
    shared_slots: float = 23
    partial_stores: float = 1.8
    gather: float = 0.526
    owners_trips: float = 18.7
    gather_slots: float = 0.344
    gather_bytes: float = 0.783
    streamed: float = 0.945
    streamed_jobs: float = 0.728
    streamed_gather: float = 1.3

    # The launch
    code_bytes: float = 1080
    shared_bytes: float = 282
    loop_instructions: float = 24.8
    read_instructions: float = 2.55
    load_instructions: float = 0.495
    drain_fetches: float = 0.857
    prologue_loads: float = 2.31
    bytes_per_instruction: float = 5.65
    bytes_per_sum: float = 14.5
    bytes_per_agpr: float = 14
    bytes_per_sliced_sum: float = 28.9
    bytes_per_column_sum: float = 3
    bytes_per_rounded_sum: float = 19.6
    bytes_per_remapped_sum: float = 8
    owned_bytes: float = 500
    bytes_per_owned_sum: float = 6
    bytes_per_owned_agpr: float = 10
    overlap: float = 0.904
    activity: float = 1.01


WITH_MOVER = Weights(
    start_slots=132,
    start_slots_per_load=10.4,
    crowded_start=0.412,
    first_latency=0.945,
    first_moving=0.744,
    first_computing=0.94,
    ragged_slots=5.65,
    loop_slots=14.1,
    lds=0.879,
    few_sets_stall=34.7,
    whole_stall=54.8,
    switch_stall=0.354,
    inner_sharpness=5.81,
    mixed_limits=12.8,
    serial=1.99,
    mixed_serial_start=5.09,
    l2_queueing=1.16,
    crowded_channels=1.49,
    held_trip=2.31,
    held_transfer=0.264,
    whole_transfer=0.479,
    taking_turns=0.27,
    held_sharpness=9.08,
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
    partial_stores=1.1,
    gather_slots=0.354,
    gather_bytes=0.837,
    shared_bytes=522,
    loop_instructions=7.84,
    read_instructions=0.356,
    load_instructions=0.476,
    drain_fetches=0.888,
    prologue_loads=3.34,
    bytes_per_instruction=15.9,
    bytes_per_sum=1.71,
    bytes_per_sliced_sum=27.9,
    overlap=0.667,
)
"""gfx1250's loops and prologues are unlike any other target's, so it has a fit of its own."""
_USUAL = Weights()


def weights_for(target: Target) -> Weights:
    return WITH_MOVER if Feature.TENSOR_MOVER in target.features else _USUAL
