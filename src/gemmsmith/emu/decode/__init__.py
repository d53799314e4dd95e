"""Machine code to instructions, driven by the tables in `gemmsmith.isa.opcodes`."""

from gemmsmith.emu.decode.decoder import Decoder, decoder_for
from gemmsmith.emu.decode.instruction import EXEC, M0, NULL, TTMP, VCC, File, Instruction, Operand

__all__ = [
    "EXEC",
    "M0",
    "NULL",
    "TTMP",
    "VCC",
    "Decoder",
    "File",
    "Instruction",
    "Operand",
    "decoder_for",
]
