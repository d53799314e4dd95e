"""Operations that work on each lane alone, described by their types and one NumPy function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gemmsmith.emu.batch import Array, Batch
from gemmsmith.emu.site import Reader, Site
from gemmsmith.emu.valu.numbers import F64, IEEE, U32, Number, saturated, to_bits
from gemmsmith.emu.valu.results import Effect, float_finisher, result_writer
from gemmsmith.emu.valu.sources import source

Function = Callable[..., Array]


@dataclass(frozen=True)
class Operation:
    """What one instruction computes. Operands arrive with their modifiers applied."""

    result: Number
    sources: tuple[Number, ...]
    function: Function
    accumulates: bool = False  # the last source is the destination
    clamp: Literal["ignored", "saturates", "relu"] = "ignored"  # for an integer result
    directed: Function | None = None  # for other roundings than to nearest; takes the direction
    in_ieee_mode: Function | None = None  # where signalling NaNs matter
    flushes: bool = True  # whether MODE's denormal bits apply


def compile_operation(site: Site, operation: Operation) -> Effect:
    """An instruction with one result in each lane."""
    roles = [f"src{i}" for i in range(len(operation.sources))]
    if operation.accumulates:
        roles[-1] = "dst"
    readers = [
        source(site, role, number, flushes=operation.flushes)
        for role, number in zip(roles, operation.sources, strict=True)
    ]
    return Effect(evaluator(site, operation, readers), result_writer(site, operation.result))


def evaluator(site: Site, operation: Operation, readers: Sequence[Reader]) -> Reader:
    """The register bits of an operation's result."""
    number, function = operation.result, operation.function
    if number.is_float:
        return _float_evaluator(site, operation, readers)
    if site.inst.modifier("clamp") and operation.clamp != "ignored":
        function = _clamped(operation)
    compute = _applied(function, readers)
    if number is U32:
        return lambda batch: compute(batch).astype(np.uint32, copy=False)
    return lambda batch: to_bits(compute(batch), number)


def _applied(function: Function, readers: Sequence[Reader]) -> Reader:
    if len(readers) == 1:
        (a,) = readers
        return lambda batch: function(a(batch))
    if len(readers) == 2:
        a, b = readers
        return lambda batch: function(a(batch), b(batch))
    return lambda batch: function(*[read(batch) for read in readers])


def _clamped(operation: Operation) -> Function:
    function, number = operation.function, operation.result
    if operation.clamp == "relu":
        return lambda *values: np.maximum(function(*values), 0)
    wide = object if number.bits == 64 else np.int64
    return lambda *values: saturated(function(*(each.astype(wide) for each in values)), number)


def _float_evaluator(site: Site, operation: Operation, readers: Sequence[Reader]) -> Reader:
    number, directed = operation.result, operation.directed
    finish = float_finisher(site, number, flushes=operation.flushes)
    usual = in_ieee_mode = _applied(operation.function, readers)
    if operation.in_ieee_mode and site.machine.generation < 12:
        in_ieee_mode = _applied(operation.in_ieee_mode, readers)

    refusal = site.refusal("rounding other than to nearest") if directed and number is F64 else None

    def compute(batch: Batch) -> Array:
        mode = batch.mode
        if directed and (rounding := number.rounding(mode)):
            if refusal:
                raise refusal()
            return finish(directed(rounding, *[read(batch) for read in readers]), mode)
        return finish(in_ieee_mode(batch) if mode & IEEE else usual(batch), mode)

    return compute
