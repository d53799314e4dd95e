"""Whole models on the emulator, against Transformers and the formats' own packages."""

import json

import numpy as np
import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.hip.layers import moe_kernels
from tests.support.checkpoints import compress, error_of, tiny_config, tiny_model
from tests.support.hip import tensors_on_a_gpu
from tests.weights.test_linear import QUANTISING, K, loaded

torch = pytest.importorskip("torch")

from gemmsmith import torch as ours  # noqa: E402

TOKENS = torch.tensor([[1, 5, 9, 2, 40]])
MOE = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    monkeypatch.setattr(moe_kernels, "_admit", lambda layer: None)


@pytest.fixture
def models():
    pytest.importorskip("compressed_tensors")
    return pytest.importorskip("transformers").AutoModelForCausalLM


def logits(model):
    with torch.no_grad():
        return model.eval()(TOKENS).logits[0].float()


def empty(models, config):
    with torch.device("meta"):
        return models.from_config(config, dtype=torch.bfloat16)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("preset", "tolerance"),
    [
        *[(each, 0.02) for each in ("W4A16", "W4A16_ASYM", "W8A16", "NVFP4A16", "MXFP4A16")],
        # Rounding activations to 8 bits magnifies the differences in the steps before it.
        *[(each, 0.1) for each in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8")],
    ],
)
def test_logits_of_compressed_tensors(models, tmp_path, preset, tolerance):
    options = {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}
    compress(tiny_model(**options), preset, tmp_path)
    model = empty(models, tiny_config(**options))
    assert len(ours.load(model, tmp_path)) == 7
    assert error_of(logits(model), logits(models.from_pretrained(tmp_path))) < tolerance


@pytest.mark.sweep
def test_logits_of_mixtral(models, tmp_path):
    (theirs := tiny_model("mixtral", **MOE)).save_pretrained(tmp_path)
    model = empty(models, theirs.config)
    assert ours.load(model, tmp_path) == ["model.layers.0.mlp.experts"]
    assert error_of(logits(model), logits(theirs)) < 0.02
    with pytest.raises(GemmsmithError, match=r"experts: it has shape \(4, 128, 32\) in the model"):
        ours.load(
            empty(models, tiny_config("mixtral", **MOE | {"intermediate_size": 32})), tmp_path
        )


@pytest.mark.sweep
def test_logits_of_gpt_oss(models, tmp_path):
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    theirs = tiny_model("gpt_oss", **MOE, head_dim=32)
    tensors = theirs.state_dict()
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        count, inputs, outputs = (own := tensors.pop(name)).shape
        blocks = torch.randint(256, (count, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(122, 125, blocks.shape[:-1], dtype=torch.uint8)
        own.copy_(convert_moe_packed_tensors(blocks, scales))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    save_file(tensors, tmp_path / "model.safetensors")
    config = theirs.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = empty(models, theirs.config)
    assert ours.load(model, tmp_path) == ["model.layers.0.mlp.experts"]
    assert error_of(logits(model), logits(theirs)) < 0.02


@pytest.mark.sweep
def test_awq_as_compressed_tensors_unpacks_it(models):
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    from gemmsmith.weights import from_tensors

    packed = [torch.randint(-(2**31), 2**31, (rows, 2), dtype=torch.int32) for rows in (128, 1)]
    unpacked = AutoAWQConverter.reverse_awq_order(*AutoAWQConverter.unpack_awq(*packed, 4), 4)
    tensors = {"qweight": packed[0], "qzeros": packed[1], "scales": torch.ones(1, 16)}
    codes, zeros = (each.numpy() & 15 for each in unpacked)
    found = from_tensors(tensors, {"quant_method": "awq"}).dequantise()
    assert np.array_equal(found, (codes - zeros).T)


@pytest.mark.sweep
def test_the_operators_compile_to_one_graph():
    layer, x = loaded(), torch.randn(3, K).bfloat16()
    module, gate_up = ours.QuantisedLinear(layer), torch.randn(2, 32, 40).bfloat16()
    down, routing = torch.randn(2, 40, 16).bfloat16(), (torch.ones(3, 1), torch.ones(3, 1).long())

    def both(x):
        y = ours.linear(x, layer)
        return y, module(x), ours.moe(y, gate_up, down, *routing)

    first, second, third = torch.compile(both, fullgraph=True, backend="aot_eager")(x)
    assert error_of(first.float(), x.double().numpy() @ layer.dequantise().T) < 0.01
    gate, up = (first.float() @ gate_up[1].float().T).chunk(2, 1)
    assert error_of(third.float(), gate * gate.sigmoid() * up @ down[1].float().T) < 0.01
    assert torch.equal(first, second)


@pytest.mark.sweep
def test_on_a_gpu_no_step_waits_for_the_host(stand_in, monkeypatch):
    def data_ptr(x):
        stand_in.adopt(x.untyped_storage().data_ptr(), x.untyped_storage().nbytes())
        return torch._C.TensorBase.data_ptr(x)

    layer, x = QUANTISING["by block"](), torch.randn(3, K).bfloat16()
    stacks = torch.randn(2, 32, 40).bfloat16(), torch.randn(2, 40, 16).bfloat16()
    routing = torch.ones(3, 1), torch.tensor([[1], [0], [1]])

    def both():
        return ours.moe(ours.QuantisedLinear(layer)(x), *stacks, *routing)

    emulated = both()
    monkeypatch.setattr(torch.Tensor, "data_ptr", data_ptr)
    monkeypatch.setattr("gemmsmith.hip.arrays.tensors.Tensors.address", staticmethod(data_ptr))
    stand_in.variable("capturing").value = 64
    with tensors_on_a_gpu(lambda device: 64):
        assert torch.equal(both(), emulated)
    assert {each.stream for each in stand_in.launches} == {64}
    assert (stand_in.launches[-1].kernel, stand_in.synchronised) == ("moe_sum", [])
