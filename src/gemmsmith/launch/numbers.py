"""Rounding arrays to a kernel's formats, on the host.

Arrays here are [batch, row, K] for both inputs, so B is the transpose of its logical matrix.
"""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.ranges import require_held
from gemmsmith.spec.formats import F32, F64, MX_BLOCK, Format, Specials
from gemmsmith.spec.operand import Operand

Array = NDArray[Any]
STRUCT_CODES = {"u32": "<I", "i32": "<i", "u64": "<Q", "i64": "<q", "f32": "<f", "f64": "<d"}
"""For each type of a kernel's argument."""
_E8M0_BIAS = 127


def dtype_of(form: Format) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, form.dtype, form.dtype))


def ordinary_dtype(form: Format) -> np.dtype[Any]:
    """The nearest type that NumPy has of its own."""
    return np.dtype(np.float32) if hasattr(ml_dtypes, form.dtype) else dtype_of(form)


def round_to(values: Array, form: Format, *, keep_infinity: bool = False) -> Array:
    """To nearest even. Formats of 8 bits and less saturate."""
    dtype = dtype_of(form)
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        if form.is_integer:
            whole = np.rint(np.nan_to_num(values.astype(np.float64)))
            return np.clip(whole, -form.largest - 1, form.largest).astype(dtype)
        if form.bits <= 8:
            wide = values.astype(np.float64)
            kept = np.isinf(wide) & (keep_infinity and form.specials is Specials.IEEE)
            values = np.where(kept, wide, np.clip(wide, -form.largest, form.largest))
        return values.astype(dtype)


def widened(elements: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return elements.astype(np.complex128 if np.iscomplexobj(elements) else np.float64)


def code_type(size: int) -> str:
    """For elements of so many bytes: an unsigned integer, where NumPy has one so wide."""
    return f"<u{size}" if size <= 8 else f"V{size}"


def codes_of(elements: Array) -> Array:
    """Each element's bits."""
    return elements.view(code_type(elements.itemsize))


def pack_bits(codes: Array, bits: int) -> NDArray[np.uint8]:
    """Codes side by side along the last axis, the first in the lowest bits."""
    if bits % 8 == 0:
        return np.ascontiguousarray(codes).view(np.uint8)
    single = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    in_a_row = single.reshape(*codes.shape[:-1], codes.shape[-1] * bits)
    return np.packbits(in_a_row, axis=-1, bitorder="little")


class Rounded(NamedTuple):
    elements: Array
    """In the format's own type."""
    scales: Array | None
    """One for each block, as the kernel reads them."""
    exact: Array
    """What they stand for, in float64."""


def round_input(values: Array, operand: Operand, scales: Array | None) -> Rounded:
    """Scales not given suit each block's range."""
    form, name = operand.format, operand.name.upper()
    if operand.scales is None:
        if scales is not None:
            raise GemmsmithError(f"this kernel's {name} has no scales. Leave them out.")
        require_held(values, form, name)
        elements = round_to(values, form, keep_infinity=True)
        return Rounded(elements, None, widened(elements))
    require_held(values, F64, name)
    block = operand.scales.shape
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        given, peaks = scales is not None, _block_peaks(np.where(np.isfinite(wide), wide, 0), block)
        if scales is not None:
            scales = _checked_scales(scales, peaks.shape, form, name)
        elif form.scaled:
            # Not every MX format has a NaN, and its scale has. A block lies within one sum.
            scales = np.where(np.isnan(_block_peaks(wide, block)), np.nan, mx_scales(peaks, form))
        else:
            scales = _fitting_scales(peaks, form)
        each = scales.repeat(block[0], 1).repeat(block[1], 2)[:, : wide.shape[1], : wide.shape[2]]
        quotients = np.where(np.isnan(each) | ((each == 0) & (wide == 0)), 0, wide / each)
        if not given and form.scaled:
            # The OCP rule clamps what lies between the largest value and the next power of two.
            clamped = np.abs(quotients) < 2.0 ** math.frexp(form.largest)[1]
            quotients = np.where(clamped, quotients.clip(-form.largest, form.largest), quotients)
        way_out = "Give larger scales, or none." if given else f"Convert {name} first."
        _require_scaled(wide, quotients, form, name, way_out)
        elements = round_to(quotients, form, keep_infinity=True)
        exact = elements.astype(np.float64) * each
        stored = scales.astype(dtype_of(operand.scales.format))
    return Rounded(elements, stored, exact)


def _require_scaled(values: Array, quotients: Array, form: Format, name: str, way_out: str) -> None:
    require_held(values[np.isinf(values)], form, name)
    # Over a scale of zero it is infinite, which some formats would take.
    finite = np.where(np.isinf(quotients) & np.isfinite(values), F64.largest, quotients)
    require_held(finite, form, f"{name}, divided by its scales,", way_out)


def _block_peaks(values: Array, block: tuple[int, int]) -> Array:
    batch, rows, along_k = values.shape
    padded = np.pad(np.abs(values), ((0, 0), (0, -rows % block[0]), (0, -along_k % block[1])))
    shape = batch, padded.shape[1] // block[0], block[0], padded.shape[2] // block[1], block[1]
    peaks: Array = padded.reshape(shape).max(axis=(2, 4))
    return peaks


def mx_scales(peaks: Array, form: Format) -> Array:
    """The OCP rule: the block's largest power of two, over the format's."""
    exponents = np.floor(np.log2(peaks)) - np.floor(np.log2(form.largest))
    scales: Array = np.exp2(np.clip(exponents, -_E8M0_BIAS, _E8M0_BIAS))
    return scales


def _fitting_scales(peaks: Array, form: Format) -> Array:
    limits = np.finfo(np.float32)
    scales = np.where(peaks == 0, 1, (peaks / form.largest).clip(limits.tiny, limits.max))
    return scales.astype(np.float32).astype(np.float64)


def _checked_scales(given: Array, shape: tuple[int, ...], form: Format, name: str) -> Array:
    if given.shape[1:] != shape[1:] or given.shape[0] not in (1, shape[0]):
        expected = shape[1:] if name == "A" else shape[:0:-1]
        raise GemmsmithError(
            f"the scales of {name} must have one value for each block: shape {expected}."
        )
    require_held(given, F32, f"the array of {name}'s scales", "Give smaller scales.")
    scales = np.broadcast_to(given, shape).astype(np.float32).astype(np.float64)
    fraction, exponent = np.frexp(scales)
    fits = np.isnan(scales) | (fraction == 0.5) & (exponent > -_E8M0_BIAS)
    if form.scaled and not fits.all():
        raise GemmsmithError(
            f"the scales of {name} include {scales[~fits][0]}. Each block of {MX_BLOCK} takes a "
            "power of two from 2^-127 to 2^127, or NaN."
        )
    if np.isinf(scales).any():
        raise GemmsmithError(f"the scales of {name} include an infinity. Give finite ones.")
    return scales


def compress(elements: Array) -> tuple[Array, Array]:
    """Two of every four elements along K, and their places among the four."""
    batch, rows, along_k = elements.shape
    fours = elements.reshape(batch, rows, along_k // 4, 4)
    present = fours.astype(np.float32) != 0
    if (crowded := present.sum(axis=-1) > 2).any():
        _, row, four = np.argwhere(crowded)[0]
        raise GemmsmithError(
            f"A is not 2:4 sparse: row {row} has more than two non-zero elements in columns "
            f"{4 * four} to {4 * four + 3}. Prune it, or use a dense kernel."
        )
    places = np.sort(np.argsort(~present, axis=-1, kind="stable")[..., :2], axis=-1)
    shape = batch, rows, along_k // 2
    kept = np.take_along_axis(fours, places, axis=-1)
    return kept.reshape(shape), places.astype(np.uint8).reshape(shape)
