"""A long run says how far it has come, on a terminal only."""

import io
import sys

import pytest

from gemmsmith import emu, progress
from gemmsmith.cli import common
from tests.support.snippets import code_object


def test_a_run_counts_its_workgroups_and_instructions():
    said = []
    code = emu.load_code_object(code_object("gfx942", "s_nop 0"))
    launch = emu.Launch((1024, 1, 1), (64, 1, 1))
    outcome = emu.run(code, launch, observer=lambda event: said.extend(progress.current()))
    assert said[0] == "512 of 1,024 workgroups started, 0 instructions"
    half = outcome.instructions // 2
    assert said[-1] == f"1,024 of 1,024 workgroups started, {half:,} instructions"
    assert progress.current() == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_it_is_shown_on_standard_error_of_a_terminal(is_terminal, monkeypatch, capsys):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with progress.showing(lambda: "3 of 9"), common.progress("Checking"):
        pass
    assert ("Checking, 0 s: 3 of 9" in screen.getvalue()) == is_terminal
    assert bool(screen.getvalue()) == is_terminal and capsys.readouterr().out == ""
