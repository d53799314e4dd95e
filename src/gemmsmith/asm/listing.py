"""A parsed assembly file: its functions as programs, and all else as notes between their lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from gemmsmith.asm.expressions import NAME
from gemmsmith.asm.metadata import metadata_lines
from gemmsmith.asm.syntax import Writer, comment_lines
from gemmsmith.ir.program import Block, Instruction, Origin, Program
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.targets import Target


@dataclass
class Descriptor:
    """An `.amdhsa_kernel` block. Keys lack that prefix."""

    name: str
    values: dict[str, int] = field(default_factory=dict)
    expressions: dict[str, str] = field(default_factory=dict)
    """As written, where they rest on later symbols, such as counts that depend on callees."""
    worked_out: dict[str, int] = field(default_factory=dict)
    """Their values at the end of the file. An expression stands for as long as its value does."""
    comments: dict[str, str] = field(default_factory=dict)
    """For every key, in the order written. A comment on its own line joins the next key's."""

    def lines(self) -> Iterator[str]:
        yield f".amdhsa_kernel {self.name}"
        for key in self.comments | self.values:
            stands = key in self.expressions and self.values.get(key) == self.worked_out.get(key)
            line = f"  .amdhsa_{key} {self.expressions[key] if stands else self.values[key]}"
            yield f"{line} // {comment}" if (comment := self.comments.get(key)) else line
        yield ".end_amdhsa_kernel"


class Note(NamedTuple):
    """What is neither code nor a label in it. Notes stay in their order, wherever code moves."""

    origin: Origin
    content: Descriptor | dict[str, Any] | None = None
    sets: tuple[str, int | None] | None = None
    """The symbol that it sets, and the value."""


class Printed(NamedTuple):
    text: str
    origin: Origin | None
    instruction: Instruction | None = None


@dataclass
class Listing:
    name: str
    target: Target
    target_id: str
    programs: list[Program] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    descriptors: dict[str, Descriptor] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    includes_files: bool = False
    has_far_branches: bool = False
    is_test: bool = False
    """A FileCheck test, which may hold lines that are wrong on purpose."""
    unbanked: set[Instruction] = field(default_factory=set)
    """Those of a test that number a register past the first bank, as LLVM does not."""

    def lines(self) -> list[Printed]:
        return _Printer(self).run()

    def text(self) -> str:
        return join_lines(self.lines())


def join_lines(lines: list[Printed]) -> str:
    return "\n".join([*map(itemgetter(0), lines), ""])


class _Printer:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.notes = listing.notes[::-1]
        self.writer = Writer()
        self.lines: list[Printed] = []
        self.values: dict[str, int | None] = {}
        self.set_at: dict[str, int] = {}
        self.last_set = -1

    def run(self) -> list[Printed]:
        for program in self.listing.programs:
            for block in program.blocks:
                self._block(block)
        self._notes_before(None)
        return self.lines

    def _block(self, block: Block) -> None:
        if block.label:
            if block.origin:
                self._notes_before(block.origin.order)
            text = block.origin.text if block.origin else f"{block.label}:"
            self.lines.append(Printed(text, block.origin))
        self.lines += [Printed(text, None) for text in comment_lines(block.heading)]
        added: list[Instruction] = []
        indent = ""
        for instruction in block.instructions:
            origin = instruction.origin
            if origin is None:
                added.append(instruction)  # It follows the comments above the next instruction.
                continue
            if self.notes and self.notes[-1].origin.order < origin.order:
                self._notes_before(origin.order)
            if added or not origin.text or origin.order < self.last_set:
                indent = self._indent(origin)
                self.lines += [self._written_anew(each, indent) for each in added]
                added = []
                if not origin.text or self._symbols_changed(origin):
                    self.lines.append(self._written_anew(instruction, indent))
                    continue
            self.lines.append(tuple.__new__(Printed, (origin.text, origin, instruction)))
        self.lines += [self._written_anew(each, self._indent(None)) for each in added]

    def _indent(self, origin: Origin | None) -> str:
        """That of the instruction's own line, or else of a recent one."""
        recent = (line.text for line in reversed(self.lines[-20:]) if line.instruction)
        text = (origin and origin.text) or next(recent, "")
        return text[: len(text) - len(text.lstrip())]

    def _symbols_changed(self, origin: Origin) -> bool:
        """Whether the instruction has moved below a `.set` of a symbol that it uses."""
        return any(self.set_at.get(name, -1) > origin.order for name in NAME.findall(origin.text))

    def _written_anew(self, instruction: Instruction, indent: str) -> Printed:
        text = indent + self.writer.instruction(self._with_current_symbols(instruction))
        text = f"{text} // {instruction.comment}" if instruction.comment else text
        return Printed(text, instruction.origin, instruction)

    def _with_current_symbols(self, instruction: Instruction) -> Instruction:
        operands = tuple(
            each._replace(symbol=None)
            if type(each) is Reg
            and each.symbol
            and self.values.get(each.symbol.name) != each.symbol.value
            else each
            for each in instruction.operands
        )
        partner = instruction.partner and self._with_current_symbols(instruction.partner)
        return Instruction(instruction.mnemonic, operands, instruction.modifiers, partner=partner)

    def _notes_before(self, order: int | None) -> None:
        while self.notes and (order is None or self.notes[-1].origin.order < order):
            origin, content, sets = self.notes.pop()
            if content is None:
                self.lines.append(Printed(origin.text, origin))
            else:
                texts = metadata_lines(content) if isinstance(content, dict) else content.lines()
                self.lines += [Printed(text, origin) for text in texts]
            if sets:
                self.values[sets[0]] = sets[1]
                self.set_at[sets[0]] = self.last_set = origin.order
