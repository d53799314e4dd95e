"""Where a call's arrays go, and the argument values that describe that, from sizes alone."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.emu import Argument, Buffer, Extent, Launch
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.work.counts import INTEGERS
from gemmsmith.isa.targets import find_target
from gemmsmith.lang.tile.feed.weights.layout import layout_of
from gemmsmith.launch.numbers import STRUCT_CODES
from gemmsmith.launch.packing import packed_size
from gemmsmith.launch.rows import Matrix, placed
from gemmsmith.launch.storage import Storage, Strided, Transposed
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.problem import SIZE_LIMIT, Size
from gemmsmith.spec.rows import GROUP_SIZES, Extents

Workspace = Mapping[str, Buffer] | int | None
"""Buffers to use, or the most bytes that new ones may take, or no limit."""


@dataclass(frozen=True)
class Geometry:
    size: Size
    leading: Mapping[str, int] = field(default_factory=dict)
    """Leading dimensions by matrix. Those not given are tight."""
    increments: Mapping[str, int] = field(default_factory=dict)
    shared: frozenset[str] = frozenset()
    """Arrays of which one serves every batch."""
    extents: Extents = field(default_factory=dict)


def tight_matrices(record: KernelRecord) -> list[str]:
    """Those that the kernel takes no leading dimension for, because its host passes none."""
    matrices = (each.name for each in record.epilogue.tensors if each.shape == "mn")
    return [name for name in matrices if record.tensile and not record.takes(f"ld{name}")]


class Binding:
    def __init__(self, record: KernelRecord, geometry: Geometry) -> None:
        self.record, self.geometry, self.problem = record, geometry, record.problem
        self.size = geometry.size
        self.schedule = record.schedule(self.size)
        self.storage: dict[str, Storage] = {}
        self.numbers: dict[str, float] = {**self.size._asdict(), **self.schedule.arguments}
        packed = record.laid_out
        for operand, rows in zip(self.problem.operands, self.size[:2], strict=True):
            if operand.is_laid_out:
                self.numbers[f"ld{operand.name}"] = 0
            else:
                self._input(operand, rows)
            if operand.rows_beside:
                (name, block), batches = operand.rows_beside, self._batches(*[operand.name] * 2)
                shape = block.lines(rows, self.size.k)
                self._place(Matrix(name, block.format.bits, batches, *shape))
        for tensor in record.epilogue.tensors:
            self._tensor(tensor)
        if self.size.batch > 1 and not record.takes("batch"):
            raise GemmsmithError("this kernel takes no batches. Give one matrix of each.")
        for kind, given in (("ld", geometry.leading), ("inc", geometry.increments)):
            for name in given:
                is_fixed = name in packed or (kind == "ld" and name in tight_matrices(record))
                if is_fixed or kind + name not in self.numbers:
                    raise GemmsmithError(f"this kernel has no use for {kind}{name}. Leave it out.")

    def _batches(self, name: str, found_as: str) -> int:
        """How many differ, of an array that goes with the rows of the matrix `found_as`."""
        is_one = name in self.geometry.shared or self.problem.rows_of(found_as).is_grouped
        return 1 if is_one else self.size.batch

    def _input(self, operand: Operand, rows: int) -> None:
        name, (lines, length) = operand.name, operand.lines(rows, self.size.k)
        matrix = Matrix(name, operand.format.bits, self._batches(name, name), lines, length)
        multiple = getattr(self.record.multiples, f"ld{name}")
        self._place(matrix._replace(by_rows=operand.k_contiguous, multiple=multiple))
        if operand.format.part and (stored := self.storage[name].blank(name).size) > SIZE_LIMIT:
            raise GemmsmithError(
                f"{name.upper()} spans {stored:,} bytes, and a complex input at most "
                f"{SIZE_LIMIT:,}. Divide the call."
            )

    def _tensor(self, tensor: Tensor) -> None:
        name, bits, size = tensor.name, tensor.format.bits, self.size
        if tensor.shape == "mn" and tensor.strided and name in tight_matrices(self.record):
            self._transposed(tensor)
        elif tensor.shape == "mn":
            step = self.geometry.increments.get(name, 1) if tensor.strided else None
            self._place(Matrix(name, bits, self._batches(name, "d"), size.n, size.m, step=step))
        elif tensor.shape != "value":
            length = {"m": size.m, "n": size.n, "scalar": 1}[tensor.shape]
            batch = 1
            if self.record.takes(f"stride_{name}"):
                batch = self._batches(name, "a" if tensor.shape == "m" else "b")
            self.storage[name] = vector = Strided(batch, 1, length, length, bits)
            self.numbers[f"stride_{name}"] = vector.batch_stride
        if tensor.type in dict(tensor.types):
            self.numbers[f"{name}_type"] = dict(tensor.types)[tensor.type]

    def _transposed(self, tensor: Tensor) -> None:
        """Its columns are neighbours, so its increment is what a leading dimension would be."""
        name, (m, n, *_) = tensor.name, self.size
        step = self.geometry.increments.get(name, max(n, 1))
        if step < n:
            raise GemmsmithError(f"inc{name} is {step:,}, and {name.upper()} has {n:,} columns.")
        rows = Strided(self._batches(name, "d"), m, n, step, tensor.format.bits)
        self.storage[name] = Transposed(rows)
        self.numbers |= {f"inc{name}": step, f"stride_{name}": rows.batch_stride}

    def _place(self, matrix: Matrix) -> None:
        name, geometry = matrix.name, self.geometry
        matrix = matrix._replace(leading=geometry.leading.get(name))
        rows = self.problem.rows_of(name)
        self.storage[name], values = placed(rows, matrix, self.size.batch, geometry.extents)
        self.numbers |= values

    def workspace(self, given: Workspace = None) -> dict[str, Buffer]:
        needed = self.schedule.workspace
        if isinstance(given, int) and given < sum(needed.values()):
            raise GemmsmithError(
                f"the workspace is {given:,} bytes, and {self.size} needs "
                f"{sum(needed.values()):,}. Give a larger one, or use a kernel with --split-k 1."
            )
        if given is None or isinstance(given, int):
            return {name: Buffer(size, name) for name, size in needed.items()}
        for name, size in needed.items():
            if (present := given[name].size if name in given else 0) < size:
                raise GemmsmithError(
                    f"the workspace's {name} is {present:,} bytes, and {self.size} needs {size:,}. "
                    "Give a larger one, or none."
                )
        return {name: given.get(name, Buffer(0, name)) for name in needed}

    def launches(self, values: Mapping[str, Buffer | float | None]) -> list[Launch]:
        """`values` has every buffer, None for a null one, and the numbers not known from sizes."""
        tensors = self.record.epilogue.tensors
        known = {**{each.name: None for each in tensors if each.optional}, **self.numbers, **values}
        arguments = []
        for record in self.record.arguments:
            try:
                value = known[record.name]
                if record.type == "pointer":
                    content = value if isinstance(value, Buffer) else bytes(8)
                else:
                    content = struct.pack(STRUCT_CODES[record.type], value)
            except (KeyError, OverflowError, struct.error) as error:
                if record.name.startswith("stride_") and isinstance(known.get(record.name), int):
                    raise GemmsmithError(
                        f"{record.name} is {known[record.name]:,} elements, more than this "
                        f"kernel's {record.type} holds. Run the batches one by one."
                    ) from error
                raise GemmsmithError(
                    f"kernel.json is damaged: it has an argument {record.name} of {record.type}. "
                    "Write the kernel again with `gemmsmith gemm`."
                ) from error
            arguments.append(Argument(content, record.offset))
        if len(self.record.kernels) != len(self.schedule.workgroups):
            raise GemmsmithError("kernel.json is damaged: its kernels do not fit its work.")
        block, grid = (self.record.threads, 1, 1), self.schedule.grid
        return [
            Launch(
                grid or self.record.grid(workgroups),
                block,
                arguments,
                kernel=name,
                cluster=self._cluster(workgroups),
            )
            for name, workgroups in zip(self.record.kernels, self.schedule.workgroups, strict=True)
        ]

    def _cluster(self, workgroups: int) -> Extent | None:
        record = self.record
        if record.cluster_from is None or not 0 < workgroups <= record.grid_width:
            return None
        down, across = INTEGERS.cluster_sides(self.size, record.tile, record.cluster_from)
        return (down * across, 1, 1) if down * across > 1 else None


def blank_launches(
    record: KernelRecord, size: Size, *, plain: bool = False, reads_c: bool = False
) -> list[Launch]:
    """A call of that size on buffers of zeros, for timing. Groups are of equal size.

    If `plain`, every optional pointer is null. Beta is 1 if `reads_c`, and else 0.
    """
    problem = record.problem
    extents = problem.result.rows.extents_for(size)
    if size.k % record.multiples.k:
        raise GemmsmithError(
            f"this kernel's K comes in blocks of {record.multiples.k}, so not {size.k}."
        )
    binding = Binding(record, Geometry(size, extents=extents))
    values: dict[str, Buffer | float | None] = {
        tensor.name: int(tensor.default or 0) if tensor.format.is_integer else tensor.default or 0
        for tensor in record.epilogue.tensors
    }
    values |= {"beta": 1} if reads_c else {}
    values |= {name: each.blank(name.upper()) for name, each in binding.storage.items()}
    values |= {each.name: None for each in record.epilogue.tensors if plain and each.optional}
    for packed in record.packed:
        operand = problem.operand(packed.side)
        rows = size.m if packed.side == "a" else size.n
        rows += size.batch * packed.chunk[0] * problem.result.rows.is_grouped
        each = packed_size(packed, rows, size.k // operand.k_per_element)
        values[packed.argument] = Buffer(each * size.batch, packed.argument.upper())
        values[f"stride_{packed.argument}"] = 0 if operand.rows.is_grouped else each
    if problem.a.repacked:
        each = layout_of(problem.a, find_target(record.arch)).size(size.m, size.k)
        values |= {"a": Buffer(each * size.batch, "A"), "stride_a": each}
    if problem.result.rows.is_grouped:
        counts = [(size.n + index) // size.batch for index in range(size.batch)]
        values[GROUP_SIZES] = Buffer.from_bytes(struct.pack(f"<{size.batch}I", *counts))
    return binding.launches(values | binding.workspace())
