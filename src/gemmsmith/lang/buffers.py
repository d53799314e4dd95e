"""Memory reached through a descriptor, which the hardware checks offsets against.

A load past the buffer's size gives zero, and a store there is dropped. The instruction's scalar
offset is never used, because targets disagree on whether the check counts it.
"""

from dataclasses import dataclass, replace
from typing import Self

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import M0, File, Reg
from gemmsmith.isa.targets import Feature
from gemmsmith.lang import wide
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.memory import Lds, Place, split_offset
from gemmsmith.lang.values import Value

LARGEST = 1 << 31
"""The greatest size. As an offset it is out of range in every buffer."""

_DIRECT_WIDTHS = {4: Feature.DIRECT_TO_LDS_4, 16: Feature.DIRECT_TO_LDS_16}


class Buffer:
    def __init__(self, address: Value, size: Value | int = LARGEST, name: str = "") -> None:
        self.k = k = address.k
        self.descriptor = k.new(File.SGPR, 4, name)
        k.move(self.descriptor.part(0, 2), address.reg)
        k.move(self.descriptor.part(3), k.dialect.buffer_flags)
        # On gfx1250 the size begins in the address's upper word.
        self._low_bits = 64 - k.dialect.buffer_size_bit
        self._size = size >> self._low_bits
        low = (size & (1 << self._low_bits) - 1) << 32 - self._low_bits
        if isinstance(low, Value) or low:
            word = self.descriptor.part(1)
            k.salu("s_or_b32", word, low.reg if isinstance(low, Value) else low, into=word)
        self._whole_in_one_word = not isinstance(low, Value) and not low
        k.move(self.descriptor.part(2), self._size_source)

    @property
    def _size_source(self) -> Reg | int:
        return self._size.reg if isinstance(self._size, Value) else int(self._size)

    def advance(self, by: Value | int) -> None:
        """Move the buffer's start forward, keeping its size."""
        start = self.descriptor.part(0, 2)
        wide.add(self.k, start, by.reg if isinstance(by, Value) else by, into=start)

    def empty_unless(self, condition: Condition) -> None:
        """Make every access out of range, or give the buffer its size back."""
        if not self._whole_in_one_word:
            raise TypeError("only a buffer whose size is a constant multiple of 128 can be emptied")
        condition.choose(self._size_source, 0, into=self.descriptor.part(2))

    def at(self, lane_offset: Value | int) -> "InBuffer":
        if isinstance(lane_offset, Value):
            return InBuffer(self, lane_offset)
        return InBuffer(self, None, lane_offset)


@dataclass(frozen=True, eq=False)
class InBuffer(Place):
    buffer: Buffer
    lane_offset: Value | None
    offset: int = 0

    @property
    def k(self) -> Emitter:  # type: ignore[override]
        return self.buffer.k

    def __add__(self, more: int) -> Self:
        return replace(self, offset=self.offset + more)

    def access(self, suffix: str, data: Reg, *, store: bool, policy: str | None = None) -> None:
        operands, modifiers = self._addressing()
        modifiers += self.policy_modifiers(policy, store=store)
        mnemonic = f"buffer_{'store' if store else 'load'}_{suffix}"
        self.k.emit(mnemonic, data, *operands, modifiers=modifiers)

    def load_to_lds(self, destination: Lds, width: int, *, policy: str | None = None) -> None:
        """Without passing through registers: lane `l` fills `width` bytes at `l * width`."""
        k = self.k
        if _DIRECT_WIDTHS.get(width) not in k.target.features:
            widths = [w for w, feature in _DIRECT_WIDTHS.items() if feature in k.target.features]
            way_out = f"Use {widths[-1]} bytes a lane." if widths else "Use move_to."
            raise GemmsmithError(
                f"{k.target.name} cannot load {width} bytes a lane directly to LDS. {way_out}"
            )
        # The instruction's offset would move the LDS address too.
        lanes = self.offset if self.lane_offset is None else self.lane_offset + self.offset
        operands, modifiers = self.buffer.at(lanes)._addressing(in_register=True)
        if destination.address is None:
            k.move(M0, destination.offset)
        else:
            k.salu("s_add_u32", destination.address.first_lane().reg, destination.offset, into=M0)
        k.emit(
            f"buffer_load_b{8 * width}",
            *operands,
            modifiers=(*modifiers, *self.policy_modifiers(policy, store=False), "lds"),
            regions=frozenset({destination.region}),
        )

    def _addressing(
        self, *, in_register: bool = False
    ) -> tuple[tuple[Reg | int | str, ...], tuple[str, ...]]:
        k = self.k
        excess, modifiers = split_offset(
            self.offset, range(1) if in_register else k.dialect.buffer_offsets
        )
        lanes = k.in_vector(excess if self.lane_offset is None else (self.lane_offset + excess).reg)
        return (lanes, self.buffer.descriptor, k.dialect.no_scalar_offset), ("offen", *modifiers)
