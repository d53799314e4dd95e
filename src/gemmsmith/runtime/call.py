"""One call of a GEMM kernel: from logical matrices to a launch, and from its buffers to D."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gemmsmith.emu import Argument, Buffer, Launch
from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime import numbers
from gemmsmith.runtime.inputs import by_rows, prepare, require_matrix
from gemmsmith.runtime.numbers import Array
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.runtime.storage import Strided
from gemmsmith.spec.problem import SIZE_LIMIT, Size

_PACKING = {"u32": "<I", "i32": "<i", "u64": "<Q", "f32": "<f", "f64": "<d"}


@dataclass(frozen=True)
class Operands:
    """A is M x K, B is K x N and C is M x N, each with or without a leading batch axis."""

    a: Array
    b: Array
    c: Array | None = None
    alpha: float = 1.0
    beta: float = 0.0
    leading: Mapping[str, int] = field(default_factory=dict)
    """Leading dimensions by matrix. Those not given are tight."""
    scales: Mapping[str, Array] = field(default_factory=dict)
    """Shaped as their matrix is, with one value for each block."""

    @property
    def size(self) -> Size:
        matrices = {"A": self.a, "B": self.b} | ({} if self.c is None else {"C": self.c})
        for name, matrix in matrices.items():
            require_matrix(name, matrix)
        (m, k), (b_rows, n) = self.a.shape[-2:], self.b.shape[-2:]
        if k != b_rows:
            hint = "Transpose B." if k == n else f"B needs {k} rows."
            raise GemmsmithError(
                f"A is {m}x{k} and B is {b_rows}x{n}: A must be MxK and B KxN, whatever the "
                f"kernel's layout. {hint}"
            )
        if self.c is not None and self.c.shape[-2:] != (m, n):
            rows, columns = self.c.shape[-2:]
            raise GemmsmithError(
                f"C is {rows}x{columns}, and A times B is {m}x{n}. Make it {m}x{n}."
            )
        batches = {name: len(matrix) for name, matrix in matrices.items() if matrix.ndim == 3}
        counts = set(batches.values()) - {1}
        if len(counts) > 1:
            listed = ", ".join(f"{name} has {count}" for name, count in batches.items())
            raise GemmsmithError(f"the batches differ: {listed}. Give each as many, or one matrix.")
        size = Size(m, n, k, counts.pop() if counts else 1)
        if max(size) >= SIZE_LIMIT:
            raise GemmsmithError(f"{size} is too large: each size must be below {SIZE_LIMIT:,}.")
        return size

    @property
    def batched(self) -> bool:
        return any(matrix is not None and matrix.ndim == 3 for matrix in (self.a, self.b, self.c))


class Call:
    """Holds the launch, and the rounded inputs that the right answer follows from."""

    def __init__(self, record: KernelRecord, operands: Operands) -> None:
        self.record, self.operands, self.problem = record, operands, record.problem
        self.size = size = operands.size
        self.alpha = self._scalar("alpha", operands.alpha)
        self.beta = self._scalar("beta", operands.beta)
        if self.beta != 0 and operands.c is None:
            raise GemmsmithError(f"beta is {operands.beta}, and there is no C. Give it with --c.")
        self._values: dict[str, Buffer | float | None] = {
            **size._asdict(),
            "alpha": self.alpha,
            "beta": self.beta,
        }
        self.a, self.b = self._input("a", operands.a), self._input("b", operands.b)
        self.c: Array | None = None
        if operands.c is None:
            self._place_output("c", 1, None)
            self._values["c"] = None
        else:
            # A matrix's columns are its lines, as the rows of B are.
            self.c = numbers.round_to(
                by_rows("b", operands.c), self.problem.out, keep_infinity=True
            )
            self._place_output("c", len(self.c), numbers.codes_of(self.c))
        self._d_storage, self.d = self._place_output("d", size.batch, None)

    def _scalar(self, name: str, value: float) -> float:
        form = self.problem.scalars
        if form.is_integer and not (float(value).is_integer() and abs(value) <= form.largest):
            raise GemmsmithError(
                f"{name} is {value}, and a kernel with i32 output takes a whole number of 32 bits. "
                "For fractions, write it with --out-type f32."
            )
        rounded: float = numbers.round_to(np.array(value, np.float64), form).item()
        return rounded

    def _input(self, side: str, matrix: Array) -> Array:
        """Place an input, and return the values that it was rounded to."""
        prepared = prepare(self.record, side, matrix, self.operands.scales.get(side))
        for argument, packed in prepared.packed.items():
            self._values[argument] = Buffer.from_bytes(packed, argument.upper())
            self._values[f"stride_{argument}"] = packed.shape[1] * (len(packed) > 1)
        if side not in prepared.packed:
            stored = prepared.stored
            lines = stored if self.problem.k_contiguous(side) else stored.swapaxes(1, 2)
            multiple = getattr(self.record.multiples, f"ld{side}")
            bits = self.problem.input(side).bits
            self._place(side, lines.shape, bits, multiple, numbers.codes_of(lines))
        elif side in self.operands.leading:
            raise GemmsmithError(
                f"this kernel takes {side.upper()} shuffled, so it has no ld{side}. Leave it out."
            )
        else:
            self._values[f"ld{side}"] = 0
        return prepared.exact

    def _place_output(self, name: str, batch: int, codes: Array | None) -> tuple[Strided, Buffer]:
        return self._place(name, (batch, self.size.n, self.size.m), self.problem.out.bits, 1, codes)

    def _place(
        self, name: str, shape: tuple[int, ...], bits: int, multiple: int, codes: Array | None
    ) -> tuple[Strided, Buffer]:
        batch, lines, length = shape
        tight = max(length + -length % multiple, multiple)
        leading = self.operands.leading.get(name, tight)
        if not tight <= leading < SIZE_LIMIT or leading % multiple:
            steps = f", in steps of {multiple}" if multiple > 1 else ""
            raise GemmsmithError(
                f"ld{name} is {leading:,}, and {name.upper()} has {length:,} elements along it. "
                f"Use {tight:,} to {SIZE_LIMIT - multiple:,}{steps}."
            )
        strided = Strided(batch, lines, length, leading, bits)
        buffer = strided.buffer(codes, name.upper())
        self._values |= {name: buffer, f"ld{name}": leading, f"stride_{name}": strided.batch_stride}
        return strided, buffer

    def launch(self) -> Launch:
        """Matrices that alpha or beta of zero leaves out are null, so reading them is a finding."""
        arguments = []
        for record in self.record.arguments:
            if record.name not in self._values:
                raise GemmsmithError(f"kernel.json is damaged: unknown argument {record.name!r}.")
            value = self._values[record.name]
            if record.type == "pointer":
                factor = {"c": self.beta, "d": 1}.get(record.name, self.alpha)
                content = value if isinstance(value, Buffer) and factor != 0 else bytes(8)
            else:
                try:
                    content = struct.pack(_PACKING[record.type], value)
                except struct.error as error:
                    raise GemmsmithError(
                        f"kernel.json is damaged: {record.name} cannot be {record.type}."
                    ) from error
            arguments.append(Argument(content, record.offset))
        block = (self.record.threads, 1, 1)
        return Launch(self.record.grid(self.size), block, arguments, kernel=self.record.name)

    def result(self) -> tuple[Array, bool]:
        """D as [batch, M, N] in its own type, and whether the gaps between columns are intact."""
        content, intact = self._d_storage.read(self.d)
        size = self.size
        elements = content.reshape(-1).view(numbers.dtype_of(self.problem.out))
        return elements.reshape(size.batch, size.n, size.m).swapaxes(1, 2), intact
