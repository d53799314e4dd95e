"""The `hazard` check on every path."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.hazards.windows import Found, Watcher
from gemmsmith.emu.paths.flow import flow
from gemmsmith.emu.paths.graph import Block, Graph
from gemmsmith.emu.paths.report import Findings


def check_hazards(graph: Graph, watcher: Watcher[Any], findings: Findings) -> None:
    """Report each hazard that the watcher meets on some path."""
    met: dict[int, tuple[Block, int, Instruction, str]] = {}
    seen: defaultdict[Block, set[Any]] = defaultdict(set)

    def through(block: Block, state: Any) -> Any:
        step, found = watcher.step, Found()
        for place, (address, shared) in enumerate(block.steps):
            state = step(state, shared.traits, found)
            if found:
                met.setdefault(address, (block, place, *found[0]))
                found.clear()
        return state

    def merge(block: Block, a: Any, b: Any) -> Any:
        # Some watchers name the latest instruction of either path, and so never come to rest.
        seen[block].add(a)
        both = watcher.merge(a, b)
        return None if both in seen[block] else both

    flow(graph.blocks[0], watcher.start, through, merge)
    predecessors = graph.predecessors() if met else {}
    for address, (block, place, earlier, message) in met.items():
        after = findings.quote(earlier, _nearest(earlier, block, place, predecessors))
        inst = block.steps[place][1].op.inst
        findings.add("hazard", inst, address, f"follows {after}: {message.rstrip('.')}.")


def _nearest(
    inst: Instruction, block: Block, place: int, predecessors: dict[Block, list[Block]]
) -> int:
    """The address of an instruction's closest twin on the way to a place in a block."""
    waiting, visited = deque([(block, place)]), set[Block]()
    while True:
        block, place = waiting.popleft()
        for address, shared in reversed(block.steps[:place]):
            if shared.op.inst is inst:
                return address
        waiting += [(each, len(each.steps)) for each in predecessors[block] if each not in visited]
        visited.update(predecessors[block])
