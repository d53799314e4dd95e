"""A launch packed by hand from TensileLite's documented layout, without gemmsmith's tables."""

import struct

import ml_dtypes
import numpy as np

from gemmsmith import emu

BF16 = ml_dtypes.bfloat16
BIAS_CODES = {np.float32: 0, np.float16: 4, BF16: 7}


def buffer(array):
    return emu.Buffer.from_bytes(np.ascontiguousarray(array).tobytes())


def poison(size):
    return emu.Buffer.from_bytes(b"\xff" * size)


def whole(seed, shape, dtype):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def u32(*numbers):
    return [struct.pack("<I", number) for number in numbers]


def f32(*numbers):
    return [struct.pack("<f", number) for number in numbers]


def packed(values):
    """No padding. None is a null pointer."""
    arguments, offset = [], 0
    for value in values:
        content = bytes(8) if value is None else value
        arguments.append(emu.Argument(content, offset))
        offset += 8 if isinstance(content, emu.Buffer) else len(content)
    return arguments


class Tn:
    """D = 2 A B - C in bf16, with leading dimensions that all differ."""

    def __init__(self, m, n, k, batch=1):
        self.sizes = m, n, batch, k
        self.a, self.b = whole(1, (batch, m, k + 2), BF16), whole(2, (batch, n, k + 4), BF16)
        self.c = whole(3, (batch, n, m + 1), BF16)
        a, b = (x[..., :k].astype(float) for x in (self.a, self.b))
        self.product, self.addend = 2 * b @ a.swapaxes(1, 2), -self.c[..., :m].astype(float)

    def fields(self, stream_k=()):
        """From the sizes to beta."""
        m, n, batch, k = self.sizes
        self.d = poison(2 * batch * n * (m + 3))
        strides = (m + 3, n), (m + 1, n), (k + 2, m), (k + 4, n)
        return [
            *u32(*self.sizes),
            *(self.d, buffer(self.c), buffer(self.a), buffer(self.b), *stream_k),
            *(word for ld, lines in strides for word in u32(ld, ld * lines)),
            *f32(2, -1),
        ]

    def read(self, matrix=None):
        m, n, batch, _ = self.sizes
        matrix = matrix or self.d
        return matrix.read(0, matrix.size).view(BF16).reshape(batch, n, m + 3)[..., :m]


def run(kernel, grid, values):
    code = emu.load_code_object(kernel.code_object)
    arguments = packed(values)
    last = arguments[-1]
    size = 8 if isinstance(last.value, emu.Buffer) else len(last.value)
    assert code.kernel().kernarg_size == last.offset + size
    outcome = emu.run(code, emu.Launch(grid, (kernel.record.threads, 1, 1), arguments), seed=1)
    assert outcome.completed and outcome.findings == []
