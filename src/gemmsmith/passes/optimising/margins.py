"""StinkyTofu's rules for gfx1250 that LLVM has no use for, or does without.

LLVM's kernels and ours let memory instructions run ahead of address translation, and `waits` sees
to that. TensileLite's do not, so a page fault repeats only one unbroken group of accesses, which
must end where repeating it would do harm. StinkyTofu also parts a slow vector instruction from a
transcendental or matrix one that shares its registers. Assumes final order and bank switches.
"""

from gemmsmith.ir.banks import SWITCH
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph, apply_insertions
from gemmsmith.ir.program import Instruction, Program
from gemmsmith.ir.registers import VECTORS
from gemmsmith.ir.waits import MODE_REGISTER, register_write
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.traffic import REPLAY_MODE

DRAIN = "s_wait_xcnt"
_FOREVER = 0x8000
_GROUPED = (Unit.VMEM, Unit.SMEM)


def has_margins(program: Program) -> bool:
    """Whether the code ends groups itself, as StinkyTofu's does."""
    return any(x.mnemonic == DRAIN for x in program.instructions()) and not _runs_ahead(program)


def keep_margins(program: Program) -> None:
    if not _runs_ahead(program):
        _end_groups(program)
    _part_slow_results(program)


def _runs_ahead(program: Program) -> bool:
    writes = (x for x in program.instructions() if x.mnemonic.startswith("s_setreg"))
    return any(register_write(each).may_set(MODE_REGISTER, REPLAY_MODE) for each in writes)


def _end_groups(program: Program) -> None:
    group: list[Effects] = []
    for block in program.blocks:  # A branch ends a group, and a label does not.
        code = [effects(each, program.target) for each in block.instructions]
        drains = {}
        for place, found in enumerate(code):
            if group and not block.frozen and _harms(group, found, code[place + 1 : place + 2]):
                drains[place], group = [Instruction(DRAIN, (0,))], []
            alike = group if group and group[0].unit is found.unit else []
            group = [*alike, found] if found.unit in _GROUPED else []
        apply_insertions(block, drains)


def _harms(group: list[Effects], found: Effects, following: list[Effects]) -> bool:
    name, operands = found.traits.name, found.instruction.operands
    if name == "s_sleep":
        return type(operands[0]) is int and bool(operands[0] & _FOREVER)
    if name == SWITCH:
        return not any(each.unit in (*_GROUPED, Unit.TENSOR) for each in following)
    if found.unit is not group[0].unit:
        return False
    if Tag.ATOMIC in found.tags:
        return any(Tag.ATOMIC not in each.tags for each in group)
    if found.unit is Unit.SMEM and Tag.PREFETCH in found.tags:
        return True
    is_unordered = found.unit is Unit.SMEM or Tag.FLAT in found.tags
    return is_unordered and any(each.read_mask & found.write_mask for each in (*group, found))


def _part_slow_results(program: Program) -> None:
    graph = Graph(program)
    nops: dict[int, dict[int, list[Instruction]]] = {}

    def transfer(at: int, latest: frozenset[Effects]) -> frozenset[Effects]:
        nops[at] = {}
        for place, instruction in enumerate(graph.blocks[at].instructions):
            if (found := effects(instruction, program.target)).is_alu:
                if not graph.blocks[at].frozen and any(_clash(each, found) for each in latest):
                    nops[at][place] = [Instruction("v_nop")]
                latest = frozenset({found})
        return latest

    graph.forward(
        frozenset[Effects](),
        transfer,
        lambda _, states, former: (former or states[0]).union(*states),
    )
    for at, insertions in nops.items():
        apply_insertions(graph.blocks[at], insertions)


def _clash(first: Effects, second: Effects) -> bool:
    shared = first.write_mask & (second.read_mask | second.write_mask)
    if not (shared | first.read_mask & second.write_mask) & VECTORS:
        return False
    if Tag.XDL in second.tags:
        return Tag.XDL not in first.tags and (
            first.unit is Unit.MATRIX or Tag.TRANS in first.tags or "f64" in first.traits.name
        )
    return Tag.TRANS in first.tags and Tag.TRANS in second.tags
