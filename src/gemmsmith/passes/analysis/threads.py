"""The value of a register in every thread of a workgroup, where its id and constants decide it.

A kernel is run as far as that goes: down both sides of every branch, and round a loop until the
registers that matter repeat. An index that steps 0, 1, 0, 1 through two buffers so gives two
visits to the loop. A value has a row for each thing that it may be, since an unknown condition may
choose either of two. Where no watched value depends on a thread's y or z, the workgroup is taken to
have none.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gemmsmith.ir.effects import Effects, effects, lane_mask
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction, Operand
from gemmsmith.ir.registers import MASK_BITS, SCC, TTMP, VCC, VECTORS, File, Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.passes.analysis.uniformity import masked_instructions
from gemmsmith.passes.analysis.values import LAST_THREAD, OPERATIONS, WORD, name_of

MOST_VISITS = 16
"""To one block."""
MOST_CHOICES = 4

Value = NDArray[np.int64]
"""[choice, thread]"""
State = dict[int, Value]
"""By the register's mask. A lane mask has `_BY_LANE` set too, and holds each thread's own bit."""

_BY_LANE = 1 << MASK_BITS
_Y_AND_Z = (1 << 30) - (LAST_THREAD + 1)

_WAVE_ID, _WAVE_ID_BITS = TTMP.part(8), (25, 5)
"""Where gfx12 and later give a wave its number."""


def _signed(value: Value) -> Value:
    return value - (value >> 31 << 32)


def _field(value: Value, offset: Value, width: Value) -> Value:
    return np.asarray(value >> (offset & 31) & (1 << width) - 1)


def _signed_field(value: Value, offset: Value, width: Value) -> Value:
    bits = _field(_signed(value), offset, width & 31)
    return bits - (bits << 1 >> (width & 31) << (width & 31))


def _short(value: Value) -> Value:
    return (value & 0xFFFF ^ 0x8000) - 0x8000


def _compare(test: Callable[[Value, Value], object], kind: str) -> Callable[..., object]:
    return test if kind == "u" else lambda a, b: test(_signed(a), _signed(b))


def _shift_and_add(amount: int) -> Callable[[Value, Value], Value]:
    return lambda a, b: (a << amount) + b


_TESTS = {"eq": operator.eq, "lg": operator.ne, "lt": operator.lt, "le": operator.le}
_TESTS |= {"ne": operator.ne, "gt": operator.gt, "ge": operator.ge}
_COMPARES = {
    f"{unit}_cmp_{name}_{kind}32": _compare(test, kind)
    for unit, (name, test), kind in product("sv", _TESTS.items(), "iu")
}
_RULES: dict[str, Callable[..., object]] = {
    **{x: each.compute for x, each in OPERATIONS.items() if x[2:5] not in ("min", "max")},
    **{f"s_lshl{amount}_add_u32": _shift_and_add(amount) for amount in (1, 2, 3, 4)},
    **dict.fromkeys(("s_mov_b32", "v_mov_b32"), lambda a: a),
    **dict.fromkeys(("v_accvgpr_read_b32", "v_accvgpr_write_b32"), lambda a: a),
    **dict.fromkeys(("s_min_u32", "v_min_u32"), np.minimum),
    **dict.fromkeys(("s_mul_hi_u32", "v_mul_hi_u32"), lambda a, b: a * b >> 32 & WORD),
    **_COMPARES,
    "s_movk_i32": _short,
    "s_addk_co_i32": lambda a, b: a + _short(b),
    "s_mulk_i32": lambda a, b: a * _short(b),
    "s_and_not1_b32": lambda a, b: a & ~b,
    "s_bfe_u32": lambda a, b: _field(a, b, np.minimum(b >> 16 & 127, 32)),
    "s_bfe_i32": lambda a, b: np.where(
        b >> 21 & 3, _signed(a) >> (b & 31), _signed_field(a, b, b >> 16)
    ),
    "v_bfrev_b32": lambda a: sum((a >> bit & 1) << 31 - bit for bit in range(32)),
    "v_bfe_u32": lambda a, b, c: _field(a, b, c & 31),
    "v_bfe_i32": _signed_field,
    "v_or3_b32": lambda a, b, c: a | b | c,
    "v_xor3_b32": lambda a, b, c: a ^ b ^ c,
    "v_and_or_b32": lambda a, b, c: a & b | c,
    "v_xad_u32": lambda a, b, c: (a ^ b) + c,
    "v_add_lshl_u32": lambda a, b, c: a + b << (c & 31),
    "v_mad_u32_u24": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c,
    "v_mad_u32": lambda a, b, c: a * b + c,
}
_CHOICES = ("s_cselect_b32", "v_cndmask_b32")
_BY_TABLE = ("v_bitop3_b32", "v_bitop2_b32")
_FIRST_LANE = "v_readfirstlane_b32"


@dataclass(eq=False)
class Visit:
    """One way in which a block may run."""

    seen: dict[Instruction, Value] = field(default_factory=dict)
    """The watched register, as each watched instruction finds it."""
    again: "Visit | None" = None
    """The visit that follows, if the block is a loop by itself."""


def visits(graph: Graph, watched: Mapping[Instruction, Reg]) -> list[list[Visit]] | None:
    """For each block. None unless every watched register is known, whichever way the code goes."""
    program = graph.program
    if not program.descriptor or program.entries or graph.calls or graph.returns:
        return None
    # A mask may rest on the loop's counter, which never repeats.
    for walk in (_Walk(graph, watched, follows_masks=each) for each in (True, False)):
        if found := walk.run(0):
            if not program.descriptor.get("system_vgpr_workitem_id"):
                return found
            others = np.random.default_rng(0).integers(0, WORD, walk.ids.shape)
            probes = (walk.run(each & _Y_AND_Z) for each in (others, ~others))
            return found if all(_seen(each or []) == _seen(found) for each in probes) else None
    return None


def _seen(blocks: list[list[Visit]]) -> set[tuple[Instruction, bytes]]:
    return {(x, value.tobytes()) for own in blocks for one in own for x, value in one.seen.items()}


@dataclass(slots=True)
class _Step:
    """An instruction, or one of a pair, whose result matters."""

    name: str
    result: int
    sources: tuple[Operand, ...]
    table: int = 0
    is_masked: bool = False
    chooser: int = 0
    """The condition, where it picks one of two sources."""

    @property
    def reads(self) -> int:
        named = sum({each.mask for each in self.sources if type(each) is Reg})
        return (named | self.chooser | self.result * self.is_masked) & ~_BY_LANE


def _step(found: Effects, target: Target, masked: bool, follows_masks: bool) -> _Step | None:
    instruction = found.instruction
    name = name_of(found.traits)
    if name.startswith("v_dual_"):
        name = f"v_{name.removeprefix('v_dual_')}".replace("v_add_u32", "v_add_nc_u32")
    if name not in _RULES and name not in (*_CHOICES, *_BY_TABLE, _FIRST_LANE):
        return None
    table = instruction.modifier("bitop3")
    operands = instruction.operands
    is_odd = any(type(each) is Reg and each.form for each in operands)
    if len(instruction.modifiers) > (table is not None) or is_odd or found.dpp:
        return None
    if name in _COMPARES:
        written = found.write_mask | _BY_LANE * found.is_alu
        return None if masked and found.is_alu else _Step(name, written, operands[-2:])
    result = operands[0]
    if type(result) is not Reg or (name == _FIRST_LANE and masked):
        return None
    first = name not in ("s_addk_co_i32", "s_mulk_i32")
    sources = operands[first : 3 if name in _CHOICES else None]
    step = _Step(name, result.mask, sources, int(table or 0), masked and result.mask & VECTORS > 0)
    if name == "s_cselect_b32":
        step.chooser = SCC.mask
    elif name == "v_cndmask_b32" and follows_masks:
        chooser = operands[3] if len(operands) > 3 else lane_mask(target, VCC)
        step.sources = sources[::-1]
        step.chooser = chooser.mask | _BY_LANE if type(chooser) is Reg else 0
    return step


class _Walk:
    def __init__(
        self, graph: Graph, watched: Mapping[Instruction, Reg], *, follows_masks: bool
    ) -> None:
        self.graph, self.watched = graph, watched
        self.target = target = graph.program.target
        most = graph.program.metadata.get(".max_flat_workgroup_size")
        count = most if type(most) is int and 0 < most <= LAST_THREAD else LAST_THREAD + 1
        self.ids = np.arange(-(-count // target.wave_size) * target.wave_size)[None]
        masked = masked_instructions(graph)
        self.code = [
            [
                (effects(x, target), _steps(x, target, x in masked, follows_masks))
                for x in block.instructions
            ]
            for block in graph.blocks
        ]
        self.needed = self._needs()

    def _needs(self) -> list[int]:
        """The registers that matter as each block begins."""
        needed, changed = [0] * len(self.code), True
        while changed:
            changed = False
            for at in reversed(range(len(needed))):
                mask = reduce(operator.or_, (needed[x] for x in self.graph.successors[at]), 0)
                for found, steps in reversed(self.code[at]):
                    reads = [each.reads for each in steps if each.result & mask]
                    mask = reduce(operator.or_, reads, mask & ~found.write_mask)
                    if register := self.watched.get(found.instruction):
                        mask |= register.mask
                changed, needed[at] = changed or mask != needed[at], mask
        return needed

    def run(self, y_and_z: Value | int) -> list[list[Visit]] | None:
        start = {Reg(File.VGPR, 0).mask: self.ids | y_and_z}
        known: list[dict[object, Visit]] = [{} for _ in self.code]
        todo: list[tuple[int, State, Visit | None]] = [(0, start, None)]
        while todo:
            at, state, before = todo.pop()
            state = {mask: state[mask] for mask in sorted(state) if mask & self.needed[at]}
            key = tuple((mask, value.tobytes()) for mask, value in state.items())
            is_new = key not in known[at]
            visit = known[at].setdefault(key, Visit())
            if before:
                before.again = visit
            if is_new:
                if len(known[at]) > MOST_VISITS or not self._run_block(at, state, visit):
                    return None
                todo += [(x, state, visit if x == at else None) for x in self.graph.successors[at]]
        return [list(each.values()) for each in known]

    def _run_block(self, at: int, state: State, visit: Visit) -> bool:
        for found, steps in self.code[at]:
            if register := self.watched.get(found.instruction):
                if register.mask not in state:
                    return False
                visit.seen[found.instruction] = state[register.mask]
            results = [(each.result, self._result(each, state)) for each in steps]
            if written := found.write_mask:
                for mask in [each for each in state if each & written]:
                    del state[mask]
            state.update((mask, value) for mask, value in results if value is not None)
        return True

    def _result(self, step: _Step, state: State) -> Value | None:
        if self._is_wave_id(step):
            return self.ids // self.target.wave_size
        sources = [self._value(each, state) for each in step.sources]
        known = [each for each in sources if each is not None]
        if len(known) < len(sources) or (step.is_masked and step.result not in state):
            return None
        rows: Iterable[object]
        if len(state.get(step.chooser, ())) == 1:
            rows = (np.where(state[step.chooser][0], a, b) for a, b in product(*known))
        elif step.name in _CHOICES:
            rows = (*known[0], *known[1])
        elif step.name == _FIRST_LANE:
            rows = known[0][:, self.ids[0] & -self.target.wave_size]
        elif step.name in _BY_TABLE:
            rows = (_by_table(step.table, *each) for each in product(*known))
        else:
            rows = (_RULES[step.name](*each) for each in product(*known))
        kept = state[step.result] if step.is_masked else ()
        value = np.array([*rows, *kept], np.int64) & WORD
        value = np.unique(value, axis=0) if len(value) > 1 else value
        return value if len(value) <= MOST_CHOICES else None

    def _is_wave_id(self, step: _Step) -> bool:
        offset, width = _WAVE_ID_BITS
        is_given = self.target.generation >= Generation.GFX12 and step.name == "s_bfe_u32"
        return is_given and step.sources == (_WAVE_ID, width << 16 | offset)

    def _value(self, operand: Operand, state: State) -> Value | None:
        if type(operand) is int:
            return np.full_like(self.ids, operand & WORD)
        return state.get(operand.mask) if type(operand) is Reg else None


def _steps(instruction: Instruction, target: Target, *options: bool) -> list[_Step]:
    halves = (each for each in (instruction, instruction.partner) if each and not each.doubt)
    return [step for each in halves if (step := _step(effects(each, target), target, *options))]


def _by_table(table: int, a: Value, b: Value, c: Value | int = 0) -> Value:
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        for row in range(8)
        if table >> row & 1
    )
    return reduce(operator.or_, terms, a & 0)
