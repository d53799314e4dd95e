"""Refusing inputs that rounding would not merely round."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.formats import Format, Specials


def require_held(values: NDArray[Any], form: Format, name: str, way_out: str = "") -> None:
    """Each value is one of the format's, or for a float lies nearer to one than to overflow."""
    if values.dtype.name == form.dtype:
        return
    if form.part:
        return require_held(np.stack((values.real, values.imag)), form.part, name, way_out)
    with np.errstate(all="ignore"):
        wide = values if values.dtype == np.longdouble else values.astype(np.float64)
        if form.is_integer:
            held = (wide >= -form.largest - 1) & (wide <= form.largest) & (wide == np.rint(wide))
        else:
            last_step = 2.0 ** (math.frexp(form.largest)[1] - 1 - form.mantissa)
            held = np.abs(wide) - form.largest < last_step / 2
            held |= np.isnan(wide) & (form.specials is not Specials.NONE)
            held |= np.isinf(wide) & (form.specials is Specials.IEEE)
    if held.all():
        return
    others = np.count_nonzero(~held) - 1
    more = f" and {others:,} more like it" if others else ""
    raise GemmsmithError(
        f"{name} has the value {_spelt(wide[~held].flat[0])}{more}, and {form} holds "
        f"{_range(form)}. {way_out or f'Convert {name} first, or use a kernel of a wider type.'}"
    )


def _range(form: Format) -> str:
    if form.is_integer:
        return f"whole numbers from {-form.largest - 1:.0f} to {form.largest:.0f}"
    lacks = {Specials.IEEE: "", Specials.NONE: ", with no infinity or NaN"}
    largest = f"{form.largest:.8g}"
    return f"-{largest} to {largest}{lacks.get(form.specials, ', with no infinity')}"


def _spelt(value: Any) -> str:
    """In full, so that 127.00000001 does not read as 127."""
    return str(value).removesuffix(".0")
