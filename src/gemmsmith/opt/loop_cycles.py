"""Modelled cycles for parts of a parsed kernel.

A part is lifted into a kernel of its own, so that a piece of a file can be timed too, and a long
file costs no more than a short one.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from gemmsmith.asm import llvm
from gemmsmith.asm.printer import print_program
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.banks import SWITCH, bank_settings
from gemmsmith.ir.flow import Graph, Loop
from gemmsmith.ir.program import Address, Block, Instruction, Label, Program
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.isa.units import Unit, unit_of

_WORKGROUP_KEYS = (".max_flat_workgroup_size", ".reqd_workgroup_size")


def lifted_loop(graph: Graph, loop: Loop) -> str | None:
    """A kernel that holds the loop and nothing else."""
    opening = []
    if Feature.REGISTER_BANKS in graph.program.target.features:
        opening.append(Instruction(SWITCH, (bank_settings(graph)[loop.first].value,)))
    body = graph.blocks[loop.first : loop.last + 1]
    blocks = [Block(each.label, list(map(_bare, each.instructions))) for each in body]
    return _printed(graph.program, [Block(None, opening), *blocks])


def lifted_line(program: Program, blocks: Sequence[Block]) -> str | None:
    """A kernel that goes round these blocks one after another, whatever their branches say."""
    code = [
        _bare(each)
        for block in blocks
        for each in block.instructions
        if unit_of(each.mnemonic) is not Unit.BRANCH
        and not (each.doubt or each.mnemonic == "s_code_end")
        and not any(type(operand) in (Label, Address) for operand in each.operands)
    ]
    return _printed(
        program, [Block("iteration", [*code, Instruction("s_branch", (Label("iteration"),))])]
    )


def _printed(program: Program, blocks: list[Block]) -> str | None:
    metadata = {key: program.metadata[key] for key in _WORKGROUP_KEYS if key in program.metadata}
    lifted = Program("lifted_loop", program.target, blocks, metadata=metadata)
    blocks += [Block(label) for label in Graph(lifted).undefined]
    blocks.append(Block(None, [Instruction("s_endpgm")]))
    try:
        return print_program(lifted)
    except GemmsmithError:
        return None


def _bare(instruction: Instruction) -> Instruction:
    operands = (x._replace(symbol=None) if type(x) is Reg else x for x in instruction.operands)
    partner = instruction.partner and _bare(instruction.partner)
    return Instruction(
        instruction.mnemonic, tuple(operands), instruction.modifiers, partner=partner
    )


_assembled = lru_cache(maxsize=16)(llvm.assemble)


def loop_cycles(lifted: str, arch: str) -> float | None:
    """Of one iteration, for a workgroup alone. None where it holds what the model lacks."""
    # These bring NumPy and Numba, which a round trip should not wait for.
    from gemmsmith.emu import load_code_object
    from gemmsmith.timing.loop import time_loop

    with suppress(GemmsmithError):
        if timed := time_loop(load_code_object(_assembled(lifted, arch))):
            return round(timed.cycles, 1)
    return None


@lru_cache(maxsize=16)
def extreme_cycles(lifted: str, arch: str, waves_per_simd: int) -> tuple[float, ...] | None:
    """As `time_extremes` gives them."""
    from gemmsmith.emu import load_code_object
    from gemmsmith.timing.loop import time_extremes

    with suppress(GemmsmithError):
        return time_extremes(load_code_object(_assembled(lifted, arch)), waves_per_simd)
    return None


def placed_cycles(
    lifted: str, arch: str, waves_per_simd: int, conflicts: Sequence[float], lds_bytes: int
) -> tuple[float, ...] | None:
    """As `extreme_cycles`, with each LDS instruction's conflicts and the workgroups that fit."""
    from gemmsmith.emu import load_code_object
    from gemmsmith.timing.loop import time_placed

    with suppress(GemmsmithError):
        code = load_code_object(_assembled(lifted, arch))
        return time_placed(code, waves_per_simd, conflicts, lds_bytes)
    return None
