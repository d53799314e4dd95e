"""Run a kernel before and after passes on one launch, and say how the second is worse."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemmsmith import emu
from gemmsmith.asm.listing import Listing, Printed, join_lines
from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime.launches.bufferfile import is_zero
from gemmsmith.runtime.launches.file import read_launch
from gemmsmith.runtime.load import load_assembly

_CHUNK = 16 << 20


class Version(NamedTuple):
    text: str
    source_line: Callable[[int | None], int | None] = lambda line: line
    """From a line of `text` to that of the user's file."""

    @staticmethod
    def printed(lines: list[Printed]) -> "Version":
        def source_line(number: int | None) -> int | None:
            origin = lines[number - 1].origin if number and number <= len(lines) else None
            return origin.line if origin else None

        return Version(join_lines(lines), source_line)


def compare_runs(
    listing: Listing,
    before: Version,
    after: Version,
    launch: str | PathLike[str] | emu.Launch,
    limits: emu.Limits | None,
) -> list[emu.Finding]:
    """Findings that only `after` has, and a `mismatch` for each buffer that differs in any bit.

    The listing gets a warning where the launch proves less than it seems to.
    """
    limits = limits or emu.Limits()
    if not isinstance(launch, emu.Launch):
        launch = read_launch(Path(launch), limits.memory).launch
    old_code, new_code = (
        load_assembly(each.text, listing.target.name, name=listing.name) for each in (before, after)
    )
    first, second = deepcopy(launch), deepcopy(launch)
    old = emu.run(old_code, first, check=True, limits=limits)
    if not old.completed:
        reason = old.findings[-1].message if old.findings else "it stopped early"
        raise GemmsmithError(
            f"the input does not run to its end, so there is nothing to compare with: {reason} "
            "Mend the kernel or the launch first."
        )
    listing.warnings += _doubts(first, old.findings)
    new = emu.run(new_code, second, check=True, limits=limits)
    known = {(finding.kind, before.source_line(finding.line)) for finding in old.findings}
    findings = [replace(finding, line=after.source_line(finding.line)) for finding in new.findings]
    worse = [each for each in findings if (each.kind, each.line) not in known or not new.completed]
    for number, (one, other) in enumerate(zip(first.args, second.args, strict=True)):
        if isinstance(one.value, emu.Buffer) and isinstance(other.value, emu.Buffer):
            offset = _first_difference(one.value, other.value) if new.completed else None
            if offset is not None:
                message = f"argument {number} differs after the passes, first at byte {offset:,}."
                worse.append(emu.Finding("mismatch", message, None, None))
    return worse


def _doubts(finished: emu.Launch, findings: list[emu.Finding]) -> list[str]:
    doubts = []
    if findings:
        kinds = ", ".join(sorted({finding.kind for finding in findings}))
        doubts.append(
            f"the input has findings of its own on this launch ({kinds}), which --verify lets "
            "pass. See them with `gemmsmith check`."
        )
    if all(is_zero(each.value) for each in finished.args if isinstance(each.value, emu.Buffer)):
        doubts.append(
            "every buffer is all zeros after the run, so equal bits prove little. "
            'Give the launch real data with "file".'
        )
    return doubts


def _first_difference(one: emu.Buffer, other: emu.Buffer) -> int | None:
    for start, size in sorted({*one.extents(), *other.extents()}):
        for offset in range(start, start + size, _CHUNK):
            count = min(_CHUNK, start + size - offset)
            differing = np.flatnonzero(one.read(offset, count) != other.read(offset, count))
            if len(differing):
                return offset + int(differing[0])
    return None
