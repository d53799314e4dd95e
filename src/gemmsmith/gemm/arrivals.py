"""How waves that share a tile learn which of them is the last."""

from gemmsmith.lang import Global, Kernel, Value, atomics
from gemmsmith.lang.fences import wait_for_stores


def count_arrival(k: Kernel, counter: Global, last: Value) -> Value:
    """How many waves came before this one, which counts only once its stores are done.

    Arrival number `last` sets the counter back to zero.
    """
    before, last = k.variable(0, per_lane=True), last.per_lane()
    with k.when(k.lane == 0):
        wait_for_stores(k)
        atomics.update(k, "inc", counter, last, before.reg)
    return before.first_lane()
