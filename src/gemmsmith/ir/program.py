"""Instructions, blocks and kernels. Not SSA: a register is written as often as the code likes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemmsmith.ir.registers import Reg, Symbol
from gemmsmith.isa.targets import Target


class Label(NamedTuple):
    name: str


Operand = Reg | int | float | Label | str
"""A `str` is printed as it stands and names no register: `off`, `null`, `hwreg(...)`."""


@dataclass(slots=True, eq=False)
class Instruction:
    mnemonic: str
    """As LLVM spells it for the target."""
    operands: tuple[Operand, ...] = ()
    modifiers: tuple[str, ...] = ()
    comment: str = ""
    regions: frozenset[str] | None = None
    """The parts of LDS that it reads or writes, or for a barrier those that it hands between
    waves. Different names never overlap. None means any part."""


@dataclass(eq=False)
class Block:
    """Instructions entered at the top only. A branch can only be the last of them."""

    label: str | None = None
    instructions: list[Instruction] = field(default_factory=list)
    heading: str = ""
    """A comment that opens a section of the kernel."""
    hot: bool = False
    """Part of the loop that the kernel spends its time in."""


@dataclass(eq=False)
class Program:
    """One kernel. A block that does not end in a jump falls through to the next."""

    name: str
    target: Target
    blocks: list[Block]
    descriptor: dict[str, int] = field(default_factory=dict)
    """The `.amdhsa_` directives without that prefix. Register counts follow from the code."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The kernel's entry under `amdhsa.kernels`, less what the descriptor and the code give."""
    symbols: list[Symbol] = field(default_factory=list)
    preamble: str = ""
    """A comment that opens the file."""

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions
