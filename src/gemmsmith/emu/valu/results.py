"""Finishing a result: rounding, output modifiers, and its place in the register."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.decode import File
from gemmsmith.emu.site import Site, Writer
from gemmsmith.emu.valu.dpp import write_enable
from gemmsmith.emu.valu.numbers import (
    DX10_CLAMP,
    FP16_OVERFLOW,
    IEEE,
    Number,
    flushed,
    narrow,
    to_bits,
    without_overflow,
)
from gemmsmith.emu.valu.sources import is_high, sdwa_part

_OUTPUT_SCALES = (1.0, 2.0, 4.0, 0.5)
_SIGN_EXTEND, _PRESERVE = 1, 2


class Effect(NamedTuple):
    """An instruction in two steps, so that a dual-issue pair can read before either half writes."""

    compute: Callable[[Batch], Any]
    commit: Callable[[Batch, Any], None]


def in_turn(writers: Sequence[Writer]) -> Callable[[Batch, Sequence[Array]], None]:
    """The commit of an instruction with several results, none of them a view of a register."""

    def commit(batch: Batch, results: Sequence[Array]) -> None:
        for write, result in zip(writers, results, strict=True):
            write(batch, result)

    return commit


Finisher = Callable[[Array, int], Array]
"""From computed values and MODE to register bits."""


def float_finisher(site: Site, number: Number, *, flushes: bool = True) -> Finisher:
    """Rounds to the type as MODE says, and applies `omod` and `clamp`."""
    scale, clamps = _OUTPUT_SCALES[site.inst.modifier("omod")], site.inst.modifier("clamp")
    keeps = number.keeps_input_denormals << 1 if flushes else 0
    has_ieee_mode = site.machine.generation < 12
    # Until gfx11, omod is ignored where results may be denormal, and in IEEE mode.
    ignores_scale = IEEE | keeps if site.machine.generation < 11 else 0

    def finish(exact: Array, mode: int) -> Array:
        values = narrow(exact, number, number.rounding(mode))
        if number.bits == 16 and mode & FP16_OVERFLOW:
            values = without_overflow(values, exact, number)
        if keeps and not mode & keeps:
            values = flushed(values, number)
        if scale != 1 and not mode & ignores_scale:
            values = flushed(values * values.dtype.type(scale), number) + values.dtype.type(0)
        if clamps:
            passes_nan = has_ieee_mode and not mode & DX10_CLAMP
            limited = np.where(values > 0, np.minimum(values, 1), 0).astype(values.dtype)
            values = np.where(np.isnan(values), values, limited) if passes_nan else limited
        return to_bits(values, number)

    return finish


def part_writer(site: Site, first: int, length: int, role: str = "dst") -> Writer:
    """Writes the low bits of a value into part of `dst`, and keeps the rest."""
    old, write = site.read(role), _enabled(site, site.write(role), 32)
    mask = (1 << length) - 1
    kept = 0xFFFFFFFF ^ mask << first
    return lambda batch, bits: write(batch, old(batch) & kept | (bits & mask) << first)


def result_writer(site: Site, number: Number, role: str = "dst") -> Writer:
    """Writes register bits of a type to `dst`, wherever the encoding puts them."""
    if site.operand(role).file is File.SGPR:
        write_scalar = site.write_scalar(role)
        return lambda batch, bits: write_scalar(batch, bits[:, 0])
    if number.bits == 64:
        return _enabled(site, site.write64(role), 64)
    if site.inst.takes("dst_sel"):
        return _sdwa_writer(site)
    if number.bits == 16 and is_high(site, role):
        return part_writer(site, 16, 16, role)
    if number.bits == 16 and _keeps_upper_half(site):
        return part_writer(site, 0, 16, role)
    return _enabled(site, site.write(role), 32)


def _keeps_upper_half(site: Site) -> bool:
    """gfx9 clears it, except in the instructions that brought op_sel."""
    form = site.inst.form
    if site.machine.generation > 9 or form is None:
        return True
    return site.inst.takes("op_sel") and form.suffix != "_e64" and "legacy" not in form.name


def _sdwa_writer(site: Site) -> Writer:
    first, length = sdwa_part(site, "dst_sel")
    unused = site.inst.modifier("dst_unused")
    if unused == _PRESERVE and length < 32:
        return part_writer(site, first, length)
    write, spare = site.write("dst"), 32 - length
    if unused == _SIGN_EXTEND:
        return lambda batch, bits: write(
            batch, ((bits << spare).view(np.int32) >> spare << first).view(np.uint32)
        )
    return lambda batch, bits: write(batch, bits << spare >> spare - first)


def _enabled(site: Site, write: Writer, bits: int) -> Writer:
    """`write`, leaving alone the lanes that DPP masks off."""
    enable = write_enable(site)
    if enable is None:
        return write
    old = site.read64("dst") if bits == 64 else site.read("dst")
    return lambda batch, value: write(batch, np.where(enable(batch), value, old(batch)))
