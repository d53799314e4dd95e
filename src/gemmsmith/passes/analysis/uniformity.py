"""Whether all waves of a workgroup pass the same barriers, in the same order.

They do if every branch either goes the same way in all of them, or has no barrier before its paths
meet again. Arguments and the workgroup's ids are the same in every wave, and so is what is computed
or plainly loaded from them. EXEC is not, since the last wave may lack lanes. Compilers keep uniform
conditions in lane masks all the same, so masks are followed too.
"""

import re
from functools import reduce
from operator import and_
from typing import NamedTuple

from gemmsmith.asm.descriptor import preloaded
from gemmsmith.ir.effects import Effects, effects, lane_mask
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Operand, Program
from gemmsmith.ir.registers import EXEC, MODE, SCALARS, SCC, TTMP, VCC, VECTORS, File, Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.traffic import Kind, access_kinds

_WORKGROUP_BARRIER = ((), (-1,), (0xFFFF,), (0xFFFFFFFF,))
_ID_TEMPORARIES = (7, 9)
_LOGIC = re.compile(r"s_(and|or|xor|andn2|and_not1|orn2|or_not1|not|mov|cselect)(_saveexec)?_b\d\d")


class _Known(NamedTuple):
    """Sets of registers. A wave's own lanes are those that it starts with."""

    same: int
    """One value in every wave, and in all its own lanes."""
    level: int
    """Masks with one bit for all own lanes of every wave."""
    clean: int
    """Masks with no bit set for any other lane."""
    whole: int
    """Masks of exactly the wave's own lanes."""


class _Mask(NamedTuple):
    level: bool = False
    clean: bool = False
    whole: bool = False


def barriers_are_uniform(graph: Graph) -> bool:
    target = graph.program.target
    code = [[effects(each, target) for each in block.instructions] for block in graph.blocks]
    barriers = {
        at: own
        for at, block in enumerate(code)
        if (own := [found.instruction for found in block if found.unit is Unit.BARRIER])
    }
    if not barriers:
        return True
    if any(each.operands not in _WORKGROUP_BARRIER for own in barriers.values() for each in own):
        return False
    if graph.calls or graph.returns or graph.program.entries:
        return False
    meetings = _post_dominators(graph)
    apart: set[int] = set()
    while True:
        parting = _parting_branches(graph, code, apart)
        wider = apart.union(*(_before_meeting(graph, at, meetings[at]) for at in parting))
        if not wider.isdisjoint(barriers):
            return False
        if wider == apart:
            return True
        apart = wider


def masked_instructions(graph: Graph) -> set[Instruction]:
    """Those that may run with some of the wave's own lanes off."""
    target, lanes = graph.program.target, lane_mask(graph.program.target).mask
    code = [[effects(each, target) for each in block.instructions] for block in graph.blocks]
    masked: set[Instruction] = set()

    def transfer(at: int, known: _Known) -> _Known:
        for found in code[at]:
            if lanes & ~known.whole:
                masked.add(found.instruction)
            if found.write_mask & SCALARS:
                known = _after(found, known, target, together=False)
        return known

    if any(found.write_mask & lanes for block in code for found in block):
        graph.forward(_at_entry(graph.program), transfer, _join)
    return masked


def _join(_: int, states: list[_Known], former: _Known | None) -> _Known:
    columns = zip(*states, *[former] if former else [], strict=True)
    return _Known(*(reduce(and_, column) for column in columns))


def _post_dominators(graph: Graph) -> list[int]:
    """For each block, as bits, those that every path from it to the end passes."""
    count = len(graph.blocks)
    passed = [(1 << count) - 1] * count
    changed = True
    while changed:
        changed = False
        for at in reversed(range(count)):
            later = [passed[each] for each in graph.successors[at]]
            new = 1 << at | (reduce(and_, later) if later and at not in graph.leaves else 0)
            changed |= new != passed[at]
            passed[at] = new
    return passed


def _before_meeting(graph: Graph, branch: int, meetings: int) -> set[int]:
    seen: set[int] = set()
    todo = list(graph.successors[branch])
    while todo:
        at = todo.pop()
        if at not in seen and (at == branch or not meetings >> at & 1):
            seen.add(at)
            todo += graph.successors[at]
    return seen


def _parting_branches(graph: Graph, code: list[list[Effects]], apart: set[int]) -> set[int]:
    """Blocks whose branch may differ between waves. Only some waves may run those of `apart`."""
    target = graph.program.target
    parting = set()

    def transfer(at: int, known: _Known) -> _Known:
        for found in code[at]:
            if Tag.CONDITIONAL in found.tags and not _is_alike(found.read_mask, known):
                parting.add(at)
            if found.write_mask:
                known = _after(found, known, target, together=at not in apart)
        return known

    graph.forward(_at_entry(graph.program), transfer, _join)
    return parting


def _at_entry(program: Program) -> _Known:
    same = MODE.mask
    if program.descriptor:
        given = {"system_sgpr_workgroup_id_x": 1} | program.descriptor
        ids = sum(given.get(f"system_sgpr_workgroup_id_{axis}", 0) for axis in "xyz")
        if program.target.generation >= Generation.GFX12:
            same |= sum(TTMP.part(each).mask for each in _ID_TEMPORARIES)
            own = ids
        else:
            own = 0
        # After the ids come the wave's number and its place in scratch.
        own += sum(value for name, value in given.items() if name.startswith("system_sgpr_")) - ids
        own += given.get("enable_private_segment", 0)
        same |= Reg(File.SGPR, 0, preloaded(program).sgprs - own).mask
    lanes = lane_mask(program.target).mask
    return _Known(same, lanes, lanes, lanes)


def _is_alike(registers: int, known: _Known) -> bool:
    """Whether they are zero in all waves or in none."""
    return not registers & ~known.same or not registers & ~(known.level & known.clean)


def _after(found: Effects, known: _Known, target: Target, *, together: bool) -> _Known:
    written, lanes = found.write_mask, lane_mask(target).mask
    same = written if _gives_same(found, known, target) else 0
    masks: list[tuple[int, _Mask]] = []
    if found.is_alu:
        same &= VECTORS if Tag.READ_LANE not in found.tags else SCALARS
        if Tag.COMPARE in found.tags:
            is_level = _gives_same(found, known, target)
            masks = [(written, _Mask(is_level, clean=not lanes & ~known.clean))]
    elif (logic := _LOGIC.fullmatch(found.traits.name)) and logic[0].endswith(
        str(target.wave_size)
    ):
        sources = [_mask_of(each, known) for each in found.instruction.operands[1:]]
        before = _mask_of(lane_mask(target), known)
        result = _combined(logic[1], sources + [before] * bool(logic[2]), known)
        masks = [(written & ~SCC.mask, result)]
        if logic[2]:
            masks = [(lanes, result), (written & ~SCC.mask & ~EXEC.mask, before)]
        same |= written & SCC.mask if result.level and result.clean else 0
    level, clean, whole = (sum(bits for bits, mask in masks if mask[at]) for at in range(3))
    gained = (same * together, level * together, clean, whole)
    return _Known(*(old & ~written | new for old, new in zip(known, gained, strict=True)))


def _gives_same(found: Effects, known: _Known, target: Target) -> bool:
    tags, instruction = found.tags, found.instruction
    if Tag.ORDERED in tags and Tag.SETREG not in tags:
        return False
    if Tag.SETREG not in tags and any(
        type(each) is str and each not in ("null", "vcc", "vcc_lo") for each in instruction.operands
    ):
        return False
    reads = found.read_mask
    if not found.is_alu:
        plain = found.unit is Unit.SALU or (
            found.unit is Unit.SMEM and access_kinds(found) == Kind.READ
        )
        return (plain or Tag.SETREG in tags) and not reads & ~known.same
    lanes = lane_mask(target).mask
    by_lane = Tag.ACROSS_LANES in tags and "readfirstlane" not in found.traits.name
    if by_lane or Tag.DIV_FMAS in tags or "mbcnt" in found.traits.name or instruction.partner:
        return False
    if Tag.MASK_IN in tags:
        named = len(instruction.operands) > found.results + 2
        chooser = instruction.operands[-1] if named else lane_mask(target, VCC)
        if type(chooser) is not Reg or chooser.mask & ~known.level:
            return False
        data = instruction.operands[found.results : found.results + 2]
        reads = reads & ~chooser.mask | sum({each.mask for each in data if type(each) is Reg})
    reads = reads & ~lanes | found.named_reads & lanes | found.write_mask * found.partial
    return not lanes & ~known.whole and not reads & ~known.same


def _mask_of(operand: Operand, known: _Known) -> _Mask:
    if type(operand) is Reg:
        return _Mask(*(not operand.mask & ~bits for bits in known[1:]))
    return _Mask(type(operand) is int and operand in (0, -1), type(operand) is int and not operand)


def _combined(operation: str, sources: list[_Mask], known: _Known) -> _Mask:
    first, last = sources[0], sources[-1]
    level, clean = first.level and last.level, first.clean and last.clean
    match operation:
        case "mov":
            return first
        case "cselect":
            return _Mask(level and bool(known.same & SCC.mask), clean)
        case "and":
            return _Mask(level, first.clean or last.clean, first.whole and last.whole)
        case "andn2" | "and_not1":
            return _Mask(level, first.clean)
        case "or":
            whole = clean and (first.whole or last.whole)
            return _Mask(level or whole, clean, whole)
        case "xor":
            return _Mask(level, clean)
    return _Mask(level)
