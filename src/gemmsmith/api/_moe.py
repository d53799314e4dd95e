"""Writing an MoE layer's kernels, and estimating their time."""

from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

from gemmsmith.artifacts.moe.folder import read_layer, require_replaceable_layer, write_layer
from gemmsmith.artifacts.moe.layer import MoeLayer, build_layer, first_that_fits
from gemmsmith.devices import DeviceLike, find_device, modelled_device
from gemmsmith.emu import Finding
from gemmsmith.experts import candidates
from gemmsmith.launch.moe.problem import moe_for, named_types
from gemmsmith.launch.moe.timed import LayerEstimate, estimate_layer
from gemmsmith.routing.sequence import require_tokens
from gemmsmith.verify.moe.cases import CheckedLayer, check_layer


@dataclass(frozen=True)
class MoeResult:
    layer: MoeLayer
    checked: list[str]
    """The cases that the emulator ran."""
    findings: list[Finding]
    notes: tuple[str, ...] = ()


def moe(
    arch: DeviceLike,
    type: str = "bf16",
    *,
    hidden: int,
    intermediate: int,
    experts: int,
    top_k: int,
    tokens: int = 64,
    output: str | PathLike[str] | None = None,
    type_b: str | None = None,
    out_type: str | None = None,
    block_scales: bool = False,
    group_size: int | None = None,
    zero_points: bool = False,
    bias: bool = False,
    activation: str = "silu",
    check: bool = True,
) -> MoeResult:
    """Write a layer's kernels for `tokens`, which are right for any count, and check them.

    `type` is the weights', and `type_b` what the tokens are multiplied as. The layer is saved in
    the folder `output`, if that is given and the check finds nothing.
    """
    target = (device := find_device(arch)).target
    weights, tokens_as, out = named_types(
        target, type, type_b, out_type, block_scales, group_size, zero_points
    )
    sizes = {"hidden": hidden, "intermediate": intermediate, "experts": experts, "top_k": top_k}
    options = {"activation": activation.lower(), "biases": bias}
    problem = moe_for(weights, tokens_as, out, target, **sizes, **options)
    require_tokens(problem, tokens)
    if output is not None:
        require_replaceable_layer(Path(output))
    layer = first_that_fits(
        candidates(problem, device, tokens), partial(build_layer, tokens=tokens)
    )
    checked = check_layer(layer) if check else CheckedLayer([], [])
    if output is not None and not checked.findings:
        write_layer(Path(output), layer)
    return MoeResult(layer, *checked)


def profile_moe(
    layer: MoeLayer | str | PathLike[str],
    device: DeviceLike | None = None,
    *,
    tokens: int | None = None,
    warm: bool = False,
    arch: str | None = None,
) -> LayerEstimate:
    """Estimate a whole layer under uniform random routing, by default as it was planned."""
    read = layer if isinstance(layer, MoeLayer) else read_layer(Path(layer))
    chosen = modelled_device(device or arch or read.plan.device)
    for each in (chosen, find_device(arch or chosen)):
        each.require_arch(read.plan.device.arch, "this layer")
    require_tokens(read.plan.moe, tokens := read.tokens if tokens is None else tokens)
    return estimate_layer(read, chosen, tokens, warm=warm)
