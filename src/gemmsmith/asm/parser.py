"""Anyone's assembly file as programs of the machine IR.

Macros are expanded, and every other line is kept as written until a pass changes it. What the
parser cannot understand of an instruction becomes a doubt on it, which passes refuse.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from sys import intern

from gemmsmith.asm import llvm
from gemmsmith.asm.expressions import predefined
from gemmsmith.asm.functions import Statement, build_programs
from gemmsmith.asm.lines import Line, syntax_error, test_command
from gemmsmith.asm.listing import Descriptor, Listing, Note
from gemmsmith.asm.macros import LABEL, Expander, first_word
from gemmsmith.asm.metadata_reader import read_metadata
from gemmsmith.asm.operands import BadOperand, OperandReader
from gemmsmith.asm.runaway import refuse_runaway
from gemmsmith.devices import target_of
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Block, Instruction, Origin
from gemmsmith.ir.registers import BANK_SIZE
from gemmsmith.isa.counters import ALU_WAITS
from gemmsmith.isa.targets import stepping_of

_ASSIGNMENTS = (".set", ".equ", ".equiv")
_COUNTED = ("s_waitcnt", "s_delay_alu", *ALU_WAITS)
_DATA = re.compile(r"\.(long|int|[dq]?word|quad|short|[248]?byte|inst|fill|zero|space|skip|nops)")
_PLAIN_SECTIONS = (".text", ".data", ".rodata", ".bss")
_METADATA_TARGET = re.compile(r"\n[ \t]*+amdhsa\.target:.*?-(gfx[\w:+-]+)")
_REVISION = re.compile(r"\n[ \t-]*+\.gfx\w+_revision:[ \t'\"]*(\w+)")
_TESTED_TARGET = re.compile(r"(?:--arch|-mcpu)[= ]+(gfx[\w:+-]+)")


def parse(
    source: str,
    *,
    name: str = "kernel.s",
    arch: str | None = None,
    wave: int | None = None,
    folder: Path | None = None,
    replacements: Mapping[int, Sequence[str]] | None = None,
) -> Listing:
    """`arch` and `wave` are for a file that states neither. `folder` holds what it includes.

    `replacements` are lines to read in place of statements, by their `Origin.order`.
    """
    if "\0" in source:
        raise GemmsmithError(f"{name} is not a text file. Give assembly, not a code object.")
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    command = test_command(source)
    target_id = llvm.declared_target(source) or _first(_METADATA_TARGET, source) or arch
    target_id = target_id or _first(_TESTED_TARGET, command or "")
    if target_id is None:
        raise GemmsmithError(f"{name} has no .amdgcn_target line. Give its target with --arch.")
    target = target_of(target_id)
    if arch and target_of(arch).name != target.name:
        raise GemmsmithError(f"{name} is written for {target.name}, not {arch}. Leave out --arch.")
    if arch and target_of(arch).stepping.suffix and not target.stepping.suffix:
        target = target_of(arch)
    elif revision := _REVISION.search(source):
        target = stepping_of(target, revision[1])
    refuse_runaway(source, name, target.name)
    features = target_id[len(target_id.partition(":")[0]) :]
    listing = Listing(name, target, target.processor + features, is_test=command is not None)
    return _Parser(listing, folder).run(source, wave, replacements or {})


def _first(pattern: re.Pattern[str], text: str) -> str | None:
    found = pattern.search(text)
    return found[1] if found else None


class _Parser:
    def __init__(self, listing: Listing, folder: Path | None) -> None:
        self.listing = listing
        self.symbols = predefined(listing.target.name)
        self.expander = Expander(listing.name, self.symbols, folder)
        # StinkyTofu's tests number registers past the first bank, and leave the switches to it.
        vectors = max(listing.target.vgprs, BANK_SIZE) if listing.is_test else BANK_SIZE
        self.reader = OperandReader(self.symbols, vectors)
        self.mnemonics: dict[str, str] = {}
        """By the word that has spelled them."""
        self.statements: list[Statement] = []
        self.functions: set[str] = set()
        self.sections = [(True, True)]
        """Whether the section holds code, and whether the one before it did."""

    def run(
        self, source: str, wave: int | None, replacements: Mapping[int, Sequence[str]]
    ) -> Listing:
        lines = self.expander.expand(source)
        for order, line in enumerate(lines):
            if order not in replacements:
                self._statement(line, order, lines)
            for text in replacements.get(order, ()):
                self._statement(Line(line.number, text, text), order, lines)
        for descriptor in self.listing.descriptors.values():
            for key, expression in descriptor.expressions.items():
                if (value := self.symbols.value_of(expression)) is not None:
                    descriptor.values[key] = descriptor.worked_out[key] = value
        self.listing.includes_files = self.expander.included
        build_programs(self.listing, self.statements, self.functions, self.reader.labels, wave)
        return self.listing

    def _statement(self, line: Line, order: int, lines: Iterator[Line]) -> None:
        # The generated constructor takes twice as long.
        origin = tuple.__new__(Origin, (order, line.number, line.text.rstrip()))
        word, rest = first_word(line.code)
        if word in self.mnemonics and rest[:1] not in (":", "="):
            self.statements.append(self._instruction(line, word, rest, origin))
        elif not word and not rest:
            self.listing.notes.append(Note(origin))
        elif (rest[:1] == ":" or not word) and (label := LABEL.match(line.code)):
            self._label(label[1], origin)
        elif rest[:1] == "=":
            self._assign(word, rest[1:].strip(), origin)
        elif word[:1] == ".":
            self._directive(line, origin, lines)
        elif word[:1].isalpha() or word[:1] == "_":
            self.statements.append(self._instruction(line, word, rest, origin))
        else:
            raise syntax_error(self.listing.name, line, "expected an instruction or a label")

    def _label(self, name: str, origin: Origin) -> None:
        self.symbols.defined.add(name)
        if self.sections[-1][0]:
            self.statements.append(Block(name, origin=origin))
        else:
            self.listing.notes.append(Note(origin))

    def _assign(self, name: str, expression: str, origin: Origin) -> None:
        self.symbols.assign(name, expression)
        self.listing.notes.append(Note(origin, sets=(name, self.symbols.values.get(name))))

    def _instruction(self, line: Line, word: str, rest: str, origin: Origin | None) -> Instruction:
        if (mnemonic := self.mnemonics.get(word)) is None:
            mnemonic = intern(word.lower())
            if word[:1].isalpha():
                self.mnemonics[word] = mnemonic
        rest, paired, second = rest.partition("::")
        try:
            read = self.reader.counts if mnemonic in _COUNTED else self.reader.read
            operands, modifiers = read(rest)
        except BadOperand as bad:
            if self.listing.is_test:
                return Instruction(mnemonic, origin=origin, doubt=str(bad))
            raise syntax_error(self.listing.name, line, str(bad), bad.text) from None
        partner = None
        if paired and "::" not in second:
            partner = self._instruction(line, *first_word(second), None)
        return Instruction(mnemonic, operands, modifiers, line.comment, None, partner, origin)

    def _directive(self, line: Line, origin: Origin, lines: Iterator[Line]) -> None:
        word, rest = first_word(line.code)
        directive = word.lower()
        if directive in _ASSIGNMENTS:
            name, _, expression = rest.partition(",")
            self._assign(name.strip(), expression.strip(), origin)
        elif directive == ".amdhsa_kernel":
            descriptor = self.listing.descriptors[rest] = self._descriptor(line, rest, lines)
            self.listing.notes.append(Note(origin, descriptor))
        elif directive == ".amdgpu_metadata":
            body = list(takewhile(lambda each: each.code != ".end_amdgpu_metadata", lines))
            self.listing.notes.append(Note(origin, read_metadata(body, line, self.listing.name)))
        elif self.sections[-1][0] and _DATA.fullmatch(directive):
            doubt = "it is data among the instructions, and cannot be spelled as instructions"
            self.statements.append(Instruction(directive, (rest,), origin=origin, doubt=doubt))
        else:
            self._follow_sections(directive, rest)
            if directive == ".type" and rest.endswith("function"):
                self.functions.add(rest.partition(",")[0].strip())
            self.listing.notes.append(Note(origin))

    def _follow_sections(self, directive: str, rest: str) -> None:
        current, previous = self.sections[-1]
        name, _, flags = (directive if directive in _PLAIN_SECTIONS else rest).partition(",")
        is_code = name.strip('"').startswith(".text") or bool(re.match(r'\s*"\w*x', flags))
        if directive in (".section", *_PLAIN_SECTIONS):
            self.sections[-1] = (is_code, current)
        elif directive == ".pushsection":
            self.sections.append((is_code, current))
        elif directive == ".popsection" and len(self.sections) > 1:
            self.sections.pop()
        elif directive == ".previous":
            self.sections[-1] = (previous, current)

    def _descriptor(self, opening: Line, name: str, lines: Iterator[Line]) -> Descriptor:
        descriptor = Descriptor(name)
        above = ""
        for line in lines:
            word, expression = first_word(line.code)
            if word == ".end_amdhsa_kernel":
                return descriptor
            if not line.code.strip():
                above += f" {line.comment}"
                continue
            key = word.removeprefix(".amdhsa_")
            if key == word or not expression:
                reason = "expected an .amdhsa_ directive with its value, or .end_amdhsa_kernel"
                raise syntax_error(self.listing.name, line, reason)
            if key in descriptor.comments:
                raise syntax_error(self.listing.name, line, f"{word} is given twice")
            descriptor.comments[key], above = " ".join(f"{above} {line.comment}".split()), ""
            if (value := self.symbols.value_of(expression)) is None:
                descriptor.expressions[key] = expression
            else:
                descriptor.values[key] = value
        reason = "this is never closed. Add .end_amdhsa_kernel"
        raise syntax_error(self.listing.name, opening, reason)
