"""Atomic updates of global memory, seen by every workgroup, and the wait that publishes stores."""

from typing import NamedTuple

from gemmsmith.ir.waits import wait_instructions
from gemmsmith.isa.counters import Counter
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.kinds import Kind
from gemmsmith.lang.memory import Global
from gemmsmith.lang.values import Value

_OLD_NAMES = {
    "add_u32": "add",
    "max_u32": "umax",
    "max_u64": "umax_x2",
    "inc_u32": "inc",
    "cmpswap_b32": "cmpswap",
    "cmpswap_b64": "cmpswap_x2",
}


class _Atomics(NamedTuple):
    returning: str
    scope: tuple[str, ...] = ()
    float_sums: tuple[Kind, ...] = (Kind.F32,)


_BOTH_FLOATS = (Kind.F32, Kind.F64)
_BY_MATRIX_FAMILY = {
    None: _Atomics("glc", float_sums=()),
    "cdna1": _Atomics("glc"),
    "cdna2": _Atomics("glc", float_sums=_BOTH_FLOATS),
    "cdna3": _Atomics("sc0", float_sums=_BOTH_FLOATS),
    "cdna4": _Atomics("sc0", float_sums=_BOTH_FLOATS),
    "rdna3": _Atomics("glc"),
    "rdna4": _Atomics("th:TH_ATOMIC_RETURN", ("scope:SCOPE_DEV",)),
    "cdna5": _Atomics("th:TH_ATOMIC_RETURN", ("scope:SCOPE_DEV",), _BOTH_FLOATS),
}


def _rules(target: Target) -> _Atomics:
    return _BY_MATRIX_FAMILY[target.matrix]


def _atomic(
    k: Kernel, operation: str, place: Global, value: Value, into: Value | None = None
) -> None:
    rules = _rules(k.target)
    name = _OLD_NAMES.get(operation, operation) if k.dialect.old_memory_names else operation
    vector, base, modifiers = place.addressing()
    operands = vector, k.readable(value.per_lane().reg), base
    if into is None:
        k.emit(f"global_atomic_{name}", *operands, modifiers=modifiers + rules.scope)
    else:
        modifiers += (rules.returning, *rules.scope)
        k.emit(f"global_atomic_{name}", into.reg, *operands, modifiers=modifiers)


def atomic_add(k: Kernel, place: Global, value: Value) -> None:
    if value.kind in (Kind.U32, Kind.I32):
        _atomic(k, "add_u32", place, value)
    elif value.kind in _rules(k.target).float_sums:
        _atomic(k, f"add_{value.kind}", place, value)
    else:
        _add_by_swapping(k, place, value)


def _add_by_swapping(k: Kernel, place: Global, value: Value) -> None:
    """Lanes retry until no other has changed the place meanwhile. The first guess is zero."""
    size = value.reg.size
    pair, found = k.registers(2 * size), k.registers(size)
    wanted, expected = (pair.part(first, size, value.kind) for first in (0, size))
    expected.set(0)
    with k.lane_masks() as masks:
        with k.loop("swap") as loop:
            wanted.set(expected + value)
            _atomic(k, f"cmpswap_b{32 * size}", place, pair, into=found)
            changed = found.part(0) != expected.part(0)
            if size == 2:
                changed |= found.part(1) != expected.part(1)
            k.move(expected.reg, found.reg)
            masks.narrow(changed)
            loop.repeat_if(changed.any())
        masks.restore()


def atomic_max(k: Kernel, place: Global, magnitude: Value) -> None:
    """For values that are not negative, whose bits are in the order of their numbers."""
    _atomic(k, f"max_u{32 * magnitude.reg.size}", place, magnitude)


def count_arrival(k: Kernel, counter: Global, last: Value) -> Value:
    """How many waves came before this one. Arrival number `last` sets the counter back to zero."""
    before = k.variable(0, per_lane=True)
    with k.when(k.lane == 0):
        _atomic(k, "inc_u32", counter, last, into=before)
    return before.first_lane()


def wait_for_stores(k: Kernel) -> None:
    """After this, stores with the `device` policy can be seen by other workgroups."""
    counter = Counter.LOAD if k.target.generation is Generation.GFX9 else Counter.STORE
    k.blocks[-1].instructions += wait_instructions({counter: 0}, k.target)
