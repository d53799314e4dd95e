"""How an MoE layer's two products are divided. A plan is right for any count of tokens.

Slots are sorted by expert, and each expert's are cut into blocks. A workgroup multiplies one block
by some columns of its expert's weights. The host does not know how many blocks there are, so a grid
has a workgroup for every block that there could be.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmsmith.devices import Device
from gemmsmith.experts.operands import as_stored, scale_bytes, takes_panels
from gemmsmith.lang.tile.feed.scale_panels import PANEL
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.operand import Operand

_ALIGNMENT = 32
"""Of the intermediate's rows, in elements. A lane's codes then never reach into the next row."""
_WIDEST_FOR_A_WAVE = 4096


@dataclass(frozen=True)
class Division:
    """Of one product."""

    columns: int
    """In a workgroup. The gated product takes so many of the gate, and as many of up."""
    depth: int
    """Along K, in an iteration."""
    waves: tuple[int, int]
    """Along the columns, and along the block."""
    weights_via: str | None = None
    least_lds: int = 0
    """Bytes that it claims, so that no more workgroups share the L1 cache than that can serve."""


@dataclass(frozen=True)
class Plan:
    moe: Moe
    device: Device
    block: int
    """The most slots that a workgroup multiplies."""
    sorts: bool
    """If not, each slot is a block of its own, and the kernels read the router's choices."""
    gate_up: Division
    down: Division
    requantises: bool = False
    """A launch between the products quantises the intermediate. Else the first product does."""
    arranges: bool = False
    """A launch before them puts each block's MX scales in panels."""

    @cached_property
    def weights(self) -> Operand:
        return as_stored(self.moe.weights, in_panels=takes_panels(self.moe, self.device.target))

    @property
    def tokens(self) -> Operand:
        return as_stored(self.moe.activations, in_panels=self.arranges)

    @property
    def intermediate(self) -> Operand:
        """It is quantised as the tokens are."""
        return as_stored(self.moe.activations, in_panels=self.weights.scales_in_panels)

    @property
    def stride(self) -> int:
        """Of the intermediate."""
        return rounded_up(self.moe.intermediate, _ALIGNMENT)

    @property
    def requantised_rows(self) -> int:
        """By one workgroup, which holds them in its registers."""
        return 4 if self.moe.intermediate <= _WIDEST_FOR_A_WAVE else 1

    @cached_property
    def across(self) -> dict[str, int]:
        """The workgroups for each block, which are numbered together. By kernel, in order."""
        rows = self.block if self.sorts else 1
        counts = {
            "arrange": -(-rows // PANEL) * self.arranges,
            "gate_up": -(-self.moe.intermediate // self.gate_up.columns),
            "requantise": -(-rows // self.requantised_rows) * self.requantises,
            "down": -(-self.moe.hidden // self.down.columns),
        }
        return {name: count for name, count in counts.items() if count}

    def blocks(self, tokens: Any) -> Any:
        """The most that any routing makes. `tokens` is a number, or a kernel's value."""
        slots = tokens * self.moe.top_k
        if not self.sorts:
            return slots
        padded = (slots + self.moe.experts * (self.block - 1)) // self.block
        return min(slots, padded) if isinstance(slots, int) else slots.min(padded)

    def grids(self, tokens: int) -> tuple[int, ...]:
        return tuple(self.blocks(tokens) * each for each in self.across.values())

    def jobs(self, tokens: int) -> list[tuple[NDArray[np.int64], NDArray[np.int64]] | None]:
        """For each kernel that is a product, every workgroup's block and first column."""
        columns = {"gate_up": self.gate_up.columns, "down": self.down.columns}
        jobs = {n: divmod(np.arange(self.blocks(tokens) * x), x) for n, x in self.across.items()}
        return [(x[0], x[1] * columns[n]) if n in columns else None for n, x in jobs.items()]

    @cached_property
    def block_bytes(self) -> dict[str, int]:
        """Of the temporaries that have a part for each block."""
        moe, own, rows = self.moe, self.intermediate, self.block
        sizes = {"intermediate": rows * self.stride * own.format.bits // 8}
        if own.scales:
            sizes["intermediate_scales"] = scale_bytes(own, rows, moe.intermediate)
        if self.requantises:
            sizes["unquantised"] = rows * self.stride * moe.out.bits // 8
        if self.arranges:
            sizes["arranged_scales"] = scale_bytes(self.tokens, rows, moe.hidden)
        return sizes | ({"blocks": 8, "slots": 4 * rows} if self.sorts else {})

    def scratch(self, tokens: int) -> dict[str, int]:
        """The bytes of each temporary."""
        moe, blocks = self.moe, self.blocks(tokens)
        results = tokens * moe.top_k * moe.hidden * moe.out.bits // 8
        return {name: blocks * size for name, size in self.block_bytes.items()} | {
            "results": results
        }


def rounded_up(number: int, unit: int) -> int:
    return number + -number % unit
