"""The fastest multiplier that a target has for a problem."""

from dataclasses import replace

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.mac.base import Mac
from gemmsmith.gemm.mac.block_scaled import BlockScaledMac
from gemmsmith.gemm.mac.expanded import ExpandingMac
from gemmsmith.gemm.mac.matrix import MatrixMac
from gemmsmith.gemm.mac.vector import LANES_ALONG_M, VectorMac, VectorOp, vector_ops
from gemmsmith.gemm.settings import Settings
from gemmsmith.ir.registers import File
from gemmsmith.isa.matrix import MatrixOp, matrix_ops
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.spec.formats import F64, Format
from gemmsmith.spec.problem import SCALE_BLOCK, Problem

KINDS = ("matrix", "dot2c", "dot2", "fma")
_ANY_DEPTH = 1 << 16


def choose_macs(problem: Problem, target: Target, settings: Settings) -> list[Mac]:
    """The multiplier, in each orientation that it can work in."""
    able = [kind for kind in KINDS if _can(kind, problem, target)]
    kind = settings.mac or able[0]
    if kind not in able:
        inputs = problem.a if problem.a == problem.b else f"{problem.a} and {problem.b}"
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
    return [BlockScaledMac(mac) for mac in macs] if problem.block_scales else macs


def _can(kind: str, problem: Problem, target: Target) -> bool:
    if kind == "matrix":
        return bool(_matrix_candidates(problem, target))
    return bool(_vector_candidates(problem, target, kind))


def _takes(inputs: tuple[Format, Format], problem: Problem) -> bool:
    first, sums = inputs[0], problem.sums
    if first.is_integer != sums.is_integer or (first == F64) != (sums == F64):
        return False
    for side, form in zip("ab", inputs, strict=True):
        # Only widening can transpose elements that are narrower than a byte.
        if not form.holds(problem.input(side)) or (
            form.bits < 8 and not problem.k_contiguous(side)
        ):
            return False
    return not problem.sparse or inputs[0].bits <= 16


def _matrix_candidates(problem: Problem, target: Target) -> list[MatrixOp]:
    """Best first: sparse, with no widening, fastest, 16x16 (which draws less power)."""
    ops = [
        op
        for op in matrix_ops(target)
        if _takes(op.inputs, problem) and (problem.sparse or not op.index_selector)
    ]
    return sorted(
        ops,
        key=lambda op: (
            not op.index_selector,
            op.inputs != (problem.a, problem.b),
            op.cycles / (op.rows**2 * op.k),
            op.rows,
        ),
    )


def _matrix_macs(problem: Problem, target: Target, settings: Settings) -> list[Mac]:
    ops = _matrix_candidates(problem, target)
    op = next((op for op in ops if settings.instruction in (None, op.rows)), None)
    if op is None:
        rows, best = settings.instruction, ops[0].rows
        raise GemmsmithError(
            f"instruction={rows}x{rows} is refused: {target.name} has none for {problem.a}. "
            f"Use instruction={best}x{best}."
        )
    # The vector unit scales block sums, and it reads accumulator registers only by a copy.
    in_vectors = problem.block_scales and Feature.ACCUMULATORS_ONLY not in target.features
    file = File.AGPR if target.agprs and not in_vectors else File.VGPR
    deepest = (settings.depth or _ANY_DEPTH) // (settings.k_waves or 1)
    # A step of a whole scale block spares a second set of sums, if its fragments stay small.
    passes = SCALE_BLOCK // op.k if in_vectors and 4 * op.k >= SCALE_BLOCK else 1
    mac = MatrixMac(op, target.wave_size, file, deepest, passes)
    macs: list[Mac] = [mac]
    if op.index_selector:
        return macs
    for mirror in matrix_ops(target):
        if (mirror.inputs[::-1], mirror.rows, mirror.index_selector) == (op.inputs, op.rows, None):
            macs.insert(0, replace(mac, op=mirror, exchanged=True))
    return [ExpandingMac(each) for each in macs] if problem.sparse else macs


def _vector_candidates(problem: Problem, target: Target, kind: str) -> list[VectorOp]:
    ops = (op for op in vector_ops(target) if op.kind == kind)
    return [op for op in ops if _takes((op.format, op.format), problem)]


def _vector_macs(problem: Problem, target: Target, settings: Settings, kind: str) -> list[Mac]:
    op = _vector_candidates(problem, target, kind)[0]
    least = max(1, (64 if problem.sparse else 32) // op.format.bits)
    choices = [unroll for unroll in (1, 2, 4, 8, 16) if least <= unroll <= 128 // op.format.bits]
    unroll = settings.unroll or 64 // op.format.bits
    if unroll not in choices:
        raise GemmsmithError(
            f"unroll={unroll} is refused: a step of {op.format} is read from LDS in one piece. "
            f"Use one of {', '.join(map(str, choices))}."
        )
    k_lanes, most = settings.k_lanes or 1, target.wave_size // LANES_ALONG_M
    if k_lanes > most or k_lanes & k_lanes - 1:
        raise GemmsmithError(f"k_lanes={k_lanes} is refused: use a power of two up to {most}.")
    mac = VectorMac(op, target.wave_size, unroll, k_lanes)
    return [ExpandingMac(mac) if problem.sparse else mac]
