"""Carrying a state along every path of a graph."""

import heapq
from collections.abc import Callable
from typing import TypeVar

from gemmsmith.emu.paths.graph import Block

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
