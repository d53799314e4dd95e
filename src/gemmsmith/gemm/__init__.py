"""The GEMM generator. Start at `kernel`, which is the whole kernel on one screen.

It decides once, then emits. `generate` runs both halves:

    request, options, settings   What a user asks for
    divisions, ranking           Every way to divide the problem, in order of estimated time
    planner, banks               A division as a `plan`, with its `tiling`, if it fits
    candidates                   The first few plans, for whoever times them

    work                         Which tile and range of K, as a `job`
    feed                         How A and B reach the multiplier (einsums: `contraction`)
    mac, accumulator             What multiplies, and the sums that it adds to
    timetable, pipeline          When each load, write and read happens, and the K loop's code
    sink                         The epilogue, and partial sums
    abi                          How arguments and workgroups arrive
    describe, remarks            The comments of `kernel.s`
"""
