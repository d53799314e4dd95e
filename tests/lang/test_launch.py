"""Arguments, register limits, and `api.launch`."""

import re
from pathlib import Path

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.emu import Limits
from gemmsmith.errors import GemmsmithError
from gemmsmith.lang import Global, Kernel
from gemmsmith.passes.lowering.allocate import OutOfRegistersError
from tests.support.language import kernel, mnemonics, mostly_in_sweep, run, target_of


def doubling():
    k = kernel(x="pointer", y="pointer", n="u32")
    with k.when(k.thread < k.arguments["n"]):
        x, y = (Global(k.arguments[name], k.thread * 4) for name in "xy")
        y.store(x.load(4) * 2)
    return k


@mostly_in_sweep("gfx90a", "gfx1250")
def test_arguments_of_every_type_arrive_early_or_late(family):
    numbers = {"u32": 4_000_000_000, "f64": 0.1, "i32": -5, "u64": 1 << 63, "f32": 1.5}
    early, late = ({f"{when}_{kind}": kind for kind in numbers} for when in ("early", "late"))
    k = Kernel("test", target_of(family), 64, {"out": "pointer", **early}, late)
    with k.when(k.thread == 0):
        for number, name in enumerate(early | late):
            (Global(k.fetch("out")) + 8 * number).store(k.fetch(name))
    out = np.zeros((10, 8), np.uint8)
    run(k, out=out, **{name: numbers[kind] for name, kind in (early | late).items()})
    for row, kind in zip(out, [*numbers] * 2, strict=True):
        assert row.view(f"{kind[0]}{int(kind[1:]) // 8}")[0] == numbers[kind]


def test_a_late_argument_is_loaded_once_and_only_if_used():
    k = Kernel("test", "gfx1100", 32, {}, {"used": "pointer", "unused": "u32"})
    k.fetch("unused")
    Global(k.fetch("used")).store(k.fetch("used"))
    assert [name for name in mnemonics(k) if name.startswith("s_load")] == ["s_load_b64"]


def test_a_finding_names_the_line_of_python():
    short = np.zeros(8, np.uint32)
    finding = api.launch(doubling(), 1, {"x": short, "y": short, "n": 9}).findings[0]
    number = int(re.search(r"from test_launch\.py:(\d+)\)", finding.message)[1])
    assert "x.load(4)" in Path(__file__).read_text().splitlines()[number - 1]
    assert ".py:" not in api.gemm("gfx942", "f16", "TN", tile="32x32", check=False).kernel.assembly


def test_a_saved_launch_repeats_the_call(tmp_path):
    x, y = np.arange(8, dtype=np.uint32), np.zeros(8, np.uint32)
    api.launch(doubling(), 1, {"x": x, "y": y, "n": 7}, save=tmp_path)
    assert api.run(tmp_path / "kernel.co", tmp_path, check=True).findings == []
    assert (tmp_path / "y.out.bin").read_bytes() == y.tobytes() != bytes(32)
    assert api.check(tmp_path, tmp_path).findings == []


def test_labels_take_a_prefix():
    k = Kernel("test", "gfx942", 64, {}, label_prefix="second_")
    k.exit_if(k.group() == 0)
    assert ".Lsecond_in_range:" in k.assembly()


def holding(family, threads, count):
    """At its peak it has `count` vector registers alive: one is the thread's offset."""
    k = kernel(family, threads, out="pointer")
    offset = k.thread * 4
    held = [k.variable(offset + number) for number in range(count - 1)]
    for number, value in enumerate(held):
        if number:
            k.emit("v_add_nc_u32", held[0].reg, held[0].reg, value.reg)
    Global(k.arguments["out"], offset).store(held[0])
    return k


@pytest.mark.parametrize(
    ("family", "threads", "limit"),
    [("gfx942", 64, 256), ("gfx942", 1024, 128), ("gfx1100", 64, 256), ("gfx1250", 64, 1024)],
)
def test_exactly_the_limit_works_and_one_more_is_refused(family, threads, limit):
    out = np.zeros(threads, np.uint32)
    run(holding(family, threads, limit), out=out)
    np.testing.assert_array_equal(out, 4 * np.arange(threads) * (limit - 1) + sum(range(limit - 1)))
    with pytest.raises(OutOfRegistersError, match=f"needs {limit + 1} vector .* limit is {limit}"):
        holding(family, threads, limit + 1).assembly()


def test_thousands_too_many_are_refused_too():
    with pytest.raises(OutOfRegistersError, match="needs 4200 vector"):
        holding("gfx942", 64, 4200).assembly()


def test_one_array_can_be_two_arguments_in_either_order():
    x = np.asfortranarray(np.arange(6, dtype=np.uint32).reshape(2, 3))
    run(doubling(), x=x, y=x, n=6)
    assert x.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_a_finding_names_the_line_that_overran_an_array():
    x, y = np.ones((2, 8), np.uint32)
    result = api.launch(doubling(), 1, {"x": x, "y": y, "n": 9})
    assert result.findings[0].kind == "bounds"
    assert re.match(r"\s*global_load", result.assembly.splitlines()[result.findings[0].line - 1])


def test_an_endless_loop_is_stopped_and_changes_no_array():
    k = kernel(x="pointer")
    Global(k.arguments["x"], k.thread * 4).store(1)
    with k.loop() as loop:
        loop.repeat()
    x = np.zeros(64, np.uint32)
    result = api.launch(k, 1, {"x": x}, limits=Limits(steps=100))
    assert not result.completed
    assert [finding.kind for finding in result.findings] == ["deadlock"]
    assert not x.any()


ARRAY = np.ones(8, np.uint32)


@pytest.mark.parametrize(
    ("grid", "changes", "message"),
    [
        (1, {"m": 1}, "unknown argument 'm'"),
        (1, {"n": ...}, "also takes n"),
        (1, {"n": -1}, "n is declared as u32, which cannot hold -1"),
        (1, {"n": 0.5}, "cannot hold 0.5"),
        (1, {"n": ARRAY}, "n is declared as u32"),
        (1, {"x": [1, 2]}, "x is a pointer"),
        (1, {"x": ARRAY[::2]}, "gaps in memory"),
        (1, {"y": ARRAY[1:]}, "y overlaps x"),
        (1, {"y": np.frombuffer(bytes(32), np.uint32)}, "wrote to y, a read-only array"),
        (1.5, {}, "one to three counts"),
        ((1, 1, 1, 1), {}, "one to three counts"),
        (-1, {}, "0 or more"),
        ((1, 65_537), {}, "limit is 65,536"),
    ],
)
def test_refusals(grid, changes, message):
    arguments = {"x": ARRAY, "y": np.zeros(8, np.uint32), "n": 4} | changes
    with pytest.raises(GemmsmithError, match=message):
        api.launch(doubling(), grid, {name: v for name, v in arguments.items() if v is not ...})
