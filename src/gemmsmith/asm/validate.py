"""Ask LLVM what is wrong with a listing, in terms of the file that it was parsed from."""

import re

from gemmsmith.asm import llvm
from gemmsmith.asm.functions import NOT_OF_TARGET
from gemmsmith.asm.listing import Listing, Printed, join_lines
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Instruction
from gemmsmith.isa.targets import Generation

_TOO_FAR = "branch size exceeds"
# A part of a kernel is valid input, and so is a branch that `opt` is about to lengthen.
_TOLERATED = re.compile(r"undefined (label|temporary)|expected relocatable", re.IGNORECASE)


def validate(listing: Listing, lines: list[Printed]) -> list[Instruction]:
    """Refuse the first error. Returns the branches that do not reach their labels."""
    target = listing.target
    wave64 = target.wave_size == 64 and target.generation > Generation.GFX9
    too_far = []
    found = llvm.diagnose(join_lines(lines), listing.target_id, wave64=wave64, name=listing.name)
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
            raise GemmsmithError(f"{place}: {message}\n    {text.strip()[:200]}")
    return too_far
