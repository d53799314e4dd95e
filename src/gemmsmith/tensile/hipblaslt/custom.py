"""A tuned library's kernels, written again as hipBLASLt's custom kernels."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gemmsmith.artifacts.build import record_for
from gemmsmith.artifacts.edits import LARGEST_ASSEMBLY
from gemmsmith.artifacts.library import LibraryProblem, TunedSize
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.asm.llvm import assemble
from gemmsmith.emu import Finding, load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text
from gemmsmith.gemm.abi.config import custom_config
from gemmsmith.gemm.abi.releases import Release
from gemmsmith.gemm.abi.sharing import STREAMED_WAYS
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.request import Request
from gemmsmith.gemm.work.counts import INTEGERS
from gemmsmith.spec.formats import I32
from gemmsmith.spec.problem import Size
from gemmsmith.tensile.document import as_node
from gemmsmith.tensile.problem import ProblemType, read_problem
from gemmsmith.verify.cases import check_paths

_SHARING = ("split_k", "reduction", "stream_k", "stream", "workgroups", "resident_k", "abi")
_ANY_SIZE = Size(1, 1, 1)


@dataclass(frozen=True)
class Wanted:
    request: Request
    sizes: tuple[TunedSize, ...]
    reshared: int
    """How many of them were tuned with K shared in a way that hipBLASLt cannot launch."""


@dataclass(frozen=True)
class CustomKernel:
    name: str
    assembly: str
    code_object: bytes
    record: KernelRecord
    config: dict[str, Any]
    """As a logic file has it."""
    sizes: tuple[TunedSize, ...]
    findings: list[Finding]

    @property
    def problem(self) -> ProblemType:
        return read_problem(as_node(self.config["ProblemType"], self.name))


def require_exportable(request: Request, release: Release) -> None:
    """Raise the reason if hipBLASLt could not launch such a kernel, or would misuse it."""
    planner = _hosted(request, release, {"split_k": 1}).planner(_ANY_SIZE).under_abi()
    problem, tensors = planner.problem, {each.name: each for each in planner.epilogue.tensors}
    if problem.sparse:
        raise GemmsmithError("hipBLASLt launches no sparse GEMM.")
    if problem.accumulator_type == I32 != problem.scalars:
        raise GemmsmithError("hipBLASLt passes a whole-number alpha with i8, and these take f32.")
    if "e" in tensors and tensors["e"].format != problem.out:
        raise GemmsmithError("hipBLASLt's E has the type of D.")
    if any(tensors[name].shape == "n" for name in tensors.keys() & {"bias", "alpha_vector"}):
        raise GemmsmithError("hipBLASLt's bias and alpha vector run along M.")


def wanted_kernels(
    problem: LibraryProblem, release: Release, compute_units: int
) -> Iterator[Wanted]:
    """One tuned kernel can become two: with K split, and for sizes with too many tiles for that."""
    served: dict[Request, list[tuple[TunedSize, bool]]] = {}
    for size in problem.sizes:
        kernel = problem.kernels[size.kernel]
        settings = kernel.request.planner(size.size).settings
        if settings.tile is None:
            raise GemmsmithError(f"{kernel.folder} has no tile in its request. Tune again.")
        tiles = INTEGERS.tiles(size.m, size.n, size.batch, settings.tile)
        asked = STREAMED_WAYS if settings.stream_k else settings.split_k or 1
        sharing = {"stream_k": True} if settings.stream_k else {"split_k": asked}
        request = _hosted(kernel.request, release, sharing)
        most = compute_units // (tiles % compute_units or compute_units)
        if most < 2 or not _is_launchable(request):
            request, most = _hosted(kernel.request, release, {"split_k": 1}), 1
        was_hosted = (settings.abi or "").startswith("tensile") and _is_launchable(
            _hosted(kernel.request, release, sharing)
        )
        fits = asked == 1 or (asked <= most and tiles < compute_units)
        fits &= not settings.resident_k
        is_same = was_hosted or (fits and settings.reduction in (None, "fused"))
        served.setdefault(request, []).append((size, settings.stream_k or not is_same))
    for request, sizes in served.items():
        yield Wanted(request, tuple(size for size, _ in sizes), sum(other for _, other in sizes))


def _hosted(request: Request, release: Release, sharing: Mapping[str, object]) -> Request:
    kept = tuple(setting for setting in request.settings if setting[0] not in _SHARING)
    hosted = replace(request, settings=kept).with_settings(sharing)
    return hosted.with_settings({"abi": f"tensile-{release.name}"})


def _is_launchable(request: Request) -> bool:
    try:
        request.planner(_ANY_SIZE).under_abi()
    except GemmsmithError:
        return False
    return True


def named_uniquely(plan: Plan, assembly: str) -> tuple[str, str]:
    """A name, and the assembly with it. A library has one space of symbols, and one folder."""
    name = f"{plan.name}_{hashlib.sha256(assembly.encode()).hexdigest()[:8]}_{plan.target.name}"
    return name, assembly.replace(plan.name, name)


def is_as_named(path: Path) -> bool:
    """Whether a custom kernel's file still has the digest that `named_uniquely` put in its name."""
    named = re.fullmatch(r"(\w+)_([0-9a-f]{8})_gfx\w+", path.stem)
    original = named and read_text(path, LARGEST_ASSEMBLY).replace(path.stem, named[1]).encode()
    return bool(named and original and hashlib.sha256(original).hexdigest()[:8] == named[2])


def custom_solution(plan: Plan, name: str) -> dict[str, Any]:
    """For a logic file. Tensile takes the kernel's own configuration over this copy of it."""
    assert isinstance(plan.abi, TensileAbi)
    config = custom_config(plan, plan.abi.signature)
    if "CustomKernel" in config:
        config["CustomKernel"]["name"] = name
    return config | {
        "KernelLanguage": "Assembly",
        "CustomKernelName": name,
        "MacroTile0": plan.tile[plan.abi.signature.exchanged],
        "MacroTile1": plan.tile[not plan.abi.signature.exchanged],
        # Tensile reads this of any Stream-K solution, and derives it only from a matrix shape.
        "MIWaveGroup": config.get("MIWaveGroup", config.get("MatrixInstruction", [2, 2])[-2:]),
    }


def write_custom(wanted: Wanted, *, check: bool) -> CustomKernel:
    plan, programs = generate(wanted.request.planner(wanted.sizes[0].size))
    name, assembly = named_uniquely(plan, plan.abi.assembly(plan, programs))
    code_object = assemble(assembly, plan.target.name)
    record = record_for(plan, programs[0]).model_copy(update={"kernels": [name]})
    code = load_code_object(code_object, name=name)
    findings = check_paths(code, record, brief=True).findings if check else []
    config = custom_solution(plan, name)
    return CustomKernel(name, assembly, code_object, record, config, wanted.sizes, findings)


def gflops(size: TunedSize) -> float:
    return round(2 * size.m * size.n * size.k * size.batch / size.time_us / 1e3, 3)
