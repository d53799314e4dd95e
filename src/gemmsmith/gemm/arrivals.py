"""How waves that share a tile learn which of them is the last."""

from gemmsmith.lang import Global, Kernel, Kind, Value, atomics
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


def await_arrivals(k: Kernel, counter: Global, count: Value, looks: Value, came: Value) -> None:
    """Set `came` to 1 if so many waves have come within so many looks, and else to 0."""
    left = k.variable(looks, name="looks_left")
    with k.loop("look") as loop:
        seen = counter.load(Kind.U32, policy="device").first_lane()
        came.set(k.select(seen == count, 1, 0))
        left.set((left - 1).where(seen != count, 0))
        loop.repeat_if(left != 0)
