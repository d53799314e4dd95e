"""Hazards of the usual shape: one instruction opens a window that another must stay out of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.hazards.traits import Traits

CLOSED = 1000
"""More time than any window lasts."""

Found = list[tuple[Instruction, str]]
"""For each hazard, the earlier instruction, and the rule with its mend."""

State = TypeVar("State")


class Watcher(Protocol[State]):
    """Follows one kind of hazard along a path. Its states are immutable and hashable."""

    start: State

    def step(self, state: State, later: Traits, found: Found) -> State:
        """The state after an instruction. Hazards that it meets are added to `found`."""

    def merge(self, a: State, b: State) -> State:
        """A state with the hazards of both."""


class Clock(NamedTuple):
    """What makes time pass in a window."""

    advance: Callable[[Traits, Traits, int], int]  # of the opener, an instruction and the time
    complaint: Callable[[str, int, int], str]  # of the subject, the time needed and the time passed


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def _too_few_wait_states(subject: str, needed: int, passed: int) -> str:
    sixteens, rest = divmod(needed - passed - 1, 16)
    nops = " and ".join(["s_nop 15"] * sixteens + [f"s_nop {rest}"])
    return f"{subject} needs {_counted(needed, 'wait state')} and has {passed}. Add {nops}"


def _too_few_vector_instructions(subject: str, needed: int, passed: int) -> str:
    between = _counted(needed, "vector ALU instruction")
    return f"{subject} needs {between} in between and has {passed}. Add {needed - passed} v_nop"


WAIT_STATES = Clock(lambda _, now, time: time + now.wait_states, _too_few_wait_states)
VECTOR_INSTRUCTIONS = Clock(lambda _, now, time: time + now.is_valu, _too_few_vector_instructions)


def not_safe_yet(subject: str, mend: str) -> str:
    """The message for a hazard that takes a certain instruction to clear."""
    return f"{subject} is not safe yet. Add {mend}"


def until(closes: Callable[[Traits, Traits], bool], mend: str) -> Clock:
    """A clock for a window that only certain instructions close."""
    return Clock(
        lambda opener, now, time: CLOSED if closes(opener, now) else time,
        lambda subject, needed, passed: not_safe_yet(subject, mend),
    )


@dataclass(frozen=True, eq=False)
class Rule:
    """A hazard between two instructions, for which `first` and `second` give common registers.

    A rule that concerns no register gives a truth value from both.
    """

    subject: str  # what the second instruction does, as in "reading a matrix result"
    first: Callable[[Traits], int]
    second: Callable[[Traits], int]
    length: int | Callable[[Traits], int] = 1  # of the window that the first opens
    gap: Callable[[Traits, Traits], int] | None = None  # where some pairs need less than that
    clock: Clock = WAIT_STATES

    def length_after(self, opener: Traits) -> int:
        """Of the window that this instruction opens."""
        return self.length(opener) if callable(self.length) else self.length


@dataclass(slots=True, eq=False)
class Window:
    """A rule that an instruction puts in force."""

    rule: Rule
    place: int  # of the rule in its list
    opener: Traits
    risk: int  # the registers
    length: int
    advance: Callable[[Traits, Traits, int], int] | None  # None for plain wait states, for speed


_Open = tuple[tuple[Window, int], ...]
"""Windows, each with the time since it opened."""


class Windows:
    """The watcher for a list of rules."""

    start: _Open = ()

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    def step(self, state: _Open, later: Traits, found: Found) -> _Open:
        """The windows that are open after an instruction, latest first."""
        opens, touched = later.under_rules or self._apply_rules(later)
        opened, wait_states = list(opens), later.wait_states
        missing, worst = 0, None
        for window, time in state:
            if window.risk & touched[window.place]:
                rule, earlier = window.rule, window.opener
                needed = rule.gap(earlier, later) if rule.gap else window.length
                if needed - time > missing:
                    missing = needed - time
                    worst = (earlier.inst, rule.clock.complaint(rule.subject, needed, time))
            advance = window.advance
            time = advance(window.opener, later, time) if advance else time + wait_states
            # A loop that never closes a window must not pile up copies of it.
            if time < window.length and window.opener is not later:
                opened.append((window, time))
        if worst:
            found.append(worst)
        return tuple(opened)

    def merge(self, a: _Open, b: _Open) -> _Open:
        """The windows of both paths."""
        return tuple(dict.fromkeys(a + b))

    def _apply_rules(self, t: Traits) -> tuple[_Open, list[int]]:
        """The windows that an instruction opens, and what it touches under each rule."""
        if self not in t.facts:
            risks = [
                (at, rule, risk) for at, rule in enumerate(self.rules) if (risk := rule.first(t))
            ]
            t.facts[self] = risks, [rule.second(t) for rule in self.rules]
        (risks, touched), opens = t.facts[self], []
        for place, rule, risk in risks:
            advance = None if rule.clock is WAIT_STATES else rule.clock.advance
            opens.append((Window(rule, place, t, risk, rule.length_after(t), advance), 0))
        t.under_rules = (tuple(opens), touched)
        return tuple(opens), touched
