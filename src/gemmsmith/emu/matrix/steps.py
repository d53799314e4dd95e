"""Executing a matrix instruction on a batch of waves.

A and B are unpacked to [wave, block, M, K] and [wave, block, K, N], once for all the instructions
that read them. A's rows are put in the order in which registers hold D's, so that the product needs
no shuffling. Accumulators are rounded as BLAS rounds them: the manuals do not give the hardware's
order, so the last bit may differ from a GPU's.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.decode import File, Operand
from gemmsmith.emu.matrix.elements import ELEMENTS, Element, unpack
from gemmsmith.emu.matrix.layouts import Indices, Places
from gemmsmith.emu.matrix.operation import Input, NotModelled, Operation, Scale, describe
from gemmsmith.emu.site import Reader, Site, Step, Writer
from gemmsmith.emu.valu.numbers import F32, FP16_OVERFLOW

_KEEP_F32_DENORMALS = F32.keeps_input_denormals
_I32 = ELEMENTS["i32"]


def compile_matrix(site: Site) -> Step:
    """The step of an MFMA, SMFMAC, WMMA or SWMMAC."""
    inst = site.inst
    if "dst" not in inst.operands:
        raise site.unsupported("a scale with no matrix instruction after it")
    modifiers, dst_registers = tuple(inst.modifiers.items()), site.operand("dst").width
    try:
        operation = describe(inst.name, modifiers, dst_registers, site.machine, site.wave_size)
    except NotModelled as error:
        raise site.unsupported(str(error)) from None
    plan = _plan(operation, site.wave_size)
    product = _product(site, operation, plan)
    addend = _addend(site, operation, plan)
    write = _result_writer(site, operation, plan)
    accumulate = _accumulator(site, operation, plan, write)

    def step(batch: Batch) -> None:
        if batch.mode & FP16_OVERFLOW and operation.follows_overflow_mode:
            exact = product(batch, np.float64) + addend(batch)
            write(batch, _saturated(exact, operation.d))
        else:
            accumulate(batch, product(batch, None), addend(batch))

    return step


class _Gather:
    """Picks the elements of an operand out of its registers."""

    def __init__(self, bits: int, places: Places, lanes: int) -> None:
        self.bits = bits
        self.places = places
        self.registers = -(-(int(places.item.max()) + 1) * bits // 32)
        self._in_place = bits in (8, 16, 32)  # whole codes can be taken from where they stand
        if self._in_place:
            register, part = np.divmod(places.item, 32 // bits)
            self.slots = (register * lanes + places.lane) * (32 // bits) + part
        else:
            self.slots = places.lane * (self.registers * 32 // bits) + places.item

    def codes(self, words: Array) -> Array:
        """From [register, wave, lane] to [wave, *places.shape]."""
        if self._in_place:
            codes = np.ascontiguousarray(words.swapaxes(0, 1)).view(f"u{self.bits // 8}")
        else:
            codes = unpack(words, self.bits)
        taken: Array = codes.reshape(words.shape[1], -1).take(self.slots, 1, mode="wrap")
        return taken

    def reader(self, site: Site, role: str, derive: Callable[[Array], Array]) -> Reader:
        """`derive(codes)`, kept until the operand's registers change."""
        operand = site.operand(role)
        if operand.file not in (File.VGPR, File.AGPR) or operand.width < self.registers:
            raise site.unsupported(f"the operand {operand.text}")
        used = operand._replace(width=self.registers)
        return site.read_derived(used, self, lambda words: derive(self.codes(words)))


class _Plan:
    """The index tables of one operation."""

    def __init__(self, operation: Operation, wave_size: int) -> None:
        d_slots = (operation.d_places.item * wave_size + operation.d_places.lane).swapaxes(1, 2)
        rows = np.argsort(d_slots[0, :, 0])
        order = np.argsort(d_slots[:, rows], axis=None)
        self.order: Indices | None = None if (np.diff(order) == 1).all() else order
        self.items = order.size // wave_size

        def by_row(bits: int, places: Places) -> _Gather:
            return _Gather(bits, Places(places.lane[:, rows], places.item[:, rows]), wave_size)

        def by_column(bits: int, places: Places) -> _Gather:
            return _Gather(
                bits, Places(*(each.swapaxes(1, 2).copy() for each in places)), wave_size
            )

        a, b = operation.a, operation.b
        self.a = by_row(a.element.bits, a.places)
        self.b = by_column(b.element.bits, b.places)
        self.a_scale = a.scale and by_row(8, a.scale.places)
        self.b_scale = b.scale and by_column(8, b.scale.places)
        self.index = operation.index and by_row(2, operation.index)


_plan = cache(_Plan)


def _product(site: Site, op: Operation, plan: _Plan) -> Callable[[Batch, type | None], Array]:
    """A x B as [item, wave, lane], in the type asked for or else the inputs' own."""
    read_a = _input(site, "src0", op, op.a, plan.a)
    read_b = _input(site, "src1", op, op.b, plan.b)
    if op.a.scale and op.b.scale and plan.a_scale and plan.b_scale:
        read_a = _scaled(read_a, _scale(site, "scale0", op.a.scale, plan.a_scale), axis=3)
        read_b = _scaled(read_b, _scale(site, "scale1", op.b.scale, plan.b_scale), axis=2)
    read_index = plan.index and plan.index.reader(site, "src2", _rows_of_b)
    order, shape = plan.order, (-1, plan.items, site.wave_size)

    def product(batch: Batch, dtype: type | None) -> Array:
        a, b = read_a(batch), read_b(batch)
        if read_index:  # each row of A meets its own choice of B's rows
            a, b = a[..., None, :], b.reshape(-1, b.shape[-1]).take(read_index(batch), 0)
        result: Array = np.matmul(a, b, dtype=dtype)
        if order is not None:
            result = result.reshape(batch.count, -1).take(order, 1)
        return result.reshape(shape).transpose(1, 0, 2)

    return product


def _input(site: Site, role: str, op: Operation, operand: Input, gather: _Gather) -> Reader:
    element = operand.element

    def decode(codes: Array) -> Array:
        values = element.decode(codes)
        if op.flushes:
            values = _flushed(values, element)
        if any(operand.negated):
            values = np.where(np.take(operand.negated, gather.places.item % 2), -values, values)
        # Only float64 has the range for every scale.
        return values.astype(np.float64) if operand.scale else values

    read = gather.reader(site, role, decode)
    if not op.follows_denorm_mode:
        return read
    return lambda batch: (
        read(batch) if batch.mode & _KEEP_F32_DENORMALS else _flushed(read(batch), element)
    )


def _rows_of_b(indices: Array) -> Array:
    """For each stored element of a sparse A, its row among all the waves' rows of B."""
    waves, _, _, stored = indices.shape
    first_of_four = np.arange(waves * stored).reshape(waves, 1, 1, stored) // 2 * 4
    rows: Array = first_of_four + indices
    return rows


def _scale(site: Site, role: str, scale: Scale, gather: _Gather) -> Reader:
    """The factors of an input, laid out like it but with one entry for each block of K."""
    operand, decode = site.operand(role), scale.element.decode
    if operand.file is File.VGPR:
        return gather.reader(site, role, decode)
    if site.machine.family == "gfx1250":  # one byte serves all, and a constant zero means 1.0
        if operand.file is File.CONSTANT and not operand.value:
            return lambda batch: np.ones((1, 1, 1, 1))
        scalar = site.read_scalar(operand)
        return lambda batch: decode(scalar(batch) & 0xFF).reshape(-1, 1, 1, 1)
    if operand.file is not File.CONSTANT:
        raise site.unsupported(f"the scale {operand.text}")
    exponent_alone = decode(np.full((1, 1, 1, 1), operand.value >> 23 & 0xFF))
    return lambda batch: exponent_alone


def _scaled(read: Reader, read_scale: Reader, axis: int) -> Reader:
    def scaled(batch: Batch) -> Array:
        values, factors = read(batch), read_scale(batch)
        shape = values.shape
        in_blocks = values.reshape(*shape[:axis], factors.shape[axis], -1, *shape[axis + 1 :])
        result: Array = in_blocks * np.expand_dims(factors.astype(np.float64), axis + 1)
        return result.reshape(shape)

    return scaled


def _addend(site: Site, op: Operation, plan: _Plan) -> Reader:
    """C, as values that broadcast to [item, wave, lane]."""
    operand = site.operand("dst" if op.index else "src2")
    read = _items(site, operand, op.c, op.half, plan.items)
    if op.absolute_c and op.negate_c:
        return lambda batch: -np.abs(read(batch))
    if op.absolute_c or op.negate_c:
        change = np.abs if op.absolute_c else np.negative
        return lambda batch: change(read(batch))
    return read


def _items(site: Site, operand: Operand, element: Element, half: int | None, count: int) -> Reader:
    if operand.file is File.CONSTANT:
        code = np.array([operand.value & (1 << element.bits) - 1], f"u{element.bits // 8}")
        constant = element.decode(code)
        return lambda batch: constant
    if operand.file not in (File.VGPR, File.AGPR):
        raise site.unsupported(f"the operand {operand.text}")
    read, dtype = site.read_block(operand), element.dtype
    if element.bits == 32:
        return lambda batch: read(batch).view(dtype)
    wanted = slice(count) if half is None else slice(half, None, 2)
    return lambda batch: element.decode(
        unpack(read(batch), element.bits)[..., wanted].transpose(2, 0, 1)
    )


def _accumulator(
    site: Site, op: Operation, plan: _Plan, write: Writer
) -> Callable[[Batch, Array, Array], None]:
    """Writes the product plus C to D."""
    if op.d is ELEMENTS["f32"] and not (op.flushes or op.a.scale):
        return site.write_sum(site.operand("dst")._replace(width=plan.items))
    add = _adder(op)
    return lambda batch, product, c: write(batch, add(product, c))


def _adder(op: Operation) -> Callable[[Array, Array], Array]:
    """Adds C to the product, and rounds to D's type."""
    dtype = op.d.dtype
    if op.d is _I32:  # sums of 8-bit products are exact in float32
        if op.clamp:
            return lambda product, c: _saturated(product.astype(np.float64) + c, _I32)
        return lambda product, c: product.astype(np.int32) + c
    if op.flushes:
        return lambda product, c: _flushed(product + c, op.d)
    return lambda product, c: (product + c).astype(dtype, copy=False)


def _flushed(values: Array, element: Element) -> Array:
    result: Array = values * (np.abs(values) >= float(element.limits.tiny))
    return result


def _saturated(exact: Array, element: Element) -> Array:
    """Finite values are held within the format's range. Infinite ones stay."""
    held = np.clip(exact, float(element.limits.min), float(element.limits.max))
    return np.where(np.isinf(exact), exact, held).astype(element.dtype)


def _result_writer(site: Site, op: Operation, plan: _Plan) -> Writer:
    """Writes D from [item, wave, lane], whatever EXEC holds."""
    operand = site.operand("dst")
    if op.half is None:
        operand = operand._replace(width=plan.items * op.d.bits // 32)
    write = site.write_block(operand, all_lanes=True)
    if op.d.bits == 32:
        return lambda batch, values: write(batch, values.view(np.uint32))
    if op.half is None:

        def write_packed(batch: Batch, values: Array) -> None:
            by_lane = np.ascontiguousarray(values.transpose(1, 2, 0))
            write(batch, by_lane.view(np.uint32).transpose(2, 0, 1))

        return write_packed
    read, shift = site.read_block(operand), 16 * op.half

    def write_half(batch: Batch, values: Array) -> None:
        kept = read(batch) & np.uint32(0xFFFF0000 >> shift)
        write(batch, kept | values.view(np.uint16).astype(np.uint32) << shift)

    return write_half
