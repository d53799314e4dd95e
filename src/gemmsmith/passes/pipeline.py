"""The passes of `opt` by name, and how they run on a parsed file.

Passes that change the code run in the order asked for. What the hardware needs between
instructions is derived after them, in a fixed order: afresh where that was asked for, and
otherwise only as far as the changes make necessary.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

from gemmsmith.asm.descriptor import declared_counts
from gemmsmith.asm.functions import raise_counts
from gemmsmith.asm.listing import Listing
from gemmsmith.asm.validate import MOST_LINES_IN_REACH, validate
from gemmsmith.errors import unknown_name
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.isa.targets import Feature, Generation, Target
from gemmsmith.passes.analysis.record import Record
from gemmsmith.passes.lowering.banks import switch_banks
from gemmsmith.passes.lowering.branches import lengthen_branches
from gemmsmith.passes.lowering.clauses import CLAUSE, place_clauses
from gemmsmith.passes.lowering.delays import DELAY, place_delays
from gemmsmith.passes.lowering.errata import mend_instructions
from gemmsmith.passes.lowering.hazards import insert_nops
from gemmsmith.passes.lowering.interlocks import insert_interlocks
from gemmsmith.passes.lowering.tensor_gaps import insert_tensor_gaps
from gemmsmith.passes.lowering.waits import insert_waits
from gemmsmith.passes.optimising.bank_order import order_for_banks
from gemmsmith.passes.optimising.barriers import merge_barriers
from gemmsmith.passes.optimising.compact import compact_registers
from gemmsmith.passes.optimising.dead_code import remove_dead_code
from gemmsmith.passes.optimising.dual_issue import pair_instructions
from gemmsmith.passes.optimising.entry import enter_expert_mode, open_with_prefetch
from gemmsmith.passes.optimising.fences import restore_fences
from gemmsmith.passes.optimising.fold import fold_constants
from gemmsmith.passes.optimising.hoist import hoist_loads
from gemmsmith.passes.optimising.margins import has_margins, keep_margins
from gemmsmith.passes.optimising.merge import merge_accesses
from gemmsmith.passes.optimising.moves import remove_moves
from gemmsmith.passes.optimising.prefetch import prefetch_code
from gemmsmith.passes.optimising.reuse import mark_reuse
from gemmsmith.passes.optimising.rotate import rotate_loop
from gemmsmith.passes.optimising.schedule import schedule
from gemmsmith.passes.optimising.sink_stores import sink_stores
from gemmsmith.passes.optimising.spacers import remove_spacers
from gemmsmith.passes.region import open_region


class Pass(NamedTuple):
    name: str
    summary: str
    change: Callable[[Program], None] | None = None
    """None for one that derives what stands between instructions."""
    suits: Callable[[Target], bool] = lambda target: True
    reorders: bool = False
    needs_whole_kernel: bool = False
    rebuilds: bool = False
    """It adds work to save more, so `-O` tries the kernel with it and without."""
    is_usual: bool = True
    """`-O` leaves out a pass whose gain the timing model cannot see."""


def _on_demand(module: str, function: str) -> Callable[[Program], None]:
    """For a pass that brings NumPy, which a round trip should not wait for."""
    name = f"gemmsmith.passes.optimising.{module}"
    return lambda program: getattr(import_module(name), function)(program)


def _has_banks(target: Target) -> bool:
    return Feature.REGISTER_BANKS in target.features


def _from(generation: Generation) -> Callable[[Target], bool]:
    return lambda target: target.generation >= generation


def _pairs(target: Target) -> bool:
    return target.generation >= Generation.GFX11 and target.wave_size == 32


_ALL = (
    Pass("fold", "Fold integer constants, and additions into memory offsets", fold_constants),
    Pass("moves", "Remove redundant moves, and copies that users can do without", remove_moves),
    Pass("dead-code", "Remove what cannot run, and results that nothing uses", remove_dead_code),
    Pass("merge", "Merge adjacent memory accesses", merge_accesses),
    Pass(
        "swizzle",
        "Permute LDS addresses to rid the main loop of bank conflicts",
        _on_demand("swizzle", "swizzle_lds"),
        reorders=True,
        rebuilds=True,
    ),
    Pass(
        "rotate",
        "Issue the main loop's loads an iteration ahead, into spare registers",
        rotate_loop,
        reorders=True,
        rebuilds=True,
    ),
    Pass(
        "overlap",
        "Start the main loop's copies to LDS before waiting for earlier ones",
        _on_demand("overlap", "overlap_copies"),
        reorders=True,
        rebuilds=True,
    ),
    Pass("barriers", "Remove a barrier that the next one makes needless", merge_barriers),
    Pass("hoist", "Issue the main loop's loads before its barriers", hoist_loads, reorders=True),
    Pass("schedule", "Reorder to hide latency behind matrix instructions", schedule, reorders=True),
    Pass(
        "compact",
        "Renumber a kernel's registers where that raises occupancy",
        compact_registers,
        needs_whole_kernel=True,
    ),
    Pass(
        "bank-order",
        "Reorder for fewer bank switches (gfx1250)",
        order_for_banks,
        _has_banks,
        reorders=True,
    ),
    Pass("dual-issue", "Pair vector instructions (gfx11 on, wave32)", pair_instructions, _pairs),
    Pass(
        "reuse",
        "Mark matrix operands that the next instruction shares (gfx1250, not in -O)",
        mark_reuse,
        _from(Generation.GFX125),
        is_usual=False,
    ),
    Pass(
        "prefetch",
        "Prefetch instructions past the first 32 KiB (gfx12 on, not in -O)",
        prefetch_code,
        _from(Generation.GFX12),
        is_usual=False,
    ),
    Pass(
        "expert",
        "Enter expert scheduling mode, with the waits that it needs (gfx12 on, not in -O)",
        enter_expert_mode,
        _from(Generation.GFX12),
        needs_whole_kernel=True,
        is_usual=False,
    ),
    Pass(
        "sink-stores",
        "Move stores past vector arithmetic, in expert mode (gfx12 on, not in -O)",
        sink_stores,
        _from(Generation.GFX12),
        reorders=True,
        is_usual=False,
    ),
    Pass(
        "entry",
        "Open a kernel with a prefetch, ahead of any clause (gfx1250)",
        open_with_prefetch,
        _from(Generation.GFX125),
        needs_whole_kernel=True,
    ),
    Pass("waits", "Derive waits afresh, as few and as late as is safe"),
    Pass("hazards", "Derive hazard no-ops and ALU dependency waits afresh"),
    Pass("banks", "Place the fewest bank switches (gfx1250)", suits=_has_banks),
    Pass(
        "margins",
        "Add StinkyTofu's stricter spacing to a kernel without it (gfx1250, not in -O)",
        suits=_has_banks,
        is_usual=False,
    ),
    Pass("clauses", "Mark runs of loads with s_clause (gfx10 on)", suits=_from(Generation.GFX10)),
    Pass("delays", "Place s_delay_alu where it pays (gfx11 on)", suits=_from(Generation.GFX11)),
    Pass("branches", "Lengthen branches that no longer reach"),
)
PASSES = {each.name: each for each in _ALL}


def find_passes(names: Sequence[str]) -> list[Pass]:
    for name in names:
        if _key(name) not in PASSES:
            raise unknown_name("pass", name, PASSES)
    return [PASSES[_key(name)] for name in names]


def _key(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def usual_passes(target: Target, *, whole: bool) -> list[Pass]:
    """What `-O` runs."""
    return [
        each
        for each in PASSES.values()
        if each.is_usual and each.suits(target) and (whole or not each.needs_whole_kernel)
    ]


def suitable(passes: Sequence[Pass], listing: Listing, *, whole: bool) -> list[Pass]:
    """Those that have work to do here. The others get a warning."""
    target = listing.target
    chosen = []
    for each in passes:
        if not each.suits(target):
            mode = f"{target.name} in wave{target.wave_size}"
            listing.warnings.append(f"{each.name} has no work on {mode}.")
        elif each.needs_whole_kernel and not whole:
            listing.warnings.append(
                f"{each.name} needs a whole kernel, so it is not run on a region."
            )
        else:
            chosen.append(each)
    return chosen


class Job(NamedTuple):
    program: Program
    blocks: set[int]
    passes: Sequence[Pass]

    def without(self, blocks: Collection[int]) -> "Job":
        """The job that leaves these blocks as they are."""
        if not (left := self.blocks.difference(blocks)):
            return self._replace(blocks=left, passes=[])
        passes = [each for each in self.passes if not each.needs_whole_kernel]
        return self if left == self.blocks else self._replace(blocks=left, passes=passes)


def run_passes(listing: Listing, jobs: Iterable[Job]) -> list[Program]:
    """Change the listing in place, and add to its warnings. Returns kernels that lacked waits."""
    trusted = {job.program: _run(listing, job) for job in jobs}
    if trusted:
        _reach_labels(listing, trusted)
    for program in trusted:
        if program.descriptor:
            raise_counts(listing, program)
    return [program for program in trusted if not trusted[program]]


def _run(listing: Listing, job: Job) -> bool:
    """Returns whether the input's waits are trusted as a record."""
    program, span, passes = job
    if not span:
        return True
    graph = open_region(program, span, listing.name)
    record = Record(program, graph)
    afresh = {each.name for each in passes if each.change is None}
    if "waits" in afresh or record.has_gaps:
        listing.warnings += record.warnings()
    before = _snapshot(program)
    for block in program.blocks if listing.unbanked else ():
        if not block.frozen:  # Printed anew, they have their numbers within a bank.
            code = block.instructions
            block.instructions = [x.changed() if x in listing.unbanked else x for x in code]
    if record.is_stripped:
        restore_fences(graph)
    for each in passes:
        if each.change:
            old = _snapshot(program) if each.reorders else {}
            each.change(program)
            if each.reorders and _changed(program, old):
                afresh |= {"waits", "hazards"}
    if afresh - {"branches"} or record.has_gaps or _changed(program, before):
        _derive(program, afresh, not record.has_gaps, before)
    return not record.has_gaps


Snapshot = dict[Block, list[Instruction]]


def _snapshot(program: Program) -> Snapshot:
    return {block: list(block.instructions) for block in program.blocks}


def _changed(program: Program, before: Snapshot) -> list[Block]:
    return [block for block in program.blocks if block.instructions != before.get(block, [])]


def _derive(program: Program, afresh: Collection[str], trusted: bool, before: Snapshot) -> None:
    hints = {each.mnemonic for code in before.values() for each in code} & {CLAUSE, DELAY}
    margins = "margins" in afresh or has_margins(program)
    if "hazards" in afresh:
        remove_spacers(program)
    if declared_counts(program):  # Only a kernel can be given more registers.
        mend_instructions(program, {each for code in before.values() for each in code})
    insert_waits(program, on_record=trusted, afresh="waits" in afresh)
    insert_interlocks(program)
    insert_nops(program)
    insert_tensor_gaps(program)
    if "banks" in afresh or _changed(program, before):
        switch_banks(program)
    if margins:
        keep_margins(program)
    for name, hint, place in (("clauses", CLAUSE, place_clauses), ("delays", DELAY, place_delays)):
        if name in afresh:
            place(program)
        elif hint in hints:
            with _only(program, set(_changed(program, before))):
                place(program)


@contextmanager
def _only(program: Program, blocks: set[Block]) -> Iterator[None]:
    others = [block for block in program.blocks if not block.frozen and block not in blocks]
    for block in others:
        block.frozen = True
    yield
    for block in others:
        block.frozen = False


def _reach_labels(listing: Listing, trusted: dict[Program, bool]) -> None:
    """Any pass may have made the code longer, so this runs whether asked for or not."""
    sizes = (sum(len(block.instructions) for block in each.blocks) for each in trusted)
    if max(sizes) < MOST_LINES_IN_REACH and not listing.has_far_branches:
        return
    labels = {block.label for each in listing.programs for block in each.blocks if block.label}
    while too_far := set(validate(listing, listing.lines())):
        for program in listing.programs:
            if any(each in too_far for each in program.instructions()):
                for block in program.blocks if program not in trusted else ():
                    block.frozen = True
                before = _snapshot(program)
                lengthen_branches(program, too_far, labels)
                _derive(program, (), trusted.get(program, True), before)
