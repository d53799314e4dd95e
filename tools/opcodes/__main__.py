"""Write the opcode tables by sweeping encodings through LLVM's disassembler.

Run `python -m tools.opcodes [FAMILY...]` from the repository's root, with llvm-mc-22 installed.
"""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from gemmsmith.isa import opcodes
from gemmsmith.isa.opcodes.families import FAMILIES, Family, formats_of
from gemmsmith.isa.opcodes.fields import Format
from tools.opcodes.llvm_mc import disassemble
from tools.opcodes.probe import Answers, Opcode, constant_probes, probes, tokens
from tools.opcodes.seeds import seeds

TABLES = Path(opcodes.__file__).parent / "tables"
HEADER = "# Written by `python -m tools.opcodes`. The syntax is described in ../table.py.\n"
SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")

Row = tuple[str, str, int, str]  # format, shape, opcode, mnemonic


def ask(
    arch: str, wave_size: int, form: Format, words: Iterable[int], *, show_operands: bool = False
) -> Answers:
    """LLVM's text for each word."""
    unique = list(dict.fromkeys(words))
    encodings = [word.to_bytes(form.size, "little") for word in unique]
    texts = disassemble(arch, wave_size, encodings, show_operands=show_operands)
    return dict(zip(unique, texts, strict=True))


def valid_encodings(
    arch: str, family: Family, form: Format, candidates: Iterable[int]
) -> dict[int, int]:
    """For each opcode that LLVM knows, the encoding of it that shows the most registers."""
    formats = list(formats_of(family.generation).values())
    earlier = [each for each in formats[: formats.index(form)] if each.encoding != form.encoding]
    words = {
        word: opcode
        for opcode in candidates
        for seed in seeds(form, family.generation)
        for word in [seed | form.opcode.place(opcode)]
        if not any(each.matches(word) for each in earlier)
    }
    shown: dict[int, dict[int, int]] = defaultdict(dict)
    for word, text in ask(arch, family.wave_sizes[0], form, words).items():
        if text and "nvalid" not in text and "/*" not in text and belongs(form, text):
            shown[words[word]][word] = len(re.findall(r" [vsa][\d[]", text))
    return {opcode: max(counts, key=counts.__getitem__) for opcode, counts in shown.items()}


def belongs(form: Format, text: str) -> bool:
    """Whether LLVM read the word as this format, and not as one that it overlaps."""
    marks = {"dpp": "row_mask", "dpp8": "dpp8:", "sdwa": "_sel:", "scale": "_scale_f32"}
    if form.variant == "scale16":
        return "_scale16_f32" in text
    is_pair = "::" in text
    return marks.get(form.variant, "") in text and is_pair == (form.encoding == "vopd")


def shapes(
    arch: str, wave_size: int, form: Format, bases: dict[int, int]
) -> dict[int, tuple[str, list[str], list[str]]]:
    """The mnemonic, operands and modifiers of each opcode."""
    answers = ask(arch, wave_size, form, (w for b in bases.values() for w in probes(form, b)))
    with_ones = (word for b in bases.values() for word in constant_probes(form, b).values())
    constants = ask(arch, wave_size, form, with_ones, show_operands=True)
    seen = {number: Opcode(form, base, answers, constants) for number, base in bases.items()}
    return {
        number: (opcode.tokens[0], opcode.operands(), opcode.modifiers())
        for number, opcode in seen.items()
    }


def differ_in_wave64(arch: str, form: Format, bases: dict[int, int]) -> dict[int, int]:
    """The opcodes whose operands depend on the wave size."""
    narrow, wide = (ask(arch, size, form, bases.values()) for size in (32, 64))
    return {
        number: base
        for number, base in bases.items()
        if wide[base] and tokens(form, wide[base]) != tokens(form, narrow[base])
    }


def both_widths(narrow: str, wide: str) -> str:
    """One operand's entry for both wave sizes: `vdst*8/4`."""
    if narrow == wide:
        return narrow
    widths = [match[1] if (match := re.search(r"\*(\d+)", e)) else "1" for e in (narrow, wide)]
    return re.sub(r"^(\w+)(\*\d+)?", rf"\1*{'/'.join(widths)}", narrow)


def sweep(arch: str, family: Family) -> list[Row]:
    """Every row of one target."""
    rows = []
    for form in formats_of(family.generation).values():
        bases = valid_encodings(arch, family, form, range(1 << len(form.opcode.positions)))
        wide = {}
        if len(family.wave_sizes) == 2:
            wide = shapes(arch, 64, form, differ_in_wave64(arch, form, bases))
        described = shapes(arch, family.wave_sizes[0], form, bases)
        for number, (spelled, operands, modifiers) in described.items():
            if number in wide:
                _, wide_operands, wide_modifiers = wide[number]
                operands = list(map(both_widths, operands, wide_operands))
                modifiers = max(modifiers, wide_modifiers, key=len)
            mnemonic = SUFFIX.sub("", spelled)
            heading = f"{form.name} {spelled.removeprefix(mnemonic)}".strip()
            shape = " | ".join([heading, " ".join(operands), " ".join(modifiers)])
            rows.append((form.name, " ".join(shape.split()), number, mnemonic))
    return rows


def table_text(family: Family) -> str:
    """A family's file: rows grouped by the targets that have them, then by shape."""
    owners: dict[Row, list[str]] = defaultdict(list)
    for arch in family.targets:
        for row in sweep(arch, family):
            owners[row].append(arch)
    sections: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (form, shape, number, mnemonic), targets in owners.items():
        repeats_name = form.endswith((".dpp", ".dpp8", ".sdwa"))
        entry = f"{number:x}" if repeats_name else f"{number:x}={mnemonic}"
        sections[tuple(targets)][shape].append(entry)
    lines = [HEADER]
    for section in sorted(sections, key=lambda targets: (-len(targets), targets)):
        lines.append(f"[{' '.join(section)}]")
        for shape, entries in sections[section].items():
            wrapped = textwrap.wrap(" ".join(entries), 96)
            lines += [shape, *(f"    {line}" for line in wrapped)]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    names = [family.name for family in FAMILIES]
    if unknown := set(sys.argv[1:]) - set(names):
        sys.exit(f"{', '.join(sorted(unknown))} is no family. Choose from: {', '.join(names)}.")
    for chosen in FAMILIES:
        if chosen.name in (sys.argv[1:] or names):
            path = TABLES / f"{chosen.name}.txt"
            path.write_text(table_text(chosen), encoding="utf-8", newline="\n")
