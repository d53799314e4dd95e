"""The search's choices, against a worker whose times are a formula."""

import math
from types import SimpleNamespace

import pytest

from gemmsmith.artifacts.record import WorkRecord
from gemmsmith.emu import Finding
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune.estimates import Estimates
from gemmsmith.tune.fitting import corrected
from gemmsmith.tune.jobs import Timing
from gemmsmith.tune.reading import Demand
from gemmsmith.tune.search import Search

SIDES = (16, 32, 64, 128, 256)
SIZES = [Size(2**power, 2**power, 1024) for power in range(6, 14)]


def time_us(side, size):
    tiles = -(-size.m // side) * -(-size.n // side)
    return 2 + -(-tiles // 100) * -(-size.k // 64) * (side * side / 8000 + side / 100)


class FormulaWorker:
    device = SimpleNamespace(constants=SimpleNamespace(compute_units=100))

    def __init__(self, faulty=(), unbuildable=(), own=SIDES):
        self.faulty, self.unbuildable, self.own, self.checked = faulty, unbuildable, own, set()

    def candidates(self, wanted, count):
        for request, size in wanted:
            sides = self.own(size) if callable(self.own) else self.own
            yield [Request("gfx942", request.type, tile=str(side)) for side in sides][:count]

    def kernel(self, request):
        side = int(request.tile)
        return SimpleNamespace(record=SimpleNamespace(tile=(side, side, 64), work=self.work(side)))

    def work(self, side):
        return WorkRecord()

    def times(self, trials, label):
        for request, size in list(trials):
            side = int(request.tile)
            timing = "too big" if side in self.unbuildable else Timing(time_us(side, size), 1)
            yield (request, size), timing

    def forecasts(self, sizes_of):
        for request, sizes in sizes_of.items():
            yield {size: time_us(int(request.tile), size) for size in sizes}

    def findings(self, requests):
        self.checked |= {int(each.tile) for each in requests}
        return {each: [Finding("wait", "")] for each in requests if int(each.tile) in self.faulty}


def search(worker, sizes=SIZES, calls=None, most=None, measure=None, types=("bf16",), **options):
    demands = [
        Demand(Request("gfx942", kind), size, (calls or {}).get(size, 1), "file", line)
        for kind in types
        for line, size in enumerate(sizes, 1)
    ]
    found = Search(worker)
    chosen = found.run(demands, 10, most, measure, **options)
    picks = [int(each.fastest(chosen[each.demand.request]).tile) for each in found.entries]
    assert (
        {int(each.tile) for own in chosen.values() for each in own} == set(picks) <= worker.checked
    )
    return picks, found


def best(size, sides=SIDES):
    return min(time_us(side, size) for side in sides)


def test_every_size_is_within_two_percent_of_its_best():
    picks, _ = search(FormulaWorker())
    assert len(set(picks)) > 2
    assert all(time_us(side, s) <= 1.02 * best(s) for side, s in zip(picks, SIZES, strict=True))


def test_the_planners_times_take_half_of_their_error_at_the_estimated_sizes():
    timed, probe, refused = SIZES[:3]
    found = corrected({timed: 1, probe: 10, refused: math.inf}, {timed: 4})
    assert found == pytest.approx({timed: 2, probe: 20})


def test_a_formula_promises_no_other_k_the_gain_of_keeping_a_in_registers():
    kernel, tuned = Request("gfx942", tile="256").with_settings({"resident_k": 512}), SIZES[-1]
    estimates = Estimates(FormulaWorker())
    estimates.estimate([(kernel, tuned)], "")
    estimates.probe([kernel])
    before = estimates.cost(kernel)
    short = tuned._replace(k=512)
    estimates.times_us[kernel][short] = time_us(256, short) / 2
    assert estimates.cost(kernel) == before


def test_a_size_finds_a_better_kernel_among_those_of_other_sizes():
    sizes = [SIZES[-1], SIZES[-2]]
    picks, found = search(
        FormulaWorker(own=lambda size: [256] if size == SIZES[-1] else [16]), sizes
    )
    assert picks == [256, 256]
    assert found.entries[1].default.tile == "16"


@pytest.mark.parametrize(("extent", "side"), [(8192, 256), (16384, 16)])
def test_stream_k_is_not_tried_on_a_size_with_many_rounds_of_tiles(extent, side):
    worker = FormulaWorker(own=lambda size: [256] if size == SIZES[-2] else [16])
    worker.work = lambda side: (
        WorkRecord(kind="stream", groups=100) if side == 256 else WorkRecord()
    )
    assert search(worker, [SIZES[-2], Size(extent, extent, 1024)])[0] == [256, side]


@pytest.mark.parametrize(("calls", "side"), [({}, 256), ({SIZES[0]: 10**6}, 16)])
def test_one_kernel_follows_the_calls(calls, side):
    own = {SIZES[0]: [16], SIZES[-1]: [256]}
    assert search(FormulaWorker(own=own.get), list(own), calls, most=1)[0] == [side, side]


def test_each_problem_keeps_a_kernel_under_a_limit():
    picks, _ = search(FormulaWorker(), most=3, types=("bf16", "f16"))
    assert sorted(len(set(half)) for half in (picks[:8], picks[8:])) == [1, 2]


@pytest.mark.parametrize("fault", ["faulty", "unbuildable"])
def test_a_kernel_that_fails_gives_way_to_the_next(fault):
    picks, found = search(FormulaWorker(**{fault: [16]}))
    assert picks[0] == 32
    assert len(found.findings) == (fault == "faulty")


@pytest.mark.parametrize(("fault", "reason"), [("faulty", "checker"), ("unbuildable", "too big")])
def test_a_size_without_a_kernel_is_reported(fault, reason):
    worker = FormulaWorker(own={SIZES[0]: [16], SIZES[-1]: [256]}.get, **{fault: [16]})
    [skipped] = search(worker, [SIZES[-1], SIZES[0]])[1].skipped
    assert skipped.line == 2 and reason in skipped.reason
    with pytest.raises(GemmsmithError, match=reason):
        search(worker, [SIZES[0]])


@pytest.mark.parametrize("most", [None, 1])
def test_measurements_overrule_estimates_and_only_checked_kernels_are_measured(most):
    worker = FormulaWorker(faulty=[16])

    def measure(kernel, size, reads_c):
        side = kernel.record.tile[0]
        assert side in worker.checked and side != 16
        return 1 if side == 64 else 1000

    picks, found = search(worker, most=most, measure=measure)
    assert set(picks) == {64}
    assert {each.best_us for each in found.entries} == {1}


@pytest.mark.parametrize(("overrated", "side"), [(1.05, 16), (2, 32)])
def test_a_candidate_is_skipped_only_beyond_the_planners_doubt(overrated, side):
    size, worker = SIZES[0], FormulaWorker(own=[32, 16, 256])
    favourite = time_us(32, size)
    said = {"32": favourite, "16": overrated * favourite, "256": time_us(256, size)}
    worker.forecasts = lambda sizes_of: (
        dict.fromkeys(sizes, said[each.tile]) for each, sizes in sizes_of.items()
    )
    picks, found = search(worker, [size], skipping=True)
    assert picks == [side]
    assert {int(each.tile) for each in found.entries[0].times} == {32, side}
    picks, found = search(worker, [size])
    assert picks == [16] and len(found.entries[0].times) == 3


def test_nothing_is_skipped_until_some_candidate_has_a_time():
    worker = FormulaWorker(unbuildable=[16, 32, 64])
    assert search(worker, [SIZES[0]], skipping=True)[0] == [128]


def test_a_kernel_that_fails_the_checker_rules_out_no_other():
    assert search(FormulaWorker(faulty=[16]), [SIZES[0]], skipping=True)[0] == [32]
