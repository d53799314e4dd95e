"""The configurations and logic files that hipBLASLt ships, where they are at hand."""

from pathlib import Path
from random import Random

import pytest

from gemmsmith import api
from gemmsmith.tensile import planning
from gemmsmith.tensile.document import read_document
from gemmsmith.tensile.fitting import fit, impossibility, with_own_tile
from gemmsmith.tensile.making import Order, make
from gemmsmith.tensile.notes import Tally
from tests.tensile.files import planned

SHIPPED = Path(__file__).parents[3] / "shared" / "tensile"
FILES = sorted(SHIPPED.rglob("*.yaml"))
LOGIC = [path for path in FILES if path.parent.name == "logic"]
BUILT = [path for path in FILES if not path.stem.endswith(("_sb", "hh_f8hs", "icache_flush"))]
CHECKED = Random(0).sample(BUILT, min(len(BUILT), 3))

pytestmark = pytest.mark.sweep


def is_refused(problem):
    return problem.rounds_to_8_bits and (problem.stochastic or problem.scale_ab == "Scalar")


@pytest.mark.parametrize("path", FILES[::2], ids=lambda path: path.stem)
def test_every_problem_type_gets_kernels(path):
    contests, tally = planned(path)
    sections = planning.read_source(path, None).sections
    wanted = {section.problem for section in sections if not is_refused(section.problem)}
    assert {each.problem for each in contests if each.requests} == wanted
    reasons = {"DepthU", "MacroTile", "StochasticRounding", "UseScaleAB"}
    assert {reason.split(":")[0] for reason in tally.rejected} <= reasons
    assert not (path in LOGIC and tally.rejected)


@pytest.mark.parametrize("path", LOGIC, ids=lambda path: path.stem)
def test_tiles_are_those_that_tensile_derived(path):
    derived = [
        (each.need("MacroTile0").integer(), each.need("MacroTile1").integer())
        for each in read_document(path).items()[5].items()
    ]
    assert [asked.tile for asked in planning.read_source(path, None).solutions] == derived


@pytest.mark.parametrize("path", CHECKED, ids=lambda path: path.stem)
def test_a_seeded_kernel_passes_its_check(path):
    random = Random(path.name)
    contest = random.choice(planning.contests_of([planning.read_source(path, None)], {}, Tally()))
    base, problem = contest.base, contest.problem
    asked = random.choice(
        [w for w in contest.solution_requests if not impossibility(w, problem, base.arch)]
    )
    asked = with_own_tile(asked, base, contest.sample(1)[0])
    made = make(Order(fit(base, asked).request, base, asked, contest.sample(9)))
    assert made.findings == []
    assert api.check(made.kernel).findings == []
