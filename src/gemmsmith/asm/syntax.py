"""Operands and instructions as LLVM's assembler reads them."""

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Address, Instruction, Label, Operand
from gemmsmith.ir.registers import BANK_SIZE, SPECIAL_NAMES, TTMP, VCC, File, Reg

COMMENT_COLUMN = 72
_SPECIAL = {(register.start, register.size): name for name, register in SPECIAL_NAMES.items()}
_MASK_LIKE = ("s_set_vgpr_msb", "s_wait_loadcnt_dscnt", "s_wait_storecnt_dscnt")


def register_text(register: Reg) -> str:
    """Such as `v[acc+8:acc+15]`, or `v[acc+264-256:acc+271-256]` for a register in bank 1."""
    file, start, size, virtual, symbol, form = register
    if virtual is not None:
        raise GemmsmithError(f"{virtual.name or 'a value'} has no register yet. Allocate first.")
    prefix = str(file)
    if start >= VCC.start and file is File.SGPR:
        if (start, size) in _SPECIAL:
            return (form or "{}").format(_SPECIAL[start, size])
        prefix, start, symbol = "ttmp", start - TTMP.start, None
    bank = f"-{start - start % BANK_SIZE}" if start >= BANK_SIZE else ""
    if symbol:
        name, offset = symbol.name, start - symbol.value
        first, last = f"{name}{offset:+}" if offset else name, f"{name}{offset + size - 1:+}"
    else:
        first, last = str(start), str(start + size - 1)
    if size > 1:
        text = f"{prefix}[{first}{bank}:{last}{bank}]"
    else:
        text = f"{prefix}[{first}{bank}]" if symbol or bank else prefix + first
    return form.format(text) if form else text


class Writer:
    """Writes instructions, remembering the text of operands that come up again."""

    def __init__(self) -> None:
        self._registers: dict[Reg, str] = {}

    def operand(self, operand: Operand) -> str:
        if type(operand) is Reg:
            text = self._registers.get(operand)
            if text is None:
                text = self._registers[operand] = register_text(operand)
            return text
        if isinstance(operand, int):
            return str(int(operand)) if -0xFFFF < operand < 0xFFFF else hex(operand)
        if isinstance(operand, Label):
            return operand.name
        return operand.text if isinstance(operand, Address) else str(operand)

    def instruction(self, instruction: Instruction) -> str:
        """The instruction without its comment."""
        mnemonic, operands = instruction.mnemonic, instruction.operands
        if mnemonic in _MASK_LIKE and isinstance(operands[0], int):
            return f"{mnemonic} {operands[0]:#06x}"
        text = f"{mnemonic} {', '.join(map(self.operand, operands))}" if operands else mnemonic
        if instruction.modifiers:
            text = " ".join((text, *instruction.modifiers))
        return f"{text} :: {self.instruction(instruction.partner)}" if instruction.partner else text

    def line(self, instruction: Instruction, indent: str = "    ") -> str:
        text = indent + self.instruction(instruction)
        if not instruction.comment:
            return text
        return f"{text:<{COMMENT_COLUMN - 1}} // {' '.join(instruction.comment.split())}"


def comment_lines(text: str, indent: str = "") -> list[str]:
    return [f"{indent}// {line}".rstrip() for line in text.splitlines()]
