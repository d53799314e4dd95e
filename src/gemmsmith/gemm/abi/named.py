"""The `CustomKernel` map, from which a later host packs a kernel's arguments by their meanings.

The words are those of TensileLite's `CustomKernels.py`.
"""

import re
from typing import Any

from gemmsmith.gemm.abi.signature import Signature
from gemmsmith.gemm.plan import Plan
from gemmsmith.lang.arguments import POINTER, Parameter

_MEANINGS = {
    **{"Gemm info": "GemmInfo", "kernel info0": "InternalArgs", "kernel info1": "InternalArgs1"},
    **{"numWG": "NumWorkGroups", "SizesSum0": "SizeSum", "AddressWS": "AddressWorkspace"},
    **{name: f"Address{name}" for name in "ABCDE"},
    **{"MXSA": "AddressMXScaleA", "MXSB": "AddressMXScaleB", "MetaData": "AddressMetadata"},
    **{"bias": "AddressBias", "AddrAmaxOut": "AddressAmaxOut"},
    **{"activationType": "ActivationTypeArg"},
}
"""By TensileLite's name for the argument. The others follow from theirs."""
_ACTIVATION_SLOTS = ("activationAlpha", "activationBeta")


def custom_kernel(plan: Plan, signature: Signature) -> dict[str, Any]:
    grid = ["TilesXYBatchGSU", "One", "One"] if signature.version else ["TilesX", "TilesY", "Batch"]
    streams = bool(signature.stream_k)
    return {
        "name": plan.name,
        "args": [_argument(each, signature.spelling(each.name)) for each in signature.parameters],
        "macrotile": [*plan.tile[:2][:: -1 if signature.exchanged else 1], plan.tile[2]],
        "threads": [plan.tiling.threads, 1, 1],
        "grid": ["StreamKNoBatch", "One", "One"] if streams else grid,
        "workspaceType": "StreamKWithReduction" if streams else "SplitK",
        "workspaceSizePerElemC": signature.scalars.bits // 8,
        "workspaceSizePerElemBias": 0,
    }


def _argument(parameter: Parameter, name: str) -> dict[str, Any]:
    if name in _ACTIVATION_SLOTS:
        kind, index = f"float{8 * parameter.size}", _ACTIVATION_SLOTS.index(name)
        return {"type": kind, "semantic": "ActivationArg", "index": index}
    kind = (
        "address" if parameter.type == POINTER else "float64" if parameter.size == 8 else "uint32"
    )
    derived = re.sub("^Sizes", "Size", name).replace("MXS", "Scale")
    return {"type": kind, "semantic": _MEANINGS.get(name, derived[0].upper() + derived[1:])}
