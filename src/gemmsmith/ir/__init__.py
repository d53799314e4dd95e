"""The machine IR that generated and parsed code share.

A `Program` is a list of blocks of real instructions. `v_add_f32 v2, v0, s4` is

    Instruction("v_add_f32", (Reg(File.VGPR, 2), Reg(File.VGPR, 0), Reg(File.SGPR, 4)))

A set of registers is an integer with a bit for each, so `second` uses a result of `first` if

    effects(first, target).write_mask & effects(second, target).read_mask

    program, registers  The data: start here
    effects             What an instruction reads and writes
    flow                The graph of blocks, loops and dataflow
    waits, banks        Reading and writing waits, and gfx1250's bank settings
"""
