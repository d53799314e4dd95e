"""What the iteration that a path has just finished was for: waiting, or work like the last."""

import numpy as np

from gemmsmith.emu.decode import MATRIX_NAMES
from gemmsmith.timing import leap, probe
from gemmsmith.timing.path import Arrival, Path


def only_polls(path: Path, last: Arrival) -> bool:
    """Whether the iteration did nothing but look at a word of memory and branch on it."""
    latest = next(reversed(path.touches.values()), None)
    if latest is None or not latest.performed:
        return False
    iteration = path.ops[last.position :]
    reached = range(last.position, len(path.ops))
    touches = [path.touches[position] for position in reached if position in path.touches]
    if not touches or sum(bool(op.steers and op.queue) for op in iteration) != len(touches):
        return False
    if not all(each.performed and probe.names_one_word(each.lanes) for each in touches):
        return False
    if any(each.action == "store" for each in touches):
        return False
    if any(op.inst.name.startswith((*MATRIX_NAMES, "s_barrier")) for op in iteration):
        return False
    control = leap.control_of(path, last.position)
    return bool(control and control.loads and _rereads(path, control.loads, len(iteration)))


def steady_control(path: Path, earlier: Arrival, last: Arrival) -> leap.Control | None:
    """What decides the iteration's branches, if it repeats the last whatever any flag says."""
    length = len(path.ops) - last.position
    if path.ops[earlier.position : last.position] != path.ops[last.position :]:
        return None
    control = leap.control_of(path, last.position)
    if control is None or not _rereads(path, control.loads, length):
        return None
    if any(path.ops[at].coherent or path.touches[at].action != "load" for at in control.loads):
        return None
    return control


def looks_at_a_flag(path: Path, last: Arrival) -> bool:
    """Whether an iteration that multiplies nothing read the same flag as the one before."""
    iteration = range(last.position, len(path.ops))
    if any(path.ops[at].inst.name.startswith(MATRIX_NAMES) for at in iteration):
        return False
    flags = [at for at in iteration if at in path.touches and path.ops[at].coherent]
    flags = [at for at in flags if path.touches[at].performed and path.ops[at].writes]
    return bool(flags) and _rereads(path, flags, len(iteration))


def _rereads(path: Path, positions: list[int], length: int) -> bool:
    """Whether these accesses went where they had gone an iteration earlier."""
    for position in positions:
        now, before = path.touches[position], path.touches.get(position - length)
        if before is None or path.ops[position] is not path.ops[position - length]:
            return False
        if (before.firsts[np.searchsorted(before.waves, now.waves)] != now.firsts).any():
            return False
    return True
