"""A record for launching someone's TensileLite kernel, from its metadata and its name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gemmsmith.artifacts.record import KernelRecord, Multiples
from gemmsmith.artifacts.signed import host_record
from gemmsmith.devices import find_device
from gemmsmith.emu import CodeObject, Kernel
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.signature import SPELLINGS, VERSIONS, Signature
from gemmsmith.gemm.abi.stages import BIAS_CODES, Formulas, epilogue_for
from gemmsmith.isa.targets import Feature, find_target
from gemmsmith.spec.activations import gelu_gate, gelu_slope
from gemmsmith.spec.formats import Format, find_format
from gemmsmith.spec.problem import SIZE_LIMIT
from gemmsmith.spec.terms import Term, as_term, named, tanh
from gemmsmith.tensile.datatypes import PACKED_I8
from gemmsmith.tensile.document import Node, as_node
from gemmsmith.tensile.hipblaslt.foreign import Foreign, as_older_group, as_universal_group
from gemmsmith.tensile.hipblaslt.names import config_in
from gemmsmith.tensile.logic import read_solution
from gemmsmith.tensile.problem import ProblemType, read_problem
from gemmsmith.tensile.solutions import requested_by

_AXES = (None, "m", "n", "m")
_PROMISES = ("AssertFree0ElementMultiple", "AssertFree1ElementMultiple")
_USUAL_MAPPING = 8
_LARGEST_EXTENT = 4096

_OBSTACLES: tuple[tuple[Callable[[ProblemType], object], str], ...] = (
    (lambda p: p.is_complex, "its numbers are complex"),
    (lambda p: p.operation != "GEMM", "it is a tensor contraction"),
    (lambda p: p.sparse, "it takes a sparse operand's indices in Tensile's own order"),
    (lambda p: p.bias and p.gradient, "it writes a bias gradient"),
    (lambda p: p.block_a or p.block_b, "it takes MX scales"),
    (lambda p: p.swizzled_a or p.swizzled_b, "it takes a swizzled operand"),
    (lambda p: p.gated or p.all_to_all or p.weight_groups, "it takes arguments of a later release"),
    (lambda p: p.stochastic, "it rounds by chance"),
    (lambda p: p.scales_before_rounding, "it scales an input before it rounds it"),
    (lambda p: p.strides_ab or p.strides_cd, "it takes a stride for the fastest index"),
    (lambda p: p.multiplied == PACKED_I8, "its inputs are packed in fours"),
    (lambda p: p.compute.letters not in "SDI", "it computes in 16 bits"),
    (lambda p: p.activated and p.activation_compute != p.compute, "it activates in 16 bits"),
    (lambda p: not p.strided_batched and (p.bias or p.use_e), "its vectors come by pointers"),
)


def _roughly(x: Term) -> Term:
    """The same, give or take 2^-15: the reference allows a quotient an error of 2^-21."""
    return x + (64 / as_term(1) - 64)


_THEIR_FORMULAS: Formulas = {
    "gelu": lambda x: x * _roughly(gelu_gate(x)),
    "dgelu": lambda x: x * _roughly(gelu_slope(named("e"))),
    "scaled_gelu": lambda x: x * _roughly(gelu_gate(x)) * named("gain"),
    "scaled_tanh": lambda x: _roughly(tanh(x * named("steepness"))) * named("gain"),
}
"""TensileLite's cancel near a result of zero, and have constants of five digits."""


def describe(code: CodeObject, name: str | None = None) -> Foreign:
    """It raises the reason if the kernel does not say enough, or is of a kind not launched here."""
    if name is None and len(code.kernels) > 1:
        raise GemmsmithError(
            f"{code.name} holds {len(code.kernels):,} kernels. Give --launch, or name one with "
            f"--kernel, such as {next(iter(code.kernels))}."
        )
    kernel = code.kernel(name)
    config = kernel.metadata.get("custom.config")
    if not isinstance(config, dict):
        raise GemmsmithError(
            f"{code.name} does not say how it is launched. Give --launch, or a kernel folder."
        )
    try:
        return _described(code.arch, kernel, _completed(config, kernel))
    except (GemmsmithError, RecursionError) as error:
        reason = str(error).removeprefix(":1: ").rstrip(".")
        raise GemmsmithError(
            f"{code.name} cannot be launched from its custom.config: {reason}. Give --launch."
        ) from error


def _completed(config: dict[str, Any], kernel: Kernel) -> Node:
    by_name = config_in(kernel.name) or {}
    if "ProblemType" in config:
        # A name may be stale, so it supplies only a tile that the configuration lacks.
        by_name = {key: by_name[key] for key in ("MacroTile", "DepthU") if key in by_name}
    elif not by_name:
        raise GemmsmithError("it has no ProblemType, and the kernel's name does not spell one")
    elif _is_hand_written(kernel):
        # The rest is then in a logic file, so assume the least of it.
        by_name["ProblemType"].pop("ActivationType", None)
        by_name |= dict(zip(_PROMISES, by_name["MacroTile"], strict=True))
        by_name["AssertSummationElementMultiple"] = by_name["DepthU"]
    if _is_hand_written(kernel) and "GSU" in kernel.name:
        by_name["GlobalSplitU"] = 2
    return as_node(by_name | config, "")


def _is_hand_written(kernel: Kernel) -> bool:
    return not kernel.name.startswith("Cij")


def _described(arch: str, kernel: Kernel, config: Node) -> Foreign:
    target, given = find_target(arch), config.entries()
    format_of = partial(find_format, fnuz=Feature.FP8_FNUZ in target.features)
    problem = read_problem(config.need("ProblemType"))
    if "CustomKernel" in given:
        raise GemmsmithError("its host packs its arguments by their names")
    for applies, reason in _OBSTACLES:
        if applies(problem):
            raise GemmsmithError(reason)
    a, b = (_input(problem, side, format_of) for side in "ab")
    out, tile = format_of(problem.dest.format()), _tile(config)
    signature = _signature(problem, config, kernel, format_of)
    as_group = None
    if problem.grouped:
        as_group = as_universal_group if signature.universal else as_older_group
        signature = replace(signature, universal=True)
    else:
        _require_agreement(signature, kernel)
    splits = _splits(problem, config, signature)
    if splits > 1 and not signature.reduces:
        out = signature.scalars
    steps = [_number(given, key, 1) for key in (*_PROMISES, "AssertSummationElementMultiple")]
    mapping = None
    if _supports(config, "SupportCustomWGM"):
        mapping = _number(given, "WorkGroupMapping", _USUAL_MAPPING, -1024)
    units = find_device(arch).constants.compute_units
    record = KernelRecord.model_validate(
        {
            "kernels": [kernel.name],
            "arch": arch,
            "a_type": a.name,
            "b_type": b.name,
            "out_type": out.name,
            "layout": problem.layout,
            "batching": "strided" if problem.strided_batched else "pointers",
            "tile": tile,
            "threads": max(1, min(kernel.largest_workgroup, 1024)),
            "grid_width": SIZE_LIMIT,
            "arguments": [vars(parameter) for parameter in signature.parameters],
            "epilogue": epilogue_for(signature, out, formulas=_THEIR_FORMULAS),
            "multiples": Multiples(k=steps[2]),
            "tensile": host_record(signature, arch, units, tile[0] * tile[1], mapping),
        }
    )
    _ = record.problem
    return Foreign(record, signature, (steps[0], steps[1], steps[2]), splits, as_group)


def _splits(problem: ProblemType, config: Node, signature: Signature) -> int:
    """A hand-written kernel may be right only with K split."""
    given = config.entries()
    is_plain = problem.strided_batched and not (problem.use_e or problem.amax)
    can_split = is_plain and not signature.stream_k and _algorithm(config) != "SingleBuffer"
    asked = given["GlobalSplitU"].integer(-1, 255) if "GlobalSplitU" in given else 1
    return max(asked, 1) if can_split else 1


def _algorithm(config: Node) -> str:
    given = config.entries().get("GlobalSplitUAlgorithm")
    return given.text() if given else "MultipleBuffer"


def _number(given: Mapping[str, Node], key: str, usual: int, least: int = 1) -> int:
    return given[key].integer(least, _LARGEST_EXTENT) if key in given else usual


def _supports(config: Node, key: str) -> bool:
    support = config.need("InternalSupportParams").entries()
    return key not in support or support[key].flag()


def _input(problem: ProblemType, side: str, format_of: Callable[[str], Format]) -> Format:
    return format_of(problem.input(side))


def _tile(config: Node) -> tuple[int, int, int]:
    given = config.entries()
    instruction, group, own, tile = (
        given[key].integers(1, _LARGEST_EXTENT) if key in given else ()
        for key in ("MatrixInstruction", "WorkGroup", "ThreadTile", "MacroTile")
    )
    if len(instruction) == 9:
        m, n, _, blocks, blocks_m, each_m, each_n, waves_m, waves_n = instruction
        # Tensile gives M as many of the blocks as its waves had, before it gives it waves.
        along_m = min(blocks, blocks_m * waves_m)
        down = blocks_m * waves_m // along_m
        across = waves_m * waves_n // down
        tile = m * along_m * each_m * down, n * (blocks // along_m) * each_n * across
    elif len(instruction) == 4 and "MIWaveTile" in given and "MIWaveGroup" in given:
        tile = requested_by(read_solution(_shape(given)).values, 64).tile or ()
    elif not instruction and len(group) == 3 and len(own) == 2:
        tile = group[0] * own[0], group[1] * own[1]
    if len(tile) != 2 or not all(0 < extent <= 1024 for extent in tile):
        raise GemmsmithError("it gives no tile of up to 1,024 a side")
    return tile[0], tile[1], config.need("DepthU").integer(1, _LARGEST_EXTENT)


def _shape(given: Mapping[str, Node]) -> dict[str, Node]:
    keys = ("MatrixInstruction", "MIBlock", "MIWaveTile", "MIWaveGroup")
    return {key: given[key] for key in keys if key in given}


def _signature(
    problem: ProblemType, config: Node, kernel: Kernel, format_of: Callable[[str], Format]
) -> Signature:
    given, listed = config.entries(), {each.name for each in kernel.arguments}
    version = config.need("InternalSupportParams").need("KernArgsVersion").integer()
    if version not in VERSIONS:
        raise GemmsmithError(
            f"its KernArgsVersion is {version}, and {max(VERSIONS)} is the last known"
        )
    stream_k = given["StreamK"].integer(0, 3) if "StreamK" in given else 0
    if not stream_k and SPELLINGS["iterations"] in listed:
        stream_k = 2 if SPELLINGS["groups"] in listed else 1
    if stream_k and SPELLINGS["partials"] not in listed:
        raise GemmsmithError("it is an atomic Stream-K kernel, which needs another to run first")
    bias_types = [each.format() for each in problem.bias_types if each.format() in BIAS_CODES]
    # With the switch alone, a logic file decides which activations there are.
    is_named = "ActivationType" in config.need("ProblemType").entries()
    activations = problem.activations if is_named else "hipblaslt_all"
    return Signature(
        format_of(problem.compute.format()),
        version,
        universal=_supports(config, "UseUniversalArgs"),
        batched=problem.batched,
        beta=problem.beta,
        scale_ab=problem.scale_ab.lower() or None,
        scale_cd=problem.scale_cd,
        alpha_vector=_AXES[problem.alpha_vector],
        bias=_AXES[problem.bias],
        bias_types=tuple(map(format_of, bias_types or [problem.compute.format()])),
        either_axis=3 in (problem.bias, problem.alpha_vector),
        e=format_of(problem.e.format()) if problem.use_e else None,
        activations=activations if problem.activated else None,
        gradient=problem.gradient,
        amax=problem.amax,
        stream_k=stream_k,
        reduces=_algorithm(config) == "MultipleBufferSingleKernel" or "dstD" in listed,
    )


def _require_agreement(signature: Signature, kernel: Kernel) -> None:
    """Later releases move arguments under the same version. Hand-written lists are often wrong."""
    parameters = signature.parameters
    if (size := parameters[-1].offset + parameters[-1].size) > kernel.kernarg_size:
        raise GemmsmithError(
            f"that means {size} bytes of arguments, and the kernel declares {kernel.kernarg_size}"
        )
    if not _is_hand_written(kernel):
        offsets = {each.name: each.offset for each in kernel.arguments}
        for each in parameters:
            spelt = SPELLINGS.get(each.name, each.name)
            if each.type != "pointer" and offsets.get(spelt, each.offset) != each.offset:
                raise GemmsmithError(
                    f"it has {spelt} at byte {offsets[spelt]}, and the release that gemmsmith "
                    f"knows has it at {each.offset}"
                )
