"""What a workgroup has been given to do, in registers."""

import struct
from dataclasses import dataclass, field

from gemmsmith.lang import Condition, Kernel, Kind, Scalar, Value
from gemmsmith.lang.kinds import WORD
from gemmsmith.lang.tile.memory import Multicast, in_bytes
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import SIZE_LIMIT
from gemmsmith.spec.rows import PointerRows, Rows


@dataclass(frozen=True, eq=False)
class Share:
    """How many workgroups sum one tile, and the slots of the workspace for their partial sums."""

    parts: Value
    own_slot: Value
    first_slot: Value
    second_slot: Value
    """The other parts' slots follow this one."""
    flag: Value
    """Numbers the tile among those that are shared."""
    part: Value | None = None
    """This workgroup's number among them, where all their slots follow the first."""
    workgroups: Value | None = None
    """Of the launch, given with `part`."""


@dataclass(frozen=True, eq=False)
class Span:
    """A tile's place along one side."""

    index: Value
    first: Value
    rows: Value
    """How many of its rows exist."""


@dataclass(frozen=True, eq=False)
class Job:
    """One tile of D and a range of K, which begins at a multiple of the block K."""

    k: Kernel
    batch: Value
    spans: dict[str, Span]
    k_begin: Value
    k_end: Value
    """An empty range may end before it begins."""
    rows: Rows
    """Of D."""
    share: Share | None = None
    multicasts: dict[str, Multicast] = field(default_factory=dict)

    def matrix(self, name: str, form: Format) -> Value:
        """Where this batch's matrix begins."""
        k = self.k
        if not isinstance(self.rows, PointerRows):
            return self.strided(name, form)
        table = k.fetch(name)
        start = k.variable(0, Kind.U64)
        # Like the matrices, a table that alpha or beta of zero leaves out may be null.
        with k.when(is_given(k, name), "no_table"):
            start.set(Scalar(self.batch.times_wide(8, plus=table)).load(Kind.U64))
        return start

    def strided(self, name: str, form: Format | None = None) -> Value:
        """The same, where batches lie a stride apart. That counts bytes if there is no `form`."""
        k = self.k

        def moved(start: Value) -> Value:
            apart: Value = k.fetch(f"stride_{name}") * self.batch
            return start + (in_bytes(apart, form) if form else apart)

        if self.rows.is_grouped:
            return moved(k.fetch(name))
        start = k.variable(k.fetch(name))
        with k.when(self.batch != 0, f"{name}_in_first_batch", rare=True):
            start.set(moved(start))
        return start.now()

    def address(self, matrix: str, form: Format, inner: Value, line: Value) -> Value:
        """Of an element of this batch's matrix. `line` counts leading dimensions."""
        leading = self.k.fetch(f"ld{matrix}")
        return self.matrix(matrix, form) + in_bytes(line.times_wide(leading) + inner, form)


def size_of(k: Kernel, name: str) -> Value:
    return k.fetch(name).at_most(SIZE_LIMIT - 1)


def is_given(k: Kernel, name: str) -> Condition:
    """Whether that argument is no null pointer."""
    pointer = k.fetch(name)
    given: Condition = (pointer.part(0) | pointer.part(1)) != 0
    return given


def equals(scalar: Value, number: float) -> Condition:
    """For a uniform value of any kind, on the scalar unit. Zeros of either sign are equal."""
    if scalar.kind is Kind.I32 or (number and scalar.kind is Kind.F32):
        return scalar.view(Kind.U32) == _words(scalar, number)[0]
    return difference(scalar, number) == 0


def difference(scalar: Value, number: float) -> Value:
    """A word that is zero just if `equals` holds, so that one test can serve for several."""
    *low, high = _words(scalar, number)
    top = scalar.part(scalar.reg.size - 1, kind=Kind.U32)
    differs: Value = top ^ high if number or scalar.kind is Kind.I32 else top << 1
    return differs | scalar.part(0) ^ low[0] if low else differs


def _words(like: Value, number: float) -> tuple[int, ...]:
    if like.kind is Kind.I32:
        return (int(number) & WORD,)
    form = "<d" if like.kind is Kind.F64 else "<f"
    return struct.unpack(f"<{like.reg.size}I", struct.pack(form, number))
