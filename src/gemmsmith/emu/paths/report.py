"""The findings of one kernel's proof."""

from collections import Counter
from dataclasses import replace

from gemmsmith.emu.core.report import MOST_OF_A_KIND, Finding, quote
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.loading.codeobject import CodeObject


class Findings:
    """Keeps the first finding of a kind at each address."""

    def __init__(self, code: CodeObject, opening: str) -> None:
        self._code, self._opening = code, opening
        self._found: dict[tuple[int, str], tuple[Instruction, str]] = {}

    def quote(self, inst: Instruction, address: int) -> str:
        """An instruction, as it stands at one of its addresses."""
        return quote(self._code, replace(inst, address=address))

    def add(self, kind: str, inst: Instruction, address: int, predicate: str) -> None:
        """Report that an instruction does `predicate`."""
        self._found.setdefault((address, kind), (inst, predicate))

    def listed(self, most: int = MOST_OF_A_KIND) -> list[Finding]:
        """In the order of the code. Past `most` of a kind, they are only counted."""
        totals, counts, found = Counter(kind for _, kind in self._found), Counter[str](), []
        for address, kind in sorted(self._found):
            counts[kind] += 1
            if counts[kind] > most:
                continue
            inst, predicate = self._found[address, kind]
            message = f"{self._opening}, {self.quote(inst, address)} {predicate}"
            if counts[kind] == most < totals[kind]:
                message += f" {totals[kind] - most:,} more instructions have this kind of finding."
            found.append(Finding(kind, message, address, self._code.line_at(address)))
        return found
