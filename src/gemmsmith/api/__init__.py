"""The public Python functions, one for each command. See docs/python.md.

Each is imported on first use, so a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmsmith.api.benching import bench
    from gemmsmith.api.building import build
    from gemmsmith.api.calibrating import calibrate
    from gemmsmith.api.checking import check
    from gemmsmith.api.exporting import export
    from gemmsmith.api.generating import gemm
    from gemmsmith.api.headers import header
    from gemmsmith.api.launching import launch
    from gemmsmith.api.listing import targets
    from gemmsmith.api.multiplying import matmul, shuffle
    from gemmsmith.api.optimising import opt
    from gemmsmith.api.profiling import profile
    from gemmsmith.api.running import run
    from gemmsmith.api.tuning import open_library, tune

__all__ = [
    "bench",
    "build",
    "calibrate",
    "check",
    "export",
    "gemm",
    "header",
    "launch",
    "matmul",
    "open_library",
    "opt",
    "profile",
    "run",
    "shuffle",
    "targets",
    "tune",
]

_HOMES = {
    "bench": "benching",
    "build": "building",
    "calibrate": "calibrating",
    "check": "checking",
    "export": "exporting",
    "gemm": "generating",
    "header": "headers",
    "launch": "launching",
    "matmul": "multiplying",
    "open_library": "tuning",
    "opt": "optimising",
    "profile": "profiling",
    "run": "running",
    "shuffle": "multiplying",
    "targets": "listing",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
