"""The `custom.config` of a kernel's metadata, from which TensileLite derives its launch."""

import re
from collections.abc import Mapping
from itertools import product
from math import gcd, prod
from typing import Any

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.named import custom_kernel
from gemmsmith.gemm.abi.releases import Release
from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.gemm.plan import Plan
from gemmsmith.isa.matrix import matrix_ops
from gemmsmith.spec.formats import MX_BLOCK, XF32, Format
from gemmsmith.spec.problem import Problem

_LETTERS = {
    "f64": "D", "f32": "S", "xf32": "S", "f16": "H", "bf16": "B",
    "fp8": "F8", "bf8": "B8", "i8": "I8", "i32": "I",
    "mxfp8": "F8", "mxbf8": "B8", "mxfp6": "F6", "mxbf6": "B6", "mxfp4": "F4",
}  # fmt: skip
_EIGHT_BIT = ("F8", "B8", "F8B8", "B8F8")
_NARROW = ("F8", "B8", "F6", "B6", "F4")
_OUTPUTS = {
    "D": ("D",),
    "S": ("S",),
    "H": ("H", "S", "F8"),
    "B": ("B", "S", "H"),
    "I8": ("I", "I8", "H", "B"),
    **dict.fromkeys(_EIGHT_BIT, ("B", "H", "S", "F8", "B8")),
}
"""By the type that is multiplied."""
_AXES = {None: 0, "m": 1, "n": 2}
_SHAPES = ((16, 4), (16, 8), (16, 16), (16, 32), (32, 2), (32, 4), (32, 8), (32, 16))
"""The rows and K of the matrix instructions that Tensile 4 knows."""
_THREAD_TILES = {*range(1, 17), *range(20, 256, 4)}
_OF_BLOCK = ("M", "N", "K", "B", "BM", "BN")
_MOST_WAVES, _DEEPEST = 4, 1024


def _letters(form: Format) -> str:
    return _LETTERS[form.name.removesuffix("fnuz").removesuffix("ocp")]


def type_letters(problem: Problem, release: Release) -> dict[str, str]:
    letters = _mx_letters(problem) if problem.a.scales or problem.b.scales else _plain(problem)
    forms = (*problem.formats, problem.out)
    has_fnuz = any(form.name.endswith("fnuz") for form in forms)
    return {key: _spelt(each, release, has_fnuz) for key, each in letters.items()}


def _spelt(letters: str, release: Release, is_fnuz: bool) -> str:
    return letters + "N" * (is_fnuz and release.tensile >= 5 and letters in _EIGHT_BIT)


def _mx_letters(problem: Problem) -> dict[str, str]:
    a, b, out = map(_letters, (*(each.stored for each in problem.formats), problem.out))
    if (
        {a, b} - {*_NARROW}
        or out not in _OUTPUTS["F8"]
        or any(f.rounded_to for f in problem.formats)
    ):
        raise _no_problem_type(problem)
    own = {
        f"{key}{side}": x
        for key in ("DataType", "MacDataType")
        for side, x in zip("AB", (a, b), strict=True)
    }
    return {"DataType": a, **own, "DestDataType": out, "ComputeDataType": "S"}


def _no_problem_type(problem: Problem) -> GemmsmithError:
    return GemmsmithError(
        f"TensileLite has no problem type for {problem.a} x {problem.b} -> {problem.out}. "
        "Use one input type with its usual output, or leave out --abi."
    )


def _plain(problem: Problem) -> dict[str, str]:
    inputs = problem.formats
    a, b, out = map(
        _letters, (problem.a.format.multiplied, problem.b.format.multiplied, problem.out)
    )
    multiplied = a if problem.a.format.multiplied == problem.b.format.multiplied else a + b
    if multiplied in _EIGHT_BIT:
        a = b = multiplied
    elif multiplied in ("F8H", "HF8"):
        multiplied = "H"
    # Tensile rounds an input to the type that it multiplies, and only to a narrower one.
    narrowest = 8 if multiplied in _EIGHT_BIT else 16
    rounds_alike = all(
        each.rounded_to.bits == narrowest < each.bits for each in inputs if each.rounded_to
    )
    a, b = (
        _letters(form.stored) if form.rounded_to else letters
        for form, letters in zip(inputs, (a, b), strict=True)
    )
    if out not in _OUTPUTS.get(multiplied, ()) or not rounds_alike:
        raise _no_problem_type(problem)
    return {
        "DataType": multiplied,
        "DataTypeA": a,
        "DataTypeB": b,
        "DestDataType": out,
        "ComputeDataType": _letters(problem.scalars),
    }


def custom_config(plan: Plan, signature: Signature) -> dict[str, Any]:
    release, multiple = signature.release, plan.problem.k_multiple
    return {
        "ProblemType": _problem_type(plan.problem, signature),
        **geometry(plan, release, is_exchanged=signature.exchanged),
        **({"CustomKernel": custom_kernel(plan, signature)} if release.packs_by_name else {}),
        **({"AssertSummationElementMultiple": multiple} if multiple > 1 else {}),
        **({"MXScaleFormat": "NoSwizzle"} if signature.scaled else {}),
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
    e, axes, layout = signature.e, _AXES, problem.layout
    letters = type_letters(problem, signature.release)
    if signature.exchanged:
        axes, layout = {None: 0, "m": 2, "n": 1}, layout[::-1].translate(str.maketrans("NT", "TN"))
        letters = {key: re.sub("^(.8)(.8)", r"\2\1", each) for key, each in letters.items()}
    features = {
        "F32XdlMathOp": problem.a.format == XF32 and "X",
        "UseScaleAB": signature.scale_ab and signature.scale_ab.capitalize(),
        "UseScaleCD": signature.scale_cd,
        "UseScaleAlphaVec": axes[signature.alpha_vector],
        "UseBias": axes[signature.bias] or int(bool(signature.bias_source)),
        "BiasSrc": signature.bias_source and signature.bias_source.upper(),
        "BiasDataTypeList": sorted(map(_letters, signature.bias_types)),
        "Activation": bool(signature.activations),
        "ActivationType": signature.activations,
        "UseE": bool(signature.e),
        "DataTypeE": e and _spelt(_letters(e), signature.release, e.name.endswith("fnuz")),
        "Gradient": signature.gradient or bool(signature.bias_source),
        "Sparse": signature.sparse + signature.exchanged,
        **{f"MXBlock{side.upper()}": MX_BLOCK for side in signature.scaled},
        "OutputAmaxD": signature.amax,
    }
    return {
        "OperationType": "GEMM",
        **letters,
        "HighPrecisionAccumulate": problem.a.format.multiplied.bits < problem.scalars.bits,
        "TransposeA": layout[0] == "T",
        "TransposeB": layout[1] == "T",
        "UseBeta": True,
        "Batched": True,
        "SupportUserArgs": False,
        **{key: value for key, value in features.items() if value},
    }


def geometry(plan: Plan, release: Release, *, is_exchanged: bool = False) -> dict[str, Any]:
    """Parameters that Tensile accepts, and from which it derives the plan's tile and threads.

    Nothing else of them reaches the host, so where Tensile has no words for the plan's MAC
    or its grid of waves, they name the nearest.
    """
    target = plan.target
    has_matrix = matrix_ops(target) and (target.agprs or plan.problem.a.format.multiplied.bits < 32)
    parameters = {
        **(_by_fragments(plan, release) if has_matrix else _by_threads(plan)),
        "WavefrontSize": target.wave_size,
        "DepthU": min(plan.tile[2], _DEEPEST),
    }
    parameters = transposed(parameters) if is_exchanged else parameters
    sparse = plan.problem.sparse + is_exchanged
    return parameters | (spelt_out_shape(parameters, plan, sparse) if release.tensile >= 5 else {})


def transposed(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The same kernel's, with M and N exchanged."""
    pairs = ("MIWaveTile", "MIWaveGroup", "ThreadTile")
    found = dict(parameters) | {key: parameters[key][::-1] for key in pairs if key in parameters}
    for x, y in (("MacroTile0", "MacroTile1"), ("DirectToVgprA", "DirectToVgprB")):
        if x in parameters:
            found[x], found[y] = parameters[y], parameters[x]
    down, across, along_k = parameters["WorkGroup"]
    found["WorkGroup"] = [across, down, along_k]
    if nine := parameters.get("MatrixInstruction"):
        found["MatrixInstruction"] = [*nine[:5], nine[6], nine[5], nine[8], nine[7]]
        found["WorkGroup"] = [rows := nine[0] * nine[8], down * across // rows, along_k]
    return found


def spelt_out_shape(parameters: Mapping[str, Any], plan: Plan, sparse: int) -> dict[str, Any]:
    """Tensile 5 takes a `MatrixInstruction` of nine numbers only in a benchmark configuration."""
    if not (nine := parameters.get("MatrixInstruction")):
        return {"EnableMatrixInstruction": False}
    m, n, k, *_ = nine
    target = plan.target
    repeats = any(op.repeats_inputs for op in matrix_ops(target))
    inputs = k if repeats else m * k // target.wave_size
    block = [m, n, k, 1, 1, 1]
    return {
        "MatrixInstruction": nine[:4],
        "EnableMatrixInstruction": True,
        "MIBlock": block,
        **{f"MatrixInst{name}": each for name, each in zip(_OF_BLOCK, block, strict=True)},
        "MIWaveTile": nine[5:7],
        "MIWaveGroup": nine[7:],
        "ThreadTile": [1, 1],
        "MIInputPerThread": inputs,
        "MIInputPerThreadA": inputs // 2 if sparse == 1 else inputs,
        "MIInputPerThreadB": inputs // 2 if sparse == 2 else inputs,
        "MIInputPerThreadMetadata": inputs // 8 if sparse else inputs,
        "MFMA_BF16_1K": plan.mac.atom.name.endswith("bf16_1k"),
        "EnableF32XdlMathOp": plan.problem.a.format == XF32,
        "Sparse": sparse,
    }


def _by_fragments(plan: Plan, release: Release) -> dict[str, list[int]]:
    ops = (op for op in matrix_ops(plan.target) if op.mnemonic == plan.mac.atom.name)
    nearest = 16, 32 if plan.problem.a.format.multiplied.bits == 8 else 16
    known = ((op.rows, op.k) for op in ops if release.tensile >= 5 or (op.rows, op.k) in _SHAPES)
    rows, k = next(known, nearest)
    fragments = [extent // rows for extent in plan.tile[:2]]
    down, across = (gcd(*each, _MOST_WAVES) for each in zip(fragments, plan.waves, strict=False))
    counts = fragments[0] // down, fragments[1] // across
    lanes = down * across * plan.target.wave_size
    return {
        "MatrixInstruction": [rows, rows, k, 1, 1, *counts, down, across],
        "WorkGroup": [down * rows, lanes // (down * rows), plan.tiling.threads // lanes],
    }


def _by_threads(plan: Plan) -> dict[str, list[int]]:
    (m, n, _), threads = plan.tile, plan.tiling.threads
    grids = product(
        *([1 << bit for bit in range(gcd(side, threads).bit_length())] for side in (m, n))
    )
    down, across = min(
        (grid for grid in grids if prod(grid) <= threads),
        key=lambda grid: (not {m // grid[0], n // grid[1]} <= _THREAD_TILES, -prod(grid)),
    )
    return {
        "WorkGroup": [down, across, threads // (down * across)],
        "ThreadTile": [m // down, n // across],
    }
