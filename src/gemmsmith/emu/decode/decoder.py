"""Finding an instruction's table row and reading its fields."""

from functools import cache

from gemmsmith.emu.decode.instruction import Instruction
from gemmsmith.errors import GemmsmithError


class Decoder:
    """Decodes one target's machine code at one wave size."""

    def __init__(self, arch: str, wave_size: int) -> None:
        self.arch = arch
        self.wave_size = wave_size

    def decode(self, code: bytes, offset: int = 0, address: int = 0) -> Instruction:
        """The instruction at `code[offset:]`, which is loaded at `address`."""
        raise GemmsmithError(f"no opcode table for {self.arch}")


@cache
def decoder_for(arch: str, wave_size: int) -> Decoder:
    """The shared decoder for a target."""
    return Decoder(arch, wave_size)
