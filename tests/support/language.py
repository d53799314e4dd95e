"""Running kernels written in the language on the emulator, with every check on."""

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.isa.targets import find_target
from gemmsmith.lang import Global, Kernel, Kind, Scalar, Value

FAMILIES = [
    "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1030-w64", "gfx1100", "gfx1100-w64",
    "gfx1201", "gfx1201-w64", "gfx1250",
]  # fmt: skip
WORD = 0xFFFF_FFFF

every_family = pytest.mark.parametrize("family", FAMILIES)


def mostly_in_sweep(*default):
    """Every family, of which only these run by default."""
    cases = [pytest.param(f, marks=() if f in default else pytest.mark.sweep) for f in FAMILIES]
    return pytest.mark.parametrize("family", cases)


def target_of(family):
    name, _, wave = family.partition("-w")
    return find_target(name).with_wave_size(int(wave)) if wave else find_target(name)


def kernel(family="gfx942", threads=64, **arguments):
    return Kernel("test", target_of(family), threads, arguments)


def run(k, grid=1, **arguments):
    result = api.launch(k, grid, arguments)
    lines = result.assembly.splitlines()
    assert not result.findings, [(f, f.line and lines[f.line - 1]) for f in result.findings[:3]]
    assert result.completed
    return result


def mnemonics(k):
    """Of the kernel's own instructions, without those that only wait or switch modes."""
    derived = ("s_wait", "s_nop", "s_delay", "s_endpgm", "s_set", "v_nop", "global_prefetch")
    names = [each.mnemonic for each in k.program().instructions()]
    return [name for name in names if not name.startswith(derived)]


class Table:
    """A kernel that reads rows of inputs and records values, to compare with expected rows.

    There is a column for each thread of the grid or, if `uniform`, for each workgroup.
    """

    def __init__(self, family, columns=64, *, uniform=False):
        self.k = k = kernel(family, inputs="pointer", outputs="pointer")
        self.columns, self.uniform = columns, uniform
        self._threads = 64 * columns if uniform else columns
        self._thread = k.group().at_most(self._threads // 64) * 64 + k.thread
        self._column = k.group() if uniform else self._thread
        self._inputs, self._outputs, self._expected, self._words = [], [], [], 0

    def input(self, row, kind=Kind.U32):
        """A value that holds the column's element of `row`, which is of that kind."""
        row = np.asarray(row, DTYPES[kind])
        assert row.shape == (self.columns,)
        start, at = self.k.arguments["inputs"], sum(map(len, self._inputs))
        self._inputs.append(row.tobytes())
        place = Scalar(start) if self.uniform else Global(start)
        place += self._column * row.itemsize
        with self.k.scope():
            return (place + at).load(kind)

    def record(self, value):
        """Store `value`, and return its number among the results."""
        assert isinstance(value, Value)
        place = Global(self.k.arguments["outputs"], self._thread * (4 * value.reg.size))
        with self.k.scope():
            (place + 4 * self._words * self._threads).store(value)
        self._outputs.append((self._words, value.reg.size, DTYPES[value.kind]))
        self._words += value.reg.size
        return len(self._outputs) - 1

    def expect(self, value, expected, label=""):
        self._expected.append((self.record(value), expected, label))

    def results(self):
        inputs = np.frombuffer(b"".join(self._inputs) or bytes(4), np.uint8)
        outputs = np.full((self._words, self._threads), 0xDEAD_BEEF, np.uint32)
        run(self.k, self._threads // 64, inputs=inputs, outputs=outputs)
        rows = [outputs[at : at + size].ravel().view(dtype) for at, size, dtype in self._outputs]
        return [row[::64] for row in rows] if self.uniform else rows

    def check(self):
        results = self.results()
        for number, expected, label in self._expected:
            actual = results[number]
            expected = np.asarray(expected, object if actual.dtype.kind in "iu" else actual.dtype)
            if actual.dtype.kind in "iu":
                unsigned = np.dtype(f"u{actual.itemsize}")
                actual = actual.view(unsigned)
                expected = np.asarray(expected % (1 << 8 * actual.itemsize)).astype(unsigned)
            np.testing.assert_array_equal(actual, expected, err_msg=f"result {number} {label}")


DTYPES = {
    Kind.U32: np.uint32,
    Kind.I32: np.int32,
    Kind.U64: np.uint64,
    Kind.F32: np.float32,
    Kind.F64: np.float64,
    Kind.BITS: np.uint32,
}
