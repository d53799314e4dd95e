"""Skipping the iterations of a steady loop, so that the cost of a trace does not grow with K.

Few instructions of an iteration decide its branches. Suppose that the registers they carry from
iteration to iteration advance by fixed steps. The emulator then runs those instructions once, on a
batch whose "waves" are the supposed states at iterations 0, 1, 2 and so on. The first of them that
branches differently, or that does not lead to the next state, ends the run of iterations which are
like this one.

For `s_add_u32 s0, s0, 64; s_cmp_lt_u32 s0, 640; s_cbranch_scc1 loop` with s0 = 192, the states are
192, 256, ... and the one with 576 falls through: six iterations are alike.
"""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import (
    FIRST_VECTOR_BIT,
    Array,
    Diverge,
    Flags,
    Indices,
    Registers,
    members,
)
from gemmsmith.emu.op import Op
from gemmsmith.emu.state.cohort import Waves
from gemmsmith.timing.path import Arrival, Leap, Path

LONGEST_LOOP = 1 << 27
TEST_FOR_NAN = "v_cmp_u_f"
"""Data that was not worked out is taken to hold none."""
_FIRST_CHUNK = 128
_SCALAR_COLUMNS, _VECTOR_COLUMNS = 1 << 15, 1 << 10
_INDIRECT = ("s_setpc", "s_swappc", "s_add_pc")
_TIED_TO_A_WAVE = ("s_getreg", "s_sendmsg", "v_movrel", "s_memtime", "s_memrealtime")


class Endless(Exception):
    """The loop never ends, or not within LONGEST_LOOP iterations."""


class Test(NamedTuple):
    """A conditional branch, and whether what it tested was non-zero."""

    places: list[int]
    nonzero: bool


class Loaded(NamedTuple):
    """A scalar load that gives the same in each iteration, as of an argument that is not kept."""

    places: list[int]
    values: Array  # [place, wave of the cohort]


class Cleared(NamedTuple):
    """The result of a test for NaN."""

    places: list[int]


class Control(NamedTuple):
    """The part of an iteration that decides its branches."""

    steps: list[Op | Test | Leap | Loaded | Cleared]
    inputs: list[int]  # registers that it reads before it writes them
    written: int
    loads: list[int]  # positions of the memory instructions that it rests on
    jumps_indirectly: bool  # such jumps are taken to go where they went


def control_of(path: Path, start: int) -> Control | None:
    """Of the iteration from `start` to the path's end. None if it cannot be run out of place."""
    ops, live = path.ops, 0
    while True:
        needed, written = live, 0
        steps: list[Op | Test | Leap | Loaded | Cleared] = []
        loads = []
        for position in range(len(ops) - 1, start - 1, -1):
            op = ops[position]
            if position in path.leaps:
                steps.append(path.leaps[position])
            if op.steers and not op.queue and op.inst.name.startswith("s_cbranch"):
                following = ops[position + 1 if position + 1 < len(ops) else start]
                taken = following.inst.address != op.next
                if op.inst.branch_target != op.next:
                    steps.append(Test(members(op.steers), taken == _jumps_on_nonzero(op)))
                    needed |= op.steers
            elif op.writes & needed:
                if op.queue and position in path.touches:
                    loads.append(position)
                    if (values := path.touches[position].loaded) is not None:
                        steps.append(Loaded(members(op.writes), values))
                        needed &= ~op.writes
                elif op.inst.name.startswith(TEST_FOR_NAN):
                    steps.append(Cleared(members(op.writes)))
                    needed &= ~op.writes
                elif not op.pure or op.inst.name.startswith(_TIED_TO_A_WAVE):
                    return None
                else:
                    steps.append(op)
                    needed = needed & ~op.writes | op.reads
                    written |= op.writes
        if needed | live == live:
            indirect = any(op.inst.name.startswith(_INDIRECT) for op in ops[start:])
            return Control(steps[::-1], members(live), written, loads, indirect)
        live |= needed


def leap(batch: Waves, path: Path, earlier: Arrival, last: Arrival, control: Control) -> bool:
    """Skip all but one of the iterations that will be like the last, and say if there were any."""
    states = [_register(batch, bit)[batch.select] for bit in control.inputs]
    try:
        counted = _count_iterations(batch, control, states)
    except Diverge:
        return False
    if counted is None:
        return False
    alike, steps = counted
    iterations = np.zeros(batch.cohort.size, np.int64)
    iterations[batch.waves] = np.maximum(alike - 1, 0)

    # Other scalar registers may count iterations for a later branch. Vector ones are left alone:
    # a later address is then that of an earlier iteration, which costs the same.
    step = batch.scalar - last.scalar
    steady = (step == last.scalar - earlier.scalar) & (step != 0)
    amounts = {
        int(bit): step[bit] * steady[bit]
        for bit in np.flatnonzero(steady[:, batch.select].any(axis=1))
    }
    for bit, each in zip(control.inputs, steps, strict=True):
        amounts[bit] = np.zeros_like(_register(batch, bit))
        amounts[bit][batch.waves] = each
    for bit, amount in amounts.items():
        amounts[bit] = (amount.T * iterations.astype(np.uint32)).T
    skipped = Leap(len(path.ops) - last.position, iterations, list(amounts), list(amounts.values()))
    for bit, amount in amounts.items():
        _register(batch, bit)[...] += amount
    batch.choose(batch.waves)
    path.leaps[len(path.ops) - 1] = skipped
    return True


def _count_iterations(
    batch: Waves, control: Control, states: list[Array]
) -> tuple[Indices, list[Array]] | None:
    """For each wave, the iterations to come that are like the last, and each input's step."""
    if not states:
        _require_a_way_out(control)
        return None
    kinds: dict[bytes, int] = {}
    rows = np.column_stack(states)
    kind_of = np.array([kinds.setdefault(row.tobytes(), len(kinds)) for row in rows])
    chosen = np.unique(kind_of, return_index=True)[1]
    waves, starts = batch.waves[chosen], [state[chosen] for state in states]
    _, after = _replay(batch, control, starts, waves)
    steps = [end - start for start, end in zip(starts, after, strict=True)]

    columns = _VECTOR_COLUMNS if _uses_vectors(control) else _SCALAR_COLUMNS
    alike, running = np.zeros(len(chosen), np.int64), np.arange(len(chosen))
    done, chunk = 0, _FIRST_CHUNK
    while len(running):
        if done > LONGEST_LOOP:
            raise Endless
        if done and not any(step[running].any() for step in steps):
            _require_a_way_out(control)
            return None
        chunk = max(min(chunk, columns // len(running)), 2)
        kind = running.repeat(chunk)
        iteration = np.tile(np.arange(done, done + chunk, dtype=np.uint32), len(running))
        supposed = [a[kind] + (d[kind].T * iteration).T for a, d in zip(starts, steps, strict=True)]
        same, after = _replay(batch, control, supposed, waves[kind])
        for start, end, step in zip(supposed, after, steps, strict=True):
            same &= (end - start == step[kind]).reshape(len(same), -1).all(axis=1)
        same = same.reshape(-1, chunk)
        goes_on = same.all(axis=1)
        alike[running] += np.where(goes_on, chunk, same.argmin(axis=1))
        running, done, chunk = running[goes_on], done + chunk, 8 * chunk
    return (alike[kind_of], [step[kind_of] for step in steps]) if alike.max() > 1 else None


def _require_a_way_out(control: Control) -> None:
    """A loop in which no register advances can end only through memory."""
    if not control.loads and not control.jumps_indirectly:
        raise Endless


def _replay(
    batch: Waves, control: Control, states: list[Array], origins: Indices
) -> tuple[Flags, list[Array]]:
    """Run an iteration from each state: whether it branches as the last, and the next state."""
    count, trial = len(origins), copy(batch)
    registers = Registers(count, len(batch.vector) * _uses_vectors(control), batch.lanes)
    trial.scalar, trial.vector = registers.scalar, registers.vector
    for bit, state in zip(control.inputs, states, strict=True):
        _register(trial, bit)[...] = state
    trial.choose(np.arange(count))
    same = np.ones(count, np.bool_)
    for step in control.steps:
        if isinstance(step, Test):
            same &= trial.scalar[step.places].any(axis=0) == step.nonzero
        elif isinstance(step, Loaded):
            trial.scalar[step.places] = step.values[:, origins]
        elif isinstance(step, Cleared):
            trial.scalar[step.places] = 0
        elif isinstance(step, Leap):
            for bit, amount in zip(step.bits, step.amounts, strict=True):
                if control.written >> bit & 1:
                    _register(trial, bit)[...] += amount[origins]
        else:
            step.step(trial)
    return same, [_register(trial, bit) for bit in control.inputs]


def _uses_vectors(control: Control) -> bool:
    return bool(control.written >> FIRST_VECTOR_BIT) or control.inputs[-1] >= FIRST_VECTOR_BIT


def _register(batch: Waves, bit: int) -> Array:
    row: Array = (
        batch.scalar[bit] if bit < FIRST_VECTOR_BIT else batch.vector[bit - FIRST_VECTOR_BIT]
    )
    return row


def _jumps_on_nonzero(op: Op) -> bool:
    return op.inst.name.endswith(("1", "nz"))
