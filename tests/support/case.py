"""A compiled kernel, its arguments and the right answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gemmsmith import emu
from gemmsmith.asm import llvm
from tests.support.compilers import Compiled


@dataclass(frozen=True)
class Output:
    """A buffer that the kernel writes, and what it must then hold."""

    expected: np.ndarray
    dtype: object
    tolerance: np.ndarray | float = 0.0  # absolute
    initial: np.ndarray | None = None  # by default every bit is set, which is NaN
    decode: Callable[[np.ndarray], np.ndarray] | None = None  # from the buffer to `expected`'s form

    def before(self):
        if self.initial is not None:
            return self.initial.tobytes()
        return b"\xff" * (self.expected.size * np.dtype(self.dtype).itemsize)

    def mismatch(self, buffer):
        """What is wrong with the buffer, or an empty string."""
        got = buffer.read(0, buffer.size).view(self.dtype)
        got = (self.decode(got) if self.decode else got).reshape(self.expected.shape)
        with np.errstate(invalid="ignore"):
            wrong = got != self.expected
            if np.any(self.tolerance):
                wrong &= ~(np.abs(got.astype(np.float64) - self.expected) <= self.tolerance)
        if not wrong.any():
            return ""
        at = tuple(np.argwhere(wrong)[0].tolist())
        return (
            f"{wrong.sum()} of {wrong.size} are wrong: {got[at]} at {at}, not {self.expected[at]}"
        )


@dataclass(frozen=True)
class Result:
    findings: list
    mismatch: str  # empty where every output is NumPy's


@dataclass(frozen=True)
class Case:
    """`arguments` holds buffers, NumPy scalars, and None for a null pointer.

    A buffer is an array, an `Output`, or a number of zero bytes.
    """

    arch: str
    compiled: Compiled
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: Sequence
    offsets: Sequence[int] | None = None  # of the arguments, where they are not packed
    launch_options: dict = field(default_factory=dict)

    @property
    def assembly(self):
        return self.compiled.assembly

    def code(self, assembly=None):
        """The compiler's own code object, or one with line numbers from `assembly`."""
        if assembly is None:
            return emu.load_code_object(self.compiled.code_object)
        return emu.load_code_object(llvm.assemble(assembly, self.arch, lines=True))

    def launch(self):
        """A launch with fresh buffers."""
        offsets = self.offsets or [None] * len(self.arguments)
        args = [
            emu.Argument(_value(argument, f"argument {n}"), offset)
            for n, (argument, offset) in enumerate(zip(self.arguments, offsets, strict=True))
        ]
        return emu.Launch(self.grid, self.block, args, self.compiled.lds, **self.launch_options)

    def mismatch(self, launch):
        """What is wrong with the outputs of a finished launch, or an empty string."""
        for n, (argument, given) in enumerate(zip(self.arguments, launch.args, strict=True)):
            if isinstance(argument, Output) and (wrong := argument.mismatch(given.value)):
                return f"argument {n}: {wrong}"
        return ""

    def run(self, assembly=None, **options):
        """Run the kernel, or `assembly` in its place. `options` go to `emu.run`."""
        launch = self.launch()
        outcome = emu.run(self.code(assembly), launch, **options)
        return Result(list(outcome.findings), self.mismatch(launch))


def _value(argument, name):
    if argument is None:
        return bytes(8)
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, int):
        return emu.Buffer(argument, name)
    data = argument.before() if isinstance(argument, Output) else argument.tobytes()
    return emu.Buffer.from_bytes(data, name)
