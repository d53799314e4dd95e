"""The results of comparisons: one truth for the wave, or one for each lane."""

from dataclasses import dataclass
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File, Reg
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.sources import Source, is_vector

_OPPOSITES = {"eq": "lg", "lg": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


class Test(NamedTuple):
    """A scalar comparison, in the parts of `s_cmp_lt_u32 left, right`."""

    relation: str
    kind: str
    left: Source
    right: Source


@dataclass(frozen=True)
class Condition:
    """Combine with `&`, `|` and `~`. Use in `Kernel.when`, in loops, or in `Kernel.select`."""

    k: Emitter
    lanes: Reg | None = None
    test: Test | None = None
    """It is evaluated where it is used, since most scalar instructions overwrite the one
    condition code."""

    def __bool__(self) -> bool:
        raise GemmsmithError(
            "a condition is known only when the kernel runs. Use `with k.when(...)` for `if`, "
            "`&`, `|` and `~` for `and`, `or` and `not`, and x.max(y) for `max(x, y)`."
        )

    @property
    def uniform(self) -> bool:
        return self.test is not None

    def set_condition_code(self) -> None:
        if self.test is None:
            raise GemmsmithError(
                "this condition can differ between lanes, and the wave must go one way. "
                "Use its .any() or .all()."
            )
        relation, kind, left, right = self.test
        self.k.emit(f"s_cmp_{relation}_{kind}", *self.k.scalar_sources(left, right))

    def mask(self) -> Reg:
        """A bit for each lane. Those of inactive lanes may be set."""
        return self.lanes or self.choose(-1, 0, size=self.k.mask_size)

    def any(self) -> "Condition":
        """Whether it holds in some active lane."""
        k, lanes = self.k, self.lanes
        if lanes is None:
            return self
        if k.lane_mask is not None:
            lanes = k.salu(k.for_masks("s_and"), lanes, k.exec, size=k.mask_size)
        return Condition(k, test=Test("lg", f"u{k.target.wave_size}", lanes, 0))

    def all(self) -> "Condition":
        """Whether it holds in every active lane."""
        return ~(~self).any()

    def choose(self, yes: Source, no: Source, size: int = 1, into: Reg | None = None) -> Reg:
        k = self.k
        if self.test is None or is_vector(yes) or is_vector(no):
            return k.valu("v_cndmask_b32", no, yes, self.mask(), into=into)

        def write(result: Reg) -> Reg:
            sources = k.scalar_sources(yes, no)
            self.set_condition_code()
            k.emit(f"s_cselect_b{32 * size}", result, *sources)
            return result

        if into:
            return write(into)
        relation, kind, left, right = self.test
        name = f"choose_{size}_{relation}_{kind}"
        return k.derive(name, (yes, no, left, right), File.SGPR, size, write)

    def __invert__(self) -> "Condition":
        k = self.k
        if self.test:
            return Condition(k, test=self.test._replace(relation=_OPPOSITES[self.test.relation]))
        others = k.salu(k.for_masks("s_and_not1"), k.exec, self.mask(), size=k.mask_size)
        return Condition(k, others)

    def __and__(self, other: "Condition | bool") -> "Condition":
        return self._combine("s_and", as_condition(self.k, other))

    def __or__(self, other: "Condition | bool") -> "Condition":
        return self._combine("s_or", as_condition(self.k, other))

    __rand__, __ror__ = __and__, __or__

    def _combine(self, stem: str, other: "Condition") -> "Condition":
        k = self.k
        if self.uniform and other.uniform:
            both = k.salu(f"{stem}_b32", self.choose(1, 0), other.choose(1, 0))
            return Condition(k, test=Test("lg", "u32", both, 0))
        return Condition(k, k.salu(k.for_masks(stem), self.mask(), other.mask(), size=k.mask_size))


def as_condition(k: Emitter, truth: Condition | bool) -> Condition:
    if isinstance(truth, bool):
        return Condition(k, test=Test("lg", "u32", int(truth), 0))
    if not isinstance(truth, Condition) or truth.k is not k:
        raise GemmsmithError(
            "this is not a condition of this kernel. Compare two of its values, as in `x != 0`; "
            "`&` and `|` need brackets around each comparison."
        )
    return truth


def compare(k: Emitter, relation: str, kind: str, left: Source, right: Source) -> Condition:
    if kind == "i32" and relation in ("eq", "lg"):
        kind = "u32"  # the same test, in the form that compilers' kernels confirm
    if kind in ("u32", "i32") and not is_vector(left) and not is_vector(right):
        left, right = (k.snapshot(each) if type(each) is Reg else each for each in (left, right))
        return Condition(k, test=Test(relation, kind, left, right))
    if relation == "lg":
        relation = "neq" if kind.startswith("f") else "ne"
    mnemonic = f"v_cmp_{relation}_{kind}"
    return Condition(k, k.valu(mnemonic, left, right, size=k.mask_size, file=File.SGPR))
