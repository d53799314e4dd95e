"""Disassembling many separate encodings with one run of llvm-mc."""

import os
import re
import subprocess
from collections.abc import Sequence

LLVM_MC = "llvm-mc-22"

# What follows each encoding. An instruction that takes a literal consumes it; otherwise it is
# disassembled as an `s_nop`, as is the mark that ends the answer.
PADDING = 0xBF801234
_END = 0xBF804321


def command(arch: str, wave_size: int) -> list[str]:
    """llvm-mc for one target, with 16-bit registers spelled `v0.l` where they exist."""
    features = [f"+wavefrontsize{wave_size}"]
    if arch.startswith(("gfx11", "gfx12")):
        features.append("+real-true16")
    return [LLVM_MC, "-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}", f"-mattr={','.join(features)}"]


def disassemble(
    arch: str, wave_size: int, encodings: Sequence[bytes], *, show_operands: bool = False
) -> list[str | None]:
    """LLVM's text for the instruction at the start of each encoding, or None if it has none."""
    if not encodings:
        return []
    padding, end = PADDING.to_bytes(4, "little") * 2, _block(_END.to_bytes(4, "little"))
    script = "".join(_block(each + padding) + end for each in encodings)
    done = subprocess.run(
        [*command(arch, wave_size), "--disassemble", *["--show-inst"] * show_operands],
        input=script,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"},
        check=False,
    )
    answers = re.split(r"\ts_nop 0x4321.*\n(?: +;.*\n)*", done.stdout)[:-1]
    if len(answers) == len(encodings):
        return [_first_instruction(answer) for answer in answers]
    if len(encodings) == 1:
        return [None]
    # LLVM crashes on a few encodings. Halving finds them.
    half = len(encodings) // 2
    return [
        text
        for part in (encodings[:half], encodings[half:])
        for text in disassemble(arch, wave_size, part, show_operands=show_operands)
    ]


def _block(data: bytes) -> str:
    return f"[0x{data.hex(' ').replace(' ', ' 0x')}]\n"


def _first_instruction(answer: str) -> str | None:
    first = answer.replace("\t.text\n", "").lstrip("\t").partition("\n\t")[0].strip()
    return first or None
