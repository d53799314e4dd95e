"""Instructions without their addresses, so that what is worked out for one serves all its twins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gemmsmith.emu.batch import SCALAR_PLACES, SCC, members, scalar_bits
from gemmsmith.emu.checks.counters import COUNTERS, SETTLE_REPLAYS
from gemmsmith.emu.decode import NULL, Instruction, decoder_for
from gemmsmith.emu.hazards.traits import Traits
from gemmsmith.emu.indexing import is_relative
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.op import Op, nothing
from gemmsmith.emu.program import Program
from gemmsmith.errors import GemmsmithError

SCALARS = scalar_bits(0, SCALAR_PLACES)
MOST_REMEMBERED = 150_000

places_in = lru_cache(1 << 14)(members)

# How the names start of all that may change the path, or the mode that it is taken in.
_STEERING = (
    "s_branch", "s_cbranch", "s_call", "s_setpc", "s_swappc", "s_add_pc", "s_rfe", "s_subvector",
    "s_endpgm", "s_code_end", "s_trap", "s_setreg", "s_setvskip",
)  # fmt: skip
_UNCOUNTED = ("image", "export", "interp")  # their counters are not in the tables
_WRITES_ANYWHERE = ("s_movreld", "s_movrelsd")
_LONGEST_WORDS = 5

_Tree = dict[int, Any]
"""From an instruction's first word to it, or to a tree of its further words."""


@dataclass(slots=True, eq=False)
class Shared:
    """What the checks need of an instruction, wherever it stands."""

    op: Op
    traits: Traits
    words: int
    counts: Mapping[str, int] | None  # what it lets stay on each counter, if it waits
    steers: bool
    banks: int | None  # that `s_set_vgpr_msb` chooses
    is_known: bool  # whether the tables say how it completes
    results: dict[tuple[int, ...], tuple[int, ...]] | None  # for `constants`, if it can fold it
    is_pure: bool  # it computes registers from registers, lane by lane or across them
    compile: Callable[[Instruction], Op]

    @property
    def may_change(self) -> int:
        """The registers that it writes, or all that M0 may choose from."""
        return SCALARS if self.traits.name.startswith(_WRITES_ANYWHERE) else self.op.writes

    def step(self) -> Callable[[Any], None]:
        """Few are ever executed, so their closures are not kept until one is."""
        if self.op.step is nothing:
            self.op.step = self.compile(self.op.inst).step
        return self.op.step


class _Library(dict[int, _Tree]):
    """One target's instructions, with a tree for each choice of register banks."""

    def __init__(self, program: Program) -> None:
        self.program, self.size = program, 0


_LIBRARIES: dict[tuple[str, int, bool], _Library] = {}


class Reader:
    """Reads one code object at one wave size."""

    def __init__(self, code: CodeObject, wave_size: int, stepping: str) -> None:
        self._code, self._wave_size = code, wave_size
        self._decoder = decoder_for(code.arch, wave_size)
        self._counters = COUNTERS[code.machine.generation]
        self._words = np.frombuffer(code.image, "<u4", len(code.image) // 4)
        if sum(each.size for each in _LIBRARIES.values()) > MOST_REMEMBERED:
            _LIBRARIES.clear()
        self._library = _LIBRARIES.setdefault(
            (stepping, wave_size, code.ecc), _Library(Program(code, wave_size))
        )

    def straight_line(
        self, start: int, stop: int, banks: int
    ) -> tuple[list[tuple[int, Shared]], int]:
        """Each address and instruction until `stop` or one that steers, and the banks by then."""
        words = self._words[start // 4 : stop // 4 + _LONGEST_WORDS].tolist()
        words += [-1] * _LONGEST_WORDS
        tree = self._library.setdefault(banks, {})
        found, place, end = [], 0, (stop - start) // 4
        while place < end:
            node, depth = tree.get(words[place]), 1
            while type(node) is dict:
                node = node.get(words[place + depth])
                depth += 1
            address = start + 4 * place
            shared = node or self._first_read(address, banks, tree, words[place:])
            found.append((address, shared))
            place += shared.words
            if shared.steers:
                break
            if shared.banks is not None:
                banks = shared.banks
                tree = self._library.setdefault(banks, {})
        return found, banks

    def inst_at(self, address: int, banks: int = 0) -> Instruction:
        """With its own address."""
        try:
            return self._decoder.decode(self._code.image, address, address).in_banks(banks)
        except GemmsmithError as error:
            raise GemmsmithError(f"{self._code.name}: {error}") from error

    def _first_read(self, address: int, banks: int, tree: _Tree, words: list[int]) -> Shared:
        shared = self._describe(self.inst_at(address, banks))
        # Alone, a load of scales starts with the same words as a matrix instruction that has one.
        if "ld_scale" not in shared.traits.name:
            for word in words[: shared.words - 1]:
                tree = tree.setdefault(word, {})
            tree[words[shared.words - 1]] = shared
            self._library.size += 1
        return shared

    def _describe(self, inst: Instruction) -> Shared:
        traits, op = Traits(inst, self._wave_size), None
        # One's step depends on the code that follows, and the other's registers on M0.
        # A matrix instruction is slow to compile, and names all that it touches.
        if inst.name != "s_setvskip" and not is_relative(inst) and not traits.is_matrix:
            with suppress(GemmsmithError):
                op = self._library.program.compile(inst)
        is_pure = op is not None and _is_pure(op, traits)
        folds = is_pure and traits.unit == "salu" and not inst.name.endswith(("_f16", "_f32"))
        folds &= not inst.name.startswith("s_cvt")
        op = op or self._from_operands(traits)
        op.step = nothing
        banks = inst.modifier("simm16") & 0xFF if inst.name == "s_set_vgpr_msb" else None
        steers, is_known = inst.name.startswith(_STEERING), inst.encoding not in _UNCOUNTED
        counts = self._counts(inst) if traits.unit == "salu" else None
        results: dict[tuple[int, ...], tuple[int, ...]] | None = {} if folds else None
        words = inst.size // 4
        return Shared(
            op,
            traits,
            words,
            counts,
            steers,
            banks,
            is_known,
            results,
            is_pure,
            self._library.program.compile,
        )

    def _from_operands(self, t: Traits) -> Op:
        """An instruction that the emulator cannot execute still names its registers."""
        op = Op(t.inst, self._code.machine, self._wave_size, self._code.ecc)
        op.reads, op.writes = t.reads, t.writes | scalar_bits(SCC) * (t.unit == "salu")
        op.touches = op.reads | op.writes
        if t.unit == "smem" or t.inst.modifier("gds") or t.name.startswith("s_sendmsg_rtn"):
            op.queue = "scalar"
            op.writes = t.writes
        elif t.unit == "ds":
            op.queue = "lds"
        elif t.unit == "vmem" and t.reads:
            op.queue = "load" if t.writes or "_load_" in t.name else "store"
        return op

    def _counts(self, inst: Instruction) -> Mapping[str, int] | None:
        if inst.name == "s_wait_idle":
            return {queue.counter: 0 for queue in self._counters.queues.values()}
        if inst.name in self._counters.waits:
            register = inst.operands.get("src0")  # adds to the count, so nothing is known
            return None if register and register.number != NULL else self._counters.counts(inst)
        is_settling = self._code.machine.family == "gfx1250" and inst.name.startswith(
            SETTLE_REPLAYS
        )
        return {"xcnt": 0} if is_settling else None


def _is_pure(op: Op, t: Traits) -> bool:
    is_arithmetic = t.unit in ("salu", "valu") and not t.is_matrix and op.pure and op.writes != 0
    return is_arithmetic and not t.name.startswith(("s_get", "s_sendmsg", *_STEERING))
