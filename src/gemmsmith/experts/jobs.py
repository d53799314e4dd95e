"""Starting a kernel: which block of slots a workgroup takes, and which part of that block."""

from collections.abc import Callable
from typing import NamedTuple

from gemmsmith.experts.operands import weight_arguments
from gemmsmith.experts.plan import Plan
from gemmsmith.lang import Global, Kernel, Kind, Scalar, Value

MOST_SLOTS = 1 << 24
_SORTED = {"blocks": "readonly", "slots": "readonly"}
IDS = {"ids": "readonly", "expert_map": "readonly", "id_bytes": "u32", "mapped": "u32"}
"""Ids have 4 or 8 bytes. `mapped` is the length of the map, or 0 if there is none."""


class Job(NamedTuple):
    k: Kernel
    plan: Plan
    block: Value
    part: Value
    """Among the block's workgroups."""
    expert: Value
    rows: Value
    """Slots in the block."""
    slot: Callable[[Value], Value]
    """Of a row."""

    def token(self, row: Value) -> Value:
        token: Value = self.slot(row) // self.plan.moe.top_k
        return token

    def share_of(self, temporary: str) -> Value:
        """Where the block's part of it begins."""
        size = self.plan.block_bytes[temporary]
        return self.block.times_wide(size, plus=self.k.arguments[temporary])


def take_job(plan: Plan, name: str, threads: int) -> Job:
    """In a new kernel of that name. A workgroup that has none ends here."""
    k = Kernel(f"moe_{name}", plan.device.target, threads, _arguments(plan, name))
    block, part = divmod(k.group(), plan.across[name])
    k.exit_if(block >= plan.blocks(k.arguments["tokens"]), rare=True)
    block = block.at_most(MOST_SLOTS - 1)
    return Job(k, plan, block, part, *(_sorted if plan.sorts else _unsorted)(k, plan, block))


def _arguments(plan: Plan, name: str) -> dict[str, str]:
    moe = plan.moe
    intermediate = [each for each in plan.block_bytes if each.startswith("intermediate")]
    x_scales = ["arranged_scales" if plan.arranges else "x_scales"] * bool(moe.activations.scales)
    weights = weight_arguments(moe, name)
    read, written = {
        "arrange": (["x_scales"], x_scales),
        "gate_up": (
            [*weights, "x", *x_scales],
            ["unquantised"] if plan.requantises else intermediate,
        ),
        "requantise": (["unquantised"], intermediate),
        "down": ([*weights, *intermediate], ["results"]),
    }[name]
    numbers = ["tokens", "ld_x"] if "x" in read else ["tokens"]
    kinds = {"readonly": read, "pointer": written, "u32": numbers}
    own = {argument: kind for kind, names in kinds.items() for argument in names}
    return (_SORTED if plan.sorts else IDS) | own


def _sorted(k: Kernel, plan: Plan, block: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
    entry = Scalar(k.arguments["blocks"] + block * 8).load(8)
    expert, rows = (entry.part(n, kind=Kind.U32) for n in range(2))
    k.exit_if(rows == 0, rare=True)
    slots = block.times_wide(4 * plan.block, plus=k.arguments["slots"])

    def slot(row: Value) -> Value:
        return Global(slots, row * 4).load(Kind.U32).at_most(MOST_SLOTS - 1)

    return expert.at_most(plan.moe.experts - 1), rows.at_most(plan.block), slot


def _unsorted(k: Kernel, plan: Plan, slot: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
    ids, expert_map, id_bytes, mapped = (k.arguments[name] for name in IDS)
    chosen = k.variable(Scalar(ids + slot * id_bytes).load(Kind.U32))
    with k.when(mapped != 0, "unmapped"):
        k.exit_if(chosen >= mapped)
        chosen.set(Scalar(expert_map + chosen * 4).load(Kind.U32))
    k.exit_if(chosen >= plan.moe.experts, rare=True)
    return chosen.now().at_most(plan.moe.experts - 1), k.constant(1), lambda _: slot
