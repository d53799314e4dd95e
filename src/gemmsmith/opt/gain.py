"""Whether passes made each part of a kernel faster, by the timing model.

The parts are the heaviest inner loops, and all other code as one. Workgroups that share a compute
unit fall in and out of step, so any change to a kernel with a loop moves its time a few percent
either way. One that gains less than that is a gamble, and is not kept.
"""

from enum import Enum
from statistics import fmean
from typing import NamedTuple

from gemmsmith.ir.flow import Graph, Loop
from gemmsmith.ir.program import Block, Program
from gemmsmith.isa.units import Unit, unit_of
from gemmsmith.opt.loop_cycles import extreme_cycles, lifted_line, lifted_loop
from gemmsmith.passes.analysis.census import inner_loops, occupancy

LEAST_GAIN = 0.02
"""Of a part's cycles, as a mean over the extremes."""
LEAST_SHED = 0.05
"""Of a loop's instructions, which is a gain even where the model hides them behind others."""
NOISE = 0.02
"""Among other workgroups, a loss of no more than this is not told from chance."""
MOST_TIMED_LOOPS = 4
LONGEST_TIMED_REST = 10_000


class Verdict(Enum):
    UNKNOWN = "unchanged, or beyond the model"
    FASTER = "faster"
    SLOWER = "slower"
    NO_FASTER = "no faster"


class Part(NamedTuple):
    name: str
    blocks: set[int]
    """By their place before passes."""
    ends: tuple[Block, Block] | None
    """Of a loop. Passes may add blocks, which moves its place."""
    lifted: str | None
    size: int


class Baseline:
    """A kernel's parts before any pass."""

    def __init__(self, program: Program, span: set[int]) -> None:
        self.program, self.occupancy = program, occupancy(program)
        graph, blocks = Graph(program), program.blocks
        rest = set(span)
        self.loops: list[Part] = []
        for number, loop in enumerate(inner_loops(graph)):
            inside = set(range(loop.first, loop.last + 1))
            if inside & span and inside & span <= rest and len(self.loops) < MOST_TIMED_LOOPS:
                first, last = blocks[loop.first], blocks[loop.last]
                name = f"the loop at {first.label}" if number else "the main loop"
                size = _size(self._blocks(loop))
                self.loops.append(Part(name, inside, (first, last), lifted_loop(graph, loop), size))
                rest -= inside
        self._others = {block for at, block in enumerate(blocks) if at not in rest}
        own = self._rest()
        is_short = sum(len(block.instructions) for block in own) <= LONGEST_TIMED_REST
        lifted = lifted_line(program, own) if is_short else None
        self.rest = Part("the code", rest, None, lifted, _size(own))

    def losses(self, blocks: set[int], *, is_rebuilt: bool) -> list[tuple[Part, Verdict]]:
        """The parts among `blocks` whose changes should not stand, once passes have run.

        A main loop that `is_rebuilt` has been judged already, and is worth the code around it.
        """
        loops = self.loops[is_rebuilt:]
        found = [(each, self._of_loop(each)) for each in loops if each.blocks & blocks]
        if self.rest.blocks & blocks and not is_rebuilt:
            found.append((self.rest, self._of_rest(Verdict.FASTER in (x for _, x in found))))
        return [each for each in found if each[1] in (Verdict.SLOWER, Verdict.NO_FASTER)]

    def is_reordered(self, part: Part) -> bool:
        """Whether it is a loop whose instructions have changed places."""
        blocks = self._blocks(self._loop(part)) if part.ends else []
        orders = [x.origin.order for each in blocks for x in each.instructions if x.origin]
        return orders != sorted(orders)

    def _loop(self, part: Part) -> Loop:
        return Loop(*map(self.program.blocks.index, part.ends or ()))

    def _blocks(self, loop: Loop) -> list[Block]:
        return self.program.blocks[loop.first : loop.last + 1]

    def _of_loop(self, part: Part) -> Verdict:
        loop = self._loop(part)
        if not (ratios := self._ratios(part, lifted_loop(Graph(self.program), loop))):
            return Verdict.UNKNOWN
        size = _size(self._blocks(loop))
        is_leaner = size <= (1 - LEAST_SHED) * part.size or self._fits_more()
        return _verdict(ratios, 0 if is_leaner else LEAST_GAIN)

    def _of_rest(self, has_faster_loop: bool) -> Verdict:
        is_gamble = self.loops and not has_faster_loop and not self._fits_more()
        if is_gamble and self.rest.lifted is None:
            return Verdict.NO_FASTER
        lifted = self.rest.lifted and lifted_line(self.program, self._rest())
        if not (ratios := self._ratios(self.rest, lifted)):
            return Verdict.UNKNOWN
        if has_faster_loop:  # Other workgroups are then in their loops, and not in this code.
            return _verdict(ratios[:2], 0)
        return _verdict(ratios, LEAST_GAIN if is_gamble else 0)

    def _fits_more(self) -> bool:
        return occupancy(self.program) > self.occupancy

    def _ratios(self, part: Part, lifted: str | None) -> list[float]:
        """Cycles after over cycles before, at each extreme."""
        if part.lifted is None or lifted is None or lifted == part.lifted:
            return []
        arch = self.program.target.name
        old = extreme_cycles(part.lifted, arch, self.occupancy)
        new = extreme_cycles(lifted, arch, occupancy(self.program))
        return [b / a for a, b in zip(old, new, strict=True)] if old and new else []

    def _rest(self) -> list[Block]:
        return [block for block in self.program.blocks if block not in self._others]


def _verdict(ratios: list[float], least_gain: float) -> Verdict:
    alone, among_others = ratios[:2], ratios[2:]
    if max(alone) > 1 or max(among_others, default=1) > 1 + NOISE:
        return Verdict.SLOWER
    return Verdict.FASTER if fmean(ratios) <= 1 - least_gain else Verdict.NO_FASTER


def _size(blocks: list[Block]) -> int:
    """Matrix instructions are the work itself, and fewer waits are no gain in themselves."""
    units = (unit_of(each.mnemonic) for block in blocks for each in block.instructions)
    return sum(unit not in (Unit.MATRIX, Unit.WAIT) for unit in units)
