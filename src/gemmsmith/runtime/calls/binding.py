"""Where a call's arrays go, and the argument values that describe that, from sizes alone."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemmsmith.emu import Argument, Buffer, Launch
from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime.calls.numbers import STRUCT_CODES
from gemmsmith.runtime.calls.packing import packed_size
from gemmsmith.runtime.calls.storage import ByPointers, Indexed, Storage, Strided
from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.contraction import magic_number
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.problem import SIZE_LIMIT, Size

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
    extents: Mapping[str, int] = field(default_factory=dict)
    """Of a contraction's indices."""


def indexed(record: KernelRecord, name: str, extents: Mapping[str, int], bits: int) -> Indexed:
    contraction = record.problem.contraction
    assert contraction is not None
    axes = {"a": ("batch", "m", "k"), "b": ("batch", "n", "k")}.get(name, ("batch", "n", "m"))
    batch, lines, elements = map(contraction.packed, axes)
    return Indexed(contraction.of(name), (batch, lines, elements), extents, bits)


class Binding:
    def __init__(self, record: KernelRecord, geometry: Geometry) -> None:
        self.record, self.geometry, self.problem = record, geometry, record.problem
        self.size = geometry.size
        self.schedule = record.schedule(self.size)
        self.storage: dict[str, Storage] = {}
        self.numbers: dict[str, float] = {**self.size._asdict(), **self.schedule.arguments}
        packed = {each.argument for each in record.packed}
        for side in "ab":
            if side in packed:
                self.numbers[f"ld{side}"] = 0
            else:
                self._input(side)
        for tensor in record.epilogue.tensors:
            self._tensor(tensor)
        if self.size.batch > 1 and not record.takes("batch"):
            raise GemmsmithError("this kernel takes no batches. Give one matrix of each.")
        for kind, given in (("ld", geometry.leading), ("inc", geometry.increments)):
            for name in given:
                if name in packed or kind + name not in self.numbers:
                    raise GemmsmithError(f"this kernel has no use for {kind}{name}. Leave it out.")

    def batches(self, name: str, *, by_group: bool) -> int:
        """Groups lie side by side in whatever has columns, and apart in the rest."""
        if name in self.geometry.shared or (self.problem.batching == "grouped" and not by_group):
            return 1
        return self.size.batch

    def _input(self, side: str) -> None:
        problem = self.problem
        rows, depth = self.size["ab".index(side)], self.size.k // problem.k_per_element(side)
        lines, length = (rows, depth) if problem.k_contiguous(side) else (depth, rows)
        multiple = getattr(self.record.multiples, f"ld{side}")
        self._matrix(side, lines, length, problem.input(side).bits, multiple, None)

    def _tensor(self, tensor: Tensor) -> None:
        name, bits, size = tensor.name, tensor.format.bits, self.size
        if tensor.shape == "mn":
            step = self.geometry.increments.get(name, 1) if tensor.strided else None
            self._matrix(name, size.n, size.m, bits, 1, step)
        elif tensor.shape != "value":
            length = {"m": size.m, "n": size.n, "scalar": 1}[tensor.shape]
            batch = 1
            if self.record.takes(f"stride_{name}"):
                batch = self.batches(name, by_group=tensor.shape == "m")
            self.storage[name] = vector = Strided(batch, 1, length, length, bits)
            self.numbers[f"stride_{name}"] = vector.batch_stride
        if tensor.type in dict(tensor.types):
            self.numbers[f"{name}_type"] = dict(tensor.types)[tensor.type]

    def _matrix(
        self, name: str, lines: int, length: int, bits: int, multiple: int, step: int | None
    ) -> None:
        if self.problem.contraction:
            self._contracted(name, bits)
            return
        if step is not None:
            if not 1 <= step < SIZE_LIMIT:
                raise GemmsmithError(f"inc{name} is {step:,}. Use 1 to {SIZE_LIMIT - 1:,}.")
            self.numbers[f"inc{name}"] = step
        reach = max((length - 1) * (step or 1) + 1, 1)
        tight = reach + -reach % multiple
        leading = self.geometry.leading.get(name, tight)
        if not tight <= leading < SIZE_LIMIT or leading % multiple:
            steps = f", in steps of {multiple}" if multiple > 1 else ""
            raise GemmsmithError(
                f"ld{name} is {leading:,}, and {name.upper()} spans {reach:,} elements along it. "
                f"Use {tight:,} to {SIZE_LIMIT - multiple:,}{steps}."
            )
        strided = Strided(
            self.batches(name, by_group=name == "a"), lines, length, leading, bits, step or 1
        )
        self.numbers |= {f"ld{name}": leading, f"stride_{name}": strided.batch_stride}
        self.storage[name] = strided
        if self.problem.batching == "pointers":
            self.storage[name] = ByPointers(replace(strided, batch=1), self.size.batch)

    def _contracted(self, name: str, bits: int) -> None:
        extents = self.geometry.extents
        self.storage[name] = tensor = indexed(self.record, name, extents, bits)
        if tensor.size > SIZE_LIMIT:
            raise GemmsmithError(
                f"{name.upper()} is {tensor.size:,} bytes, and an einsum's tensors are at most "
                f"{SIZE_LIMIT:,}. Divide it along its first index."
            )
        for index in tensor.indices:
            magic, shift = magic_number(extents[index])
            self.numbers |= {
                f"stride_{name if name in ('a', 'b') else 'd'}_{index}": tensor.stride(index),
                f"size_{index}": extents[index],
                f"magic_{index}": magic,
                f"shift_{index}": shift,
            }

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
            Launch(grid or self.record.grid(workgroups), block, arguments, kernel=name)
            for name, workgroups in zip(self.record.kernels, self.schedule.workgroups, strict=True)
        ]


def blank_launches(record: KernelRecord, size: Size, *, plain: bool = False) -> list[Launch]:
    """A call of that size on buffers of zeros, for timing. Groups are of equal size.

    If `plain`, every optional pointer is null.
    """
    problem = record.problem
    extents: dict[str, int] = {}
    if problem.contraction:
        for axis, extent in size._asdict().items():
            indices = problem.contraction.packed(axis)
            if not indices and extent != 1:
                raise GemmsmithError(
                    f"this einsum has no index along {axis}. Make it 1 in the size."
                )
            extents |= {index: extent if index == indices[-1] else 1 for index in indices}
    if size.k % record.multiples.k:
        raise GemmsmithError(
            f"this kernel's K comes in blocks of {record.multiples.k}, so not {size.k}."
        )
    binding = Binding(record, Geometry(size, extents=extents))
    values: dict[str, Buffer | float | None] = {
        tensor.name: int(tensor.default or 0) if tensor.format.is_integer else tensor.default or 0
        for tensor in record.epilogue.tensors
    }
    values |= {name: each.blank(name.upper()) for name, each in binding.storage.items()}
    values |= {each.name: None for each in record.epilogue.tensors if plain and each.optional}
    for packed in record.packed:
        rows = size.m if packed.side == "a" else size.n
        rows += size.batch * packed.chunk[0] * (problem.batching == "grouped")
        each = packed_size(packed, rows, size.k // problem.k_per_element(packed.side))
        values[packed.argument] = Buffer(each * size.batch, packed.argument.upper())
        values[f"stride_{packed.argument}"] = each * (
            problem.batching != "grouped" or packed.side == "a"
        )
    if problem.batching == "grouped":
        counts = [(size.n + index) // size.batch for index in range(size.batch)]
        values["group_sizes"] = Buffer.from_bytes(struct.pack(f"<{size.batch}I", *counts))
    return binding.launches(values | binding.workspace())
