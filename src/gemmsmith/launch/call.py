"""One call of a GEMM kernel: from logical arrays to launches, and from their buffers to results."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gemmsmith import emu
from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.emu import Buffer, CodeObject, Finding, Launch, Limits
from gemmsmith.launch import numbers
from gemmsmith.launch.binding import Binding, Workspace
from gemmsmith.launch.inputs import prepare, prepare_weights
from gemmsmith.launch.numbers import Array
from gemmsmith.launch.operands import Arranged, Operands, with_chosen_types
from gemmsmith.launch.quantised.matrix import QuantisedMatrix
from gemmsmith.launch.ranges import require_held
from gemmsmith.launch.storage import Indexed
from gemmsmith.launch.weights import in_stored_order
from gemmsmith.spec.rows import GROUP_SIZES

_STEPS_PER_ITERATION = 40_000


def limits_for(binding: Binding) -> Limits:
    """With steps enough for a wave's share of this call."""
    size, record = binding.size, binding.record
    jobs = 2 + record.tiles(size) // max(1, binding.schedule.workgroups[0])
    iterations = size.k // record.tile[2] + 2
    return Limits(steps=max(Limits().steps, jobs * iterations * _STEPS_PER_ITERATION))


class Call:
    """Holds the launches, and the rounded inputs that the right answer follows from."""

    def __init__(
        self,
        record: KernelRecord,
        operands: Operands,
        workspace: Workspace = None,
    ) -> None:
        record, operands = with_chosen_types(record, operands)
        self.record, self.problem = record, record.problem
        self._weights = operands.a if isinstance(operands.a, QuantisedMatrix) else None
        if self._weights:
            operands = in_stored_order(operands, self.problem.a)
        self.arranged = arranged = Arranged(record, operands)
        self.binding = Binding(record, arranged.geometry)
        self.size, self.values = arranged.geometry.size, arranged.values
        self.workspace = self.binding.workspace(workspace)
        self.buffers: dict[str, Buffer] = {}
        self.exact: dict[str, Array] = {}
        """What each input was rounded to, as [batch, line, element] of float64."""
        self._strides: dict[str, int] = {}
        for side in "ab":
            self._place_input(side, operands.scales.get(side))
        self._place_tensors()
        if arranged.group_sizes is not None:
            self.buffers[GROUP_SIZES] = Buffer.from_bytes(
                arranged.group_sizes.astype("<u4"), GROUP_SIZES
            )

    def _place_input(self, side: str, scales: ArrayLike | None) -> None:
        arranged = self.arranged
        if side == "a" and self._weights:
            prepared = prepare_weights(self.record, self._weights)
        else:
            values = arranged.arrays[side]
            prepared = prepare(self.record, side, values, scales, arranged.group_sizes)
        self.exact[side] = prepared.exact
        for argument, packed in prepared.packed.items():
            self.buffers[argument] = Buffer.from_bytes(packed, argument.upper())
            self._strides[f"stride_{argument}"] = packed.shape[1] * (len(packed) > 1)
        if beside := self.problem.operand(side).rows_beside:
            self._place(beside[0], prepared.scales)
        if side not in prepared.packed:
            stored = prepared.stored
            self._place(
                side, stored if self.problem.operand(side).k_contiguous else stored.swapaxes(1, 2)
            )

    def _place_tensors(self) -> None:
        epilogue = self.record.epilogue
        for tensor in epilogue.tensors:
            name = tensor.name
            if name in self.arranged.arrays:
                given = self.arranged.arrays[name]
                if name != "c" or self.arranged.factor("beta"):
                    require_held(given, tensor.format, "C" if name == "c" else name)
                rounded = numbers.round_to(given, tensor.format, keep_infinity=True)
                self.exact[name] = numbers.widened(rounded)
                self._place(name, rounded)
            elif name in epilogue.outputs and tensor.shape == "mn":
                self._place(name, None)
            elif name in epilogue.outputs:
                self.buffers[name] = self.binding.storage[name].blank(name.upper())

    def _place(self, name: str, elements: Array | None) -> None:
        codes = None if elements is None else numbers.codes_of(elements)
        self.buffers[name] = self.binding.storage[name].buffer(codes, name.upper())

    def launches(self, *, nulls: bool = True) -> list[Launch]:
        """With `nulls`, what alpha or beta of zero leaves out is null: reading it is a finding."""
        unread = set() if self.arranged.factor("beta") else {"c"}
        if not self.arranged.factor("alpha"):
            unread |= {"a", "b", *(each.argument for each in self.record.packed)}
            unread |= self.problem.scale_matrices.keys()
        given: dict[str, Buffer | float | None] = {**self.buffers, **self.workspace}
        given |= {**self.values, **self._strides}
        return self.binding.launches(given | dict.fromkeys(unread if nulls else ()))

    def launch(self) -> Launch:
        """The first, which for most kernels is the only one."""
        return self.launches()[0]

    def run(
        self,
        code: CodeObject,
        limits: Limits | None = None,
        seed: int | None = None,
        before: Callable[[int, Launch], object] | None = None,
    ) -> tuple[list[Finding], bool]:
        """The findings, and whether every launch ended. `before` sees each launch first."""
        limits = limits or limits_for(self.binding)
        findings: list[Finding] = []
        for number, launch in enumerate(self.launches()):
            if before:
                before(number, launch)
            outcome = emu.run(code, launch, limits=limits, seed=seed)
            findings += outcome.findings
            if not outcome.completed:
                return findings, False
        return findings, True

    def stored(self, name: str = "d") -> tuple[Array, bool]:
        """An output as [batch, line, element] of its own type, and whether its gaps are intact."""
        codes, intact = self.binding.storage[name].read(self.buffers[name])
        return codes.view(numbers.dtype_of(self.record.epilogue[name].format)), intact

    def result(self, name: str = "d") -> Array:
        """An output in its logical shape, and in the nearest type that NumPy has."""
        tensor, storage = self.record.epilogue[name], self.binding.storage[name]
        with np.errstate(invalid="ignore"):
            elements = self.stored(name)[0].astype(numbers.ordinary_dtype(tensor.format))
        if isinstance(storage, Indexed):
            return storage.unfold(elements)
        if tensor.shape == "scalar":
            return elements.reshape(())
        logical = elements.swapaxes(1, 2) if tensor.shape == "mn" else elements[:, 0]
        grouped_rows = tensor.shape == "m" and self.arranged.group_sizes is not None
        return np.ascontiguousarray(
            logical if self.arranged.batched or grouped_rows else logical[0]
        )
