"""Choosing few kernels from many. Ties go to the kernel that comes first."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_MOST_STEPS = 20_000
"""Of the exact search, which then settles for the smallest set that it has found."""
_MOST_EXACT = 400
"""Kernels in a set, beyond which the search is not tried."""


Kernel = TypeVar("Kernel", bound=Hashable)


def smallest_cover(good: Sequence[Mapping[Kernel, float]]) -> list[Kernel]:
    """The fewest kernels among which each size finds one of its `good` ones, given with costs."""
    kernels = list(dict.fromkeys(kernel for each in good for kernel in each))
    numbers = {kernel: number for number, kernel in enumerate(kernels)}
    costs = [{numbers[kernel]: cost for kernel, cost in each.items()} for each in good]
    chosen = set(_fewest([sorted(each) for each in costs]))
    # Each gives way to the cheapest kernel that serves all the sizes that depend on it.
    for kernel in sorted(chosen):
        chosen.remove(kernel)
        if left := [each for each in costs if chosen.isdisjoint(each)]:
            able = set(left[0]).intersection(*left)
            chosen.add(min((sum(each[one] for each in left), one) for one in able)[1])
    return [kernels[number] for number in sorted(chosen)]


def _fewest(good: Sequence[Sequence[int]]) -> list[int]:
    """By branch and bound, from the greedy answer."""
    options = sorted({tuple(each) for each in good}, key=lambda each: (len(each), each))
    serves: dict[int, int] = {}  # a bit for each size, the choosiest lowest
    for bit, kernels in enumerate(options):
        for kernel in kernels:
            serves[kernel] = serves.get(kernel, 0) | 1 << bit
    rivals = [_union(serves, kernels) for kernels in options]
    best, steps = _greedy(serves, (1 << len(options)) - 1), 0

    def extend(chosen: list[int], left: int) -> None:
        nonlocal best, steps
        if not left:
            best = chosen
        elif (steps := steps + 1) <= _MOST_STEPS:
            needed = len(chosen) + _at_least(rivals, left)
            for kernel in _undominated(serves, options[_lowest(left)], left):
                if needed < len(best):
                    extend([*chosen, kernel], left & ~serves[kernel])

    if len(best) <= _MOST_EXACT:
        extend([], (1 << len(options)) - 1)
    return sorted(best)


def _union(serves: Mapping[int, int], kernels: Sequence[int]) -> int:
    sizes = 0
    for kernel in kernels:
        sizes |= serves[kernel]
    return sizes


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def _greedy(serves: Mapping[int, int], everything: int) -> list[int]:
    chosen, left = [], everything
    while left:
        chosen.append(max(serves, key=lambda each: ((serves[each] & left).bit_count(), -each)))
        left &= ~serves[chosen[-1]]
    return chosen


def _at_least(rivals: Sequence[int], left: int) -> int:
    """Sizes of which no two have a good kernel in common need one each."""
    count = 0
    while left:
        count, left = count + 1, left & ~rivals[_lowest(left)]
    return count


def _undominated(serves: Mapping[int, int], kernels: Sequence[int], left: int) -> Iterator[int]:
    """The most useful first, and none that adds nothing to an earlier one."""
    earlier: list[int] = []
    for kernel in sorted(kernels, key=lambda each: -(serves[each] & left).bit_count()):
        if all(serves[kernel] & left & ~each for each in earlier):
            earlier.append(serves[kernel])
            yield kernel


def cheapest_few(costs: NDArray[np.float64], most: int) -> list[int]:
    """Rows of `costs[kernel, size]` whose least in each column have a low sum.

    The set grows by the best row, and rows are exchanged, for as long as either helps. An infinite
    cost is a size left without a kernel, which counts before all else.
    """

    def best_beside(others: list[int]) -> tuple[tuple[int, float], int]:
        least = np.minimum(costs, costs[others].min(axis=0, initial=np.inf))
        unserved = np.isinf(least)
        scores = zip(unserved.sum(axis=1), least.sum(axis=1, where=~unserved), strict=True)
        return min((score, row) for row, score in enumerate(scores))

    chosen: list[int] = []
    score = (costs.shape[1] + 1, 0.0)
    while True:
        places = [len(chosen)] if len(chosen) < most else range(most)
        after, row, place = min((*best_beside(chosen[:at] + chosen[at + 1 :]), at) for at in places)
        if after >= score:
            return sorted(chosen)
        score, chosen[place : place + 1] = after, [row]
