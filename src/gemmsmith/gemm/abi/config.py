"""The `custom.config` of a kernel's metadata, from which TensileLite derives its launch."""

from math import gcd
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.gemm.plan import Plan
from gemmsmith.isa.matrix import matrix_ops
from gemmsmith.spec.formats import XF32, Format
from gemmsmith.spec.problem import Problem

_LETTERS = {
    **{"f64": "D", "f32": "S", "xf32": "S", "f16": "H", "bf16": "B"},
    **{"fp8": "F8", "bf8": "B8", "i8": "I8", "i32": "I"},
}
_EIGHT_BIT = ("F8", "B8", "F8B8", "B8F8")
_OUTPUTS = {
    **{"D": ("D",), "S": ("S",), "H": ("H", "S", "F8"), "B": ("B", "S", "H")},
    "I8": ("I", "I8", "H", "B"),
    **dict.fromkeys(_EIGHT_BIT, ("B", "H", "S", "F8", "B8")),
}
"""By the type that is multiplied."""
_AXES = {None: 0, "m": 1, "n": 2}


def _letters(form: Format) -> str:
    return _LETTERS[form.name.removesuffix("fnuz").removesuffix("ocp")]


def type_letters(problem: Problem) -> dict[str, str]:
    a, b, out = map(_letters, (problem.a, problem.b, problem.out))
    multiplied = a if problem.a == problem.b else a + b
    if multiplied in _EIGHT_BIT:
        a = b = multiplied
    elif multiplied in ("F8H", "HF8"):
        multiplied = "H"
    if out not in _OUTPUTS.get(multiplied, ()):
        raise GemmsmithError(
            f"TensileLite has no problem type for {problem.a} x {problem.b} -> {problem.out}. "
            "Use one input type with its usual output, or leave out --abi."
        )
    return {
        "DataType": multiplied,
        "DataTypeA": a,
        "DataTypeB": b,
        "DestDataType": out,
        "ComputeDataType": _letters(problem.scalars),
    }


def custom_config(plan: Plan, signature: Signature) -> dict[str, Any]:
    return {
        "ProblemType": _problem_type(plan.problem, signature),
        **_geometry(plan),
        "WavefrontSize": plan.target.wave_size,
        "DepthU": plan.tile[2],
        "GlobalSplitU": 1,
        "GlobalSplitUAlgorithm": "MultipleBuffer",
        "StreamK": signature.stream_k,
        "StaggerU": 0,
        "WorkGroupMapping": 1,
        # Wider reads would make the host keep small sizes from the kernel.
        "GlobalReadVectorWidthA": 1,
        "GlobalReadVectorWidthB": 1,
        "NoReject": True,
        "InternalSupportParams": {
            "KernArgsVersion": signature.version,
            "SupportUserGSU": False,
            "SupportCustomWGM": False,
            "SupportCustomStaggerU": False,
            "UseUniversalArgs": True,
        },
    }


def _problem_type(problem: Problem, signature: Signature) -> dict[str, Any]:
    features = {
        "F32XdlMathOp": problem.a == XF32 and "X",
        "UseScaleAB": signature.scale_ab and signature.scale_ab.capitalize(),
        "UseScaleCD": signature.scale_cd,
        "UseScaleAlphaVec": _AXES[signature.alpha_vector],
        "UseBias": _AXES[signature.bias],
        "BiasDataTypeList": sorted(map(_letters, signature.bias_types)),
        "Activation": bool(signature.activations),
        "ActivationType": signature.activations,
        "UseE": bool(signature.e),
        "DataTypeE": signature.e and _letters(signature.e),
        "Gradient": signature.gradient,
        "OutputAmaxD": signature.amax,
    }
    return {
        "OperationType": "GEMM",
        **type_letters(problem),
        "HighPrecisionAccumulate": problem.a.bits < problem.scalars.bits,
        "TransposeA": problem.layout[0] == "T",
        "TransposeB": problem.layout[1] == "T",
        "UseBeta": True,
        "Batched": True,
        "SupportUserArgs": False,
        **{key: value for key, value in features.items() if value},
    }


def _geometry(plan: Plan) -> dict[str, list[int]]:
    """Only the tile and the number of threads reach the host."""
    (m, n, _), (down, across, along_k) = plan.tile, plan.waves
    op = next((op for op in matrix_ops(plan.target) if op.mnemonic == plan.mac.shape.name), None)
    threads = plan.tiling.threads
    if op:
        counts = [side.count for side in plan.tiling.sides]
        lanes = down * op.rows
        return {
            "MatrixInstruction": [op.rows, op.rows, op.k, 1, 1, *counts, down, across],
            "WorkGroup": [lanes, threads // along_k // lanes, along_k],
        }
    rows = gcd(m, threads)
    columns = gcd(n, threads // rows)
    return {
        "WorkGroup": [rows, columns, threads // rows // columns],
        "ThreadTile": [m // rows, n // columns],
    }
