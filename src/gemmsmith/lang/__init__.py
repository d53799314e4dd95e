"""The kernel language: Python that writes a kernel as it runs. See docs/language.md.

kernel, control, arguments, lanes     `Kernel`: start here
values, conditions, kinds, names      `Value` and `Condition`, with Python's operators
operations, integers, division, wide  Which instructions an operator becomes
places, memory, buffers, tensor       Loads, stores and copies
packing, convert                      Number formats
emitter, sources, lifetimes           The layer below: virtual registers and legal operands
atomics, copies, ragged, transpose    What only the GEMM generator uses, and is not public
"""

from gemmsmith.lang.buffers import Buffer
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.memory import Global, Lds, Scalar
from gemmsmith.lang.packing import pack, unpack
from gemmsmith.lang.places import load_pair
from gemmsmith.lang.tensor import TensorCopy
from gemmsmith.lang.values import Value

__all__ = [
    "Buffer",
    "Condition",
    "Global",
    "Kernel",
    "Kind",
    "Lds",
    "Scalar",
    "TensorCopy",
    "Value",
    "load_pair",
    "pack",
    "unpack",
]
