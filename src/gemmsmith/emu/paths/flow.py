"""Carrying a state along every path of a graph."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gemmsmith.emu.paths.conditions import Conditions
from gemmsmith.emu.paths.graph import Block

MOST_CASES = 8

State = TypeVar("State")


def flow(
    entry: Block,
    start: State,
    through: Callable[[Block, State], State],
    merge: Callable[[Block, State, State], State | None],
) -> dict[Block, State]:
    """The state on entry to each block, once going round the loops adds nothing to any.

    `merge` gives a state with the risks of both, or None if the second brings none that is new.
    Neither function may change the states that it is given.
    """
    states, waiting, queued = {entry: start}, [entry], {entry}
    while waiting:
        block = heapq.heappop(waiting)
        queued.remove(block)
        after = through(block, states[block])
        for each in block.successors:
            state = merge(each, states[each], after) if each in states else after
            if state is not None:
                states[each] = state
                if each not in queued:
                    queued.add(each)
                    heapq.heappush(waiting, each)
    return states


@dataclass(eq=False)
class _Case(Generic[State]):
    """Some of the paths into a block."""

    conditions: Conditions
    state: State
    after: State | None = None  # at the block's end, where that has been worked out
    has_left: bool = False


def flow_by_cases(
    entry: Block,
    start: State,
    through: Callable[[Block, State], State],
    merge: Callable[[State, State], State | None],
) -> None:
    """The same, but along only the paths whose branches do not contradict each other.

    Paths stay apart for as long as their states differ, up to `MOST_CASES` at a block. This is the
    property simulation of Das, Lerner and Seigle's ESP.
    """
    cases, waiting = {entry: [_Case(Conditions(), start)]}, [entry]
    while waiting:
        block = heapq.heappop(waiting)
        for case in [each for each in cases[block] if not each.has_left]:
            if case.after is None:
                case.after = through(block, case.state)
            case.has_left, after = True, case.after
            for each, conditions in list(case.conditions.leaving(block)):
                known = cases.setdefault(each, [])
                if _admit(known, _Case(conditions, after), merge) and each not in waiting:
                    heapq.heappush(waiting, each)


def _admit(
    cases: list[_Case[State]], new: _Case[State], merge: Callable[[State, State], State | None]
) -> bool:
    """Add a case, or widen the one most like it. False if it brings nothing new."""
    like = None
    for case in cases:
        state, conditions = merge(case.state, new.state), case.conditions.widened(new.conditions)
        if state is None and conditions is None:
            return False
        same_state = state is None and merge(new.state, case.state) is None
        if same_state or (conditions is None and new.conditions.widened(case.conditions) is None):
            like = like or case
    if like is None and len(cases) < MOST_CASES:
        cases.append(new)
        return True
    like = like or cases[-1]
    like.conditions = like.conditions.widened(new.conditions) or like.conditions
    if (state := merge(like.state, new.state)) is not None:
        like.state, like.after = state, None
    like.has_left = False
    return True
