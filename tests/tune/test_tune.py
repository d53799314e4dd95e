import json
from contextlib import closing
from dataclasses import replace
from math import prod

import pytest

from gemmsmith import api
from gemmsmith.artifacts.cache import Store
from gemmsmith.artifacts.library import build_pinned
from gemmsmith.asm.llvm import assemble
from gemmsmith.devices import find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm import generate
from gemmsmith.gemm.candidates import candidates, pinned
from gemmsmith.gemm.plan import DoesNotFitError
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from gemmsmith.tune import jobs
from gemmsmith.tune.pool import Pool
from gemmsmith.tune.worker import Worker
from tests.support.hip import stand_in  # noqa: F401

QUICK = {"candidates": 2, "workers": 1, "settings": {"split_k": 1}}
SIZE = (128, 32, 256)


def files_of(folder):
    return {
        each.relative_to(folder): each.read_bytes() for each in folder.rglob("*") if each.is_file()
    }


def test_the_command_writes_a_library(tmp_path, command):
    table, out = tmp_path / "sizes.csv", tmp_path / "library"
    table.write_text("M,N,K,bias\n32,128,256,True\n32,128,256,True\n32,many,256,True\n")
    line = "tune --device MI300X sizes.csv 512x64x128 -o library --candidates 2 --workers 1"
    status, printed, warned = command(f"{line} --json")
    assert status == 0 and "sizes.csv:4: " in warned
    shapes = json.loads(printed)["shapes"]
    assert [[each[key] for key in ("m", "n", "k", "calls")] for each in shapes] == [
        [128, 32, 256, 2],
        [512, 64, 128, 1],
    ]
    library = api.open_library(out)
    for shape, problem, bias in zip(shapes, library.index.problems, (True, False), strict=True):
        size, [kernel] = (shape["m"], shape["n"], shape["k"]), problem.kernels
        assert kernel.folder == shape["kernel"]
        assert library.load(kernel) == build_pinned(kernel.request)
        estimate = api.profile(out / shape["kernel"], "mi300x", size=size)
        assert shape["time_us"] == pytest.approx(estimate.time_us)
        assert shape["accuracy"] == estimate.accuracy
        untuned = api.gemm("gfx942", size=size, bias=bias, check=False).kernel
        assert shape["default_us"] == pytest.approx(api.profile(untuned, size=size).time_us, 0.02)
        assert shape["time_us"] <= shape["default_us"]

    status, printed, _ = command(line)
    assert status == 0 and "Wrote 2 kernels for 2 sizes" in printed and "estimates" in printed


@pytest.mark.sweep
def test_an_interrupt_loses_nothing_and_changes_nothing(tmp_path, monkeypatch):
    whole = api.tune(SIZE, "mi300x", output=tmp_path / "whole", cache=False, **QUICK)
    assert not (tmp_path / "cache" / "tune").exists()
    time, calls = jobs.time, []

    def interrupted(*job):
        if calls:
            raise KeyboardInterrupt
        calls.append(job)
        return time(*job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "time", interrupted)
        api.tune(SIZE, "mi300x", output=tmp_path / "resumed", **QUICK)
    assert not (tmp_path / "resumed").exists()
    resumed = api.tune(SIZE, "mi300x", output=tmp_path / "resumed", **QUICK)
    assert resumed.work == {"estimates": whole.work["estimates"] - 1, "checks": 1}
    assert files_of(tmp_path / "resumed") == files_of(tmp_path / "whole")


@pytest.mark.sweep
def test_the_cache_goes_by_the_device_and_the_code(tmp_path, monkeypatch):
    def tune(device="mi300x"):
        return api.tune(SIZE, device, output=tmp_path / "library", **QUICK | {"candidates": 1})

    first, usual = tune(), find_device("mi300x")
    assert tune().work == {}
    slower = replace(usual.constants, launch_us=usual.constants.launch_us + 50)
    again = tune(replace(usual, constants=slower))
    assert again.work == {"estimates": 1}
    assert again.shapes[0].time_us == pytest.approx(first.shapes[0].time_us + 50, 0.02)
    monkeypatch.setattr("gemmsmith.artifacts.cache.code_fingerprint", lambda: "another")
    assert tune().work == first.work

    for path in (tmp_path / "cache" / "tune").iterdir():
        path.write_bytes(b"damaged" * 99)
    assert [tune().work, tune().work] == [first.work, {}]


@pytest.mark.sweep
def test_the_checker_turns_down_a_faulty_kernel(tmp_path, monkeypatch, command):
    def tuned():
        line = "tune --device mi300x 32x16x2048 -o . --candidates 2 --workers 1 --no-cache"
        status, printed, _ = command(f"{line} --set split_k=1 --json")
        [kernel] = api.open_library(tmp_path).index.problems[0].kernels
        return status, {each["kind"] for each in json.loads(printed)["findings"]}, kernel.request

    def winner_without_waits(request):
        kernel = build_pinned(request)
        lines = [line for line in kernel.assembly.split("\n") if "vmcnt" not in line]
        broken = replace(kernel, code_object=assemble("\n".join(lines), "gfx942"))
        return broken if request == winner else kernel

    *_, winner = tuned()
    monkeypatch.setattr(jobs, "build_pinned", winner_without_waits)
    status, kinds, chosen = tuned()
    assert status == 1 and "wait" in kinds and chosen != winner


@pytest.mark.sweep
def test_measured_times_choose_the_kernel(tmp_path, monkeypatch, stand_in):  # noqa: F811
    from gemmsmith.hip import timing

    time_kernel, times = timing.time_kernel, iter([900, 300])

    def the_runner_up_is_faster(*arguments):
        microseconds = next(times)
        stand_in.microseconds = lambda launched: microseconds
        return time_kernel(*arguments)

    monkeypatch.setattr(timing, "time_kernel", the_runner_up_is_faster)
    estimated = api.tune(SIZE, "mi300x", output=tmp_path / "estimated", **QUICK)
    measured = api.tune(SIZE, "mi300x", output=tmp_path / "measured", measure=True, **QUICK)
    assert measured.shapes[0].time_us == pytest.approx(300, 0.01)
    assert measured.shapes[0].kernel != estimated.shapes[0].kernel
    assert measured.library.index.problems[0].sizes[0].measured
    with pytest.raises(GemmsmithError, match="wrong GPU"):
        api.tune(SIZE, "gfx950", output=tmp_path / "other", measure=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--max-kernels 0", "Give 1 or more"),
        ("--candidates 0", "Give 1 to"),
        ("--type bf17", "unknown type"),
        ("--set wavs=2x2", "Did you mean waves"),
        ("--type mxfp4 --candidates 1", "blocks of 32"),
        ("--device mi999", "unknown device"),
        ("-o file", "is not a folder"),
    ],
)
def test_refusals(tmp_path, command, arguments, message):
    (tmp_path / "file").touch()
    status, printed, said = command(f"tune --device mi300x 64x16x40 -o library {arguments}")
    assert (status, printed) == (2, "") and message in said
    assert not (tmp_path / "library").exists()


@pytest.mark.parametrize(
    ("ranked", "count", "timed"),
    [
        ("SsTsT", 3, "STT"),
        ("TsSTT", 3, "TTT"),
        ("Sss", 2, "Ss"),
        ("TSs" + "T" * 9, 10, "TS" + "T" * 8),
    ],
)
def test_stream_k_is_timed_as_the_favourite_or_within_its_share(ranked, count, timed):
    requests = [
        Request("gfx942", tile=each).with_settings({"split_k" if each == "T" else "stream_k": 1})
        for each in ranked
    ]
    assert "".join(each.tile for each in jobs._affordable(iter(requests), count))[:count] == timed


def test_where_the_favourite_does_not_fit_untuned_is_the_next_that_does(monkeypatch):
    request, size, write = Request("gfx942"), Size(16, 16, 64, 1), generate._written
    favourite = next(candidates(request, size))

    def written(plan):
        if pinned(request, plan) == favourite:
            raise DoesNotFitError("it is too large")
        return write(plan)

    monkeypatch.setattr(generate, "_written", written)
    with closing(Store(None)) as store:
        [[untuned]] = Worker(request.device, store, Pool(1)).candidates([(request, size)], 1)
    assert favourite != untuned == pinned(request, generate.generate(request.planner(size))[0])


@pytest.mark.sweep
def test_a_device_file_reaches_the_planner_and_untuned_is_what_gemm_writes(tmp_path):
    small, size = tmp_path / "small.toml", (512, 512, 256)
    small.write_text('like = "mi300x"\n[documented]\ncompute_units = 4\nxcds = 1\n')
    own, usual = (api.gemm(each, size=size, check=False).kernel for each in (small, "gfx942"))
    assert prod(own.record.tile[:2]) > prod(usual.record.tile[:2])
    [shape] = api.tune(size, small, output=tmp_path / "out", candidates=2, workers=1).shapes
    assert shape.default_us == pytest.approx(api.profile(own, small, size=size).time_us)
    assert shape.time_us <= shape.default_us


def test_a_size_is_timed_with_the_beta_of_most_of_its_calls(tmp_path):
    log, shapes = tmp_path / "log", []
    for betas in (["0.000000", "1", "0"], ["0", "-0.5", "1.000000"]):
        log.write_text("".join(f"rocblas-bench -m 4096 -n 512 -k 32 --beta {x}\n" for x in betas))
        options = QUICK | {"candidates": 1}
        shapes += api.tune(log, "mi300x", output=tmp_path / "library", **options).shapes
    plain, adding = shapes
    assert (plain.reads_c, adding.reads_c) == (False, True)
    assert adding.kernel == plain.kernel and adding.time_us > 1.05 * plain.time_us
