"""Checking one kernel without running it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gemmsmith.collector import collector_paused
from gemmsmith.emu.checks.counters import COUNTERS
from gemmsmith.emu.checks.polls import polling_loads
from gemmsmith.emu.core.report import MOST_OF_A_KIND, Finding
from gemmsmith.emu.hazards import watchers_for
from gemmsmith.emu.hazards.faults import Suspect, faults_of, starting_registers
from gemmsmith.emu.indexing import is_relative
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.loading.names import source_name
from gemmsmith.emu.machine import Machine, oldest_stepping
from gemmsmith.emu.paths.flow import flow
from gemmsmith.emu.paths.graph import Block, Graph
from gemmsmith.emu.paths.hazards import check_hazards
from gemmsmith.emu.paths.lanes import workgroups
from gemmsmith.emu.paths.lds import check_lds
from gemmsmith.emu.paths.reading import Reader, Shared
from gemmsmith.emu.paths.report import Findings
from gemmsmith.emu.paths.waits import check_waits
from gemmsmith.emu.site import Site

_APERTURES = 15  # the hardware register


@dataclass(frozen=True)
class Proof:
    """What holds on every path through a kernel."""

    findings: list[Finding]
    instructions: int
    """How many some path leads to."""
    notes: tuple[str, ...]
    """What else in this kernel only a launch can check."""


@collector_paused()
def prove(
    code: CodeObject, kernel: Kernel, *, named: bool = False, most: int = MOST_OF_A_KIND
) -> Proof:
    """Check waits and hazards on every path.

    Findings give the kernel's name if `named`, and at most `most` of a kind are listed.
    """
    machine = oldest_stepping(code.machine, kernel.metadata)
    graph = Graph(code, kernel, Reader(code, kernel.wave_size, machine.processor))
    findings = Findings(
        code, f"On a path through {source_name(kernel.name)}" if named else "On a path"
    )
    first = {shared: address for block in reversed(graph.blocks) for address, shared in block.steps}
    for kind, address, shared, predicate in graph.loose:
        findings.add(kind, shared.op.inst, address, predicate)
    for shared, address in first.items():
        if not shared.is_known:
            predicate = "is a graphics instruction, whose waits and hazards are unchecked."
            findings.add("unchecked", shared.op.inst, address, predicate)
    has_flat = any(shared.op.inst.encoding == "flat" for shared in first)
    reaches_lds = has_flat and _may_point_to_lds(kernel, first)
    check_waits(graph, COUNTERS[machine.generation], findings, flat_may_reach_lds=reaches_lds)
    for watcher in watchers_for(machine.processor, kernel.wave_size, replays=code.replays):
        check_hazards(graph, watcher, findings)
    _check_faults(code, kernel, machine, graph, findings)
    notes = tuple(_notes(first, findings))  # with any, not even the threads' ids are certain
    if not notes and _orders_lds_by_waits_alone(code, kernel, first):
        check_lds(graph, workgroups(kernel, machine), COUNTERS[machine.generation], findings)
    reached = {address for block in graph.blocks for address, _ in block.steps}
    return Proof(findings.listed(most), len(reached), notes)


def _may_point_to_lds(kernel: Kernel, instructions: Mapping[Shared, int]) -> bool:
    """A flat address reaches LDS only through its aperture, which the kernel has to ask for."""
    return any(name == "queue" for name, _ in kernel.user_values) or any(
        (each.traits.name == "s_getreg_b32" and each.traits.hardware_register == _APERTURES)
        or any(operand.text.startswith("src_shared") for operand in each.op.inst.operands.values())
        for each in instructions
    )


def _orders_lds_by_waits_alone(
    code: CodeObject, kernel: Kernel, instructions: Mapping[Shared, int]
) -> bool:
    """Whether it uses LDS, and passes no data by named barriers, barriers in LDS or flags."""
    names = {each.traits.name for each in instructions}
    return (
        any(name.startswith("ds_") for name in names)
        and not any("barrier_arrive" in name or name == "s_barrier_join" for name in names)
        and not any(name.startswith("ds_") and "_rtn_" in name for name in names)
        and not polling_loads(code, kernel.wave_size)
    )


def _check_faults(
    code: CodeObject, kernel: Kernel, machine: Machine, graph: Graph, findings: Findings
) -> None:
    """Those that strike whatever the registers hold."""
    faults = faults_of(machine)
    names = tuple(name for fault in faults for name in fault.names)

    def through(block: Block, untouched: int) -> int:
        for address, shared in block.steps:
            t, reads_start = shared.traits, False
            if untouched:
                reads_start = bool(t.reads & untouched)
                untouched = 0 if reads_start else untouched & ~t.writes
            if t.name.startswith(names):
                site = Site(t.inst, machine, kernel.wave_size)
                suspect = Suspect(t.inst, site, kernel, code.may_replay, reads_start)
                for fault in faults:
                    if t.name.startswith(fault.names) and fault.strikes(suspect) is True:
                        findings.add("hazard", t.inst, address, f"{fault.complaint}.")
        return untouched

    if faults:
        start = starting_registers(kernel)
        flow(graph.blocks[0], start, through, lambda _, a, b: a | b if b & ~a else None)


def _notes(instructions: Mapping[Shared, int], findings: Findings) -> Iterator[str]:
    for shared, address in instructions.items():
        inst = shared.op.inst
        if is_relative(inst) or inst.name == "s_set_gpr_idx_on":
            yield (
                f"Note: {findings.quote(inst, address)} chooses registers at run time. Only those "
                "that the code names are checked."
            )
            return
