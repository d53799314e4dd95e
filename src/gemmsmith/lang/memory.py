"""Places in memory. Each loads and stores any number of bytes through one interface.

A transfer is split into the widest instructions that the place allows, and an offset too large
for an instruction is added to the address first.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.lds import transposing_load
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.values import Kind, Value

_LDS_OFFSETS = range(1 << 16)


class Place(ABC):
    k: Emitter
    offset: int
    widths: ClassVar[tuple[int, ...]] = (16, 12, 8, 4, 2, 1)
    file: ClassVar[File] = File.VGPR

    @abstractmethod
    def access(self, suffix: str, data: Reg, *, store: bool, policy: str | None = None) -> None:
        """Emit one instruction, whose name ends in `suffix`."""

    @abstractmethod
    def __add__(self, more: int) -> Self:
        """The place that many bytes on."""

    def allows(self, width: int, at: int) -> bool:
        return True

    def pieces(self, size: int) -> Iterator[tuple[int, int]]:
        """(first byte, width) of each instruction of a transfer."""
        at = 0
        while at < size:
            fitting = (w for w in self.widths if w <= size - at and self.allows(w, at))
            if not (width := next(fitting, 0)):
                raise GemmsmithError(
                    f"{type(self).__name__} memory cannot move {size} bytes: "
                    f"use a multiple of {self.widths[-1]}."
                )
            yield at, width
            at += width

    def load(
        self,
        size: int | Kind,
        *,
        into: Value | None = None,
        high: bool = False,
        policy: str | None = None,
    ) -> Value:
        """Read a value of some kind, or `size` bytes, zero-extended to whole registers.

        With `high`, one or two bytes replace the upper half of `into`.
        """
        k = self.k
        kind = size if isinstance(size, Kind) else Kind.U32 if size <= 4 else Kind.BITS
        size = 4 * size.size if isinstance(size, Kind) else size
        if high:
            if into is None or size > 2:
                raise TypeError("a load into a high half takes 1 or 2 bytes, and `into`")
            # The d16 loads would do it in one, but they clear the other half where ECC is on.
            half = self.load(size, policy=policy)
            k.valu("v_perm_b32", half.reg, into.reg, 0x0504_0100, into=into.reg)
            return into
        data = into.reg if into is not None else k.never_changes(k.new(self.file, -(-size // 4)))
        for at, width in self.pieces(size):
            word = data.part(at // 4, -(-width // 4))
            suffix = f"{'b' if width >= 4 else 'u'}{8 * width}"
            landing = k.new(self.file) if at % 4 else word
            (self + at).access(suffix, landing, store=False, policy=policy)
            if at % 4:
                k.valu("v_lshl_or_b32", landing, 8 * (at % 4), word, into=word)
        return Value(k, data, kind, min((1 << 8 * size) - 1, 0xFFFF_FFFF))

    def store(
        self,
        value: Value,
        size: int | None = None,
        *,
        high: bool = False,
        policy: str | None = None,
    ) -> None:
        """Write the first `size` bytes of `value`, or with `high` those of its upper half."""
        size = size or (2 if high else 4 * value.reg.size)
        if high and size > 2:
            raise TypeError("a store from a high half takes 1 or 2 bytes")
        data = value.reg if self.file is File.SGPR else value.per_lane().reg
        for at, width in self.pieces(size):
            byte = at + 2 * high
            word = data.part(byte // 4, -(-width // 4))
            if byte % 2:
                word = self.k.valu("v_lshrrev_b32", 8, word)
            suffix = f"d16_hi_b{8 * width}" if byte & 2 else f"b{8 * width}"
            (self + at).access(suffix, word, store=True, policy=policy)

    def store_pair(self, low: Value, high: Value) -> None:
        """Pack two 16-bit values and write them as one word."""
        self.store(pack_halves(low, high))

    def move_to(self, destination: "Place", size: int) -> None:
        """Copy through registers."""
        destination.store(self.load(size), size)

    def policy_modifiers(self, policy: str | None, *, store: bool) -> tuple[str, ...]:
        if policy is None:
            return ()
        policies = self.k.dialect.policies
        if policy not in policies:
            raise unknown_name("cache policy", policy, policies)
        return tuple(policies[policy][store].split())


def pack_halves(low: Value, high: Value) -> Value:
    return low.compute("v_perm_b32", high.reg, low.reg, 0x0504_0100, kind=Kind.U32)


def load_pair(low: Place, high: Place) -> Value:
    """Two 16-bit values from two places, packed into one register."""
    return pack_halves(low.load(2), high.load(2))


def split_offset(offset: int, allowed: range) -> tuple[int, tuple[str, ...]]:
    """What must be added to the address, and the instruction's modifier for the rest."""
    excess = 0 if offset in allowed else offset - offset % allowed.stop
    return excess, (f"offset:{offset - excess}",) if offset != excess else ()


@dataclass(frozen=True, eq=False)
class Global(Place):
    """A 64-bit address, plus a byte offset for each lane below 2**31 if one is given."""

    address: Value
    lane_offset: Value | None = None
    offset: int = 0

    @property
    def k(self) -> Emitter:  # type: ignore[override]
        return self.address.k

    def __add__(self, more: int) -> Self:
        return replace(self, offset=self.offset + more)

    def access(self, suffix: str, data: Reg, *, store: bool, policy: str | None = None) -> None:
        k = self.k
        excess, modifiers = split_offset(self.offset, k.dialect.global_offsets)
        modifiers += self.policy_modifiers(policy, store=store)
        address, lanes = self.address + excess, self.lane_offset
        base: Reg | str = "off"
        if address.uniform:
            vector, base = k.in_vector(0 if lanes is None else lanes.reg), address.reg
        else:
            vector = (address if lanes is None else address + lanes).reg
        if store:
            k.emit(f"global_store_{suffix}", vector, data, base, modifiers=modifiers)
        else:
            k.emit(f"global_load_{suffix}", data, vector, base, modifiers=modifiers)


@dataclass(frozen=True, eq=False)
class Scalar(Place):
    """A uniform address, read through the scalar cache into scalar registers."""

    address: Value
    offset: int = 0
    widths = (64, 32, 16, 8, 4)
    file = File.SGPR

    @property
    def k(self) -> Emitter:  # type: ignore[override]
        return self.address.k

    def __add__(self, more: int) -> Self:
        return replace(self, offset=self.offset + more)

    def access(self, suffix: str, data: Reg, *, store: bool, policy: str | None = None) -> None:
        k = self.k
        if not self.address.uniform or data.file is not File.SGPR:
            raise TypeError("scalar memory takes uniform addresses and values: use Global")
        if store and not k.dialect.scalar_stores:
            raise GemmsmithError(f"{k.target.name} has no scalar stores. Store through Global.")
        if policy not in (None, "device"):
            raise GemmsmithError(f"scalar memory has no {policy!r} policy. Use 'device' or none.")
        excess, _ = split_offset(self.offset, k.dialect.scalar_offsets)
        k.emit(
            f"s_{'store' if store else 'load'}_{suffix}",
            data,
            (self.address + excess).reg,
            self.offset - excess,
            modifiers=k.dialect.coherent_scalar if policy else (),
        )

    def store(
        self,
        value: Value,
        size: int | None = None,
        *,
        high: bool = False,
        policy: str | None = None,
    ) -> None:
        super().store(value, size, high=high, policy=policy)
        self.k.emit("s_dcache_wb", comment="nothing else writes the scalar cache back")

    def allows(self, width: int, at: int) -> bool:
        return at % min(width, 16) == 0


@dataclass(frozen=True, eq=False)
class Lds(Place):
    """An address in the workgroup's LDS."""

    k: Emitter
    address: Value | None
    offset: int
    region: str
    align: int = 16
    """What `address` is a multiple of. No instruction is wider than its address is aligned."""

    def at(self, lane_offset: Value | int, align: int = 16) -> Self:
        if not isinstance(lane_offset, Value):
            return self + lane_offset
        address = lane_offset if self.address is None else self.address + lane_offset
        return replace(self, address=address, align=min(align, self.align))

    def __add__(self, more: int) -> Self:
        return replace(self, offset=self.offset + more)

    def allows(self, width: int, at: int) -> bool:
        needed = 16 if width == 12 else width
        return self.align % needed == 0 and (self.offset + at) % needed == 0

    def start(self) -> Value | int:
        """The whole address."""
        return self.offset if self.address is None else self.address + self.offset

    def access(self, suffix: str, data: Reg, *, store: bool, policy: str | None = None) -> None:
        if policy:
            raise GemmsmithError("LDS is not cached. Leave out the policy.")
        if suffix.startswith("d16_hi_"):
            suffix = suffix.removeprefix("d16_hi_") + "_d16_hi"
        self._emit(f"ds_{'store' if store else 'load'}_{suffix}", data, store=store)

    def load_transposed(self, bits: int, *, into: Value | None = None) -> Value:
        """The target's transposing load of 4, 6, 8 or 16-bit elements. All lanes take part."""
        load = transposing_load(self.k.target, bits)
        if load is None:
            raise GemmsmithError(
                f"{self.k.target.name} has no transposing load of {bits}-bit elements. "
                "Transpose in registers instead."
            )
        k = self.k
        data = into.reg if into is not None else k.never_changes(k.new(File.VGPR, load.width // 4))
        self._emit(load.mnemonic, data, store=False)
        return Value(k, data, Kind.BITS)

    def _emit(self, mnemonic: str, data: Reg, *, store: bool) -> None:
        excess, modifiers = split_offset(self.offset, _LDS_OFFSETS)
        address = self.k.in_vector(excess if self.address is None else (self.address + excess).reg)
        operands = (address, data) if store else (data, address)
        self.k.emit(mnemonic, *operands, modifiers=modifiers, regions=frozenset({self.region}))
