"""Choosing the ABI. Most kernels have our own, so the others are imported only when asked for."""

from gemmsmith.gemm.abi.own import OWN, OWN_NAME
from gemmsmith.gemm.plan import Abi
from gemmsmith.gemm.settings import Settings
from gemmsmith.isa.targets import Target
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.fusion import Fusion, epilogue_of
from gemmsmith.spec.parts import in_parts
from gemmsmith.spec.problem import Problem


def choose_abi(
    problem: Problem, asked: Epilogue, target: Target, settings: Settings
) -> tuple[Abi, Problem, Epilogue, Settings]:
    """The ABI that the settings name, and the rest as its host can launch it."""
    if part := problem.out.part:
        from gemmsmith.gemm.abi.complex import ComplexAbi, settings_for

        real = epilogue_of(Fusion(), part, part)
        return ComplexAbi(), in_parts(problem), real, settings_for(settings)
    if settings.abi in (None, OWN_NAME):
        return OWN, problem, asked, settings
    from gemmsmith.gemm.abi.hosts import for_host

    return for_host(problem, asked, target, settings)
