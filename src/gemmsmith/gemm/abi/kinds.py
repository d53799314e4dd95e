"""The ABIs by name."""

from dataclasses import replace

from gemmsmith.errors import unknown_name
from gemmsmith.gemm.abi.base import OWN, Abi
from gemmsmith.gemm.abi.fitting import activations_in, signature_for
from gemmsmith.gemm.abi.signature import USUAL_VERSION, VERSIONS
from gemmsmith.gemm.abi.stages import epilogue_for
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.gemm.planner import Planner
from gemmsmith.spec.fusion import Fused

_TENSILE = {"tensile": USUAL_VERSION} | {f"tensile-v{number}": number for number in VERSIONS}
ABIS = ("gemmsmith", *_TENSILE)


def under_abi(planner: Planner) -> tuple[Abi, Planner]:
    """The ABI that the settings name, and a planner for what its host can launch."""
    settings, problem, asked = planner.settings, planner.problem, planner.epilogue
    if settings.abi in (None, ABIS[0]):
        return OWN, planner
    if settings.abi not in _TENSILE:
        raise unknown_name("ABI", settings.abi, ABIS)
    assert isinstance(asked, Fused)
    signature = signature_for(problem, asked, planner.target, settings, _TENSILE[settings.abi])
    epilogue = epilogue_for(signature, problem.out, activations_in(asked.fusion)[0])
    # Sharing K changes the arguments, so the planner may not choose it unasked.
    settings = replace(settings, split_k=settings.split_k or 1)
    return TensileAbi(signature), replace(planner, epilogue=epilogue, settings=settings)
