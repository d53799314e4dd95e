"""From a plan and its program to the files of a kernel."""

from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.host import HostRecord
from gemmsmith.artifacts.record import KernelRecord, Multiples, PackedRecord
from gemmsmith.artifacts.seal import sealed
from gemmsmith.artifacts.symbols import named
from gemmsmith.asm.descriptor import register_counts
from gemmsmith.asm.llvm import assemble
from gemmsmith.gemm import describe
from gemmsmith.gemm.abi.own import OwnAbi
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.work.kinds import Persistent, SplitK, StreamK
from gemmsmith.gemm.work.order import GRID_WIDTH
from gemmsmith.ir.program import Program
from gemmsmith.lang import cluster
from gemmsmith.lang.tile.feed.packed import PackedFeed
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.fields import fields_of
from gemmsmith.spec.problem import SIZE_LIMIT


def build(plan: Plan, programs: list[Program]) -> GemmKernel:
    record, assembly = named(plan, record_for(plan, programs[0]), plan.abi.assembly(plan, programs))
    code_object = assemble(assembly, plan.target.name)
    return GemmKernel(sealed(record, assembly, code_object), assembly, code_object)


def record_for(plan: Plan, program: Program) -> KernelRecord:
    problem, epilogue, host = plan.problem.stated, plan.sink.epilogue, _host(plan)
    vgprs, agprs, sgprs = register_counts(program)
    registers = f"{vgprs} vector, {f'{agprs} accumulator, ' if agprs else ''}{sgprs} scalar"
    instructions = sum(len(block.instructions) for block in program.blocks)
    takes_clusters = cluster.METADATA.items() <= program.metadata.items()
    return KernelRecord.model_validate(
        {
            "kernels": list(filter(None, (plan.name, plan.second_name))),
            "arch": plan.target.name,
            **dict(fields_of(problem)),
            "work": _work(plan),
            "epilogue": Epilogue(epilogue.tensors, epilogue.stages),
            "tile": plan.abi.stated_tile(plan),
            "threads": plan.tiling.threads,
            "grid_width": SIZE_LIMIT if host else GRID_WIDTH,
            "cluster_from": cluster.LEAST_REREAD if takes_clusters else None,
            "arguments": [vars(parameter) for parameter in plan.abi.parameters(plan)],
            "multiples": Multiples(
                k=problem.k_multiple,
                lda=problem.a.format.pack_elements,
                ldb=problem.b.format.pack_elements,
            ),
            "packed": [_packed(feed) for feed in plan.packed_inputs],
            "tensile": host,
            "notes": describe.notes(plan),
            "plan": describe.facts(plan)
            | {"registers": registers, "instructions": f"{instructions:,}"},
        }
    )


def _host(plan: Plan) -> HostRecord | None:
    if isinstance(plan.abi, OwnAbi):
        return None
    # Slow to import, and most kernels have our own ABI.
    from gemmsmith.artifacts.signed import host_record
    from gemmsmith.gemm.abi.tensile import TensileAbi

    assert isinstance(plan.abi, TensileAbi)
    units, area = plan.device.constants.compute_units, plan.tile[0] * plan.tile[1]
    return host_record(plan.abi.signature, plan.target.name, units, area)


def _work(plan: Plan) -> dict[str, object]:
    work, partials = plan.work, plan.sink.partials
    fields: dict[str, object] = {"kind": work.kind}
    if isinstance(work, SplitK):
        fields |= {"splits": work.splits, "groups": work.most_groups}
    if isinstance(work, StreamK):
        fields |= {"groups": work.groups, "stream": work.form}
    if isinstance(work, Persistent):
        fields |= {"groups": work.groups, "resident_k": plan.resident.k if plan.resident else None}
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
            "side": feed.operand.name,
            "holds": feed.holds,
            "bits": feed.bits,
            "block": feed.block,
            "chunk": (feed.operand.extent, feed.operand.block_k),
            "vector": feed.vector.digits,
            "vectors": feed.threads.distinct().then(feed.repeats).digits,
        }
    )
