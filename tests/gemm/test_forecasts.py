"""Each part's forecast against the plan that is then made, and that ranking only adds them up."""

from dataclasses import replace

import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.lang.tile.feed.kinds import KINDS
from gemmsmith.spec.problem import Size

SIZE = Size(4096, 4096, 4096)
ABLE = {
    "tensor": {"arch": "gfx1250"},
    "gather": {"einsum": "mk,nk->mn"},
    "repacked": {"types": {"type": "int4", "type_b": "bf16"}},
}


def planner(arch="gfx950", einsum=None, types=(), **settings):
    request = Request(arch, tile="64x64x64", einsum=einsum, **dict(types))
    return request.with_settings(settings).planner(SIZE)


@pytest.mark.parametrize(("name", "waves"), [*((x, "2x2") for x in KINDS), ("shuffled", "4x1")])
def test_a_feed_forecasts_what_its_plan_needs(name, waves):
    planning = planner(feed_a=name, waves=waves, **ABLE.get(name, {}))
    choice = next(iter(planning.ranking))
    share, _ = planning.ranking.forecaster.shares(choice.division)
    kind = planning.kinds[0][choice.division.feed_a]
    needs, feed = kind.forecast(share), planning.plan(choice).feed_a
    operand = feed.operand
    assert (share.count, share.steps) == (operand.count, operand.steps)
    assert needs.lds_bytes == feed.lds_bytes
    expected = needs.registers + operand.sets * needs.fragment_registers
    assert 2 / 3 < expected / feed.registers < 3 / 2


def test_a_new_feed_is_ranked_by_its_own_forecast(monkeypatch):
    staged = KINDS["staged"]

    def greedy(share):
        needs = staged.forecast(share)
        return needs._replace(lds_bytes=needs.lds_bytes + 2**20 * (share.buffers > 1))

    def buffers(name):
        return next(iter(planner(feed=name).ranking)).division.buffers

    monkeypatch.setitem(KINDS, "greedy", replace(staged, name="greedy", forecast=greedy))
    assert (buffers("staged"), buffers("greedy")) == (2, 1)


def test_band_is_another_name_for_the_workgroup_mapping():
    assert planner(band=3).settings.workgroup_mapping == 3
    with pytest.raises(GemmsmithError, match="another name for workgroup_mapping"):
        planner(band=3, workgroup_mapping=4)
