"""TensileLite's ABIs by name, and what its host can launch."""

from dataclasses import replace

from gemmsmith.errors import unknown_name
from gemmsmith.gemm.abi.fitting import activations_in, signature_for
from gemmsmith.gemm.abi.own import OWN_NAME
from gemmsmith.gemm.abi.releases import RELEASES, Release
from gemmsmith.gemm.abi.signature import USUAL_VERSION, VERSIONS
from gemmsmith.gemm.abi.stages import epilogue_for
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.gemm.plan import Abi
from gemmsmith.gemm.settings import Settings
from gemmsmith.isa.targets import Target
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.fusion import Fused
from gemmsmith.spec.problem import Problem

_EVERY = tuple(RELEASES.values())
_TENSILE: dict[str, tuple[int, tuple[Release, ...]]] = {
    "tensile": (USUAL_VERSION, _EVERY),
    **{f"tensile-v{number}": (number, _EVERY) for number in VERSIONS},
    **{f"tensile-{each.name}": (USUAL_VERSION, (each,)) for each in _EVERY},
}
"""A `KernArgsVersion`, and releases, of which the first that can launch a kernel is meant."""
ABIS = (OWN_NAME, *_TENSILE)


def for_host(
    problem: Problem, asked: Epilogue, target: Target, settings: Settings
) -> tuple[Abi, Problem, Epilogue, Settings]:
    assert settings.abi is not None
    if settings.abi not in _TENSILE:
        raise unknown_name("ABI", settings.abi, ABIS)
    assert isinstance(asked, Fused)
    signature = signature_for(problem, asked, target, settings, *_TENSILE[settings.abi])
    usual = activations_in(asked.fusion, signature.release)[0]
    epilogue = epilogue_for(signature, problem.out, usual)
    if not settings.stream_k:
        # Sharing K changes the arguments, so the planner may not choose it unasked.
        settings = replace(settings, split_k=settings.split_k or 1)
    if signature.bias_source in ("a", "b"):
        settings = replace(settings, k_waves=1)
    a, b = (each.with_rows_beside() for each in problem.operands)
    return TensileAbi(signature), replace(problem, a=a, b=b), epilogue, settings
