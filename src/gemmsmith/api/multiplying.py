"""Running a GEMM kernel on NumPy arrays."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime import numbers
from gemmsmith.runtime.call import Call, Operands
from gemmsmith.runtime.folder import GemmKernel, read_record
from gemmsmith.runtime.inputs import prepare
from gemmsmith.runtime.launchfile import write_launch
from gemmsmith.runtime.load import load_assembly, load_kernel
from gemmsmith.runtime.numbers import Array
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.runtime.reference import mismatches
from gemmsmith.runtime.sweep import limits_for

KernelLike = GemmKernel | str | PathLike[str]


@dataclass(frozen=True)
class MatmulResult:
    d: Array
    findings: list[emu.Finding]
    completed: bool
    """False where a fault stopped the kernel, so that D is not whole."""


def open_kernel(kernel: KernelLike) -> tuple[KernelRecord, emu.CodeObject]:
    if isinstance(kernel, GemmKernel):
        return kernel.record, load_assembly(kernel.assembly)
    return read_record(Path(kernel)), load_kernel(Path(kernel))


def matmul(
    kernel: KernelLike,
    a: ArrayLike,
    b: ArrayLike,
    *,
    c: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    lda: int | None = None,
    ldb: int | None = None,
    ldc: int | None = None,
    ldd: int | None = None,
    a_scales: ArrayLike | None = None,
    b_scales: ArrayLike | None = None,
    save_launch: str | PathLike[str] | None = None,
    limits: emu.Limits | None = None,
    seed: int | None = None,
) -> MatmulResult:
    """alpha * A @ B + beta * C on the emulator, with the checker on, compared with NumPy.

    The inputs are rounded to the kernel's types. `beta` is 1 if C is given, else 0.
    """
    record, code = open_kernel(kernel)
    leading = {"a": lda, "b": ldb, "c": ldc, "d": ldd}
    scales = {"a": a_scales, "b": b_scales}
    operands = Operands(
        np.asarray(a),
        np.asarray(b),
        None if c is None else np.asarray(c),
        alpha,
        float(c is not None) if beta is None else beta,
        {name: value for name, value in leading.items() if value is not None},
        {name: np.asarray(value) for name, value in scales.items() if value is not None},
    )
    call = Call(record, operands)
    launch = call.launch()
    if save_launch is not None:
        types = {n: each.type for n, each in enumerate(record.arguments) if each.type != "pointer"}
        write_launch(Path(save_launch), launch, outputs=[call.d], types=types)
    outcome = emu.run(code, launch, limits=limits_for(call, limits), seed=seed)
    findings = outcome.findings + (mismatches(call) if outcome.completed else [])
    with np.errstate(invalid="ignore"):
        d = np.ascontiguousarray(call.result()[0], numbers.ordinary_dtype(record.problem.out))
    return MatmulResult(d if operands.batched else d[0], findings, outcome.completed)


def shuffle(
    kernel: KernelLike, argument: str, matrix: ArrayLike, scales: ArrayLike | None = None
) -> Array:
    """The bytes of an argument that the kernel takes in its own order, as [batch, byte].

    `matrix` is the logical A or B, from which its scales and indices follow too.
    """
    record = kernel.record if isinstance(kernel, GemmKernel) else read_record(Path(kernel))
    packed = next((each for each in record.packed if each.argument == argument), None)
    if packed is None:
        names = ", ".join(each.argument for each in record.packed)
        way_out = f"It shuffles: {names}." if names else "Write it with --set feed_b=shuffled."
        raise GemmsmithError(f"this kernel does not take {argument!r} shuffled. {way_out}")
    given = None if scales is None else np.asarray(scales)
    return prepare(record, packed.side, np.asarray(matrix), given).packed[argument]
