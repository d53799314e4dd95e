"""Drop copies of scalar registers, by giving the copy and its original one place.

The language copies whenever it makes a variable or takes a snapshot of one. A wave's first load
waits for every such instruction before it. Works on virtual registers, and assumes the structured
control flow that `allocate` does.
"""

from collections import defaultdict
from collections.abc import Iterable

from gemmsmith.ir.effects import effects
from gemmsmith.ir.program import Instruction, Label, Program
from gemmsmith.ir.registers import File, Reg, Symbol, Virtual

_REACH = 16
"""Instructions by which a wider value may begin sooner, to have a part of it computed in place."""


def merge_copies(program: Program, carried: Iterable[tuple[Virtual, str]]) -> None:
    """Values that are `carried` around a loop are left as they are."""
    merging = _Merging(program, {value for value, _ in carried})
    for time, instruction in enumerate(merging.code):
        if instruction.mnemonic == "s_mov_b32":
            merging.merge(time)
    for block in program.blocks:
        block.instructions = [each for each in block.instructions if each not in merging.dropped]


class _Merging:
    def __init__(self, program: Program, carried: set[Virtual]) -> None:
        self.target, self.carried = program.target, carried
        self.code: list[Instruction] = []
        self.dropped: set[Instruction] = set()
        self.mentions: dict[Virtual, list[int]] = defaultdict(list)
        self.loops: list[tuple[int, int]] = []
        labels: dict[str | None, int] = {}
        scalar = File.SGPR
        for block in program.blocks:
            labels[block.label] = len(self.code)
            for time, instruction in enumerate(block.instructions, len(self.code)):
                for operand in instruction.operands:
                    if type(operand) is Reg:
                        if operand.file is scalar and operand.virtual:
                            self.mentions[operand.virtual].append(time)
                    elif type(operand) is Label and operand.name in labels:
                        self.loops.append((labels[operand.name], time))
            self.code += block.instructions

    def merge(self, time: int) -> None:
        """If a copy of a whole value begins here, and is the first that its result is mentioned."""
        into, source = self.code[time].operands
        if type(into) is not Reg or type(source) is not Reg:
            return
        new, old = into.virtual, source.virtual
        if not new or not old or new is old or {new, old} & self.carried:
            return
        run = range(time, time + old.size)
        if self.mentions[new][0] != time or not self._copies(run, into, old):
            return
        begins = self.mentions[old][0] if old.fixed is None else -1
        ends = self.mentions[old][-1] == run[-1]
        ends &= not any(begins < top <= time <= bottom for top, bottom in self.loops)
        if new.size == old.size and (ends or self._stay_equal(new, old, run)):
            if old.fixed is None or old.fixed % new.align == 0:
                old.align = max(old.align, new.align)
                self._rename(new, old, 0, run)
        elif ends and begins >= max(time - _REACH, 0) and into.start % old.align == 0:
            self._rename(old, new, into.start, run)

    def _copies(self, run: range, into: Reg, old: Virtual) -> bool:
        return run[-1] < len(self.code) and all(
            self.code[time].mnemonic == "s_mov_b32"
            and [each[1:4] if type(each) is Reg else None for each in self.code[time].operands]
            == [(into.start + word, 1, into.virtual), (word, 1, old)]
            for word, time in enumerate(run)
        )

    def _stay_equal(self, new: Virtual, old: Virtual, run: range) -> bool:
        """Whether neither is written for as long as the copy is in use."""
        last = self.mentions[new][-1]
        last = max([last, *(bottom for top, bottom in self.loops if run[0] < top <= last)])
        return not any(
            written.virtual is value
            for value in (new, old)
            for time in self.mentions[value]
            if run[-1] < time <= last
            for written in effects(self.code[time], self.target).writes
        )

    def _rename(self, gone: Virtual, kept: Virtual, offset: int, run: range) -> None:
        def renamed(reg: Reg) -> Reg:
            name, place = reg.symbol or (gone.name, 0)
            symbol = Symbol(name, place + offset) if name else None
            return reg._replace(start=reg.start + offset, virtual=kept, symbol=symbol)

        times = self.mentions.pop(gone)
        for instruction in {self.code[time] for time in times}:
            instruction.operands = tuple(
                renamed(each) if type(each) is Reg and each.virtual is gone else each
                for each in instruction.operands
            )
        self.mentions[kept] = sorted(self.mentions[kept] + times)
        self.dropped.update(self.code[time] for time in run)
