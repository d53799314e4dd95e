"""From a plan and its program to the files of a kernel."""

from gemmsmith.asm.descriptor import register_counts
from gemmsmith.asm.llvm import assemble
from gemmsmith.gemm import describe
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.gemm.feed.packed import PackedFeed
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import SplitK, StreamK
from gemmsmith.gemm.work.order import GRID_WIDTH
from gemmsmith.ir.program import Program
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.host import HostRecord, host_record
from gemmsmith.runtime.record import KernelRecord, Multiples, PackedRecord
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.problem import SIZE_LIMIT


def build(plan: Plan, programs: list[Program]) -> GemmKernel:
    assembly = plan.abi.assembly(plan, programs)
    return GemmKernel(record_for(plan, programs[0]), assembly, assemble(assembly, plan.target.name))


def record_for(plan: Plan, program: Program) -> KernelRecord:
    problem, epilogue, host = plan.problem, plan.sink.epilogue, _host(plan)
    vgprs, agprs, sgprs = register_counts(program)
    registers = f"{vgprs} vector, {f'{agprs} accumulator, ' if agprs else ''}{sgprs} scalar"
    instructions = sum(len(block.instructions) for block in program.blocks)
    return KernelRecord.model_validate(
        {
            "kernels": list(filter(None, (plan.name, plan.second_name))),
            "arch": plan.target.name,
            "a_type": problem.a.name,
            "b_type": problem.b.name,
            "out_type": problem.out.name,
            "layout": problem.layout,
            "sparse": problem.sparse,
            "block_scales": problem.block_scales,
            "batching": problem.batching,
            "einsum": problem.contraction and str(problem.contraction),
            "work": _work(plan),
            "epilogue": Epilogue(epilogue.tensors, epilogue.stages),
            "tile": plan.tile,
            "threads": plan.tiling.threads,
            "grid_width": SIZE_LIMIT if host else GRID_WIDTH,
            "arguments": [vars(parameter) for parameter in plan.abi.parameters(plan)],
            "multiples": Multiples(
                k=problem.k_multiple, lda=problem.a.pack_elements, ldb=problem.b.pack_elements
            ),
            "packed": [_packed(feed) for feed in plan.packed_inputs],
            "tensile": host,
            "notes": describe.notes(plan),
            "plan": describe.facts(plan)
            | {"registers": registers, "instructions": f"{instructions:,}"},
        }
    )


def _host(plan: Plan) -> HostRecord | None:
    if not isinstance(plan.abi, TensileAbi):
        return None
    target, area = plan.target, plan.tile[0] * plan.tile[1]
    return host_record(plan.abi.signature, target.name, target.device.compute_units, area)


def _work(plan: Plan) -> dict[str, object]:
    work, partials = plan.work, plan.sink.partials
    fields: dict[str, object] = {"kind": work.kind}
    if isinstance(work, SplitK):
        fields |= {"splits": work.splits, "groups": work.most_groups}
    if isinstance(work, StreamK):
        fields |= {"groups": work.groups, "stream": work.form}
    if partials:
        flags = plan.tiling.wave_starts.size if partials.reduction == "fused" else 0
        fields |= {
            "reduction": partials.reduction,
            "slot_bytes": partials.slot_bytes,
            "flags_per_tile": flags,
        }
    return fields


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
