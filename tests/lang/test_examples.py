import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from gemmsmith import lang
from gemmsmith.isa.targets import TARGETS
from tests.support.language import every_family, target_of
from tests.support.tiles import MAIN

ROOT = Path(__file__).parents[2]
EXAMPLES = ["vector_add", "transpose", "softmax"]


@every_family
@pytest.mark.parametrize("example", EXAMPLES)
def test_example_matches_numpy(example, family, capsys):
    target = target_of(family)
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"))["main"](target.name, target.wave_size)
    assert "matches NumPy" in capsys.readouterr().out


@pytest.mark.sweep
@pytest.mark.parametrize("target", TARGETS)
def test_softmax_on_every_target(target, capsys):
    runpy.run_path(str(ROOT / "examples" / "softmax.py"))["main"](target)
    assert "matches NumPy" in capsys.readouterr().out


@pytest.mark.parametrize("example", ["attention", "gated_mlp"])
@pytest.mark.parametrize(
    "arch",
    [arch if arch == "gfx950" else pytest.param(arch, marks=pytest.mark.sweep) for arch in MAIN],
)
@pytest.mark.sweep
def test_tile_example_is_right_and_has_no_finding(example, arch):
    assert runpy.run_path(str(ROOT / "examples" / f"{example}.py"))["main"](arch) == 0


def test_example_runs_as_a_script():
    command = [sys.executable, ROOT / "examples" / "vector_add.py", "rx7900xtx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout == "vector_add on rx7900xtx: matches NumPy, with no findings\n"


def manual():
    return "".join((ROOT / "docs" / page).read_text() for page in ("language.md", "tiles.md"))


def snippets():
    return re.findall(r"^```python\n(.*?)^```", manual(), re.MULTILINE | re.DOTALL)


def test_the_manuals_snippets_run():
    assert len(snippets()) >= 3
    names = {}
    for snippet in snippets():
        assert "assert" in snippet
        exec(snippet, names)


def test_the_manual_lists_every_public_name():
    assert [name for name in lang.__all__ if f"`{name}" not in manual()] == []
