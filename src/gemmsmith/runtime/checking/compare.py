"""Run two versions of a kernel on one launch, and say how the second is worse."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError

_CHUNK = 16 << 20


def compare_runs(
    before: emu.CodeObject,
    after: emu.CodeObject,
    launch: emu.Launch,
    limits: emu.Limits,
    source_lines: tuple[Callable[[int | None], int | None], Callable[[int | None], int | None]],
) -> list[emu.Finding]:
    """Findings that only `after` has, and a `mismatch` for each buffer that differs in any bit.

    `source_lines` maps each version's lines to those of the file that both came from.
    """
    first, second = deepcopy(launch), deepcopy(launch)
    old = emu.run(before, first, check=True, limits=limits)
    if not old.completed:
        reason = old.findings[-1].message if old.findings else "it stopped early"
        raise GemmsmithError(
            f"the input does not run to its end, so there is nothing to compare with: {reason} "
            "Mend the kernel or the launch first."
        )
    new = emu.run(after, second, check=True, limits=limits)
    known = {(finding.kind, source_lines[0](finding.line)) for finding in old.findings}
    findings = [replace(finding, line=source_lines[1](finding.line)) for finding in new.findings]
    worse = [each for each in findings if (each.kind, each.line) not in known or not new.completed]
    for number, (one, other) in enumerate(zip(first.args, second.args, strict=True)):
        if isinstance(one.value, emu.Buffer) and isinstance(other.value, emu.Buffer):
            offset = _first_difference(one.value, other.value) if new.completed else None
            if offset is not None:
                message = f"argument {number} differs after the passes, first at byte {offset:,}."
                worse.append(emu.Finding("mismatch", message, None, None))
    return worse


def _first_difference(one: emu.Buffer, other: emu.Buffer) -> int | None:
    for start, size in sorted({*one.extents(), *other.extents()}):
        for offset in range(start, start + size, _CHUNK):
            count = min(_CHUNK, start + size - offset)
            differing = np.flatnonzero(one.read(offset, count) != other.read(offset, count))
            if len(differing):
                return offset + int(differing[0])
    return None
