"""From code as it was written to code that the hardware runs correctly, in this order:

    interleave, compares        Order a generated loop, while its registers are virtual
    allocate                    Give each value its registers
    errata                      Avoid what some hardware gets wrong
    waits, interlocks, hazards  Derive waits and no-ops
    banks                       Derive `s_set_vgpr_msb`
    clauses, delays             Place hints, which change no result
    branches                    Lengthen those that no longer reach

`finish` runs what generated code needs after allocation.
"""
