"""Register operands, virtual before allocation and physical after it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class File(StrEnum):
    SGPR = "s"
    VGPR = "v"
    AGPR = "a"


# No target has both accumulator registers and more than 256 vector ones, so they share bits.
FIRST_BIT = {File.SGPR: 0, File.VGPR: 160, File.AGPR: 416}
MASK_BITS = 1216
SCALARS = (1 << FIRST_BIT[File.VGPR]) - 1
EVERYTHING = (1 << MASK_BITS) - 1
VECTORS = EVERYTHING & ~SCALARS
BANK_SIZE = 256


@dataclass(eq=False, slots=True)
class Virtual:
    """A run of consecutive registers that allocation has yet to place."""

    file: File
    size: int
    name: str = ""
    """Its symbol in the assembly. Unnamed values are printed by number."""
    align: int = 1
    fixed: int | None = None
    """The place that the hardware gives it, as for the work-item id."""
    bank: int | None = None
    """The 256-register bank where it would need the fewest bank switches."""

    @property
    def whole(self) -> "Reg":
        return tuple.__new__(Reg, (self.file, 0, self.size, self, None, ""))


class Symbol(NamedTuple):
    """An assembler symbol that holds a register number."""

    name: str
    value: int


class Reg(NamedTuple):
    """`size` consecutive registers.

    While `virtual` is set, `start` counts from that value's first register. Afterwards it is the
    register's true number, above 255 too on targets with banks.
    """

    file: File
    start: int
    size: int = 1
    virtual: Virtual | None = None
    symbol: Symbol | None = None
    form: str = ""
    """Operand modifiers around `{}`, which stands for the register: `-{}`, `|{}|`, `{}.h`."""

    @property
    def mask(self) -> int:
        """Its bits in a set of physical registers. A virtual one has none."""
        if self.virtual is not None:
            return 0
        return ((1 << self.size) - 1) << (FIRST_BIT[self.file] + self.start)

    @property
    def bare(self) -> "Reg":
        """The same physical registers, with no symbol and no operand modifier."""
        return Reg(self.file, self.start, self.size)

    def part(self, offset: int, size: int = 1) -> "Reg":
        file, start, whole, virtual, symbol, _ = self
        if offset < 0 or offset + size > whole:
            raise IndexError(f"registers {offset}..{offset + size - 1} of a run of {self.size}")
        # Past the generated constructor, which takes twice as long.
        return tuple.__new__(Reg, (file, start + offset, size, virtual, symbol, ""))


# Special registers continue the scalar file's numbering, so one mask can hold them all.
VCC_LO = Reg(File.SGPR, 106)
VCC_HI = Reg(File.SGPR, 107)
VCC = Reg(File.SGPR, 106, 2)
TTMP = Reg(File.SGPR, 108, 16)
M0 = Reg(File.SGPR, 125)
EXEC_LO = Reg(File.SGPR, 126)
EXEC_HI = Reg(File.SGPR, 127)
EXEC = Reg(File.SGPR, 126, 2)
SCC = Reg(File.SGPR, 128)
MODE = Reg(File.SGPR, 129)

GENERAL_SCALARS = (1 << VCC.start) - 1
SPECIAL_NAMES = {
    "vcc": VCC,
    "vcc_lo": VCC_LO,
    "vcc_hi": VCC_HI,
    "m0": M0,
    "exec": EXEC,
    "exec_lo": EXEC_LO,
    "exec_hi": EXEC_HI,
    "src_scc": SCC,
}
