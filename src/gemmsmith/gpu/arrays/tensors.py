"""PyTorch's tensors. This is imported only once a tensor has been given."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, is_grad_enabled

from gemmsmith.errors import GemmsmithError
from gemmsmith.gpu.arrays.base import Allocator, Kind, format_of
from gemmsmith.gpu.views import Shape, View
from gemmsmith.spec.formats import Format


class Tensors(Kind):
    name = "PyTorch tensor"
    address = staticmethod(Tensor.data_ptr)

    @staticmethod
    def signature(x: Tensor) -> object:
        tracked = x.requires_grad and is_grad_enabled()
        return type(x), x.shape, x.stride(), x.dtype, x.device, tracked

    def view(self, name: str, array: Tensor) -> View:
        is_plain = type(array) in (Tensor, torch.nn.Parameter)
        if not is_plain or array.layout != torch.strided or array.is_nested:
            raise GemmsmithError(
                f"{name} is a {type(array).__name__} with layout {array.layout}. "
                "Give a plain, dense tensor, or use gemmsmith.torch.matmul."
            )
        if array.requires_grad and is_grad_enabled():
            raise GemmsmithError(
                f"{name} requires a gradient, and gemmsmith.matmul records none. "
                "Use gemmsmith.torch.matmul, or torch.no_grad()."
            )
        form = format_of(name, str(array.dtype).removeprefix("torch."))
        # A view that PyTorch negates lazily, a conjugate's imaginary part, has no stride of 1.
        plain = 1 in array.stride() or not array.ndim or not array.numel()
        return View(tuple(array.shape), array.stride() if plain else None, form)

    def maker(self, shape: Shape, form: Format, like: Tensor) -> Callable[[], Tensor]:
        # PyTorch reads sizes quicker one by one than as a tuple, and quicker with no keywords.
        pattern = torch.empty(0, dtype=getattr(torch, form.dtype), device=like.device)
        return partial(pattern.new_empty, *shape or [()])

    def begin_writing(self, out: Tensor) -> None:
        torch.autograd.graph.increment_version(out)

    def gpu(self, name: str, array: Tensor) -> int | None:
        if array.device.type == "cpu":
            return None
        if array.device.type == "cuda" and torch.version.hip:
            return array.device.index
        raise GemmsmithError(
            f"wrong GPU: {name} is on {array.device}, which is not an AMD GPU. "
            "Use PyTorch's build for ROCm, or a CPU tensor for the emulator."
        )

    def stream(self, like: Tensor) -> Callable[[], int]:
        # torch.cuda.current_stream builds an object, and takes longer than the rest of a call.
        return partial(torch._C._cuda_getCurrentRawStream, like.device.index)

    def graph_allocator(self, like: Tensor) -> Allocator:
        device = like.device

        def allocate(size: int) -> tuple[int, object]:
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            return memory.data_ptr(), memory

        return allocate


TENSORS = Tensors()
