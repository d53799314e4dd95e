"""Running a GEMM kernel on NumPy arrays."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from gemmsmith import emu
from gemmsmith.artifacts.folder import GemmKernel, read_record
from gemmsmith.artifacts.load import load_assembly, load_gemm
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.artifacts.seal import ASSEMBLY
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.files import guarding_inputs, require_replaceable, write_files
from gemmsmith.launch.binding import Workspace
from gemmsmith.launch.call import Call
from gemmsmith.launch.files.bufferfile import write_array
from gemmsmith.launch.files.file import write_launch
from gemmsmith.launch.inputs import prepare, prepare_weights
from gemmsmith.launch.numbers import Array
from gemmsmith.launch.operands import Operands, by_rows
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.verify.reference import mismatches

KernelLike = GemmKernel | str | PathLike[str]

_loaded = lru_cache(maxsize=2)(load_assembly)
"""Assembling and decoding a kernel take longer than a small product. Not for `check`, whose
coverage counts every run since the code was loaded."""


@dataclass(frozen=True)
class MatmulResult:
    d: Array
    outputs: dict[str, Array]
    """What else the epilogue wrote, by name."""
    findings: list[emu.Finding]
    completed: bool
    """False where a fault stopped the kernel, so that D is not whole."""


def open_kernel(kernel: KernelLike) -> tuple[KernelRecord, emu.CodeObject]:
    return load_gemm(kernel if isinstance(kernel, GemmKernel) else Path(kernel))


@guarding_inputs()
def matmul(
    kernel: KernelLike,
    a: ArrayLike | QuantisedMatrix,
    b: ArrayLike,
    *,
    output: str | PathLike[str] | None = None,
    c: ArrayLike | None = None,
    alpha: complex = 1.0,
    beta: complex | None = None,
    lda: int | None = None,
    ldb: int | None = None,
    ldc: int | None = None,
    ldd: int | None = None,
    a_scales: ArrayLike | None = None,
    b_scales: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    inputs: Mapping[str, Any] | None = None,
    save: Mapping[str, str | PathLike[str]] | None = None,
    workspace: Workspace = None,
    save_launch: str | PathLike[str] | None = None,
    limits: emu.Limits | None = None,
    seed: int | None = None,
) -> MatmulResult:
    """Run a GEMM kernel on the emulator, with the checker on, and compare it with NumPy.

    The inputs are rounded to the kernel's types. One beyond its type's range is refused, as is a
    fraction for an integer type. `beta` is 1 if C is given, else 0. `inputs` has the kernel's other
    arguments by name: tensors, values, `ld<matrix>` and `inc<matrix>`.
    If the kernel ends, D is written to the `.npy` file `output`, and other outputs as `save` says.
    """
    if isinstance(kernel, GemmKernel) and kernel.runs == ASSEMBLY:
        record, code = kernel.record, _loaded(kernel.assembly)
    else:
        record, code = open_kernel(kernel)
    files = _files(output, save or {}, record.epilogue.outputs)
    named = {"lda": lda, "ldb": ldb, "ldc": ldc, "ldd": ldd, "bias": bias}
    others = dict(inputs or {})
    if twice := [name for name in ("alpha", "beta", "c", *named) if name in others]:
        raise GemmsmithError(f"{twice[0]} has an option of its own. Give it as --{twice[0]}.")
    others |= {name: value for name, value in named.items() if value is not None}
    leading, increments = (_take_prefixed(others, prefix) for prefix in ("ld", "inc"))
    scales = {side: x for side, x in (("a", a_scales), ("b", b_scales)) if x is not None}
    operands = Operands(
        a,
        b,
        c,
        alpha=alpha,
        beta=float(c is not None) if beta is None else beta,
        leading=leading,
        scales=scales,
        inputs=others,
        increments=increments,
    )
    call = Call(record, operands, workspace)
    for name, path in files.items():
        require_replaceable(path, data_bytes=call.result(name).nbytes if path.exists() else None)
    saver = None if save_launch is None else partial(_save_launch, call, Path(save_launch))
    findings, completed = call.run(code, limits, seed, saver)
    findings += mismatches(call) if completed else []
    outputs = {name: call.result(name) for name in record.epilogue.outputs}
    if completed:
        write_files({path: partial(write_array, outputs[name]) for name, path in files.items()})
    return MatmulResult(outputs.pop("d"), outputs, findings, completed)


def _files(
    output: str | PathLike[str] | None, save: Mapping[str, str | PathLike[str]], outputs: list[str]
) -> dict[str, Path]:
    if "d" in save:
        raise GemmsmithError("D has an option of its own. Give its file as -o.")
    files = {name: Path(path) for name, path in {"d": output, **save}.items() if path is not None}
    owners: dict[str, str] = {}
    for name, path in files.items():
        if name not in outputs:
            raise unknown_name("output", name, outputs)
        if (owner := owners.setdefault(os.path.realpath(path), name)) != name:
            raise GemmsmithError(f"{owner} and {name} would both go to {path}. Rename one.")
    return files


def _take_prefixed(given: dict[str, Any], prefix: str) -> dict[str, int]:
    taken = {name: given.pop(name) for name in list(given) if name.startswith(prefix)}
    for name, value in taken.items():
        if not isinstance(value, Real) or value % 1:
            raise GemmsmithError(f"{name} counts elements. Give a whole number.")
    return {name.removeprefix(prefix): int(value) for name, value in taken.items()}


def _save_launch(call: Call, folder: Path, number: int, launch: emu.Launch) -> None:
    """A second launch goes in `finish`, with the workspace as the first has left it."""
    arguments = enumerate(call.record.arguments)
    types = {index: each.type for index, each in arguments if each.type != "pointer"}
    outputs = [call.buffers[name] for name in call.record.epilogue.outputs]
    if len(call.record.kernels) > 1:
        outputs += call.workspace.values()
    write_launch(folder / "finish" if number else folder, launch, outputs=outputs, types=types)


def shuffle(
    kernel: KernelLike,
    argument: str,
    matrix: ArrayLike | QuantisedMatrix,
    scales: ArrayLike | None = None,
) -> Array:
    """The bytes of an argument that the kernel takes in its own order, as [batch, byte].

    `matrix` is the logical A or B, from which its scales and indices follow too.
    """
    record = kernel.record if isinstance(kernel, GemmKernel) else read_record(Path(kernel))
    if record.problem.a.repacked and argument == "a":
        if isinstance(matrix, QuantisedMatrix) and scales is None:
            return prepare_weights(record, matrix).packed[argument]
        return prepare(record, argument, by_rows(argument, matrix), scales).packed[argument]
    packed = next((each for each in record.packed if each.argument == argument), None)
    if packed is None:
        names = ", ".join(record.laid_out)
        way_out = f"It shuffles: {names}." if names else "Write it with --set feed_b=shuffled."
        raise GemmsmithError(f"this kernel does not take {argument!r} shuffled. {way_out}")
    if packed.side == "b" and record.batching == "grouped":
        raise GemmsmithError("a grouped kernel's B is shuffled a group at a time, by `matmul`.")
    return prepare(record, packed.side, by_rows(packed.side, matrix), scales).packed[argument]
