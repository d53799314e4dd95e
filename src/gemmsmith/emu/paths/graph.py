"""A kernel's control-flow graph, found from its entry point.

Code that is reached in two contexts (modes, calls under way, or pointers to code held in registers)
gives two blocks, so that a function returns only to its own caller. A branch goes both ways unless
constants decide it. Blocks end at fixed boundaries too: a branch into the middle of one then
starts an overlapping block that soon rejoins it, and no block is ever split.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmsmith.emu.batch import SCC, scalar_bits
from gemmsmith.emu.checks.queues import EXPERT, REPLAY_MODE
from gemmsmith.emu.decode import File, Instruction, Operand
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.paths.constants import IMAGE, Constants
from gemmsmith.emu.paths.reading import SCALARS, Reader, Shared
from gemmsmith.emu.site import sgpr

BLOCK_BYTES = 512
MOST_BLOCKS = 200_000
_MOST_CONTEXTS = 64  # at one address, beyond which pointers no longer tell blocks apart
_DEEPEST_CALL = 16
_MODE, _SCHEDULE_MODE = 1, 26
_BANKS_SHIFT = 12
_DEBUG_TRAP = 3
_ADDRESS_MASK = (1 << 57) - 1
_CONDITIONAL = ("s_cbranch_scc", "s_cbranch_vcc", "s_cbranch_exec")
_RESTORES = ("v_readlane_b32", "v_readfirstlane_b32")
_RESTORED = 130  # a place past the real ones: the innermost call's link was read back from a lane


class Call(NamedTuple):
    link: int  # the first of the registers that were given the return address
    returns_to: int


class Context(NamedTuple):
    """What decides how code behaves, besides its address."""

    banks: int = 0
    mode: int = 0  # only the bit that the wait rules ask for
    schedule_mode: int = 0
    skipping: bool = False  # under `s_setvskip`, vector instructions do not issue
    calls: tuple[Call, ...] = ()


@dataclass(eq=False, slots=True)
class Block:
    """Instructions that run one after another."""

    address: int
    context: Context
    steps: list[tuple[int, Shared]]  # with their addresses
    last_banks: int
    constants: Constants  # on entry
    successors: dict[Block, None] = field(default_factory=dict)
    scalar_steps: list[tuple[int, Shared]] = field(init=False)  # those that write scalar places

    def __post_init__(self) -> None:
        self.scalar_steps = [step for step in self.steps if step[1].op.writes & SCALARS]

    def takes_branch_to(self, successor: Block) -> bool | None:
        """Whether going there takes a conditional branch. None if no condition decides it."""
        address, last = self.steps[-1]
        if not last.traits.name.startswith(_CONDITIONAL) or not last.op.inst.modifier("simm16"):
            return None
        return successor.address != address + 4

    def __lt__(self, other: Block) -> bool:
        """Code is mostly laid out in the order in which it runs."""
        return self.address < other.address


class Loose(NamedTuple):
    """Where a path cannot be followed."""

    kind: str  # of finding
    address: int
    shared: Shared
    predicate: str


_Exits = Iterator[tuple[int, Context]]


class Graph:
    """`blocks[0]` is the entry."""

    def __init__(self, code: CodeObject, kernel: Kernel, reader: Reader) -> None:
        self._code, self._reader = code, reader
        self._relocated = dict(code.pointers)
        self._lines: dict[tuple[int, int], tuple[list[tuple[int, Shared]], int]] = {}
        self._found: dict[tuple[int, Context, tuple[tuple[int, int], ...]], Block] = {}
        self._contexts: Counter[int] = Counter()
        self._waiting: list[Block] = []
        self._just_pointed: int | None = None  # the pair of this block's latest `s_getpc`
        self.loose: list[Loose] = []
        self._enter(kernel.entry, Context(), Constants())
        while self._waiting:
            self._leave(heapq.heappop(self._waiting))
        self.blocks = list(self._found.values())

    def predecessors(self) -> dict[Block, list[Block]]:
        found: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for each in block.successors:
                found[each].append(block)
        return found

    def _enter(self, address: int, context: Context, constants: Constants) -> Block:
        pointers = [each for each in constants.pointers() if self._code.holds_code_at(each[1])]
        key = (address, context, tuple(pointers))
        if key not in self._found and self._contexts[address] >= _MOST_CONTEXTS:
            key = (address, context, ())
        if block := self._found.get(key):
            if block.constants.meet(constants) and block not in self._waiting:
                heapq.heappush(self._waiting, block)
            return block
        line = self._lines.get((address, context.banks))
        if line is None:
            end = next(span.stop for span in self._code.code_ranges if address in span)
            stop = min(address - address % BLOCK_BYTES + BLOCK_BYTES, end + -end % 4)
            line = self._reader.straight_line(address, stop, context.banks)
            self._lines[address, context.banks] = line
        block = self._found[key] = Block(address, context, *line, constants.copy())
        self._contexts[address] += 1
        heapq.heappush(self._waiting, block)
        return block

    def _leave(self, block: Block) -> None:
        constants, self._just_pointed = block.constants.copy(), None
        for address, shared in block.scalar_steps:
            if not shared.steers:
                self._execute(address, shared, constants, block.context)
        address, last = block.steps[-1]
        context = block.context._replace(banks=block.last_banks)
        following = address + 4 * last.words
        exits = (
            self._exits(address, last, context, constants)
            if last.steers
            else [(following, context)]
        )
        for target, context in exits:
            if not self._code.holds_code_at(target):
                where = (
                    "is the last of the code" if target == following else "jumps out of the code"
                )
                self.loose.append(Loose("bounds", address, last, f"{where}. End with s_endpgm."))
            elif len(self._found) > MOST_BLOCKS:
                self._give_up(address, last, f"leads to more than {MOST_BLOCKS:,} blocks of code")
            else:
                block.successors[self._enter(target, context, constants)] = None

    def _execute(
        self, address: int, shared: Shared, constants: Constants, context: Context
    ) -> None:
        inst = shared.op.inst
        loaded = self._loaded_pointer(inst, constants) if inst.name == "s_load_b64" else None
        constants.execute(shared)
        if inst.name == "s_getpc_b64":
            constants.put(inst.operands["dst"], IMAGE + address + inst.size)
            self._just_pointed = inst.operands["dst"].number
        elif loaded is not None:
            constants.put(inst.operands["dst"], IMAGE + loaded)
        elif context.calls and shared.op.writes & scalar_bits(context.calls[-1].link, 2):
            constants.put(sgpr(_RESTORED), inst.name in _RESTORES)

    def _loaded_pointer(self, inst: Instruction, constants: Constants) -> int | None:
        """A function's address may come from a table that the loader fills in."""
        base = constants.get(inst.operands["saddr"])
        if base is None or "soffset" in inst.operands:
            return None
        return self._relocated.get(base - IMAGE + inst.modifier("offset"))

    def _exits(self, address: int, last: Shared, context: Context, constants: Constants) -> _Exits:
        inst = last.op.inst
        name, following = inst.name, address + inst.size
        near = inst.branch_target - inst.address + address
        if name == "s_branch":
            yield near, context
        elif name.startswith(_CONDITIONAL):
            tested = sgpr(SCC) if "scc" in name else last.op.vcc if "vcc" in name else last.op.exec
            value, when = constants.get(tested), name.endswith(("1", "nz"))
            if value is None or bool(value) == when:
                yield near, context
            if value is None or bool(value) != when:
                yield following, context
        elif name.startswith("s_cbranch_cdbg") or (name, inst.modifier("simm16")) == (
            "s_trap",
            _DEBUG_TRAP,
        ):
            yield following, context  # no debugger is attached
        elif name in ("s_call_b64", "s_setpc_b64", "s_swappc_b64", "s_add_pc_i64"):
            yield from self._jump(address, last, context, constants)
        elif name == "s_setvskip":
            mask, bit = (constants.get(inst.operands[role]) for role in ("src0", "src1"))
            outcomes = (
                {0, 1}
                if mask is None
                else {mask >> each & 1 for each in (range(32) if bit is None else [bit & 31])}
            )
            for skipping in sorted(outcomes):
                yield following, context._replace(skipping=bool(skipping))
        elif name.startswith("s_setreg"):
            if changed := self._set_register(inst, context, constants.get(inst.operands["src0"])):
                yield following, changed
            else:
                self._give_up(address, last, "chooses register banks by a value that is not known")
        elif name == "s_code_end":
            predicate = "is padding past the end of the code. End with s_endpgm."
            self.loose.append(Loose("bounds", address, last, predicate))
        elif not name.startswith(("s_endpgm", "s_trap")):
            self._give_up(address, last, "steers in a way that is not modelled")

    def _jump(self, address: int, last: Shared, context: Context, constants: Constants) -> _Exits:
        inst, calls = last.op.inst, context.calls
        following, source = address + inst.size, inst.operands.get("src0")
        value = constants.get(source) if source else None
        if inst.name == "s_call_b64":
            target = inst.branch_target - inst.address + address
        elif value is not None and inst.name == "s_add_pc_i64":
            target = following + (value ^ 1 << 63) - (1 << 63)
        elif value is not None:
            target = (value & _ADDRESS_MASK) - IMAGE
        elif calls and _pair_at(source) == calls[-1].link and constants.get(sgpr(_RESTORED)):
            target = calls[-1].returns_to
        else:
            self._give_up(address, last, "jumps to an address that only a launch can tell")
            return
        if "dst" in inst.operands:
            if len(calls) == _DEEPEST_CALL:
                self._give_up(address, last, f"makes a call that is over {_DEEPEST_CALL} deep")
                return
            constants.put(inst.operands["dst"], IMAGE + following)
            calls += (Call(inst.operands["dst"].number, following),)
        else:
            calls = calls[:-1] if calls and calls[-1].returns_to == target else calls
            # A return address, or a long branch's, is spent. It would only keep paths apart.
            if calls != context.calls or _pair_at(source) == self._just_pointed:
                constants.known &= ~last.op.reads
        if calls != context.calls:
            constants.known &= ~scalar_bits(_RESTORED)
        yield target, context._replace(calls=calls)

    def _set_register(
        self, inst: Instruction, context: Context, value: int | None
    ) -> Context | None:
        """An unknown value is taken to set the mode that asks for more waits."""
        immediate, machine = inst.modifier("simm16"), self._code.machine
        register, lowest = immediate & 63, immediate >> 6 & 31
        mask = (2 << (immediate >> 11)) - 1 << lowest
        if register == _SCHEDULE_MODE and machine.generation == 12:
            bits = EXPERT if value is None else value << lowest
            return context._replace(schedule_mode=context.schedule_mode & ~mask | bits & mask & 3)
        if register != _MODE or machine.family != "gfx1250":
            return context
        bits = REPLAY_MODE if value is None else value << lowest
        mode = context.mode & ~mask | bits & mask & REPLAY_MODE
        if value is None:
            return None if mask >> _BANKS_SHIFT & 0xFF else context._replace(mode=mode)
        # MODE has the destination's bank first. An immediate sets all banks: see `scalar.state`.
        held = (context.banks << 2 & 0xFC | context.banks >> 6) << _BANKS_SHIFT
        banks = (
            (value if "imm32" in inst.name else held) & ~mask | bits & mask
        ) >> _BANKS_SHIFT & 0xFF
        return context._replace(mode=mode, banks=banks >> 2 | (banks & 3) << 6)

    def _give_up(self, address: int, shared: Shared, reason: str) -> None:
        predicate = f"{reason}, so what follows it is unchecked. Check it with --launch."
        self.loose.append(Loose("unchecked", address, shared, predicate))


def _pair_at(operand: Operand | None) -> int:
    """The first of an operand's scalar places, or -1."""
    return operand.number if operand and operand.file is File.SGPR else -1
