"""Refusals, and what the planner picks."""

import os
import re
import subprocess
import sys

import pytest

from gemmsmith import api
from gemmsmith.artifacts.build import build
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.candidates import candidates
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import Size
from tests.support.gemms import kernel


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"arch": "gfx943"}, "Did you mean gfx942"),
        ({"type": "bfloat16"}, "Did you mean bf16"),
        ({"layout": "TX"}, "Choose from: NN, NT, TN, TT"),
        ({"size": "64x64"}, "not of the form MxNxK"),
        ({"size": (2**31, 1, 1)}, "must be below 2,147,483,648"),
        ({"tile": "0x16"}, "smallest is 16x16"),
        ({"type": "f16", "out_type": "i32"}, "needs i8 inputs"),
        ({"type": "f64", "out_type": "f16"}, "Use --out-type f64"),
        ({"type": "f64", "activation": "gelu"}, "computed in f32"),
        ({"type": "f32", "sparse": True}, "--sparse needs"),
        ({"block_scales": True}, "--block-scales needs"),
        ({"split_k": 2, "stream_k": True}, "Keep one"),
        ({"einsum": "ab,bc->ad"}, "index c must be in two or three"),
        ({"einsum": "ab,bc->ac", "layout": "NN"}, "Leave out --layout"),
        ({"settings": {"lds_bufers": 2}}, "Did you mean lds_buffers"),
        ({"settings": {"mac": "dot2"}}, "no such instruction for bf16. Use mac=matrix"),
        ({"settings": {"feed_a": "tensor"}}, "Use feed_a=staged"),
        ({"layout": "NN", "settings": {"feed_a": "direct"}}, "not contiguous along K"),
        ({"settings": {"wave": 32}}, "Use wave=64"),
        ({"settings": {"unroll": 2}}, "does not apply to mac=matrix"),
        ({"settings": {"reduction": "atomic"}}, "applies only with --split-k"),
        ({"settings": {"rounding": "stochastic"}}, "is for 8-bit output"),
        ({"settings": {"feed": "direct", "lds_buffers": 2}}, "neither feed uses LDS"),
    ],
)
def test_a_refusal_names_the_way_out(request_, message):
    with pytest.raises(GemmsmithError, match=re.escape(message)):
        api.gemm(**{"arch": "gfx942", **request_})


@pytest.mark.parametrize(
    ("arch", "tile", "reason"),
    [
        ("gfx942", "256x256x128", "needs 131,072 bytes of LDS and the limit is 65,536"),
        ("gfx942", "100x100", "multiple of 16"),
        ("gfx942", "64x64x48", "power of two"),
        ("gfx942", "512x512", "registers a lane"),
        ("gfx1250", "1024x1024", "at most 512"),
    ],
)
def test_a_tile_that_does_not_fit_is_answered_with_one_that_does(arch, tile, reason):
    with pytest.raises(GemmsmithError, match=reason) as refusal:
        api.gemm(arch, tile=tile)
    nearest = re.search(r"The nearest that works is --tile (\w+)\.", str(refusal.value))[1]
    assert nearest in api.gemm(arch, tile=nearest, check=False).kernel.record.name


def test_a_tile_that_only_its_epilogue_overflows_says_so():
    vectors = {"scale_a": "vector", "alpha_vector": "m", "bias": "m", "waves": "1x1"}
    request = Request("gfx1201", tile="192x16x16", settings=(("split_k", "1"),)).with_settings(
        vectors
    )
    with pytest.raises(GemmsmithError, match="lane holds 96 rows of alpha_vector, scale_a, bias"):
        generate(request.planner(Size(256, 16, 16)), advise=False)


def test_the_tile_follows_the_size_and_the_device():
    def tile(arch, *size):
        return kernel(arch, tile=None, size=size).record.tile[:2]

    rows, columns = tile("gfx942", 4096, 4096, 4096)
    assert 290 < -(-4096 // rows) * -(-4096 // columns) <= 304, "a tile for each compute unit"
    assert tile("gfx1250", 4096, 4096, 4096) == (256, 256)
    assert tile("gfx942", 8192, 4, 4096)[1] <= 32
    assert max(tile("gfx942", 64, 64, 64)) <= 32


@pytest.mark.sweep
def test_the_same_request_gives_the_same_bytes_under_any_hash_seed():
    program = (
        "import hashlib; from gemmsmith import api;"
        "k = api.gemm('gfx1250', tile='32x32', bias=True, stream_k=True, check=False).kernel;"
        "print(hashlib.md5(k.code_object + (k.assembly + k.record.to_json()).encode()).hexdigest())"
    )
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(digests) == 1


@pytest.mark.parametrize("size", [(8192, 8192, 8192), (1280, 16, 8192), (3000, 700, 512)])
@pytest.mark.parametrize("device", ["mi300x", "mi355x"])
def test_the_first_candidate_is_the_default_whatever_size_it_is_built_for(device, size):
    first = next(candidates(Request(device), Size(*size, 1)))
    pinned = build(*generate(first.planner(Size(1, 1, 1, 1))))
    assert pinned.code_object == api.gemm(device, size=size, check=False).kernel.code_object
