"""A whole MoE layer: `gemmsmith.moe`, and the folder that the command writes."""

import json
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gemmsmith
from gemmsmith import api, experts, weights
from gemmsmith.artifacts.moe.layer import build_layer, first_that_fits
from gemmsmith.devices import find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.layers import moe_kernels
from gemmsmith.hip.layers.packing import pack_experts, read_spec
from gemmsmith.routing.sequence import quantiser_of
from gemmsmith.spec.formats import BF16, FP8
from gemmsmith.verify.moe.cases import check_layer
from gemmsmith.weights.value import Activations
from tests.support.checkpoints import error_of
from tests.support.experts import GATINGS, TYPES, layer, random_weights
from tests.support.gemms import normal

E, H, I, T = 3, 72, 40, 19  # noqa: E741
X = normal(T, H).astype(bfloat16)
GATE_UP, DOWN = (normal(E, 2 * I, H) / 4).astype(bfloat16), (normal(E, H, I) / 8).astype(bfloat16)
FACTORS = np.abs(normal(T, 2)) + 0.1
IDS = np.int32([[0, 2], [2, 0], [0, 7]] * 7)[:T]
WRITE = "moe --arch mi300x --tokens 2 --hidden 64 --intermediate 32 --experts 9 --top-k 1 -o m"


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    monkeypatch.setattr(moe_kernels, "_admit", lambda layer: None)


def right(x, gate_up, down, factors, ids, activation="silu", biases=(0, 0)):
    total = np.zeros(x.shape)
    first, second = (
        np.zeros(w.shape[:2]) + b for w, b in zip((gate_up, down), biases, strict=True)
    )
    for (token, rank), expert in np.ndenumerate(ids):
        if 0 <= expert < len(down):
            sums = gate_up[expert].astype(np.float64) @ x[token].astype(np.float64) + first[expert]
            result = down[expert].astype(np.float64) @ GATINGS[activation](*np.split(sums, 2))
            total[token] += factors[token, rank] * (result + second[expert])
    return total


@pytest.mark.parametrize(
    "ids", [IDS, np.ones_like(IDS, np.int64)], ids=["an idle expert", "all on one"]
)
def test_arrays(ids):
    found = gemmsmith.moe(X, GATE_UP, DOWN, FACTORS, ids)
    assert error_of(found, right(X, GATE_UP, DOWN, FACTORS, ids)) < 0.01


def test_an_expert_map_strided_tokens_and_out():
    table, ids = np.int32([-1, 2, -1, 0, 1]), (IDS + 1) % 5
    x = np.repeat(X, 2, axis=0)[::2]
    assert gemmsmith.moe(x, GATE_UP, DOWN, FACTORS, ids, expert_map=table, out=x) is x
    assert error_of(x, right(X, GATE_UP, DOWN, FACTORS, table[ids])) < 0.01
    assert not gemmsmith.moe(X, GATE_UP, DOWN, FACTORS, IDS - 9).astype(np.float32).any()
    assert gemmsmith.moe(X[:0], GATE_UP, DOWN, FACTORS[:0], IDS[:0]).shape == (0, H)


def test_an_id_past_32_bits_is_no_expert():
    ids = IDS + np.int64([0, 1 << 32])
    found = gemmsmith.moe(X, GATE_UP, DOWN, FACTORS, ids)
    assert error_of(found, right(X, GATE_UP, DOWN, FACTORS, ids)) < 0.01


@pytest.mark.sweep
def test_scales_are_powers_of_two_where_the_checkpoint_asks():
    random, asked = np.random.default_rng(0), Activations(FP8, 128, powers_of_two=True)
    stacks = [random_weights(random, "fp8 by block", 2, parts, 128, 128) for parts in (2, 1)]
    loaded = [weights.Weights(each, activations=asked) for each in stacks]
    moe = read_spec(pack_experts(*loaded, BF16, find_device("mi355x")).spec).layer.moe
    plan = experts.plan(moe, "mi355x", 2)
    assert quantiser_of(plan).powers_of_two
    rounded, plain = (
        build_layer(replace(plan, moe=x), 2) for x in (moe, replace(moe, powers_of_two=False))
    )
    assert check_layer(rounded).findings == []
    for name in ("moe_route", "moe_requantise" if plan.requantises else "moe_gate_up"):
        assert rounded.codes[name].code_object != plain.codes[name].code_object


@pytest.mark.parametrize("rounded", [(True, False), (False, True)])
def test_stacks_that_disagree_on_rounding_scales_are_given_16_bit_activations(rounded):
    random = np.random.default_rng(0)
    stacks = [random_weights(random, "fp8 by block", 2, parts, 128, 128) for parts in (2, 1)]
    asked = [Activations(FP8, 128, powers_of_two=each) for each in rounded]
    loaded = [weights.Weights(x, activations=own) for x, own in zip(stacks, asked, strict=True)]
    moe = read_spec(pack_experts(*loaded, BF16, find_device("mi355x")).spec).layer.moe
    assert (moe.activations.format, moe.powers_of_two) == (BF16, False)


def test_loaded_mxfp4_with_biases_and_gpt_osss_activation():
    random, x = np.random.default_rng(0), 4 * normal(T, 96).astype(bfloat16)
    stacks = [random_weights(random, "mxfp4 alone", E, *n) for n in ((2, 32, 96), (1, 96, 32))]
    biases = [normal(*each.shape[:2]).astype(bfloat16) for each in stacks]
    found = gemmsmith.moe(x, *map(weights.Weights, stacks, biases), FACTORS, IDS, "swiglu_oai")
    plain = [each.dequantise() for each in stacks]
    assert error_of(found, right(x, *plain, FACTORS, IDS, "swiglu_oai", biases)) < 0.01


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"x": X.astype(np.float32)}, "x is float32"),
        ({"down": DOWN[:, :9]}, "gate_up has shape"),
        ({"topk_weights": FACTORS[:3]}, r"topk_weights has shape \(3, 2\)"),
        ({"topk_ids": IDS.astype(np.float32)}, "topk_ids is float32"),
        ({"activation": "relu"}, "relu"),
        ({"down_bias": DOWN[:, :, 0]}, "only one of the products"),
    ],
)
def test_refusals(changed, message):
    given = {"x": X, "gate_up": GATE_UP, "down": DOWN, "topk_weights": FACTORS, "topk_ids": IDS}
    with pytest.raises(GemmsmithError, match=message):
        gemmsmith.moe(**given | changed)


def test_the_folder_is_written_checked_timed_and_kept_from_harm(command, tmp_path):
    status, out, _ = command(WRITE)
    assert status == 0 and "gives NumPy's result" in out
    timed = json.loads(command("profile m --json")[1])
    assert timed["time_us"] == pytest.approx(sum(each["time_us"] for each in timed["kernels"]))
    assert (len(timed["kernels"]), timed["routing_us"]) == (3, 0)
    assert "gfx942" in command("profile m --device mi300x --arch gfx950")[2]
    assert "no --size" in command("profile m --size 1x1x1")[2]
    source = tmp_path / "m" / "moe_down.s"
    source.write_text(source.read_text().replace("\nmoe_down:\n", "\nmoe_down:\n    s_endpgm\n"))
    status, out, _ = command("check m")
    assert status == 1 and "differ from NumPy's" in out
    assert "moe_down.s: it was edited" in command(WRITE)[2]


def _cases():
    """Each type on a device of each kind in turn, for few tokens or for many."""
    devices = "mi300x", "mi355x", "rx7900xtx", "gfx1250", "rx9070xt", "mi210", "gfx1030"
    yield from zip(cycle(devices), TYPES, cycle((2, 1000)))
    yield from [("mi355x", "mxfp4 with fp8", 1000), ("mi300x", "fp8 by block", 2)]


@pytest.mark.sweep
@pytest.mark.parametrize(("device", "type", "tokens"), list(_cases()))
def test_the_planners_layer_passes_its_check(device, type, tokens):
    moe = layer(device, type, 256, 256, 9, 1, biases=tokens == 2)
    plans = experts.candidates(moe, device, tokens)
    built = first_that_fits(plans, lambda plan: build_layer(plan, tokens))
    assert check_layer(built).findings == []


def test_workgroups_that_stream_weights_leave_each_other_their_cache_lines():
    sizes = {"tokens": 4, "hidden": 7168, "intermediate": 256, "experts": 256, "top_k": 8}
    layer = api.moe("mi308x", type="fp8", block_scales=True, check=False, **sizes).layer
    (product,) = (x for x in api.profile_moe(layer).kernels if "gate_up" in x.kernel)
    demand = product.sampled.workload.demand
    assert demand.near.sum() < 1.1 * demand.fresh.sum()
