"""From a plan and its program to the files of a kernel."""

from math import gcd

from gemmsmith.asm.llvm import assemble
from gemmsmith.asm.printer import print_program, register_counts
from gemmsmith.gemm import describe
from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work import GRID_WIDTH
from gemmsmith.ir.program import Program
from gemmsmith.lang.kernel import lay_out
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.record import KernelRecord, Multiples, PackedRecord
from gemmsmith.spec.formats import MX_BLOCK


def build(plan: Plan, program: Program) -> GemmKernel:
    assembly = print_program(program)
    return GemmKernel(_record(plan, program), assembly, assemble(assembly, plan.target.name))


def _record(plan: Plan, program: Program) -> KernelRecord:
    problem = plan.problem
    vgprs, agprs, sgprs = register_counts(program)
    registers = f"{vgprs} vector, {f'{agprs} accumulator, ' if agprs else ''}{sgprs} scalar"
    instructions = sum(len(block.instructions) for block in program.blocks)
    return KernelRecord.model_validate(
        {
            "name": plan.name,
            "arch": plan.target.name,
            "a_type": problem.a.name,
            "b_type": problem.b.name,
            "out_type": problem.out.name,
            "layout": problem.layout,
            "sparse": problem.sparse,
            "block_scales": problem.block_scales,
            "tile": plan.tile,
            "threads": plan.tiling.threads,
            "grid_width": GRID_WIDTH,
            "arguments": [vars(parameter) for parameter in lay_out(plan.arguments)],
            "multiples": Multiples(
                k=MX_BLOCK if problem.is_mx else 4 if problem.sparse else 1,
                lda=8 // gcd(problem.a.bits, 8),
                ldb=8 // gcd(problem.b.bits, 8),
            ),
            "packed": [_packed(feed) for feed in plan.packed_inputs],
            "notes": describe.notes(plan),
            "plan": describe.facts(plan)
            | {"registers": registers, "instructions": f"{instructions:,}"},
        }
    )


def _packed(feed: PackedFeed) -> PackedRecord:
    return PackedRecord.model_validate(
        {
            "argument": feed.argument,
            "side": feed.side.name,
            "holds": feed.holds,
            "bits": feed.bits,
            "block": feed.block,
            "chunk": (feed.side.extent, feed.side.depth),
            "vector": feed.vector.digits,
            "vectors": feed.threads.distinct().then(feed.repeats).digits,
        }
    )
