"""The results of comparisons: one truth for the wave, or one for each lane."""

from dataclasses import dataclass

from gemmsmith.ir.registers import File, Reg
from gemmsmith.lang.emitter import Emitter, Source, is_vector

_OPPOSITES = {"eq": "lg", "lg": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


@dataclass(frozen=True)
class Condition:
    """Combine with `&`, `|` and `~`. Use in `Kernel.when`, loops, or `select`."""

    k: Emitter
    lanes: Reg | None = None
    test: tuple[str, str, Source, Source] | None = None
    """A scalar relation, its type and operands. It is evaluated where it is used, since the
    one condition code is overwritten by most scalar instructions."""

    def __bool__(self) -> bool:
        raise TypeError("a kernel's condition is known only when it runs: use `with k.when(...)`")

    @property
    def uniform(self) -> bool:
        return self.test is not None

    def set_condition_code(self) -> None:
        if self.test is None:
            raise TypeError("this condition differs between lanes: branch on its .any()")
        relation, kind, left, right = self.test
        self.k.emit(f"s_cmp_{relation}_{kind}", *self.k.scalar_sources(left, right))

    def mask(self) -> Reg:
        return self.lanes or self.choose(-1, 0, size=self.k.mask_size)

    def any(self) -> "Condition":
        """Whether it holds in some lane."""
        if self.lanes is None:
            return self
        return Condition(self.k, test=("lg", f"u{self.k.target.wave_size}", self.lanes, 0))

    def choose(self, yes: Source, no: Source, size: int = 1, into: Reg | None = None) -> Reg:
        k = self.k
        if not self.uniform or is_vector(yes) or is_vector(no):
            return k.valu("v_cndmask_b32", no, yes, self.mask(), into=into)
        sources = k.scalar_sources(yes, no)
        result = into or k.never_changes(k.new(File.SGPR, size))
        self.set_condition_code()
        k.emit(f"s_cselect_b{32 * size}", result, *sources)
        return result

    def __invert__(self) -> "Condition":
        if self.test:
            return Condition(self.k, test=(_OPPOSITES[self.test[0]], *self.test[1:]))
        k = self.k
        return Condition(
            k, k.salu(k.for_masks("s_and_not1"), k.exec, self.mask(), size=k.mask_size)
        )

    def __and__(self, other: "Condition") -> "Condition":
        return self._combine("s_and", other)

    def __or__(self, other: "Condition") -> "Condition":
        return self._combine("s_or", other)

    def _combine(self, stem: str, other: "Condition") -> "Condition":
        k = self.k
        if self.uniform and other.uniform:
            both = k.salu(f"{stem}_b32", self.choose(1, 0), other.choose(1, 0))
            return Condition(k, test=("lg", "u32", both, 0))
        return Condition(k, k.salu(k.for_masks(stem), self.mask(), other.mask(), size=k.mask_size))


def compare(k: Emitter, relation: str, kind: str, left: Source, right: Source) -> Condition:
    if kind in ("u32", "i32") and not is_vector(left) and not is_vector(right):
        return Condition(k, test=(relation, kind, left, right))
    if relation == "lg":
        relation = "neq" if kind.startswith("f") else "ne"
    mnemonic = f"v_cmp_{relation}_{kind}"
    return Condition(k, k.valu(mnemonic, left, right, size=k.mask_size, file=File.SGPR))
