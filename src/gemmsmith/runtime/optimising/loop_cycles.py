"""Modelled cycles for one lap of a parsed kernel's main loop, and passes that respect them.

The loop is lifted into a kernel of its own, so that part of a file can be timed too, and a long
file costs no more than a short one.
"""

from collections.abc import Callable
from functools import lru_cache

from gemmsmith.asm import llvm
from gemmsmith.asm.listing import Listing
from gemmsmith.asm.printer import print_program
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.banks import SWITCH, bank_settings
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.passes import pipeline
from gemmsmith.passes.analysis.census import main_loop

_WORKGROUP_KEYS = (".max_flat_workgroup_size", ".reqd_workgroup_size")


def lifted_loop(program: Program) -> str | None:
    """A kernel that holds the main loop and nothing else, if there is a loop."""
    graph = Graph(program)
    if (loop := main_loop(graph)) is None:
        return None
    opening = []
    if Feature.REGISTER_BANKS in program.target.features:
        opening.append(Instruction(SWITCH, (bank_settings(graph)[loop.first].value,)))
    body = program.blocks[loop.first : loop.last + 1]
    blocks = [Block(None, opening)]
    blocks += [Block(each.label, list(map(_bare, each.instructions))) for each in body]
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


@lru_cache(maxsize=8)
def loop_cycles(lifted: str | None, arch: str) -> float | None:
    """None where there is no loop, or it holds something that the model lacks."""
    if lifted is None:
        return None
    # These bring NumPy and Numba, which a round trip should not wait for.
    from gemmsmith.emu import load_code_object
    from gemmsmith.timing.loop import time_loop

    try:
        timed = time_loop(load_code_object(llvm.assemble(lifted, arch)))
    except GemmsmithError:
        return None
    return round(timed.cycles, 1) if timed else None


def run_guarded(
    listing: Listing, jobs: list[pipeline.Job], read: Callable[[], Listing]
) -> tuple[Listing, list[pipeline.Job]]:
    """Start again with less for each kernel whose main loop comes out slower by the timing model.

    First nothing is reordered, and then the loop is left alone. A kernel that lacked waits is
    slower for good reason. Passes work in place, so `read` parses the input again for each try.
    """
    warnings, has_far_branches = list(listing.warnings), listing.has_far_branches
    originals = [_Original(listing, job.program) for job in jobs]
    while True:
        mended = pipeline.run_passes(listing, jobs)
        lesser = [
            original.lesser(job, warnings)
            if job.program not in mended and original.is_slowed_by(job)
            else job
            for job, original in zip(jobs, originals, strict=True)
        ]
        if lesser == jobs:
            return listing, jobs
        listing = read()
        listing.warnings, listing.has_far_branches = list(warnings), has_far_branches
        jobs = [
            job._replace(program=listing.programs[original.place])
            for job, original in zip(lesser, originals, strict=True)
        ]


class _Original:
    """A kernel's main loop before any pass."""

    def __init__(self, listing: Listing, program: Program) -> None:
        self.place = listing.programs.index(program)
        loop = main_loop(Graph(program))
        self.blocks = set(range(loop.first, loop.last + 1)) if loop else set()
        self.lifted = lifted_loop(program)

    def is_slowed_by(self, job: pipeline.Job) -> bool:
        if not self.blocks & job.blocks or (lifted := lifted_loop(job.program)) == self.lifted:
            return False
        old, new = (loop_cycles(each, job.program.target.name) for each in (self.lifted, lifted))
        return bool(old and new and new > old)

    def lesser(self, job: pipeline.Job, warnings: list[str]) -> pipeline.Job:
        if any(each.reorders for each in job.passes):
            return job._replace(passes=[each for each in job.passes if not each.reorders])
        warnings.append(
            f"{job.program.name[:60]}: the main loop is left as it is, since passes made it "
            "slower by the timing model. --passes runs them regardless."
        )
        passes = [each for each in job.passes if not each.needs_whole_kernel]
        return job._replace(blocks=job.blocks - self.blocks, passes=passes)
