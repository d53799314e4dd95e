"""Cache instructions. The emulator has no caches, so they matter only to the race check."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gemmsmith.emu.checks.global_races import write_back
from gemmsmith.emu.memory.scopes import has_device_scope
from gemmsmith.emu.op import Action, Op

if TYPE_CHECKING:
    from gemmsmith.emu.engine.waves import Waves

_LEVELS = {"buffer_gl0_inv": 0, "buffer_gl1_inv": 1}

# The queue each joins, whether it invalidates, and whether it writes back.
_CACHE_INSTRUCTIONS = {
    "buffer_wbinvl1": ("", True, False),
    "buffer_wbinvl1_vol": ("", True, False),
    "buffer_invl2": ("", False, False),
    "buffer_gl0_inv": ("", True, False),
    "buffer_gl1_inv": ("", True, False),
    "buffer_inv": ("", True, False),
    "buffer_wbl2": ("store", False, True),
    "global_inv": ("load", True, False),
    "global_wb": ("store", False, True),
    "global_wbinv": ("store", True, True),
    "s_dcache_inv": ("scalar", True, False),
    "s_dcache_inv_vol": ("scalar", True, False),
    "s_gl1_inv": ("scalar", False, False),
    "s_dcache_wb": ("scalar", False, False),
    "s_dcache_wb_vol": ("scalar", False, False),
}


def compile_cache_control(op: Op) -> Action | None:
    """The step of a write-back, an invalidate or a prefetch, or None for anything else."""
    inst = op.inst
    if "prefetch" in inst.name or inst.name.startswith("s_atc_probe"):
        # A prefetch never faults and nothing waits for it, but its address must have arrived.
        for role in inst.reads:
            op.read(role)
        return lambda batch: None
    if inst.name not in _CACHE_INSTRUCTIONS:
        return None
    op.queue, invalidates, writes_back = _CACHE_INSTRUCTIONS[inst.name]
    op.pure = False
    if inst.name in ("buffer_inv", "buffer_wbl2") and op.machine.family == "gfx942":
        far_enough = bool(inst.modifier("sc1"))
    else:
        far_enough = inst.encoding != "global" or has_device_scope(inst)

    def step(batch: Waves) -> None:
        checker = batch.cohort.checker
        if checker and far_enough and invalidates:
            checker.clocks.invalidate(batch.waves, _LEVELS.get(inst.name))
        if checker and far_enough and writes_back:
            write_back(batch)

    return step
