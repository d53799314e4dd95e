"""The parts of `opt` that need the emulator or the timing model, which passes may not import.

words        Instructions written as `.long`, spelled out
loop_cycles  Timing the main loop, and keeping passes from slowing it
verify       Running a kernel before and after
"""
