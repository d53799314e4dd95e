"""docs/tensile.md says what the code does."""

import re

from gemmsmith import api
from gemmsmith.tensile import problem
from gemmsmith.tensile.parameters import DERIVED, PARAMETERS, TREATMENTS
from tests.tensile.manual import PAGE, with_current_table

TEXT = PAGE.read_text()


def test_the_table_of_parameters_is_current():
    assert with_current_table(TEXT) == TEXT, "run python -m tests.tensile.manual"


def test_a_parameter_has_one_verdict():
    assert sum(len(each.readers) for each in TREATMENTS) == len(PARAMETERS)
    assert not DERIVED & PARAMETERS.keys()


def test_every_key_of_a_problem_type_is_explained():
    assert [key for key in (*problem.KEYS, *problem.IDLE_KEYS) if f"`{key}`" not in TEXT] == []


def test_the_example_builds_as_the_page_says(tmp_path):
    (tmp_path / "half.yaml").write_text(re.search(r"```yaml\n(.*?)```", TEXT, re.DOTALL)[1])
    result = api.build(
        tmp_path / "half.yaml",
        tmp_path / "out",
        max_kernels=1,
        check=False,
        timed_sizes=1,
        workers=1,
    )
    assert (result.candidates, result.planned) == (48, 8)
    assert "48 candidates" in TEXT
    assert "8 kernels" in TEXT
    assert all(name in TEXT for name in result.logic)
