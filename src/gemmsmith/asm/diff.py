"""A unified diff of two printings of one listing, in time that grows as n log n."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from gemmsmith.asm.listing import Printed

_DERIVED = ("s_wait", "s_nop", "v_nop", "s_delay_alu", "s_clause", "s_set_vgpr_msb")


def _keys(lines: list[Printed]) -> list[tuple[str, int, int]]:
    """Lines with equal text are told apart by the last statement that passes do not derive."""
    seen: Counter[tuple[str, int]] = Counter()
    keys, order = [], -1
    for text, origin, instruction in lines:
        derived = instruction and instruction.mnemonic.startswith(_DERIVED)
        order = origin.order if origin and not derived else order
        seen[text, order] += 1
        keys.append((text, order, seen[text, order]))
    return keys


class _Matcher(SequenceMatcher[str]):
    """Keeps the longest run of lines that are still in order."""

    def __init__(self, before: list[Printed], after: list[Printed]) -> None:
        super().__init__()
        self.before, self.after = before, after

    def get_matching_blocks(self) -> list[Match]:
        places = {key: at for at, key in enumerate(_keys(self.before))}
        ends: list[int] = []
        chains: list[tuple[Match, object]] = []
        for new, key in enumerate(_keys(self.after)):
            if (old := places.get(key)) is not None:
                at = bisect_left(ends, old)
                ends[at : at + 1] = [old]
                chains[at : at + 1] = [(Match(old, new, 1), chains[at - 1] if at else None)]
        blocks = [Match(len(self.before), len(self.after), 0)]
        link: object = chains[-1] if chains else None
        while isinstance(link, tuple):
            match, link = link
            if (match.a + 1, match.b + 1) == blocks[-1][:2] and blocks[-1].size:
                blocks[-1] = match._replace(size=blocks[-1].size + 1)
            else:
                blocks.append(match)
        return blocks[::-1]


def unified_diff(before: list[Printed], after: list[Printed], name: str) -> str:
    hunks = list(_hunks(before, after))
    return "".join(f"{line}\n" for line in [f"--- {name}", f"+++ {name}", *hunks]) if hunks else ""


def _hunks(before: list[Printed], after: list[Printed]) -> Iterator[str]:
    for group in _Matcher(before, after).get_grouped_opcodes():
        (_, old, _, new, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{old + 1},{old_end - old} +{new + 1},{new_end - new} @@"
        for change, old, old_end, new, new_end in group:
            yield from (f"{' ' if change == 'equal' else '-'}{x.text}" for x in before[old:old_end])
            if change != "equal":
                yield from (f"+{line.text}" for line in after[new:new_end])
