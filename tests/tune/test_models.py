"""What `tune` derives from a model."""

import json
import logging

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gemmsmith
from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.request import Request
from gemmsmith.tune.reading import Serving, read_demands
from tests.support.checkpoints import error_of, gguf_blocks, save_gguf
from tests.support.gemms import normal

LLAMA_70B = {
    "model_type": "llama",
    **{"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80},
    **{"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256},
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    **{"hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61},
    **{"num_attention_heads": 128, "vocab_size": 129280, "first_k_dense_replace": 3},
    **{"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64},
    **{"v_head_dim": 128, "moe_intermediate_size": 2048, "n_routed_experts": 256},
    **{"n_shared_experts": 1, "num_experts_per_tok": 8},
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


def derived(path, ranks, config=None):
    if config:
        (path / "config.json").write_text(json.dumps(config))
    found = read_demands(path, Request("mi300x"), Serving(ranks, [7]))
    gemms = {(x.size.m, x.size.k): (x.request.type, x.calls) for x in found.sizes}
    assert {each.size.n for each in found.sizes} == {7}
    return gemms, found.layers


def test_llama_is_joined_and_divided(tmp_path):
    awq = {"quantization_config": {"quant_method": "awq"}}
    layers = dict.fromkeys([(1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)], ("int4", 80))
    assert derived(tmp_path, 8, LLAMA_70B | awq) == (layers | {(16032, 8192): ("bf16", 1)}, {})
    assert (768, 8192) in derived(tmp_path / "config.json", 16)[0]  # Each has a head of k and v.


def test_deepseek_has_latent_attention_and_experts(tmp_path):
    gemms, layers = derived(tmp_path, 8, DEEPSEEK_V3)
    assert gemms.keys() == {
        *[(2112, 7168), (3072, 1536), (4096, 512), (7168, 2048)],
        *[(4608, 7168), (7168, 2304), (512, 7168), (7168, 256), (16160, 7168)],
    }
    assert gemms[512, 7168] == ("fp8fnuz", 58)
    [((moe, tokens), calls)] = layers.items()
    assert (moe.intermediate, moe.activations.scales.k, tokens, calls) == (256, 128, 7, 58)


def test_a_gguf_file_has_a_type_for_each_layer(tmp_path):
    names = [f"attn_{x}" for x in ("q", "k", "output")] + [f"ffn_{x}" for x in ("gate", "up")]
    kinds = dict.fromkeys(names, "Q4_K") | dict.fromkeys(["attn_v", "ffn_down"], "Q6_K")
    named = {f"blk.0.{name}": kind for name, kind in kinds.items()} | {"token_embd": "Q8_0"}
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": gguf_blocks(random, x, 8, 256)[0] for name, x in named.items()}
    sizes = {"embedding_length": 256, "feed_forward_length": 768, "attention__head_count": 4}
    path = save_gguf(tmp_path / "m.gguf", tensors, block_count=1, **sizes)
    gemms, _ = derived(path, 1)
    assert [gemms[m, k][0] for m, k in [(512, 256), (256, 768), (8, 256)]] == [
        "q4_k",
        "q6_k",
        "q8_0",
    ]


@pytest.mark.parametrize(
    ("changed", "ranks", "message"),
    [
        ({"model_type": "mamba"}, 1, "unknown architecture 'mamba'"),
        ({"hidden_size": "big"}, 1, "hidden_size in .* is 'big'"),
        ({}, 3, "q_proj has 64 heads, which 3 GPUs"),
    ],
)
def test_refusals(tmp_path, changed, ranks, message):
    with pytest.raises(GemmsmithError, match=message):
        derived(tmp_path, ranks, LLAMA_70B | changed)


def test_tensor_parallel_needs_a_model(command):
    assert "for a model's" in command("tune 8x8x8 --device mi300x --tensor-parallel 2 -o l")[2]


@pytest.mark.sweep
def test_a_tuned_library_serves_the_models_layers(tmp_path, caplog):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 64}
    config = sizes | {"num_attention_heads": 2, "num_local_experts": 4, "num_experts_per_tok": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "mixtral"}))
    library = tmp_path / "library"
    for tokens in (200, 2):
        api.tune(tmp_path, "mi300x", output=library, tokens=[tokens], candidates=1, workers=1)
    [folder] = (library / "layers").iterdir()
    assert "the MoE layers of" in api.header(library).skipped[0]
    x, *stacks = (normal(*n).astype(bfloat16) for n in ((3, 64), (4, 64, 64), (4, 64, 32)))
    routing = np.ones((3, 2), np.float32), np.int32([[0, 1], [3, 2], [1, 3]])
    with caplog.at_level(logging.INFO, "gemmsmith"):
        found = gemmsmith.moe(x, *stacks, *routing, library=library)
    assert caplog.messages == [f"3 tokens: {folder}"]
    assert error_of(found, gemmsmith.moe(x, *stacks, *routing)) < 0.01
