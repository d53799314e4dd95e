"""gfx1250's kernels in clusters, where they multicast, and out of them, as on stepping A0."""

import ctypes
from itertools import product

import pytest

from gemmsmith import api, emu
from gemmsmith.emu.memory import tensor
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.device import open_gpu
from gemmsmith.hip.launching import Program, Resident
from gemmsmith.launch.binding import blank_launches
from gemmsmith.launch.call import Call
from gemmsmith.spec.problem import Size
from gemmsmith.verify.reference import mismatches
from gemmsmith.verify.samples import Case, operands_for
from tests.hip.test_header import compile_source
from tests.support.gemms import code_of, findings_at, kernel, partly_in_sweep
from tests.support.hip import header_flags, stand_in  # noqa: F401

SMALL = {"tile": "16x16x64", "waves": "1x1", "feed": "tensor"}
on_hip_7 = pytest.mark.parametrize("stand_in", ["triton"], indirect=True)


def in_clusters(built, *size):
    record = built.record.model_copy(update={"cluster_from": 0})
    return Call(record, operands_for(record, Case(Size(*size))))


@pytest.mark.parametrize(
    ("tiles", "cluster"), [((4, 4), 16), ((6, 4), 8), ((3, 2), 2), ((8, 1), 4), ((3, 5), None)]
)
def test_a_mask_names_just_the_workgroups_that_load_the_same(tiles, cluster, monkeypatch):
    built = kernel("gfx1250", **SMALL)
    call = in_clusters(built, 16 * tiles[0] - 3, 16 * tiles[1] - 1, 70)
    assert call.launch().cluster == (cluster and (cluster, 1, 1))
    readers, copy = {}, tensor._copy

    def watched(batch, words, *rest):
        cohort = batch.cohort
        for group, descriptor in zip(cohort.group[batch.waves], words.T.tolist(), strict=True):
            number, place = divmod(int(cohort.coordinates[group, 0]), cluster or 1)
            readers.setdefault((number, *descriptor), set()).add(place)
        copy(batch, words, *rest)

    monkeypatch.setattr(tensor, "_copy", watched)
    assert call.run(code_of(built.code_object)) == ([], True) and mismatches(call) == []
    assert len(readers) > 4
    for (_, *descriptor), places in readers.items():
        assert descriptor[4] & 0xFFFF == sum(1 << place for place in places) * (len(places) > 1)


@pytest.mark.parametrize(
    "options",
    partly_in_sweep(
        [
            (("split_k", 2),),
            (("layout", "NT"), ("lds_buffers", 1)),
            (("kind", "fp8"), ("feed_a", "shuffled"), ("lds_buffers", 2)),
            (("feed_a", "direct"), ("waves", "2x1")),
            (("kind", "mxfp4"), ("arch", "gfx1250-b0")),
        ],
        (("split_k", 2),),
    ),
)
def test_batches_and_parts_of_k_are_right_in_clusters(options):
    built = kernel(**{"arch": "gfx1250", "multicast": True} | dict(options))
    k = 5 * built.record.tile[2] + 32
    assert findings_at(built, 61, 120, k, 2, in_clusters=True, beta=1, gap=2) == []


def test_only_a_large_launch_has_clusters():
    record = kernel("gfx1250", **SMALL).record
    small, large = (blank_launches(record, Size(512, 512, k))[0] for k in (64, 4096))
    assert (small.cluster, large.cluster) == (None, (16, 1, 1)) and small.grid == large.grid


def test_a0_finds_the_multicast_of_a_launch_in_clusters():
    built = kernel("gfx1250", **SMALL)
    on_a0 = emu.load_code_object(built.code_object, arch="gfx1250-strict")
    findings, _ = in_clusters(built, 32, 32, 64).run(on_a0)
    assert findings and all("hangs gfx1250's stepping A0" in each.message for each in findings)


@pytest.mark.parametrize(
    ("arch", "options", "reason"),
    [
        ("gfx1250-strict", {}, "gfx1250-strict has none"),
        ("gfx942", {}, "gfx942 has none"),
        ("gfx1250", {"stream_k": True}, "different K"),
        ("gfx1250", {"abi": "tensile"}, "launches no clusters"),
        ("gfx1250", {"batching": "grouped"}, "different groups"),
        ("gfx1250", {"split_k": 2, "reduction": "workspace"}, "reduction=fused"),
    ],
)
def test_multicast_is_refused_with_its_reason(arch, options, reason):
    with pytest.raises(GemmsmithError, match=reason):
        kernel(arch, multicast=True, **options)


def test_multicast_can_be_turned_off():
    built = kernel("gfx1250", multicast=False, **SMALL)
    assert "cluster" not in built.assembly + built.record.to_json()


@on_hip_7
@pytest.mark.parametrize(
    ("arch", "revision", "cluster"),
    [("gfx1250", 0, 1), ("gfx1250-strict", 1, 1), ("gfx1250", 1, 4)],
)
def test_hip_gives_clusters_to_b0_alone(stand_in, arch, revision, cluster):  # noqa: F811
    stand_in.become(arch, "AMD Instinct MI455X", 256)
    stand_in.arch = "gfx1250"
    stand_in.variable("revision", ctypes.c_int).value = revision
    built = kernel("gfx1250", **SMALL)
    call = in_clusters(built, 32, 32, 64)
    Resident(Program(open_gpu(), built.code_object), call.launches()).run()
    assert [each.cluster for each in stand_in.launches] == [(cluster, 1, 1)]
    assert mismatches(call) == []


CALLER = """
#include <hip/hip_runtime_api.h>
#include "g.h"
int multiply(uint32_t m, uint32_t n, uint32_t k) {
  g_modules modules = {0};
  g_plan plan;
  g_operands operands = g_defaults();
  if (g_load(&modules) || g_plan_size(m, n, k, 1, &plan)) return -1;
  if (g_launch(&modules, &plan, &operands, NULL, NULL, NULL)) return -2;
  g_unload(&modules);
  return (int)plan.cluster;
}
"""


@on_hip_7
def test_the_header_launches_as_python_does(stand_in, tmp_path, monkeypatch):  # noqa: F811
    stand_in.become("gfx1250", "AMD Instinct MI455X", 256)
    monkeypatch.setattr(stand_in, "_emulate", lambda *_: None)
    built = kernel("gfx1250", **SMALL)
    api.header(built, output=tmp_path / "g.h")
    flags = "-shared", "-fPIC", "-isystem", header_flags("triton")[1][2:], stand_in.path
    shared = compile_source(tmp_path, "c", CALLER, "-D__HIP_PLATFORM_AMD__", *flags)
    multiply = ctypes.CDLL(str(shared)).multiply
    sizes = [(512, 512, 64), (512, 512, 4096), (500, 90, 65536), (48, 512, 65536), (0, 64, 1 << 30)]
    for size, revision in product(sizes, (0, 1)):
        stand_in.variable("revision", ctypes.c_int).value = revision
        launch = blank_launches(built.record, Size(*size))[0]
        wanted = launch.cluster or (1, 1, 1)
        assert multiply(*size) == wanted[0]
        launched = stand_in.launches.pop()
        assert (launched.grid, launched.cluster) == (launch.grid, wanted if revision else (1, 1, 1))
