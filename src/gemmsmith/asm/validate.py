"""Ask LLVM what is wrong with a listing, in terms of the file that it was parsed from."""

import re

from gemmsmith.asm import llvm
from gemmsmith.asm.functions import NOT_OF_TARGET
from gemmsmith.asm.listing import Listing, Printed, join_lines
from gemmsmith.asm.syntax import Writer
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Instruction, Label
from gemmsmith.isa.targets import Generation

MOST_LINES_IN_REACH = 6_000
"""A branch spans 128 KiB and no instruction passes 20 bytes, so less code has none too far."""

_TOO_FAR = "branch size exceeds"
# A part of a kernel is valid input, and so is a branch that `opt` is about to lengthen.
_TOLERATED = re.compile(r"undefined (label|temporary)|expected relocatable", re.IGNORECASE)
_SMALL_ALIGNMENT = re.compile(r"\s*\.p2align[wl]?\s+[0-8]\s*($|[,;/])")
_TAKES_NO_ROOM = re.compile(r"\s*($|[;#/]|\.(set|equ|loc)\s|[\w.$]+\s*[:=])")


def validate(listing: Listing, lines: list[Printed], *, lenient: bool = False) -> list[Instruction]:
    """Refuse the first error, or if `lenient` warn of each. Returns the branches out of reach."""
    target = listing.target
    wave64 = target.wave_size == 64 and target.generation > Generation.GFX9
    too_far = []
    asked = _with_banked_numbers(listing, lines) if listing.unbanked else lines
    text = _without_repeats(listing, asked) if len(lines) > MOST_LINES_IN_REACH else None
    found = llvm.diagnose(
        text or join_lines(asked), listing.target_id, wave64=wave64, name=listing.name
    )
    for number, column, message in found:
        text, origin, instruction = lines[min(number, len(lines)) - 1]
        if instruction and _TOO_FAR in message:
            too_far.append(instruction)
        elif _TOLERATED.search(message):
            continue
        elif not number:
            raise GemmsmithError(f"{listing.name}: LLVM cannot assemble it: {message}")
        else:
            place = f"{listing.name}:{origin.line}:{column}" if origin else listing.name
            if instruction and instruction.doubt == NOT_OF_TARGET:
                message = f"{target.name} has no instruction {instruction.mnemonic}"
            if not lenient:
                raise GemmsmithError(f"{place}: {message}\n    {text.strip()[:200]}")
            listing.warnings.append(
                f"{place}: {message.rstrip('.')}. The test's line is kept as written."
            )
    return too_far


def _with_banked_numbers(listing: Listing, lines: list[Printed]) -> list[Printed]:
    write = Writer().instruction
    return [
        line._replace(text=write(line.instruction))
        if line.instruction and line.instruction in listing.unbanked
        else line
        for line in lines
    ]


def _without_repeats(listing: Listing, lines: list[Printed]) -> str:
    """The text, with an instruction blanked where LLVM has judged the same already.

    Those stay that lie between a label and a branch which may not reach it.
    """
    texts = [line[0] for line in lines]
    seen: set[str] = set()
    values: dict[str, int | None] = {}
    changes = {note.origin.order: note.sets for note in listing.notes if note.sets}
    labels = {block.origin: block.label for program in listing.programs for block in program.blocks}
    places: dict[str | None, int] = {}
    branches: list[tuple[int, str]] = []
    weight = 0
    weights: dict[int, int] = {}
    for at, (text, origin, instruction) in enumerate(lines):
        if instruction is None or instruction.doubt:
            if origin and (change := changes.get(origin.order)):
                if values.setdefault(*change) != change[1] or change[1] is None:
                    values[change[0]] = change[1]
                    seen.clear()
            elif origin and origin in labels:
                places[labels[origin]], weights[at] = at, weight
            elif _SMALL_ALIGNMENT.match(text):
                weight += 13  # 256 bytes.
            elif not _TAKES_NO_ROOM.match(text):
                weight += MOST_LINES_IN_REACH
        elif instruction.operands and type(last := instruction.operands[-1]) is Label:
            branches.append((at, last.name))
            weights[at] = weight
        elif text in seen:
            texts[at] = ""
        else:
            seen.add(text)
    spans = sorted(
        (min(at, to), max(at, to)) for at, x in branches if (to := places.get(x, at)) != at
    )
    done = 0
    for first, last_line in spans:
        if last_line - first + weights[last_line] - weights[first] >= MOST_LINES_IN_REACH:
            start, done = max(first, done), max(last_line, done)
            texts[start:done] = [line[0] for line in lines[start:done]]
    return "\n".join([*texts, ""])
