"""Every instruction of every target: its encodings, operands and modifiers.

>>> (form,) = forms_of("gfx942", "ds_read_b128")
>>> form.name, [(each.role, each.width, each.written) for each in form.operands]
('ds_load_b128', [('dst', 4, True), ('vaddr', 1, False)])

The tables are written by `tools/opcodes` from LLVM's disassembler. They list explicit operands
only, under the mnemonics that LLVM prints.

`alu_formats` and `memory_formats` list each encoding's possible fields. `python -m tools.opcodes
[FAMILY...]` finds which of them each opcode uses, by changing bits and reading `llvm-mc-22`'s
answer. For a target with new instructions, name a table in `families` and run that.
"""

import re
from collections.abc import Mapping
from functools import cache

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.isa.opcodes.families import family_of
from gemmsmith.isa.opcodes.names import canonical_name
from gemmsmith.isa.opcodes.table import Form, ModifierSpec, OperandSpec, table_for

__all__ = [
    "Form",
    "ModifierSpec",
    "OperandSpec",
    "canonical_name",
    "forms_of",
    "instructions",
    "mnemonics",
]

_SUFFIXED = re.compile(r"(.*?)(_e32|_e64)?(_dpp|_sdwa)?$")


@cache
def instructions(arch: str, wave_size: int | None = None) -> Mapping[str, tuple[Form, ...]]:
    """A target's mnemonics, each with its encodings, shortest first."""
    sizes = family_of(arch).wave_sizes
    if wave_size not in (None, *sizes):
        raise GemmsmithError(f"{arch} has no waves of {wave_size} lanes. Use {sizes[0]}.")
    found: dict[str, tuple[Form, ...]] = {}
    for form in sorted(table_for(arch, wave_size or sizes[0]), key=lambda f: f.format.size):
        found[form.mnemonic] = (*found.get(form.mnemonic, ()), form)
    return found


@cache
def mnemonics(arch: str, wave_size: int | None = None) -> frozenset[str]:
    """The keys of `instructions`, in a fiftieth of its time."""
    table = table_for(arch, wave_size or family_of(arch).wave_sizes[0])
    return frozenset(
        name for each in table.formats for _, name in table.rows(each).values() if name
    )


@cache
def _by_name(arch: str, wave_size: int | None) -> Mapping[str, tuple[Form, ...]]:
    known = instructions(arch, wave_size).values()
    return {forms[0].name: forms for forms in known if forms[0].format.encoding != "vopd"}


def forms_of(arch: str, mnemonic: str, wave_size: int | None = None) -> tuple[Form, ...]:
    """The encodings that a mnemonic may stand for. A suffix such as `_e64` narrows them.

    Another generation's spelling of an instruction that the target has is understood too.
    """
    stem, length, variant = _SUFFIXED.findall(mnemonic.lower())[0]
    known = instructions(arch, wave_size)
    forms = known.get(stem) or _by_name(arch, wave_size).get(canonical_name(stem), ())
    chosen = tuple(form for form in forms if _fits(form, length, variant))
    if not chosen:
        spellings = (form.mnemonic + form.suffix for form in forms)
        raise unknown_name(f"{arch} instruction", mnemonic, spellings if forms else known)
    return chosen


def _fits(form: Form, length: str, variant: str) -> bool:
    is_long = form.format.encoding in ("vop3", "vop3p")
    if length and (length == "_e64") != is_long:
        return False
    return not (length or variant) or form.format.variant.rstrip("8") == variant.lstrip("_")
