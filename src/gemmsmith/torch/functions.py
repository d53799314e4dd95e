"""The operator `torch.ops.gemmsmith.matmul`, and the functions that call it."""

import os
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.gpu import calls
from gemmsmith.spec.activations import PARAMETERS

LibraryPath = str | PathLike[str] | None

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "abs": torch.abs,
    "clipped_relu": partial(torch.clamp, min=0, max=PARAMETERS["ceiling"]),
    "gelu": partial(functional.gelu, approximate="tanh"),
    "leaky_relu": partial(functional.leaky_relu, negative_slope=PARAMETERS["slope"]),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "clamp": partial(torch.clamp, min=PARAMETERS["low"], max=PARAMETERS["high"]),
}
"""PyTorch's own forms of the kernels' activations."""

_TYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


# `torch.library.custom_op` would do as well, but its checks add much to each call.
_NAME = "gemmsmith::matmul"
torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? bias, str? activation, str? library) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_operator = torch.ops.gemmsmith.matmul.default


def _run(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, library: str | None
) -> Tensor:
    _require_floats(a, b)
    result: Tensor = calls.matmul(a, b, bias=bias, activation=activation, library=library)
    return result


def _describe(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, library: str | None
) -> Tensor:
    _require_floats(a, b)
    return a.new_empty(torch.matmul(a, b).shape)


def _require_floats(a: Tensor, b: Tensor) -> None:
    if a.dtype != b.dtype or a.dtype not in _TYPES:
        raise GemmsmithError(
            f"a is {a.dtype} and b is {b.dtype}. Give both the same floating-point type of 16 bits "
            "or more, or use gemmsmith.matmul, which records no gradient."
        )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, activation, ctx.library = inputs
    if activation is not None:
        raise GemmsmithError(
            "the operator has no gradient through its activation. Use gemmsmith.torch.matmul."
        )
    # Each is needed only for the other's gradient, and a frozen layer should not keep its input.
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.shapes = a.shape, b.shape, None if bias is None else bias.shape
    ctx.b_by_columns = b.ndim > 1 and b.stride(-2) == 1


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (a_shape, b_shape, bias_shape) = ctx.saved_tensors, ctx.shapes

    def times(left: Tensor, right: Tensor) -> Tensor:
        product: Tensor = _operator(left, right, None, None, ctx.library)
        return product

    # A vector stands for a matrix of one row on the left, and of one column on the right.
    a_matrix = a_shape if len(a_shape) > 1 else (1, *a_shape)
    b_matrix = b_shape if len(b_shape) > 1 else (*b_shape, 1)
    grad = grad if len(b_shape) > 1 else grad.unsqueeze(-1)
    grad = grad if len(a_shape) > 1 else grad.unsqueeze(-2)
    for_a = for_b = for_bias = None
    if ctx.needs_input_grad[0]:
        for_a = times(grad, b.reshape(b_matrix).mT).sum_to_size(a_matrix).reshape(a_shape)
    if ctx.needs_input_grad[1]:
        a, rows = a.reshape(a_matrix), grad
        if len(b_matrix) == 2:
            a, rows = a.flatten(0, -2), grad.flatten(0, -2)
        # In b's own order, so that a weight's gradient is added to it without a transpose.
        for_b = times(rows.mT, a).mT if ctx.b_by_columns else times(a.mT, rows)
        for_b = for_b.sum_to_size(b_matrix).reshape(b_shape)
    if ctx.needs_input_grad[2]:
        for_bias = grad.sum_to_size(bias_shape)
    return for_a, for_b, for_bias, None, None


torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _describe)
torch.library.register_autograd(_NAME, _backward, setup_context=_remember)


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    library: LibraryPath = None,
) -> Tensor:
    """activation(a @ b + bias), with the shapes of `torch.matmul`.

    The activation is fused where no gradient is recorded. Otherwise PyTorch applies it, and keeps
    what its gradient needs.
    """
    name = None if activation is None else activation.lower()
    if name is not None and name not in ACTIVATIONS:
        raise unknown_name("activation", name, ACTIVATIONS)
    if torch.is_autocast_enabled(device := "cpu" if a.is_cpu else "cuda"):
        lower = torch.get_autocast_dtype(device)
        a, b, bias = _cast(a, lower), _cast(b, lower), None if bias is None else _cast(bias, lower)
    folder = library if library is None or isinstance(library, str) else os.fspath(library)
    tracked = a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    if name is not None and tracked and torch.is_grad_enabled():
        return ACTIVATIONS[name](_operator(a, b, bias, None, folder))
    result: Tensor = _operator(a, b, bias, name, folder)
    return result


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    library: LibraryPath = None,
) -> Tensor:
    """`torch.nn.functional.linear`, and then the activation."""
    return matmul(input, weight.t(), bias, activation, library)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """As autocast treats the operands of PyTorch's own `linear`."""
    return x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x
