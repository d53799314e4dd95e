"""Give every virtual register a place. Nothing spills: code that does not fit is refused.

Assumes that control flow is structured: a loop is a backward branch, entered at its top, and a
value carried around a loop is first mentioned before it, or is listed as `carried`. A value then
lives from its first mention to its last, widened to every loop that it crosses into or out of.

The values alive where pressure peaks are packed first, widest first, which leaves no holes.
The others take the next free place in turn, so a register is reused as late as possible and
needs no wait or no-op for the instruction that last read it. If that order does not fit, plain
first fit gets a turn, which wastes nothing on single registers.
"""

from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Container
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Label, Program
from gemmsmith.ir.registers import BANK_SIZE, File, Reg, Symbol, Virtual

_FILE_NAMES = {File.SGPR: "scalar", File.VGPR: "vector", File.AGPR: "accumulator"}
_ANYWHERE = (1 << 4096) - 1
_HOPELESS = 2048
"""So many live registers are refused unplaced, which keeps every place within `_ANYWHERE`."""


Carried = Container[tuple[Virtual, str]]
"""Values, each with the label of a loop."""


class OutOfRegistersError(GemmsmithError):
    def __init__(self, file: File, need: int, limit: int) -> None:
        super().__init__(
            f"the kernel needs {need} {_FILE_NAMES[file]} registers and the limit is {limit}."
        )
        self.file, self.need, self.limit = file, need, limit


class Span(NamedTuple):
    first: int
    last: int
    value: Virtual


def allocate(program: Program, limits: dict[File, int], carried: Carried = ()) -> None:
    """Rewrite `program` in physical registers, at most `limits[file]` of each file."""
    spans = live_spans(program, carried)
    places: dict[Virtual, int] = {}
    for file in File:
        if in_file := [span for span in spans if span.value.file is file]:
            placed = _place(in_file, limits[file])
            if _need(placed) > limits[file]:
                placed = min(placed, _first_fit(in_file, limits[file]), key=_need)
            if _need(placed) > limits[file]:
                raise OutOfRegistersError(file, _need(placed), limits[file])
            places |= placed
    _rewrite(program, places)


def live_spans(program: Program, carried: Carried = ()) -> list[Span]:
    first: dict[Virtual, int] = {}
    last: dict[Virtual, int] = {}
    labels: dict[str | None, int] = {}
    loops: list[tuple[int, int, str]] = []
    time = 0
    for block in program.blocks:
        labels[block.label] = time
        for instruction in block.instructions:
            for operand in instruction.operands:
                if type(operand) is Reg:
                    if value := operand.virtual:
                        if value not in last:
                            first[value] = time if value.fixed is None else -1
                        last[value] = time
                elif type(operand) is Label and operand.name in labels:
                    loops.append((labels[operand.name], time, operand.name))
            time += 1
    spans = []
    for value, start in first.items():
        end = last[value]
        for top, bottom, label in loops:
            crosses = start < top or end > bottom or (value, label) in carried
            if crosses and start <= bottom and end >= top:
                start, end = min(start, top), max(end, bottom)
        spans.append(Span(start, end, value))
    return sorted(spans, key=lambda span: span.first)


def _need(places: dict[Virtual, int]) -> int:
    return max((start + value.size for value, start in places.items()), default=0)


def _first_fit(spans: list[Span], limit: int) -> dict[Virtual, int]:
    places = _pack([span for span in spans if _is_constrained(span.value)], limit)
    _scan(spans, places, room=0)
    return places


def _is_constrained(value: Virtual) -> bool:
    return value.fixed is not None or value.bank is not None or value.size > 16


def _place(spans: list[Span], limit: int) -> dict[Virtual, int]:
    change = [0] * (max(span.last for span in spans) + 3)
    for first, last, value in spans:
        change[first + 1] += value.size
        change[last + 2] -= value.size
    pressure = list(accumulate(change))
    if max(pressure) > _HOPELESS:
        raise OutOfRegistersError(spans[0].value.file, max(pressure), limit)
    peak = pressure.index(max(pressure)) - 1

    def goes_first(span: Span) -> bool:
        return _is_constrained(span.value) or span.first <= peak <= span.last

    places = _pack([span for span in spans if goes_first(span)], limit)
    # Staying in one bank saves switches.
    _scan(spans, places, room=min(_need(places), BANK_SIZE))
    return places


def _pack(spans: list[Span], limit: int) -> dict[Virtual, int]:
    places: dict[Virtual, int] = {}
    taken: list[tuple[int, int, int]] = []
    banked = limit > BANK_SIZE and sum(span.value.size for span in spans) > BANK_SIZE

    def urgency(span: Span) -> tuple[bool, bool, int, int]:
        value = span.value
        return value.fixed is None, value.bank is None, -value.size, span.first - span.last

    for first, last, value in sorted(spans, key=urgency):
        busy = 0
        for other_first, other_last, mask in taken:
            if other_first <= last and first <= other_last:
                busy |= mask
        if value.fixed is not None:
            start = value.fixed
        else:
            starts = _starts(busy, value)
            if banked:
                starts = _in_fewest_banks(starts, value.size, limit) or starts
            start = _lowest(starts)
        places[value] = start
        taken.append((first, last, _mask(start, value.size)))
    return places


def _scan(spans: list[Span], places: dict[Virtual, int], room: int) -> None:
    """Place the other values in order of time. Small ones go round the first `room` registers."""
    packed = [span for span in spans if span.value in places]
    packed_firsts = [span.first for span in packed]
    ending: list[tuple[int, int]] = []
    active = cursor = 0
    for first, last, value in spans:
        while ending and ending[0][0] < first:
            active &= ~heappop(ending)[1]
        if value not in places:
            busy = active
            for coming in packed[bisect_left(packed_firsts, first) : bisect(packed_firsts, last)]:
                busy |= _mask(places[coming.value], coming.value.size)
            starts = _starts(busy, value)
            ahead = starts & _mask(cursor, max(0, room - value.size + 1 - cursor))
            places[value] = _lowest(ahead if ahead and value.size <= 4 else starts)
            cursor = places[value] + value.size
        mask = _mask(places[value], value.size)
        active |= mask
        heappush(ending, (last, mask))


def _mask(start: int, size: int) -> int:
    return (1 << size) - 1 << start


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


_MULTIPLES = {align: _ANYWHERE // ((1 << align) - 1) for align in (1, 2, 4, 8, 16)}


def _starts(busy: int, value: Virtual) -> int:
    """A bit for each register at which `value` could begin."""
    free, run = _ANYWHERE ^ busy, 1
    while run < value.size:
        step = min(run, value.size - run)
        free &= free >> step
        run += step
    free &= _MULTIPLES[value.align]
    if value.bank is not None:
        return free & _mask(value.bank * BANK_SIZE, BANK_SIZE - value.size + 1) or free
    return free


def _in_fewest_banks(starts: int, size: int, limit: int) -> int:
    slack = -size % BANK_SIZE
    tidy = sum(_mask(bank, slack + 1) for bank in range(0, limit, BANK_SIZE))
    return starts & tidy & _mask(0, max(0, limit - size + 1))


def _rewrite(program: Program, places: dict[Virtual, int]) -> None:
    symbols: dict[tuple[Virtual, str], Symbol] = {}
    times_used: Counter[str] = Counter()
    physical: dict[Reg, Reg] = {}

    def place(reg: Reg, value: Virtual) -> Reg:
        # Before allocation a symbol names part of a value, and counts from its start.
        name, offset = reg.symbol or (value.name, 0)
        if name and (value, name) not in symbols:
            text = f"{value.file}_{name}"
            times_used[text] += 1
            unique = text if times_used[text] == 1 else f"{text}_{times_used[text]}"
            symbols[value, name] = Symbol(unique, places[value] + offset)
        symbol = symbols[value, name] if name else None
        # Past the generated constructor, which takes twice as long.
        return tuple.__new__(Reg, (reg[0], places[value] + reg[1], reg[2], None, symbol, reg[5]))

    partners = [each.partner for each in program.instructions() if each.partner]
    for instruction in (*program.instructions(), *partners):
        operands = []
        for operand in instruction.operands:
            if type(operand) is Reg and operand.virtual:
                operand = physical.get(operand) or physical.setdefault(
                    operand, place(operand, operand.virtual)
                )
            operands.append(operand)
        instruction.operands = tuple(operands)
    program.symbols += sorted(symbols.values(), key=lambda symbol: (symbol.name[0], symbol.value))
