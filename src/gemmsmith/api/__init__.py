"""The public Python functions, one for each command. See docs/python.md.

Each is imported on first use, so a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmsmith.api.checking import check
    from gemmsmith.api.generating import gemm
    from gemmsmith.api.launching import launch
    from gemmsmith.api.listing import targets
    from gemmsmith.api.multiplying import matmul, shuffle
    from gemmsmith.api.optimising import opt
    from gemmsmith.api.profiling import calibrate, profile
    from gemmsmith.api.running import run

__all__ = [
    "calibrate",
    "check",
    "gemm",
    "launch",
    "matmul",
    "opt",
    "profile",
    "run",
    "shuffle",
    "targets",
]

_HOMES = {
    "bench": "benching",
    "build": "building",
    "export": "exporting",
    "header": "headers",
    "open_library": "tuning",
    "tune": "tuning",
    "calibrate": "profiling",
    "check": "checking",
    "gemm": "generating",
    "launch": "launching",
    "matmul": "multiplying",
    "opt": "optimising",
    "profile": "profiling",
    "run": "running",
    "shuffle": "multiplying",
    "targets": "listing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
