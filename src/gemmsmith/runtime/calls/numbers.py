"""Rounding arrays to a kernel's formats, on the host.

Arrays here are [batch, row, K] for both inputs, so B is the transpose of its logical matrix.
"""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formats import MX_BLOCK, Format, Specials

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


def codes_of(elements: Array) -> Array:
    """Each element's bits, as an unsigned integer."""
    return elements.view(f"<u{elements.itemsize}")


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


def round_input(
    values: Array,
    form: Format,
    block: tuple[int, int] | None,
    scales: Array | None,
    name: str,
) -> Rounded:
    """`block` is the rows and K that share a scale. Scales not given suit each block's range."""
    if block is None:
        if scales is not None:
            raise GemmsmithError(f"this kernel's {name} has no scales. Leave them out.")
        elements = round_to(values, form, keep_infinity=True)
        with np.errstate(invalid="ignore"):
            return Rounded(elements, None, elements.astype(np.float64))
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        peaks = _block_peaks(wide, block)
        if scales is None:
            scales = _mx_scales(peaks, form) if form.scaled else _fitting_scales(peaks, form)
        else:
            scales = _checked_scales(scales, peaks.shape, form, name)
        each = scales.repeat(block[0], 1).repeat(block[1], 2)[:, : wide.shape[1], : wide.shape[2]]
        elements = round_to(np.where(np.isnan(each) | (each == 0), 0, wide / each), form)
        exact = elements.astype(np.float64) * each
        stored = scales.astype(ml_dtypes.float8_e8m0fnu if form.scaled else np.float32)
    return Rounded(elements, stored, exact)


def _block_peaks(values: Array, block: tuple[int, int]) -> Array:
    batch, rows, depth = values.shape
    padded = np.pad(np.abs(values), ((0, 0), (0, -rows % block[0]), (0, -depth % block[1])))
    shape = batch, padded.shape[1] // block[0], block[0], padded.shape[2] // block[1], block[1]
    peaks: Array = padded.reshape(shape).max(axis=(2, 4))
    return peaks


def _mx_scales(peaks: Array, form: Format) -> Array:
    """The OCP rule: the block's largest power of two, over the format's."""
    exponents = np.floor(np.log2(peaks)) - np.floor(np.log2(form.largest))
    scales = np.exp2(np.clip(exponents, -_E8M0_BIAS, _E8M0_BIAS))
    return np.where(np.isfinite(peaks), scales, np.nan)


def _fitting_scales(peaks: Array, form: Format) -> Array:
    return np.where(peaks == 0, 1, peaks / form.largest).astype(np.float32).astype(np.float64)


def _checked_scales(given: Array, shape: tuple[int, ...], form: Format, name: str) -> Array:
    if given.shape[1:] != shape[1:] or given.shape[0] not in (1, shape[0]):
        expected = shape[1:] if name == "A" else shape[:0:-1]
        raise GemmsmithError(
            f"the scales of {name} must have one value for each block: shape {expected}."
        )
    scales = np.broadcast_to(given, shape).astype(np.float32).astype(np.float64)
    fraction, exponent = np.frexp(scales)
    fits = np.isnan(scales) | (fraction == 0.5) & (exponent > -_E8M0_BIAS)
    if form.scaled and not fits.all():
        raise GemmsmithError(
            f"the scales of {name} include {scales[~fits][0]}. Each block of {MX_BLOCK} takes a "
            "power of two from 2^-127 to 2^127, or NaN."
        )
    return scales


def compress(elements: Array) -> tuple[Array, Array]:
    """Two of every four elements along K, and their places among the four."""
    batch, rows, depth = elements.shape
    fours = elements.reshape(batch, rows, depth // 4, 4)
    present = fours.astype(np.float32) != 0
    if (crowded := present.sum(axis=-1) > 2).any():
        _, row, four = np.argwhere(crowded)[0]
        raise GemmsmithError(
            f"A is not 2:4 sparse: row {row} has more than two non-zero elements in columns "
            f"{4 * four} to {4 * four + 3}. Prune it, or use a dense kernel."
        )
    places = np.sort(np.argsort(~present, axis=-1, kind="stable")[..., :2], axis=-1)
    shape = batch, rows, depth // 2
    kept = np.take_along_axis(fours, places, axis=-1)
    return kept.reshape(shape), places.astype(np.uint8).reshape(shape)
