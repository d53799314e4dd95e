"""Small Tensile files, written for these tests."""

import yaml

from gemmsmith.tensile import planning
from gemmsmith.tensile.notes import Tally
from gemmsmith.tune.pool import Pool

HALF = {
    **{"OperationType": "GEMM", "DataType": "h", "ComputeDataType": "s", "Batched": True},
    **{"HighPrecisionAccumulate": True, "TransposeA": 1, "TransposeB": 0},
}
SMALL = [16, 16, 16, 1, 1, 1, 1, 2, 2]
"""A tile of 32x32."""


def config(problem=None, sizes=({"Exact": [40, 24, 1, 70]},), top=None, group=None, **forks):
    """`forks` are parameters' lists of values. A None leaves one out."""
    forks = {"MatrixInstruction": [SMALL], "DepthU": [32]} | forks
    own = {
        "ForkParameters": [{name: values} for name, values in forks.items() if values is not None],
        "BenchmarkFinalParameters": [{"ProblemSizes": list(sizes)}],
    }
    return {"BenchmarkProblems": [[HALF | (problem or {}), own | (group or {})]], **(top or {})}


def solution(count=(1, 1), waves=(2, 2), **others):
    """As a logic file spells it."""
    return {
        **{"MatrixInstruction": [16, 16, 16, 1], "MIBlock": [16, 16, 16, 1, 1, 1], "DepthU": 32},
        **{"MIWaveTile": list(count), "MIWaveGroup": list(waves), "WorkGroup": [32, 8, 1]},
        **{"MacroTile0": 0, "_DepthU": 32, "LdsPadA": 4},
    } | others


def logic(*solutions, arch="gfx942", problem=None):
    numbered = HALF | {"DataType": 4, "ComputeDataType": 0} | (problem or {})
    table = [[[40, 24, 1, 70, 40, 40, 70, 70], [0, 1.5]]]
    head = [{"MinimumRequiredVersion": "4.33.0"}, "name", arch, ["Device 0049"]]
    return [*head, numbered, list(solutions), [2, 3, 0, 1], table, None, None, "x", "Equality"]


def write(folder, document, name="file.yaml"):
    path = folder / name
    path.write_text(yaml.safe_dump(document, default_flow_style=None, sort_keys=False))
    return path


def planned(path, arch=None, **settings):
    """The contests and the tally, with no kernel written."""
    tally = Tally()
    contests = planning.contests_of([planning.read_source(path, arch)], settings, tally)
    with Pool(1) as pool:
        planning.plan(contests, pool, tally)
    return contests, tally
