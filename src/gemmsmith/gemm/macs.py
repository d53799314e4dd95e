"""The fastest MFMA, WMMA or dot product that a target has for a problem."""

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.settings import Settings
from gemmsmith.ir.registers import File
from gemmsmith.isa.matrix import MatrixOp
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.lang.tile.feed.weights.layout import OCTET, passes_for_weights
from gemmsmith.lang.tile.mac.base import Mac
from gemmsmith.lang.tile.mac.block_scaled import BlockScaledMac, whole_block_passes
from gemmsmith.lang.tile.mac.choose import Inputs, can_multiply, matrix_ops_for, orientations
from gemmsmith.lang.tile.mac.expanded import ExpandingMac
from gemmsmith.lang.tile.mac.matrix import MatrixMac
from gemmsmith.lang.tile.mac.vector import LANES_ALONG_M, VectorMac, VectorOp, can_pair, vector_ops
from gemmsmith.spec.problem import Problem

KINDS = ("matrix", "dot2c", "dot2", "fma")
_ANY_BLOCK_K = 1 << 16


def choose_macs(problem: Problem, target: Target, settings: Settings) -> list[Mac]:
    """The MAC, in each orientation that it can work in."""
    able = [kind for kind in KINDS if _can(kind, problem, target)]
    kind = settings.mac or able[0]
    if kind not in able:
        inputs = " and ".join(dict.fromkeys(map(str, problem.formats)))
        raise GemmsmithError(
            f"mac={kind} is refused: {target.name} has no such instruction for {inputs}. "
            f"Use mac={able[0]}."
        )
    for unused in ("unroll", "k_lanes") if kind == "matrix" else ("instruction",):
        if getattr(settings, unused) is not None:
            raise GemmsmithError(f"{unused} does not apply to mac={kind}. Leave it out.")
    if kind == "matrix":
        macs = _matrix_macs(problem, target, settings)
    else:
        macs = _vector_macs(problem, target, settings, kind)
    scales = problem.a.product_scales
    # With A as the first input, a lane's sums from a pair of fragments share one scale.
    return [BlockScaledMac(mac, scales) for mac in reversed(macs)] if scales else macs


def _can(kind: str, problem: Problem, target: Target) -> bool:
    if kind == "matrix":
        return bool(_matrix_candidates(problem, target))
    return bool(_vector_candidates(problem, target, kind))


def _multiplied(problem: Problem) -> Inputs:
    if problem.a.repacked:
        return problem.b.format, problem.b.format
    return problem.a.format.multiplied, problem.b.format.multiplied


def _suits(inputs: Inputs, problem: Problem) -> bool:
    # Only a conversion can transpose elements that are narrower than a byte.
    pairs = zip(problem.operands, inputs, strict=True)
    loadable = all(operand.k_contiguous for operand, form in pairs if form.bits < 8)
    return loadable and (not problem.sparse or inputs[0].bits <= 16)


def _matrix_candidates(problem: Problem, target: Target) -> list[MatrixOp]:
    return matrix_ops_for(
        target,
        _multiplied(problem),
        lambda op: _suits(op.inputs, problem) and (problem.sparse or not op.index_selector),
    )


def _matrix_macs(problem: Problem, target: Target, settings: Settings) -> list[Mac]:
    ops = _matrix_candidates(problem, target)
    if problem.a.product_scales:
        # One deep instruction leaves the scaling a longer gap than two shallow ones do.
        ops.sort(key=lambda op: not (op.unit_scales and op.inputs == _multiplied(problem)))
    op = next((op for op in ops if settings.instruction in (None, op.rows)), None)
    if op is None:
        rows, best = settings.instruction, ops[0].rows
        raise GemmsmithError(
            f"instruction={rows}x{rows} is refused: {target.name} has none for {problem.a}. "
            f"Use instruction={best}x{best}."
        )
    # The vector unit scales each block of products, and it reads AGPRs only by a copy.
    scales = problem.a.product_scales
    in_vectors = scales and Feature.ACCUMULATORS_ONLY not in target.features
    file = File.AGPR if target.agprs and not in_vectors else File.VGPR
    deepest = (settings.block_k or _ANY_BLOCK_K) // (settings.k_waves or 1)
    passes = whole_block_passes(op, scales) if in_vectors else 1
    if problem.a.repacked:
        passes = passes_for_weights(op, target)
    mac = MatrixMac(op, target.wave_size, file, deepest, passes)
    macs = orientations(mac, target)
    return [
        ExpandingMac(each) if problem.sparse and not op.index_selector else each for each in macs
    ]


def _vector_candidates(problem: Problem, target: Target, kind: str) -> list[VectorOp]:
    ops = (op for op in vector_ops(target) if op.kind == kind)
    able = (op for op in ops if can_multiply((op.format, op.format), _multiplied(problem)))
    return [op for op in able if _suits((op.format, op.format), problem)]


def _vector_macs(problem: Problem, target: Target, settings: Settings, kind: str) -> list[Mac]:
    op = _vector_candidates(problem, target, kind)[0]
    least = max(1, (64 if problem.sparse else 32) // op.format.bits)
    choices = [unroll for unroll in (1, 2, 4, 8, 16) if least <= unroll <= 128 // op.format.bits]
    unroll = settings.unroll or (OCTET if problem.a.repacked else 64 // op.format.bits)
    if unroll not in choices:
        raise GemmsmithError(
            f"unroll={unroll} is refused: a step of {op.format} is read from LDS in one piece. "
            f"Use one of {', '.join(map(str, choices))}."
        )
    k_lanes, most = settings.k_lanes or 1, target.wave_size // LANES_ALONG_M
    if k_lanes > most or k_lanes & k_lanes - 1:
        raise GemmsmithError(f"k_lanes={k_lanes} is refused: use a power of two up to {most}.")
    mac = VectorMac(op, target.wave_size, unroll, k_lanes, can_pair(op, target, unroll))
    return [ExpandingMac(mac) if problem.sparse else mac]
