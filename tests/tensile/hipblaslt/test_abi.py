"""Kernels with TensileLite's ABI, launched as its host would."""

import json
import re
from functools import cache

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith import api, emu
from gemmsmith.artifacts.host import HostRecord
from gemmsmith.artifacts.record import parse_record
from gemmsmith.errors import GemmsmithError
from gemmsmith.spec.problem import Size
from tests.tensile.hipblaslt.host import BF16, BIAS_CODES, Tn, buffer, f32, poison, run, u32, whole

STAGGERED, MAPPED = 0x0108_0001, 0x4C08_0008
"""Header words with one part of K, and a stagger and a mapping that the kernel may ignore."""


@cache
def kernel(arch="gfx942", abi="tensile", type="bf16", tile="32x16x32", **settings):
    return api.gemm(arch, type, tile=tile, abi=abi, settings=settings, check=False).kernel


def fused():
    scales = dict.fromkeys(("scale_a", "scale_b", "scale_c", "scale_d"), "scalar")
    return kernel(bias="m", alpha_vector="m", activation="leaky_relu", aux="bf16", **scales)


def config_of(made):
    """As TensileLite's CustomKernels.py reads it."""
    between = re.search(r"^---$(.*?)^\.\.\.$", made.assembly, re.MULTILINE | re.DOTALL)[1]
    return yaml.safe_load(between)["custom.config"]


@pytest.mark.parametrize(
    ("arch", "abi", "header", "grid"),
    [
        ("gfx942", "tensile", (1, STAGGERED, MAPPED, 18), (18, 1, 1)),
        ("gfx90a", "tensile-v1", (1, STAGGERED, 8, 18), (18, 1, 1)),
        ("gfx942", "tensile-v0", (1, 0x0801), (3, 3, 2)),
        ("gfx1201", "tensile", (1, STAGGERED, MAPPED, 18), (3, 3, 2)),
        ("gfx1201", "tensile", (1, STAGGERED, MAPPED, 18), (18, 1, 1)),
    ],
)
def test_the_documented_layout_and_grid(arch, abi, header, grid):
    problem = Tn(70, 35, 41, batch=2)
    run(kernel(arch, abi), grid, [*u32(*header), *problem.fields()])
    assert (problem.read() == (problem.product + problem.addend).astype(BF16)).all()


@pytest.mark.parametrize(
    ("bias_type", "selector", "activation"),
    [
        (np.float32, 2, lambda x: np.where(x > 0.5, np.minimum(x, 20), 0)),
        (np.float16, 4, lambda x: np.where(x > 0, x, 0.5 * x)),
        (BF16, 7, lambda x: 20 * np.tanh(0.5 * x)),
    ],
)
@pytest.mark.sweep
def test_every_epilogue_argument(bias_type, selector, activation):
    problem = Tn(37, 18, 20, batch=2)
    bias, factors = whole(4, (2, 1, 40), bias_type), whole(5, 37, np.float32)
    e = poison(2 * 2 * 18 * 40)
    epilogue = [
        *(buffer(np.float32([scale])) for scale in (2, -1, 4, 0.25)),
        *(buffer(factors), buffer(bias), *u32(BIAS_CODES[bias_type], 40)),
        *(e, *u32(40, 18 * 40), *f32(0.5, 20), *u32(selector)),
    ]
    run(fused(), (8, 1, 1), [*u32(1, 1, 0, 8), *problem.fields(), *epilogue])
    before = -2 * problem.product * factors + 4 * problem.addend + bias[..., :37].astype(float)
    assert (problem.read(e) == before.astype(BF16)).all()
    assert problem.read().astype(float) == pytest.approx(0.25 * activation(before), rel=2**-8)


def test_null_pointers_mean_none():
    problem = Tn(37, 18, 20)
    epilogue = [*[None] * 6, *u32(7, 0), None, *u32(0, 0), *f32(0, 0), *u32(0)]
    run(fused(), (4, 1, 1), [*u32(1, 1, 0, 4), *problem.fields(), *epilogue])
    assert (problem.read() == (problem.product + problem.addend).astype(BF16)).all()


def test_amax_needs_no_clearing_and_leaves_the_counters_zero():
    counters = emu.Buffer(64)
    for k in (90, 3):
        problem, amax = Tn(70, 20, k), poison(4)
        fields = [*u32(1, 1, 0, 6), *problem.fields(), amax, poison(24), counters]
        run(kernel(amax=True), (6, 1, 1), fields)
        greatest = np.abs(problem.product + problem.addend).max()
        assert amax.read(0, 4).view(np.float32) == greatest
        assert not counters.read(0, 64).any()


@pytest.mark.parametrize(
    ("workgroups", "has_workspace", "is_split"),
    [(13, True, True), (3, True, True), (2, True, False), (13, False, False)],
)
def test_split_k_keeps_within_the_hosts_stream_k_workspace(workgroups, has_workspace, is_split):
    problem, counters = Tn(40, 20, 200), emu.Buffer(4096)
    workspace = poison(workgroups * 32 * 16 * 4)
    stream_words = u32(*[0] * 9, workgroups, 0, 0)
    fields = problem.fields([workspace if has_workspace else None, counters])
    header = u32(1, 0, 0, workgroups)
    run(kernel(split_k=4), (workgroups, 1, 1), [*header, *fields, *stream_words])
    assert (problem.read() == (problem.product + problem.addend).astype(BF16)).all()
    assert (workspace.read(0, workspace.size) != 0xFF).any() == is_split
    assert not counters.read(0, 4096).any()


@given(st.integers(1, 2**25), st.integers(0, 2**32 - 1))
def test_the_hosts_magic_numbers_divide(iterations, number):
    host = HostRecord(version=2, words={}, flat_grid=True, stream_k=1)
    words = host.launch(Size(1, 1, iterations), (16, 16, 1), 64).words
    carry, shift = divmod(words["iterations_shift"], 1 << 31)
    multiplier = words["iterations_magic"] + (carry << 32)
    for each in (number, 2**32 - 1 - 2**32 % iterations):
        assert each * multiplier >> 32 + shift == each // iterations


@pytest.mark.parametrize("settings", [{}, {"waves": "8x1"}, {"mac": "fma"}, {"k_waves": 2}])
def test_the_config_gives_the_tile_and_the_workgroup(settings):
    made = kernel(tile="128x32x32", **settings)
    config = config_of(made)
    m, n, _, _, _, each_m, each_n, waves_m, waves_n = config["MatrixInstruction"]
    assert (m * each_m * waves_m, n * each_n * waves_n) == (128, 32)
    assert waves_m <= 4 and waves_m * waves_n * 64 * config["WorkGroup"][2] == made.record.threads
    assert np.prod(config["WorkGroup"]) == made.record.threads


def test_the_config_says_what_the_kernel_ignores():
    assert config_of(kernel())["InternalSupportParams"] == {
        "KernArgsVersion": 2,
        **dict.fromkeys(("SupportUserGSU", "SupportCustomWGM", "SupportCustomStaggerU"), False),
        "UseUniversalArgs": True,
    }
    problem = config_of(fused())["ProblemType"]
    assert (problem["UseBias"], problem["ActivationType"], problem["UseE"]) == (1, "all", True)
    assert config_of(kernel(split_k=4))["StreamK"] == 3


def test_k_is_not_shared_unasked():
    made = api.gemm("gfx942", size="64x16x65536", abi="tensile", check=False).kernel
    assert config_of(made)["StreamK"] == 0 and not made.record.takes("partials")


@pytest.mark.sweep
def test_the_folder_works_like_any_other(tmp_path, command):
    line = "gemm --arch gfx942 --tile 32x16 --bias --activation relu --abi Tensile -o ."
    assert command(line)[0] == 0
    a, b, bias = whole(1, (2, 37, 9), float), whole(2, (9, 20), float), whole(3, 37, float)
    result = api.matmul(tmp_path, a, b, bias=bias, inputs={"bias_type": "f16"})
    assert result.findings == [] and (result.d == np.maximum(a @ b + bias[:, None], 0)).all()
    assert (api.matmul(tmp_path, a, b, inputs={"activation": "none"}).d == a @ b).all()
    checked = api.check(tmp_path)
    assert checked.findings == []
    for seen in ("bias null", "bias_type f32", "bias_type f16", "activation gelu"):
        assert any(seen in case for case in checked.checked)
    assert api.profile(tmp_path, size="512x512x512").tflops > 0


@pytest.mark.sweep
def test_an_activations_parameters_keep_their_names_and_defaults():
    a, b = -np.ones((2, 100)), np.ones((100, 2))
    assert (api.matmul(fused(), a, b).d == -1).all()
    assert (api.matmul(fused(), a, b, inputs={"slope": 0.25}).d == -25).all()
    assert (api.matmul(fused(), -a, b, inputs={"activation": "clipped_relu"}).d == 6).all()


def test_what_the_arguments_cannot_say_is_refused():
    a, b = np.ones((2, 3, 4)), np.ones((4, 5))
    with pytest.raises(GemmsmithError, match="one alpha_vector serves every batch"):
        api.matmul(fused(), a, b, inputs={"alpha_vector": np.ones((2, 3))})
    with pytest.raises(GemmsmithError, match="stride_a is 6,442,450,941 elements"):
        api.matmul(kernel(), a, b, lda=2**31 - 1)
    with pytest.raises(GemmsmithError, match="unknown bias_type 'f64'"):
        api.matmul(fused(), a, b, inputs={"bias_type": "f64"})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"abi": "tensil"}, "Did you mean tensile"),
        ({"abi": "tensile-v3"}, "unknown ABI"),
        ({"type": "fp8", "block_scales": True}, "passes no block scales but MX"),
        ({"type": "mxfp4", "layout": "NN"}, "Use --layout TN"),
        ({"type": "mxfp4", "abi": "tensile-7.0"}, "7.0 passes its own kernels no MX scales"),
        ({"type": "fp8ocp"}, "no fp8ocp on gfx942"),
        ({"type": "f32", "out_type": "f16"}, "no problem type for f32 x f32 -> f16"),
        ({"einsum": "ik,kj->ij"}, "GEMMs only"),
        ({"stream_k": True, "settings": {"workgroups": 9}}, "counts the workgroups"),
        ({"split_k": 2, "bias": True, "abi": "tensile-7.0"}, "differ in where they put"),
        ({"split_k": 2, "settings": {"reduction": "atomic"}}, "second kernel"),
        ({"split_k": 2, "settings": {"amax": True}}, "one set of counters"),
        ({"activation": "clamp", "abi": "tensile-6.4"}, "no number for clamp"),
        ({"epilogue": lambda x: x + 1}, "no arguments for --epilogue"),
        ({"split_k": 2, "settings": {"bias_gradient": "a"}}, "does not clear"),
        ({"bias": True, "settings": {"bias_gradient": "a"}}, "one pointer"),
        ({"settings": {"batching": "grouped"}}, "a stride apart"),
        ({"settings": {"feed_b": "shuffled"}}, "does not shuffle"),
        ({"settings": {"scale_a": "scalar", "scale_b": "vector"}}, "both scalars or both"),
    ],
)
def test_what_the_host_cannot_launch_is_refused(options, reason):
    with pytest.raises(GemmsmithError, match=reason):
        api.gemm("gfx942", **{"abi": "tensile"} | options)


def test_a_record_from_before_there_were_abis_still_opens():
    made = kernel(abi="gemmsmith", activation="runtime")
    older = json.loads(made.record.to_json())
    del older["tensile"]
    for part, keys in (("tensors", ("optional", "types")), ("stages", ("choices",))):
        older["epilogue"][part] = [
            {key: value for key, value in each.items() if key not in keys}
            for each in older["epilogue"][part]
        ]
    assert parse_record(json.dumps(older), "kernel.json") == made.record
    assert parse_record(fused().record.to_json(), "kernel.json") == fused().record


def test_a_list_of_activations_is_a_choice_at_run_time():
    made = kernel(abi="gemmsmith", type="i8", activation="relu,thresholded_relu")
    a, b = np.array([[-3], [2], [9]]), np.ones((1, 1))
    assert api.matmul(made, a, b).d.ravel().tolist() == [0, 2, 9]
    chosen = {"activation": "thresholded_relu", "threshold": 2}
    assert api.matmul(made, a, b, inputs=chosen).d.ravel().tolist() == [0, 0, 6]
    with pytest.raises(GemmsmithError, match="unknown activation 'abs'"):
        api.matmul(made, a, b, inputs={"activation": "abs"})


def test_scales_that_are_not_given_are_one_in_our_own_abi_too():
    made = kernel(abi="gemmsmith", scale_a="vector", scale_d="scalar", batching="grouped")
    result = api.matmul(made, np.ones((3, 4)), np.ones((4, 5)))
    assert result.findings == [] and (result.d == 4).all()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("arch", "type", "settings"),
    [
        ("gfx908", "f32", {"split_k": 3, "bias": "m"}),
        ("gfx90a", "f64", {"activation": "relu", "bias": "m", "amax": True, "scale_a": "scalar"}),
        ("gfx942", "fp8", {"scale_a": "vector", "scale_b": "vector", "split_k": 2}),
        ("gfx950", "bf16", {"activation": "runtime", "bias": "n", "alpha_vector": "n"}),
        ("gfx1030", "f16", {"activation": "dgelu"}),
        ("gfx1100", "f16", {"split_k": 8, "activation": "gelu", "aux": "f16"}),
        ("gfx1201", "fp8", {"scale_b": "vector", "scale_d": "scalar", "amax": True}),
        ("gfx1250", "i8", {"activation": "runtime", "alpha_vector": "m", "amax": True}),
    ],
)
def test_every_target(arch, type, settings):
    assert api.check(kernel(arch, type=type, tile="32x64x64", **settings)).findings == []
