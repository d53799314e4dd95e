"""Running kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gemmsmith import progress
from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.checks.replicas import Replicas
from gemmsmith.emu.core.report import Finding
from gemmsmith.emu.core.run import Printed, Run
from gemmsmith.emu.engine.residency import Residency
from gemmsmith.emu.launch import Extent, Launch, Limits
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.observe import Observer, Trace, Watch
from gemmsmith.emu.spaces.vram import Traffic, Vram
from gemmsmith.emu.state.dispatch import Dispatch
from gemmsmith.errors import GemmsmithError

DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Outcome:
    """What a run found. Its results are in the launch's buffers."""

    findings: list[Finding]
    completed: bool  # False where a deadlock or a fault stopped it
    instructions: int  # summed over the waves
    traffic: Mapping[Buffer, Traffic]
    printed: Sequence[Printed] = ()  # by printf


def run(
    code: CodeObject,
    launch: Launch,
    *,
    check: bool = True,
    workgroups: Sequence[Extent] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    seed: int | None = None,
    trace: Trace | None = None,
    observer: Observer | None = None,
    strict: bool = True,
    lockstep: bool = False,
) -> Outcome:
    """Run a launch, or only some of its workgroups (each with the rest of its cluster).

    Without `check`, only faults that stop execution are reported. Where waves part, those at the
    lowest address run first, unless `lockstep` keeps them all at one pace or a `seed` asks for a
    random order of waves and workgroups. Unless `strict`, a load may race with a store of its own
    workgroup if nothing uses its value, and workgroups may store the same value with the same
    instruction.
    """
    replicas = None if strict else Replicas()

    def once(watch: Watch | None) -> Outcome:
        shared = Run(check, limits, seed, observed=watch is not None, lockstep=lockstep)
        memory = Vram(shared, replicas)
        dispatch = Dispatch(shared, memory, code, launch, workgroups, "")
        if trace:
            _validate_trace(trace, dispatch, workgroups)
        return _finish(shared, memory, [dispatch], watch)

    outcome = once(Watch(observer, trace) if observer or trace else None)
    while replicas and outcome.completed and outcome.findings and replicas.rewind():
        again = once(None)
        if any(each.kind == "uninitialised" for each in again.findings):
            break
        outcome = again
    return outcome


def run_together(
    launches: Sequence[tuple[CodeObject, Launch]],
    *,
    check: bool = True,
    limits: Limits = DEFAULT_LIMITS,
    seed: int | None = None,
) -> Outcome:
    """Run launches interleaved, as streams that nothing orders. They may share buffers."""
    shared = Run(check, limits, seed)
    memory = Vram(shared)
    dispatches = [
        Dispatch(shared, memory, code, launch, None, f" of launch {number}")
        for number, (code, launch) in enumerate(launches)
    ]
    return _finish(shared, memory, dispatches, None)


def _finish(
    shared: Run, memory: Vram, dispatches: Sequence[Dispatch], watch: Watch | None
) -> Outcome:
    total = sum(each.clusters_waiting * each.cluster_size for each in dispatches)

    def so_far() -> str:
        started = total - sum(each.clusters_waiting * each.cluster_size for each in dispatches)
        return f"{started:,} of {total:,} workgroups started, {shared.instructions:,} instructions"

    with np.errstate(all="ignore"), progress.showing(so_far):
        completed = Residency(shared, memory, watch).run(dispatches)
    findings = shared.report.findings()
    outcome = Outcome(findings, completed, shared.instructions, memory.traffic(), shared.printed)
    vars(memory).clear()  # cycles through it would keep the checker's arrays alive
    return outcome


def _validate_trace(trace: Trace, dispatch: Dispatch, workgroups: Sequence[Extent] | None) -> None:
    grid = dispatch.launch.grid
    inside = all(0 <= at < end for at, end in zip(trace.workgroup, grid, strict=True))
    chosen = workgroups is None or tuple(trace.workgroup) in map(tuple, workgroups)
    if not (inside and chosen and 0 <= trace.wave < dispatch.group_waves):
        raise GemmsmithError(
            f"wave {trace.wave} of workgroup {list(trace.workgroup)} does not run, so it cannot be "
            f"traced. The grid is {list(grid)}, with waves 0 to {dispatch.group_waves - 1} in each."
        )
