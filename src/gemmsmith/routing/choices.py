"""Reading the router's choices in a kernel: each slot's expert, and its weight."""

from collections.abc import Sequence

from gemmsmith.lang import Global, Kernel, Kind, Value, convert
from gemmsmith.spec.formats import BF16, F16, F32

WEIGHTS = {"topk_weights": "readonly", "weight_type": "u32"}
WEIGHT_TYPES = (F32, BF16, F16)
ELSEWHERE = 0xFFFF_FFFF
"""Not the number of any expert."""


def load_ids(k: Kernel, slots: Sequence[Value], word: Value | int = 0) -> list[Value]:
    """The 32 bits at that byte of each id.

    Only the sum reads an int64's high word. It drops a result that was computed for the low one.
    """
    ids = k.arguments["ids"] + word
    return [Global(ids, slot * k.arguments["id_bytes"]).load(Kind.U32) for slot in slots]


def through_map(k: Kernel, ids: Sequence[Value]) -> list[Value]:
    """Local experts, where there is a map. An id outside it is another rank's."""
    table, count = k.arguments["expert_map"], k.arguments["mapped"]
    found = [Global(table, each.min(count - 1) * 4).load(Kind.U32) for each in ids]
    return [local.where(each < count, ELSEWHERE) for each, local in zip(ids, found, strict=True)]


def local_experts(k: Kernel, ids: Sequence[Value]) -> list[Value]:
    """With a map or without. The caller drops those that are no expert of the layer."""
    chosen = [k.variable(each) for each in ids]
    with k.when(k.arguments["mapped"] != 0, "unmapped"):
        for variable, local in zip(chosen, through_map(k, ids), strict=True):
            variable.set(local)
    return [each.now() for each in chosen]


def load_weight(k: Kernel, slot: Value) -> Value:
    """As f32, from any of `WEIGHT_TYPES`. It takes no branch, so later loads need not wait."""
    kind = k.arguments["weight_type"]
    is_wide = kind == WEIGHT_TYPES.index(F32)
    size = k.select(is_wide, 4, 2)
    low, high = (
        Global(k.arguments["topk_weights"] + at, slot * size).load(2) for at in (0, size - 2)
    )
    bits = high << 16 | low.where(is_wide, 0)
    return convert.element(low, F16, 0).where(kind == WEIGHT_TYPES.index(F16), bits.view(Kind.F32))
