"""Headings within a section of `kernel.s`.

`Kernel.section` begins a new block and forgets the values at hand, so it changes the code. A
remark does not: it rides in its instructions' comments through every pass, and becomes a heading
over those that are left.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gemmsmith.ir.program import Block, Program
from gemmsmith.lang import Kernel

_MARK = "\0"


@contextmanager
def remarked(k: Kernel, remark: str) -> Iterator[None]:
    """Where remarks nest, the inner one stands. Not for the main loop, which is reordered."""
    first, skipped = len(k.blocks) - 1, len(k.blocks[-1].instructions)
    yield
    comment = _MARK + remark
    for block in k.blocks[first:]:
        for instruction in block.instructions[skipped:]:
            instruction.comment = instruction.comment or comment
        skipped = 0


def with_headings(program: Program) -> Program:
    """For a finished program."""
    blocks: list[Block] = []
    current = ""
    for block in program.blocks:
        blocks.append(piece := replace(block, instructions=[]))
        for instruction in block.instructions:
            if instruction.comment.startswith(_MARK):
                remark, instruction.comment = instruction.comment.removeprefix(_MARK), ""
                if remark != current:
                    if piece.instructions:
                        blocks.append(piece := Block(hot=block.hot))
                    piece.heading = f"{piece.heading}\n{remark}".strip()
                    current = remark
            piece.instructions.append(instruction)
    program.blocks = blocks
    return program
