"""Random programs against Python's integers, with every bound and alignment that they claim."""

import operator
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gemmsmith.lang import Kind
from tests.support.language import FAMILIES, WORD, Table

BITS = {Kind.U32: 32, Kind.I32: 32, Kind.U64: 64}
WRAPPING = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
RELATIONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
CONSTANTS = [0, 1, 2, 3, 4, 7, 9, 15, 16, 64, 65, 96, 255, 1000, 0xFFFF, 0xFF00, 1 << 24, 1 << 30]
CONSTANTS += [(1 << 31) - 1]


@dataclass
class Both:
    """A kernel's value, and the numbers that it should hold."""

    value: object
    numbers: np.ndarray


def wrapped(numbers, kind):
    bias = 1 << 31 if kind is Kind.I32 else 0
    return (np.asarray(numbers, object) + bias) % (1 << BITS[kind]) - bias


def joined(*kinds):
    return max(kinds, key=list(BITS).index)


class Program:
    """Writes a kernel, and does the same to a column of Python integers for each thread."""

    def __init__(self, family, rng):
        self.rng, self.table = rng, Table(family, 128)
        self.k = k = self.table.k
        self.pool = [Both(k.thread, np.arange(128).astype(object) % 64)]
        self.active = np.ones(128, bool)
        for kind in BITS:
            for high in rng.sample([15, 1000, 0xFFFF, (1 << 24) - 1, (1 << 64) - 1], 2):
                self._input(kind, high)
        self.variables = [
            Both(k.variable(each.value), each.numbers.copy()) for each in rng.sample(self.pool, 5)
        ]

    def _input(self, kind, high):
        rng = self.rng
        edges = [0, 1, high, high - 1, high // 2, high // 2 + 1]
        numbers = wrapped([rng.choice([*edges, rng.randint(0, high)]) for _ in range(128)], kind)
        value = self.table.input(numbers, kind)
        value = value.at_most(min(high, WORD)) if kind is Kind.U32 else value
        first = np.repeat(numbers[:: self.k.target.wave_size], self.k.target.wave_size)
        self.pool += [Both(value, numbers), Both(value.first_lane(), first)]

    def pick(self, *kinds):
        recent = self.pool[-4:] if self.rng.random() < 0.5 else self.pool + 2 * self.variables
        fitting = [each for each in recent if each.value.kind in (kinds or BITS)]
        return self.rng.choice(fitting) if fitting else self.pick(*kinds)

    def operands(self, wraps=False):
        """Two operands, the kind that they are combined in, and their numbers in that kind."""
        x, y = self.pick(), self.pick()
        kind = joined(x.value.kind, y.value.kind)
        if self.rng.random() < 0.5:
            number = self.rng.choice(CONSTANTS) * self.rng.choice([1, 1, -1] if wraps else [1])
            y, kind = Both(number, np.full(128, number, object)), x.value.kind
        return x.value, y.value, kind, wrapped(x.numbers, kind), wrapped(y.numbers, kind)

    def condition(self, depth=0):
        rng = self.rng
        if depth < 2 and rng.random() < 0.3:
            (first, a), (second, b) = self.condition(depth + 1), self.condition(depth + 1)
            return rng.choice(
                [lambda: (first & second, a & b), lambda: (first | ~second, a | ~b)]
            )()
        x, y, _, a, b = self.operands()
        relation = rng.choice(RELATIONS)
        condition, holds = relation(x, y), relation(a, b).astype(bool)
        if rng.random() < 0.2:
            waves = (holds & self.active).reshape(-1, self.k.target.wave_size)
            return condition.any(), np.repeat(waves.any(axis=1), waves.shape[1])
        return condition, holds

    def arithmetic(self):
        x, y, kind, a, b = self.operands(wraps=True)
        op = self.rng.choice(WRAPPING)
        return (op(x, y), op(a, b), kind) if self.rng.random() < 0.7 else (op(y, x), op(b, a), kind)

    def shift(self):
        x, op = self.pick(), self.rng.choice([operator.lshift, operator.rshift])
        if self.rng.random() < 0.7:
            count = self.rng.choice([0, 1, 2, 4, 8, 23, 31, 32, 40, 64])
            return op(x.value, count), op(x.numbers, count), x.value.kind
        count = self.pick(Kind.U32)
        return op(x.value, count.value % 32), op(x.numbers, count.numbers % 32), x.value.kind

    def division(self):
        x, other = self.pick(Kind.U32), self.pick(Kind.U32)
        y = b = self.rng.choice(CONSTANTS[1:])
        if self.rng.random() < 0.2:
            y, b = other.value | 1, other.numbers | 1
        return self.rng.choice(
            [
                lambda: (x.value // y, x.numbers // b, Kind.U32),
                lambda: (x.value % y, x.numbers % b, Kind.U32),
                lambda: (x.value.ceil_div(y), -(-x.numbers // b), Kind.U32),
                lambda: (x.value.times_high(y), x.numbers * b >> 32, Kind.U32),
                lambda: (x.value.times_wide(y), x.numbers * b, Kind.U64),
            ]
        )()

    def extreme(self):
        x, y, kind, a, b = self.operands()
        if self.rng.random() < 0.5:
            return x.min(y), np.minimum(a, b), kind
        return x.max(y), np.maximum(a, b), kind

    def conversion(self):
        x, kind = self.pick(), self.rng.choice(list(BITS))
        return x.value.to(kind), x.numbers, kind

    def choice(self):
        condition, holds = self.condition()
        if self.rng.random() < 0.3:
            self.assign()
        x, y, kind, a, b = self.operands(wraps=True)
        return x.where(condition, y), np.where(holds, a, b), kind

    def unchanged(self):
        """An operation that does nothing to a variable, which is then set."""
        variable = self.rng.choice(self.variables)
        op, neutral = self.rng.choice([(operator.add, 0), (operator.mul, 1), (operator.rshift, 0)])
        result = op(variable.value, neutral), variable.numbers, variable.value.kind
        self.assign(variable)
        return result

    def compute(self):
        ways = [*[self.arithmetic] * 4, self.shift, self.shift, self.division, self.extreme]
        value, numbers, kind = self.rng.choice(
            [*ways, self.conversion, self.choice, self.unchanged]
        )()
        numbers = wrapped(numbers, kind)
        assert value.kind is kind
        assert not any(numbers[self.active] % value.align)
        assert kind is not Kind.U32 or all(numbers[self.active] <= value.high)
        self.pool.append(Both(value, numbers))

    def assign(self, variable=None):
        variable = variable or self.rng.choice(self.variables)
        source = self.pick(variable.value.kind)
        if variable.value.uniform and (self.k.lane_mask or not source.value.uniform):
            return
        variable.value.set(source.value)
        variable.numbers = np.where(self.active, source.numbers, variable.numbers)

    def branch(self, depth):
        condition, holds = self.condition()
        outer, known = self.active, len(self.pool)
        for taken in self.k.either(condition):
            self.active = outer & (holds == taken)
            self.statements(4, depth + 1)
            self.assign()
            del self.pool[known:]
        self.active = outer

    def statements(self, count, depth=0):
        for _ in range(count):
            roll = self.rng.random()
            if roll < 0.08 and depth < 2:
                self.branch(depth)
            elif roll < 0.25:
                self.assign()
            else:
                self.compute()

    def check(self, rounds):
        inputs = len(self.pool)
        for _ in range(rounds):
            with self.k.scope():
                self.statements(8)
                for each in self.pool[inputs:]:
                    self.table.expect(each.value, each.numbers)
            del self.pool[inputs:]
        for each in self.variables:
            self.table.expect(each.value, each.numbers)
        self.table.check()


def random_programs(examples):
    once = settings(
        max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    families, seeds = st.sampled_from(FAMILIES), st.randoms(use_true_random=True)
    return lambda test: once(given(family=families, rng=seeds)(test))


@random_programs(6)
def test_random_programs(family, rng):
    Program(family, rng).check(rounds=8)


@pytest.mark.sweep
@random_programs(80)
def test_many_random_programs(family, rng):
    Program(family, rng).check(rounds=8)
