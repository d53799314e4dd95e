"""Vectors on their way through LDS: each thread loads an element, and lanes read what they need.

Until they are copied they take a register or two, so even a loop with little room can load them.
"""

from collections.abc import Mapping

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.sink.access import vector_buffer
from gemmsmith.lang import Kernel, Lds, Value
from gemmsmith.lang.remarks import remarked
from gemmsmith.spec.epilogue import Tensor

Loaded = dict[Tensor, list[Value]]
"""Each thread's elements."""


def staged_bytes(tensor: Tensor, length: int, threads: int) -> int:
    """Every thread has a place, which spares a lane mask. Those past the tile's edge hold zero."""
    return (length + -length % threads) * tensor.format.bits // 8


def load_vector(job: Job, tensor: Tensor, length: int) -> list[Value]:
    k, size = job.k, tensor.format.bits // 8
    with remarked(k, f"Load the tile's part of {tensor.name}"):
        source = vector_buffer(job, tensor).at(k.thread * size)
        return [(source + first * size).load(size) for first in range(0, length, k.threads)]


def copy_to_lds(k: Kernel, vectors: Loaded, scratch: Mapping[str, Lds]) -> None:
    for tensor, elements in vectors.items():
        size = tensor.format.bits // 8
        with remarked(k, f"Copy {tensor.name} to LDS"):
            own = scratch[tensor.name].at(k.thread * size, size)
            for number, element in enumerate(elements):
                (own + number * k.threads * size).store(element, size)
    k.barrier(*(scratch[t.name].region for t in vectors), comment="the vectors are in LDS")
