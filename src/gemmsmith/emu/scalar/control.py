"""Branches, calls and the end of a wave. A batch whose waves disagree is split first."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gemmsmith.emu.batch import SCC
from gemmsmith.emu.core.report import Halt
from gemmsmith.emu.op import Op, nothing
from gemmsmith.emu.site import sgpr
from gemmsmith.emu.state.cohort import Action, Waves

_ADDRESS_MASK = (1 << 57) - 1
_DEBUG_TRAP = 3  # with no debugger attached, the wave goes on
_HINTS = (
    "s_nop s_clause s_delay_alu s_setprio s_setprio_inc_wg s_version s_wakeup s_wakeup_barrier "
    "s_icache_inv s_incperflevel s_decperflevel s_ttracedata s_ttracedata_imm s_inst_prefetch "
    "s_set_inst_prefetch_distance s_singleuse_vdst "
    # No debugger is attached, so these never branch.
    "s_cbranch_cdbgsys s_cbranch_cdbguser s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user"
)


def settle_replays(batch: Waves) -> None:
    """gfx1250 lets no branch, barrier, message or change of mode pass a pending translation."""
    if batch.cohort.checker and batch.waits.held:
        batch.waits.wait({"xcnt": 0}, batch)


def _jump(op: Op, target: Callable[[Waves], int | None]) -> Action:
    """`target` gives the new address, or None to fall through."""
    op.steer("a branch")
    op.yields = op.is_tied = True

    def step(batch: Waves) -> None:
        address = target(batch)
        settle_replays(batch)
        if address is not None:
            batch.pc = address

    return step


def _branch(op: Op) -> Action:
    address = op.inst.branch_target
    return _jump(op, lambda batch: address)


def _conditional(op: Op) -> Action:
    condition = op.inst.name.removeprefix("s_cbranch_")
    tested = sgpr(SCC) if "scc" in condition else op.vcc if "vcc" in condition else op.exec
    value = op.read_scalar64(tested) if tested.width == 2 else op.read_scalar(tested)
    when, address = condition.endswith(("1", "nz")), op.inst.branch_target
    return _jump(op, lambda batch: address if batch.uniform(value(batch) != 0) == when else None)


def _set_vskip(op: Op) -> Action:
    mask, bit, address = op.read_scalar("src0"), op.read_scalar("src1"), op.skips_to
    if op.inst.operands["src0"].value == 0 and not op.reads:
        return nothing
    if address is None:
        raise op.unsupported("a scalar instruction before the next s_setvskip")
    return _jump(
        op, lambda batch: address if batch.uniform(mask(batch) >> (bit(batch) & 31) & 1) else None
    )


def _return_address(op: Op) -> Action:
    write, op.is_tied = op.write_scalar64("dst"), True
    return lambda batch: write(
        batch, np.array([batch.cohort.dispatch.image_address + op.next], np.uint64)
    )


def _set_pc(op: Op) -> Action:
    value = op.read_scalar64("src0")

    def target(batch: Waves) -> int:
        address = (
            batch.uniform(value(batch)) & _ADDRESS_MASK
        ) - batch.cohort.dispatch.image_address
        return _within_image(address)

    return _jump(op, target)


def _add_pc(op: Op) -> Action:
    value = op.read_scalar64("src0")
    return _jump(
        op, lambda batch: _within_image(op.next + batch.uniform(value(batch).view(np.int64)))
    )


def _within_image(address: int) -> int:
    """A wild address becomes one that holds no code, and is no key of a compiled instruction."""
    return address if 0 <= address < 1 << 32 else 1


def _calling(jump: Callable[[Op], Action]) -> Callable[[Op], Action]:
    def compile_call(op: Op) -> Action:
        go, link = jump(op), _return_address(op)

        def step(batch: Waves) -> None:
            go(batch)
            link(batch)

        return step

    return compile_call


def _end(op: Op) -> Action:
    op.yields = True
    return lambda batch: batch.cohort.end(batch)


def _stop(op: Op) -> Action:
    name, immediate = op.inst.name, op.inst.modifier("simm16")
    if (name, immediate) in (("s_trap", _DEBUG_TRAP), ("s_sethalt", 0)):
        return nothing
    kind, predicate = {
        "s_trap": ("deadlock", "aborts the launch. Find the assertion or trap that leads here."),
        "s_sethalt": ("deadlock", "halts the wave, and no debugger is there to resume it."),
        "s_code_end": ("bounds", "is padding past the end of the code. End with s_endpgm."),
    }[name]

    def step(batch: Waves) -> None:
        batch.report(kind, predicate)
        raise Halt

    return step


def _sleep(op: Op) -> Action:
    def step(batch: Waves) -> None:
        batch.polled = True

    return step


CONTROL: dict[str, Callable[[Op], Action]] = {
    **dict.fromkeys(_HINTS.split(), lambda op: nothing),
    "s_setvskip": _set_vskip,
    **{
        f"s_cbranch_{condition}": _conditional
        for condition in ("scc0", "scc1", "vccz", "vccnz", "execz", "execnz")
    },
    "s_branch": _branch,
    "s_call_b64": _calling(_branch),
    "s_getpc_b64": _return_address,
    "s_setpc_b64": _set_pc,
    "s_swappc_b64": _calling(_set_pc),
    "s_add_pc_i64": _add_pc,
    "s_endpgm": _end,
    **dict.fromkeys(("s_trap", "s_sethalt", "s_code_end"), _stop),
    **dict.fromkeys(("s_sleep", "s_sleep_var", "s_monitor_sleep"), _sleep),
}
