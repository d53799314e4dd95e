"""The kernel language: Python that writes a kernel as it runs. See docs/language.md."""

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
