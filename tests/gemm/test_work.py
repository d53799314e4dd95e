"""Sharing K, batches, groups and contractions."""

import numpy as np
import pytest

from benchmarks.decode import traffic
from gemmsmith import api
from gemmsmith.devices import find_device
from gemmsmith.emu import Buffer, Limits
from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.call import Call
from gemmsmith.launch.operands import Operands
from gemmsmith.spec.problem import Size
from tests.support.gemms import code_of, kernel, matmul, normal, partly_in_sweep, whole

A, B, C = whole(45, 333), whole(333, 70), whole(45, 70)


def shared(arch="gfx942", **options):
    return kernel(arch, "f16", tile="32x32x32", out_type="f32", **options)


@pytest.mark.parametrize("reduction", ["fused", "workspace", "atomic"])
@pytest.mark.parametrize("arch", partly_in_sweep(["gfx942", "gfx1030", "gfx1250"], "gfx942"))
def test_split_k_runs_the_epilogue_once(arch, reduction):
    built = shared(arch, split_k=3, reduction=reduction, activation="relu")
    assert len(built.record.kernels) == (1 if reduction == "fused" else 2)
    result = matmul(built, A, B, c=C, alpha=2, seed=1)
    assert np.array_equal(result.d, np.maximum(2 * A @ B + C, 0))


@pytest.mark.parametrize(
    "options",
    [{"split_k": 5}, {"split_k": 5, "reduction": "workspace"}, {"stream_k": True, "workgroups": 7}],
)
@pytest.mark.sweep
def test_the_bits_do_not_depend_on_the_order_of_workgroups(options):
    a, b = normal(33, 400), normal(400, 30)
    first, *others = (matmul(shared(**options), a, b, seed=seed).d for seed in (None, 1, 2))
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(first, matmul(shared(), a, b).d), "the order of the sums does show"


def test_more_splits_than_iterations():
    a, b = whole(20, 40), whole(40, 20)
    assert np.array_equal(matmul(shared(split_k=7), a, b).d, a @ b)


@pytest.mark.parametrize("form", ["two_tile", "one_tile", "all"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
@pytest.mark.sweep
def test_stream_k_with_one_workgroup_resident(arch, form):
    a, b = whole(97, 100), whole(100, 70)
    built = shared(arch, stream_k=True, stream=form, workgroups=5)
    assert np.array_equal(matmul(built, a, b, limits=Limits(resident=1)).d, a @ b)


@pytest.mark.parametrize(
    "options", [{"stream_k": True, "workgroups": 5}, {"split_k": 2, "reduction": "atomic"}]
)
@pytest.mark.sweep
def test_a_workspace_serves_call_after_call(options):
    built = shared(**options)
    workspace = {name: Buffer(1 << 20, name) for name in ("partials", "flags")}
    for a, b in ((A, B), (A[:, :70], B[:70, :33]), (A, B)):
        assert np.array_equal(matmul(built, a, b, workspace=workspace).d, a @ b)


@pytest.mark.parametrize("workspace", [1000, {"partials": Buffer(1000), "flags": Buffer(1000)}])
def test_a_small_workspace_is_refused_before_the_launch(workspace):
    with pytest.raises(GemmsmithError, match=r"1,000 bytes, and 45x70x333 needs"):
        api.matmul(shared(split_k=3), A, B, workspace=workspace)


@pytest.mark.parametrize(
    ("arch", "options"),
    [
        ("gfx942", {"k_waves": 4}),
        ("gfx1250", {"k_waves": 2, "split_k": 2}),
        ("gfx1030", {"k_lanes": 4}),
        ("gfx942", {"mac": "dot2", "k_lanes": 2, "k_waves": 2, "amax": True}),
    ],
)
@pytest.mark.sweep
def test_k_within_a_workgroup(arch, options):
    built = kernel(arch, "f16", tile="16x32", out_type="f32", **options)
    assert np.array_equal(matmul(built, A, B, c=C, seed=2).d, A @ B + C)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_batches_by_pointers(arch):
    a, b, c = whole(3, 40, 50), whole(3, 50, 20), whole(40, 20)
    assert np.array_equal(matmul(shared(arch, batching="pointers"), a, b, c=c).d, a @ b + c)


@pytest.mark.parametrize(
    ("arch", "kind", "options"),
    [
        ("gfx942", "f16", {}),
        ("gfx950", "mxfp8", {}),
        ("gfx1250", "bf16", {"stream_k": True, "workgroups": 3}),
    ],
)
def test_groups_of_columns_each_have_their_own_a(arch, kind, options):
    sizes = [33, 0, 1, 64, 0]
    a, b, bias = whole(5, 40, 64), whole(64, 98), whole(5, 40)
    built = kernel(arch, kind, out_type="f32", batching="grouped", bias="m", **options)
    experts = np.repeat(np.arange(5), sizes)
    expected = np.einsum("nmk,kn->mn", a[experts], b) + bias[experts].T
    assert np.array_equal(matmul(built, a, b, bias=bias, inputs={"group_sizes": sizes}).d, expected)


def test_a_workgroup_with_no_tile_copies_nothing_to_lds():
    options = {"batching": "grouped", "feed_a": "lds", "feed_b": "lds", "split_k": 2}
    built = kernel("gfx950", "f16", "NN", "64x64x32", out_type="f32", **options)
    a, b = whole(2, 1, 1), whole(1, 1)
    assert np.array_equal(matmul(built, a, b, inputs={"group_sizes": [0, 1]}).d, a[1] @ b)


def test_group_sizes_are_read_on_the_device():
    built, a, b = shared(batching="grouped"), whole(2, 20, 32), whole(32, 50)
    call = Call(built.record, Operands(a, b, inputs={"group_sizes": [50, 0]}))
    call.buffers["group_sizes"].write(0, np.array([7, 40], np.uint32))
    assert call.run(code_of(built.code_object)) == ([], True)
    d = call.result()
    assert np.array_equal(d[:, :47], np.hstack([a[0] @ b[:, :7], a[1] @ b[:, 7:47]]))
    assert np.isnan(d[:, 47:]).all(), "columns that no group has are left alone"


EXTENTS = dict(zip("abcdijklxy", (5, 7, 3, 9, 11, 4, 13, 3, 2, 3), strict=True))


@pytest.mark.parametrize(
    ("arch", "einsum"),
    [
        ("gfx942", "abk,kc->abc"),
        ("gfx942", "xakbly,lcykdx->dxbcya"),
        ("gfx1250", "kila,ljk->jai"),
        ("gfx1100", "xik,xk->ix"),
        ("gfx950", "a,c->ca"),
        ("gfx1030", "kl,lk->"),
    ],
)
def test_contractions(arch, einsum):
    left, right, out = ([EXTENTS[i] for i in each] for each in einsum.replace("->", ",").split(","))
    a, b, c = whole(*left), whole(*right, seed=1), whole(*out)
    built = kernel(arch, "f16", out_type="f32", einsum=einsum)
    assert np.array_equal(matmul(built, a, b, c=c).d, np.einsum(einsum, a, b) + c)


def test_a_contractions_extents_must_agree():
    with pytest.raises(GemmsmithError, match="index k is 4 long in A and 5 in B"):
        api.matmul(kernel(einsum="abk,kc->abc"), np.ones((2, 3, 4)), np.ones((5, 6)))


@pytest.mark.parametrize(("arch", "m"), [("gfx942", 640), ("gfx1250", 2560)])
def test_decoding_reads_each_weight_once_and_fills_the_device(arch, m):
    size = Size(m, 4, 2880)
    measured = traffic(arch, "bf16", size)
    assert measured.weights == pytest.approx(1, abs=0.1)
    assert measured.workgroups > find_device(arch).constants.compute_units // 2


def test_the_planner_shares_k_only_where_tiles_are_too_few():
    def work(*size):
        return kernel(tile=None, size=size).record.work.kind

    assert [work(8192, 8192, 520), work(256, 256, 32768), work(64, 64, 64)] == [
        "tiles",
        "split",
        "tiles",
    ]


def test_lanes_that_share_k_remap_sums_from_the_workspace():
    built = kernel("gfx908", "f16", out_type="f32", mac="dot2", k_lanes=2, split_k=3, stores="lds")
    assert np.array_equal(matmul(built, A, B).d, A @ B)


@pytest.mark.parametrize(
    ("arch", "kind"), [("gfx908", "f16"), ("gfx950", "i8"), ("gfx1201", "f16")]
)
def test_a_small_tiles_parts_are_gathered_at_once_however_many_there_are(arch, kind):
    options = {"stream_k": True, "stream": "all", "workgroups": 5, "waves": "2x1"}
    built = kernel(arch, kind, tile="32x48x64", out_type="f32", **options)
    assert "Add up the tile's parts" in built.assembly
    a, b = whole(30, 330), whole(330, 45)
    assert np.array_equal(matmul(built, a, b).d, a @ b)


def owned(arch, kind="f16", **options):
    options = {"tile": "128x64x64", "waves": "2x2", "split_k": 3, "out_type": "f32"} | options
    built = kernel(arch, kind, **options)
    assert "The owner awaits the others" in built.assembly
    return built


@pytest.mark.parametrize(
    "arch", partly_in_sweep(["gfx950", "gfx908", "gfx1201", "gfx1250"], "gfx950")
)
def test_the_bits_do_not_depend_on_whether_an_owner_waits_long_enough(arch):
    a, b = normal(130, 300).astype(np.float16), normal(300, 40).astype(np.float16)
    built, workspace = owned(arch), {name: Buffer(1 << 20, name) for name in ("partials", "flags")}
    first, *others = (
        matmul(built, a, b, workspace=workspace, **run).d
        for run in ({}, {"limits": Limits(resident=1)}, {"seed": 1})
    )
    assert np.allclose(first, a.astype(float) @ b.astype(float), atol=1e-3)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("arch", "kind", "options"),
    [
        ("gfx942", "i8", {"split_k": 11, "waves": "2x1"}),
        ("gfx942", "f16", {"tile": "256x256x32", "split_k": 2}),
        ("gfx90a", "f64", {"tile": "64x64x16", "out_type": "f64"}),
    ],
)
@pytest.mark.sweep
def test_owners_add_up_any_number_of_parts_and_c(arch, kind, options):
    result = matmul(owned(arch, kind, **options), A, B, c=C, alpha=2)
    assert np.array_equal(result.d, 2 * A @ B + C)
