"""Each guide works as written, and prints what it shows."""

import re
import shutil
from importlib.util import find_spec

import pytest

from tests.support.transcripts import ROOT, commands_in, first_missing, follow

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))


@pytest.mark.sweep
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_guide(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for extra in re.findall(r'pip install "\.\[(\w+)\]"', text):
        if not find_spec(extra):
            pytest.skip(f"needs {extra}")
    # A guide starts in a checkout, and one of them changes it.
    folder = tmp_path / "gemmsmith"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "dist"))
    variables = {"PYTHONPATH": str(folder / "src"), "GEMMSMITH_CACHE": str(tmp_path / "cache")}
    assert follow(page, folder, **variables) > 0


@pytest.mark.sweep
def test_readme(command, tmp_path):
    page = ROOT / "README.md"
    first = re.search(r"bin/gemmsmith (.*)", page.read_text(encoding="utf-8"))[1]
    assert command(first)[0] == 0
    assert follow(page, tmp_path) == 2


def test_a_transcript_is_held_to_the_output():
    (first, second) = commands_in("$ a \\\n  b  # exits 1\none ... three\n...\nfour\n$ c\n")
    assert (first.status, second.status, second.shown) == (1, 0, [])
    assert first_missing(first.shown, "zero\none  two three\nmore\nfour\n") is None
    assert first_missing(first.shown, "four\none two three\n") == "four"
    assert first_missing(first.shown, "one two three!\nfour\n") == "one ... three"
