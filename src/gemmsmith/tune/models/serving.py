"""The GEMMs and MoE layers of one GPU that serves a model, as vLLM joins and divides them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.activations import Quantising, if_worthwhile, operands_for, request_for
from gemmsmith.gemm.request import Request
from gemmsmith.launch.moe.problem import moe_for
from gemmsmith.spec.formats import BF16, F16, Format, find_format
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.operand import WHOLE_ROW, Operand
from gemmsmith.spec.schemes import ACTIVATIONS
from gemmsmith.tune.models.architectures import Experts, Fused, Projection, architecture_of
from gemmsmith.tune.models.config import Config, from_gguf, gguf_name
from gemmsmith.weights import LayerScheme, open_checkpoint, parse_config, read_config
from gemmsmith.weights.config import placed
from gemmsmith.weights.experts import text_config

_Schemes = Callable[[str], LayerScheme | None]


@dataclass(frozen=True)
class Served:
    """How often each is called in one step."""

    gemms: Counter[tuple[Request, int, int]]
    """With its outputs and inputs."""
    layers: Counter[Moe]


def served(path: Path, defaults: Request, ranks: int) -> Served:
    """By one of so many GPUs in tensor parallel."""
    config, scheme_of = _opened(path)
    architecture = architecture_of(config)
    config = replace(config, values={**architecture.defaults, **config.values})
    server, found = (
        _Server(defaults, _token_type(config, defaults), ranks),
        Served(Counter(), Counter()),
    )
    head = Projection("lm_head", config.count("vocab_size"), config.count("hidden_size"), None)
    head = head._replace(outputs=-(-head.outputs // ranks))
    with placed(path):
        for index in range(config.count("num_hidden_layers")):
            prefix = f"model.layers.{index}."
            for layer in architecture.layers(config, index):
                if isinstance(layer, Experts):
                    scheme = scheme_of(f"{prefix}{layer.name}.{layer.down}")
                    found.layers[server.moe(layer, scheme)] += 1
                else:
                    names = (architecture.joined.get(layer[0].name, each.name) for each in layer)
                    found.gemms.update(server.gemms(layer, [scheme_of(prefix + n) for n in names]))
        found.gemms.update(server.gemms((head,), [scheme_of(head.name)]))
    return found


def _opened(path: Path) -> tuple[Config, _Schemes]:
    if path.suffix.lower() == ".gguf":
        file = open_checkpoint(path)
        vocabulary = next(iter(file.stored_shape("token_embd")), None)
        values = from_gguf(file.config) | {"vocab_size": vocabulary}

        def in_file(layer: str) -> LayerScheme | None:
            is_tied = (name := gguf_name(layer)) == "output" and name not in file
            return file.scheme("token_embd" if is_tied else name)

        return Config({n: x for n, x in values.items() if x is not None}, str(path)), in_file
    if not (whole := read_config(path)):
        raise GemmsmithError(f"{path} has no config.json. Give a model's folder, or a file.")
    with placed(path):
        quantisation = parse_config(whole)
    stored = open_checkpoint(path) if any(path.glob("*.safetensors")) else None

    def in_folder(layer: str) -> LayerScheme | None:
        """Tensors say best whether a layer is quantised, and a head seldom is."""
        if stored and layer in stored:
            return stored.scheme(layer)
        return None if layer == "lm_head" else quantisation.scheme(layer)

    return Config({**whole, **text_config(whole)}, str(path)), in_folder


def _token_type(config: Config, defaults: Request) -> Format:
    if defaults.out_type is None:
        return F16 if "float16" in map(config.values.get, ("dtype", "torch_dtype")) else BF16
    if (form := find_format(defaults.out_type)) not in ACTIVATIONS:
        raise GemmsmithError(f"a model's tokens cannot be {form}. Give --out-type bf16 or f16.")
    return form


@dataclass(frozen=True)
class _Server:
    defaults: Request
    out: Format
    ranks: int

    def gemms(
        self, parts: Fused, schemes: list[LayerScheme | None]
    ) -> Iterator[tuple[Request, int, int]]:
        """Parts of different types stay apart."""
        device, outputs = self.defaults.device, Counter[tuple[Request, int]]()
        for part, scheme in zip(parts, schemes, strict=True):
            rows, k = self._shape(part)
            operands = operands_for(*self._types(scheme, k), self.out, device.target)
            request = request_for(device, *operands, self.out)
            settings = {"bias": "m", "bias_type": self.out.name} if part.bias else {}
            outputs[request.with_settings(settings | dict(self.defaults.settings)), k] += rows
        return ((request, rows, k) for (request, k), rows in outputs.items())

    def moe(self, layer: Experts, scheme: LayerScheme | None) -> Moe:
        inner = self._share(layer.name, layer.intermediate, "columns")
        weights, quantising = self._types(scheme, layer.hidden, inner)
        sizes = {"hidden": layer.hidden, "intermediate": inner, "experts": layer.experts}
        rest = {"top_k": layer.top_k, "activation": layer.activation, "biases": layer.biases}
        asked = scheme and scheme.activations
        rest["powers_of_two"] = bool(quantising and asked and asked.powers_of_two)
        return moe_for(weights, quantising, self.out, self.defaults.device.target, **sizes, **rest)

    def _types(self, scheme: LayerScheme | None, *depths: int) -> tuple[Operand, Quantising | None]:
        if scheme is None:
            return Operand("a", self.out), None
        asked, target = scheme.activations, self.defaults.device.target
        has_fine_scales = scheme.group != WHOLE_ROW and not scheme.format.scaled
        if asked is None or (has_fine_scales and scheme.block_rows == 1):
            return scheme.operand, None
        wanted = asked.format, asked.per
        return scheme.operand, if_worthwhile(scheme.operand, wanted, self.out, target, *depths)

    def _shape(self, part: Projection) -> tuple[int, int]:
        if part.split is None:
            return part.outputs, part.inputs
        size = part.inputs if part.split == "inputs" else part.outputs
        units = part.heads or size
        # Several GPUs each hold a copy of one head of keys and values.
        is_copied = part.split == "kv heads" and self.ranks % units == 0
        own = (
            1 if is_copied else self._share(part.name, units, "heads" if part.heads else "columns")
        )
        share = size // units * own
        return (part.outputs, share) if part.split == "inputs" else (share, part.inputs)

    def _share(self, name: str, count: int, noun: str) -> int:
        if count % self.ranks:
            raise GemmsmithError(
                f"{name} has {count:,} {noun}, which {self.ranks} GPUs cannot share evenly. "
                "Give a --tensor-parallel that divides them."
            )
        return count // self.ranks
