"""`gemmsmith build`, as a user calls it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from gemmsmith import api
from gemmsmith.artifacts.folder import read_record
from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile import making
from tests.tensile.files import SMALL, config, logic, solution, write

LARGE = [*SMALL[:5], 4, 4, 2, 2]


@pytest.fixture
def run(command, tmp_path):
    def run(document, *flags):
        path = write(tmp_path, document)
        return command(f"build {path.name} -o out --workers 1 {' '.join(flags)}")

    return run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_configuration_gives_kernels_and_a_logic_file_ranked_by_the_model(run, tmp_path):
    sizes = [(64, 64, 1, 256), (4096, 4096, 1, 256), (4000, 4000, 1, 256)]
    listed = [{"Exact": list(size)} for size in sizes]
    document = config(sizes=listed, MatrixInstruction=[SMALL, LARGE], DebugStreamK=[0, 1])
    status, out, _ = run(document, "--json", "--no-check", "--timed-sizes", "2")
    report, folder = json.loads(out), tmp_path / "out"
    assert (status, len(report["kernels"]), report["findings"]) == (0, 2, [])
    assert [(each["count"], each["reason"][:12]) for each in report["rejected"]] == [
        (2, "DebugStreamK")
    ]
    assert json.loads((folder / "build.json").read_text()) | {"findings": []} == report

    (problem,) = report["problems"]
    written = yaml.safe_load((folder / problem["logic"]).read_text())
    rows = {tuple(size): winner for size, winner in written[7]}
    assert (written[2], list(rows)) == ("gfx942", sizes)
    for m, n, _, k in sizes[:2]:
        times = {each: api.profile(folder / each, size=(m, n, k)) for each in report["kernels"]}
        position, gflops = rows[m, n, 1, k]
        best = min(times, key=lambda each: times[each].time_us)
        assert problem["solutions"][position]["kernel"] == best
        assert written[5][position]["MacroTile0"] == read_record(folder / best).tile[0]
        assert gflops == pytest.approx(times[best].tflops * 1000, rel=1e-3)
    assert rows[sizes[0]][0] != rows[sizes[1]][0]
    assert rows[sizes[2]] == [rows[sizes[1]][0], 0]


@pytest.mark.sweep
def test_each_solution_of_a_logic_file_has_its_kernel(run, tmp_path):
    solutions = solution(), solution(GlobalSplitU=3), solution(LdsPadA=8), solution(GlobalSplitU=6)
    problem = {"TransposeA": 0, "UseBias": 1, "ActivationType": "hipblaslt_all"}
    status, out, _ = run(logic(*solutions, problem=problem), "--check-all")
    assert status == 0
    assert "4 candidates for gfx942" in out
    assert "Checked every kernel on the emulator: no findings" in out
    report = json.loads((tmp_path / "out" / "build.json").read_text())
    whole, split = report["kernels"]
    found = [(each["kernel"], each["splits"]) for each in report["problems"][0]["solutions"]]
    assert found == [(whole, 1), (split, 3), (whole, 1), (split, 6)]
    assert "40x24x70, beta 1" in report["checked"][0]["cases"]

    a, b, bias = np.ones((5, 70)), -np.ones((70, 3)), np.arange(68, 73)
    result = api.matmul(tmp_path / "out" / split, a, b, bias=bias, inputs={"activation": "relu"})
    assert (result.d == np.maximum(a @ b + bias[:, None], 0)).all()


def test_the_summary_says_what_became_of_each_parameter(run):
    document = logic(*(solution(DepthU=depth) for depth in (56, 32, 64)), solution(DebugStreamK=1))
    status, out, _ = run(document, "--max-kernels", "1", "--no-check")
    words = " ".join(out.split())
    assert status == 0
    assert "Honoured: DepthU, MIBlock," in words
    assert "DepthU (in 1 candidate): a block K is a power of two" in words
    assert "LdsPadA: the planner searches for an LDS layout" in words
    assert "Rejected: 1 candidate: DebugStreamK" in words
    assert "come to 2 kernels. Wrote 1 to" in words


def test_a_kernel_that_fails_its_check_is_not_written(run, tmp_path, monkeypatch):
    def without_barriers(plan, programs, build=making.build):
        kernel = build(plan, programs)
        return replace(kernel, assembly=kernel.assembly.replace("s_barrier", "s_nop 0"))

    monkeypatch.setattr(making, "build", without_barriers)
    status, out, _ = run(logic(solution()), "--json")
    report = json.loads(out)
    assert (status, report["kernels"], report["findings"][0]["kind"]) == (1, [], "lds-race")
    assert not (tmp_path / "out").exists()


def test_with_every_candidate_rejected_the_status_is_2(run, tmp_path):
    status, out, err = run(config(problem={"DataType": "I64"}, DepthU=[8, 16]), "--json")
    assert (status, json.loads(out)["rejected"][0]["count"]) == (2, 2)
    assert "every candidate was rejected" in err
    assert "int64" in err
    assert not (tmp_path / "out").exists()


def test_the_abi_is_passed_on(run, tmp_path):
    status, out, _ = run(logic(solution(StreamK=1)), "--abi", "Tensile", "--json", "--no-check")
    report = json.loads(out)
    assert status == 0
    assert "custom.config" in (tmp_path / "out" / report["kernels"][0] / "kernel.s").read_text()
    verdicts = {each["verdict"] for each in report["parameters"] if each["name"] == "StreamK"}
    assert "superseded" in verdicts


def test_with_tensile_s_abi_the_logic_file_names_custom_kernels(run, tmp_path):
    document = config(problem={"Batched": False}, sizes=[{"Exact": [40, 24, 70]}])
    status, _, _ = run(document, "--abi", "tensile", "--no-check")
    (path,) = (tmp_path / "out" / "logic").iterdir()
    written = yaml.safe_load(path.read_text())
    name = written[5][0]["CustomKernelName"]
    assert (status, written[4]["Batched"], written[7][0][0]) == (0, True, [40, 24, 1, 70])
    assert f"{name}:" in (tmp_path / "out" / "CustomKernels" / f"{name}.s").read_text()


def test_a_file_s_names_stay_inside_the_folder(run, tmp_path):
    names = {"ScheduleName": "../../x: y", "ArchitectureName": "gfx942", "LibraryType": "freesize"}
    status, _, _ = run(config(top={"LibraryLogic": names}), "--no-check")
    (path,) = (tmp_path / "out" / "logic").iterdir()
    written = yaml.safe_load(path.read_text())
    assert (status, written[1], written[7], written[11]) == (0, "../../x: y", None, "FreeSize")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_kernels": 0}, "--max-kernels is 0"),
        ({"arch": "gfx9420"}, "Did you mean gfx942"),
        ({"abi": "tensil"}, "Did you mean tensile"),
        ({"settings": {"lds_bufers": 1}}, "Did you mean lds_buffers"),
        ({"check": False, "check_all": True}, "contradict"),
        ({"output": __file__}, "is a file"),
        ({"files": []}, "no file to build"),
        ({"files": "absent.yaml"}, "cannot read absent.yaml"),
    ],
)
def test_bad_arguments(tmp_path, keys, message):
    with pytest.raises(GemmsmithError, match=message):
        api.build(**{"files": write(tmp_path, config()), "output": tmp_path / "out"} | keys)


@pytest.mark.sweep
def test_the_same_bytes_here_in_other_processes_and_on_a_cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    path = write(tmp_path, config(DepthU=[32, 64], GlobalSplitU=[1, 2]))
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    api.build(path, tmp_path / "here", workers=1, check=False)
    api.build(path, tmp_path / "local", workers=2, check=False)
    shape = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **shape) as cluster:
        api.build(path, tmp_path / "cluster", scheduler=cluster.scheduler_address, check=False)
    here = contents(tmp_path / "here")
    assert len(here) == 4 * 3 + 2
    assert here == contents(tmp_path / "local") == contents(tmp_path / "cluster")


def test_building_again_keeps_an_edit(run, tmp_path):
    document = config(sizes=[{"Exact": [64, 64, 1, 256]}], MatrixInstruction=[SMALL])
    assert run(document, "--no-check")[0] == 0
    for pattern in ("logic/*.yaml", "kernels/*/kernel.s"):
        (path,) = (tmp_path / "out").glob(pattern)
        path.write_text((original := path.read_text()) + "\n")
        status, _, said = run(document, "--no-check")
        assert (status, path.read_text()) == (2, original + "\n")
        assert f"will not replace {path.relative_to(tmp_path)}" in said
        path.write_text(original)
