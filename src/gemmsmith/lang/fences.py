"""Ordering a wave's accesses for other waves: waits, then write-backs or invalidations."""

from collections.abc import Iterable

from gemmsmith.errors import unknown_name
from gemmsmith.ir.waits import wait_instructions
from gemmsmith.isa.atomics import CacheInstructions, atomics_of
from gemmsmith.isa.counters import COUNTERS, Counter
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.emitter import Emitter

_ORDERS = ("release", "acquire", "both")
_SCOPES = ("workgroup", "device")
_MEMORY = (Counter.LOAD, Counter.STORE, Counter.DS, Counter.SCALAR)


def fence(k: Emitter, order: str, scope: str) -> None:
    for what, given, known in (("order", order, _ORDERS), ("scope", scope, _SCOPES)):
        if given not in known:
            raise unknown_name(f"fence {what}", str(given), known)
    rules, is_far = atomics_of(k.target), scope == "device"
    copies = [Counter.TENSOR] if Feature.TENSOR_MOVER in k.target.features else []
    _wait(k, [*_MEMORY, *copies])
    if order != "acquire" and is_far:
        _complete(k, rules.write_back)
    if order != "release":
        vector = rules.invalidate if is_far else rules.invalidate_near
        _complete(k, (*vector, ("s_dcache_inv", ())))


def wait_for_stores(k: Emitter) -> None:
    """After this, stores with the `device` policy can be seen by other workgroups."""
    is_apart = Counter.STORE in COUNTERS[k.target.generation].queues
    _wait(k, [Counter.STORE if is_apart else Counter.LOAD])


def wait_for_loads(k: Emitter) -> None:
    """On a rare way into a loop, this spares the usual way the waits that it would need."""
    _wait(k, [Counter.LOAD, Counter.SCALAR])


def _complete(k: Emitter, instructions: CacheInstructions) -> None:
    for mnemonic, modifiers in instructions:
        k.emit(mnemonic, modifiers=modifiers)
    if instructions:
        _wait(k, _MEMORY)


def _wait(k: Emitter, counters: Iterable[Counter]) -> None:
    counts = {each: 0 for each in counters if each in COUNTERS[k.target.generation].queues}
    for wait in wait_instructions(counts, k.target):
        k.emit(wait.mnemonic, *wait.operands, comment=wait.comment)
