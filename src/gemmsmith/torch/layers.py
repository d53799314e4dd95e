"""A replacement for `torch.nn.Linear`."""

import os

import torch
from torch import Tensor, nn

from gemmsmith.torch.functions import LibraryPath, linear


class Linear(nn.Linear):
    """It has the parameters of `torch.nn.Linear`, so each loads the other's state."""

    activation: str | None = None
    library: str | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str | None = None,
        library: LibraryPath = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation, self.library = activation, _text(library)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.activation, self.library)

    def extra_repr(self) -> str:
        fused = f", activation={self.activation}" if self.activation else ""
        return f"{super().extra_repr()}{fused}, on gemmsmith"


def replace_linears(model: nn.Module, library: LibraryPath = None) -> list[str]:
    """Make each `torch.nn.Linear` in the model a `Linear`, in place, and return their names.

    Parameters, hooks and references to the layers stay as they are. A subclass has a `forward` or
    a caller of its own, and is left alone.
    """
    layers = {name: each for name, each in model.named_modules() if type(each) is nn.Linear}
    for layer in layers.values():
        layer.__class__ = Linear
        vars(layer)["library"] = _text(library)
    return list(layers)


def _text(library: LibraryPath) -> str | None:
    return None if library is None else os.fspath(library)
