"""What the branches that a path has taken say about its scalar registers.

Hand-written code tests one value twice: it loads only if a count is not 1, and later waits only if
that count is not 1. The graph then has a path that loads and does not wait, but no wave takes it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gemmsmith.emu.batch import SCC, scalar_bits
from gemmsmith.emu.decode import File, Instruction, Operand
from gemmsmith.emu.paths.constants import Constants
from gemmsmith.emu.paths.graph import Block
from gemmsmith.emu.site import sgpr

Values = tuple[tuple[int, int], ...]
"""Ascending runs of unsigned words, each from its first to past its last."""
Subject = tuple[int, int, bool]
"""One place twice, for its value; or two, for their order (0 less, 1 equal) and if it is signed."""

_COMPARE = re.compile(r"s_cmpk?_(eq|lg|lt|le|gt|ge)_([iu])32")
_END, _SIGN = 1 << 32, 1 << 31
_ANY: Values = ((0, _END),)
_ORDERS: Values = ((0, 3),)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Conditions:
    """Never changed once a block has been given it."""

    def __init__(self) -> None:
        self._constants = Constants()
        self._values: dict[Subject, Values] = {}
        self._scc: tuple[Subject, Values] | None = None  # the values for which it is set

    def leaving(self, block: Block) -> Iterator[tuple[Block, Conditions]]:
        """Each successor that such a path may go on to, and what is known there."""
        after = self._copy() if block.scalar_steps else self
        for _, shared in block.scalar_steps:
            if after._values or after._scc:
                after._forget(shared.may_change)
            if shared.op.inst.encoding in ("sopc", "sopk"):
                after._scc = after._comparison(shared.op.inst) or after._scc
            after._constants.execute(shared)
        name = block.steps[-1][1].traits.name
        for each in block.successors:
            taken = block.takes_branch_to(each)
            if taken is None or "scc" not in name:
                yield each, after
            elif narrowed := after._given(taken == name.endswith("1")):
                yield each, narrowed

    def widened(self, other: Conditions) -> Conditions | None:
        """What holds for both, or None if this already does."""
        both = self._copy()
        has_changed = both._constants.meet(other._constants)
        both._scc = self._scc if self._scc == other._scc else None
        both._values = {}
        for subject in self._values.keys() | other._values.keys():
            values = _without(_ANY, _without(_without(_ANY, self._of(subject)), other._of(subject)))
            if values not in (_ANY, _ORDERS if subject[0] != subject[1] else _ANY):
                both._values[subject] = values
        has_changed |= both._scc != self._scc
        has_changed |= any(both._of(subject) != self._of(subject) for subject in self._values)
        return both if has_changed else None

    def _copy(self) -> Conditions:
        other = Conditions()
        other._constants, other._values = self._constants.copy(), dict(self._values)
        other._scc = self._scc
        return other

    def _of(self, subject: Subject) -> Values:
        if subject[0] != subject[1]:
            return self._values.get(subject, _ORDERS)
        value = self._constants.get(sgpr(subject[0]))
        return self._values.get(subject, _ANY) if value is None else ((value, value + 1),)

    def _forget(self, places: int) -> None:
        for subject in [
            each for each in self._values if (places >> each[0] | places >> each[1]) & 1
        ]:
            del self._values[subject]
        if self._scc and places & (_places(self._scc[0]) | scalar_bits(SCC)):
            self._scc = None

    def _comparison(self, inst: Instruction) -> tuple[Subject, Values] | None:
        match = _COMPARE.fullmatch(inst.name)
        if not match:
            return None
        relation, signed = match[1], match[2] == "i"
        a, b = inst.operands["src0"], inst.operands.get("src1")
        if b is None:
            sign = 0x8000 * signed
            b = Operand(File.CONSTANT, 0, value=((inst.modifier("simm16") ^ sign) - sign) % _END)
        if self._constants.get(a) is not None or (
            self._constants.get(b) is None and a.number > b.number
        ):
            a, b, relation = b, a, _MIRRORED.get(relation, relation)
        if a.file is not File.SGPR:
            return None
        if (limit := self._constants.get(b)) is not None:
            return (a.number, a.number, False), _satisfying(relation, limit % _END, signed)
        if b.file is not File.SGPR or a.number == b.number:
            return None
        return (a.number, b.number, signed), _satisfying(relation, 1, False)

    def _given(self, scc: bool) -> Conditions | None:
        if self._constants.get(sgpr(SCC)) not in (None, scc):
            return None
        narrowed = self._copy()
        narrowed._constants.put(sgpr(SCC), scc)
        if self._scc:
            subject, if_set = self._scc
            values = _without(self._of(subject), _without(_ANY, if_set) if scc else if_set)
            if not values:
                return None
            narrowed._values[subject] = values
        return narrowed


def _places(subject: Subject) -> int:
    return 1 << subject[0] | 1 << subject[1]


def _satisfying(relation: str, limit: int, signed: bool) -> Values:
    """The words that stand in a relation to `limit`."""
    equal = ((limit, limit + 1),)
    less: Values = ((0, limit),)
    if signed:
        less = ((_SIGN, limit),) if limit >= _SIGN else ((0, limit), (_SIGN, _END))
    at_least = _without(_ANY, less)
    wanted = {"eq": equal, "ge": at_least, "gt": _without(at_least, equal)}
    opposite = {"lg": "eq", "lt": "ge", "le": "gt"}.get(relation)
    return _without(_ANY, wanted[opposite]) if opposite else wanted[relation]


def _without(values: Values, others: Values) -> Values:
    for start, stop in others:
        if start < stop:
            parts = (part for a, b in values for part in ((a, min(b, start)), (max(a, stop), b)))
            values = tuple((a, b) for a, b in parts if a < b)
    return values
