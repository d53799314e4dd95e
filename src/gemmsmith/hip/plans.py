"""Everything about a call of `matmul` that does not depend on where its arrays are.

A plan is a function of the arrays (a, b, bias, c, out), with None for those not given.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import isfinite
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from gemmsmith.devices import Device, devices_of, find_device
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.gemm.request import Request
from gemmsmith.hip.arrays.base import BY_DTYPE, Kind, require_multiplied
from gemmsmith.hip.arrays.kinds import gpu_holding
from gemmsmith.hip.device import Gpu
from gemmsmith.hip.kernels import Tuned, kernel_for, tuned_at
from gemmsmith.hip.runners import Addresses, Job, Operand, runner_for
from gemmsmith.hip.views import Arrangement, MisfitError, View, arrange, result_shape
from gemmsmith.isa.targets import plain_name
from gemmsmith.launch.binding import Binding, Geometry
from gemmsmith.launch.steps import gemm_steps
from gemmsmith.spec.activations import ACTIVATIONS
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.formats import Format
from gemmsmith.spec.problem import Size

LIBRARY_VARIABLE = "GEMMSMITH_LIBRARY"
EMULATED_DEVICE = "mi300x"
OPERANDS = ("a", "b", "bias", "c", "out")
_POSITIONS = {name: at for at, name in enumerate(("a", "b", "bias", "c", "d"))}
_ONE = Size(1, 1, 1)

Plan = Callable[[Any, Any, Any, Any, Any], Any]
Run = Callable[[Addresses], None]


class Options(NamedTuple):
    activation: str | None
    alpha: float
    beta: float | None
    out_type: Any
    library: str | PathLike[str] | None
    arch: str | None


def make_plan(kind: Kind, arrays: Mapping[str, Any], options: Options, again: Plan) -> Plan:
    """`again` makes the same call on other arrays, for when an operand has to be copied."""
    library = library_at(options.library)
    plan = _plan(kind, arrays, options, again, library)
    if gpu_holding(kind, arrays):  # Its code stays loaded, since a captured graph may launch it.
        return plan

    def following_the_library(*given: Any) -> Any:
        nonlocal library, plan
        if (now := library_at(options.library)) is not library:
            named = {name: x for name, x in zip(OPERANDS, given, strict=True) if x is not None}
            plan, library = _plan(kind, named, options, again, now), now
        return plan(*given)

    return following_the_library


def _plan(
    kind: Kind, arrays: Mapping[str, Any], options: Options, again: Plan, library: Tuned | None
) -> Plan:
    views = {name: kind.view(name, array) for name, array in arrays.items()}
    require_multiplied(views)
    like, gpu = arrays["a"], gpu_holding(kind, arrays)
    request = _request(views, options, device_for(gpu, options.arch, library))
    planner = request.planner(_ONE)
    numbers = _numbers(planner.epilogue, options, "c" in views)
    result = _result(views, planner.problem.out)
    new = kind.maker(result.shape, result.format, like)
    if 0 in result.shape:
        return lambda a, b, bias, c, out: new() if out is None else out
    operands = {name: view for name, view in views.items() if name != "out"} | {"d": result}
    try:
        arrangement = arrange(operands)
    except MisfitError as misfit:
        if misfit.name == "d":
            raise GemmsmithError(
                f"out, of shape {result.shape}, is contiguous along neither of its last axes, "
                "runs backwards or overlaps itself. Give a row-major or a column-major one."
            ) from None
        copy = kind.copier(misfit, views[misfit.name].format, like)
        return with_copy(copy, _POSITIONS[misfit.name], again)
    job = _job(request, arrangement, numbers, library)
    run = _repeated(runner_for(job, kind, like, gpu).run, arrangement)
    if "out" in views:
        return _into_out(run, kind, operands, like, again)
    return _into_new(run, kind.address, new)


def library_at(given: str | PathLike[str] | None) -> Tuned | None:
    if not isinstance(given, str | PathLike | None):
        raise GemmsmithError(f"library is a {type(given).__name__}. Give the folder's path.")
    path = given or os.environ.get(LIBRARY_VARIABLE)
    return tuned_at(path) if path else None


def device_for(gpu: Gpu | None, arch: str | None, library: Tuned | None) -> Device:
    """What kernels are planned for."""
    device = find_device(str(arch) if arch else gpu.device if gpu else _emulated_device(library))
    target = device.target
    if gpu:
        gpu.require_arch(target.name, f"arch={arch!r}")
    if library and gpu:
        gpu.require_arch(library.index.arch, f"the library {library.path}")
    if library and library.index.arch != target.name:
        raise GemmsmithError(
            f"the library {library.path} is for {library.index.arch}, not {arch}. Leave out arch."
        )
    # An architecture and its usual device then share their kernels in the cache.
    return next((each for each in devices_of(target.name) if each == device), device)


def _emulated_device(library: Tuned | None) -> Device | str:
    if library is None:
        return EMULATED_DEVICE
    index = library.index
    own = (each.request.arch for each in index.problems if isinstance(each.request.arch, Device))
    named = (each for each in devices_of(index.arch) if each.key == plain_name(index.device))
    return next(chain(own, named), index.arch)


def _request(views: Mapping[str, View], options: Options, device: Device) -> Request:
    """As if the output were row-major, and in any layout."""
    settings: dict[str, object] = {}
    if "bias" in views:
        settings |= {"bias": "m", "bias_type": views["bias"].format.name}
    if (activation := str(options.activation).lower()) not in ACTIVATIONS:
        raise unknown_name("activation", activation, ACTIVATIONS)
    if activation != "none":
        settings["activation"] = activation
    a, b = views["a"].format.name, views["b"].format.name
    request = Request(device, b, "TN", a, _type_name(options.out_type)).with_settings(settings)
    if request.out_type is None and "out" in views:
        request = replace(request, out_type=views["out"].format.name)
    # Each kernel then has one spelling, and so one place in the cache.
    return replace(request, out_type=request.planner(_ONE).problem.out.name)


def _type_name(given: Any) -> str | None:
    """From one of gemmsmith's names, or a type of NumPy or PyTorch."""
    if given is None:
        return None
    name = getattr(given, "__name__", str(given)).removeprefix("torch.")
    return BY_DTYPE[name].name if name in BY_DTYPE else name


def _numbers(epilogue: Epilogue, options: Options, has_c: bool) -> dict[str, float | None]:
    beta = float(has_c) if options.beta is None else options.beta
    numbers: dict[str, float | None] = {"c": None}
    for tensor in epilogue.inputs:
        if tensor.shape == "value":
            value = {"alpha": options.alpha, "beta": beta}.get(tensor.name, tensor.default)
            numbers[tensor.name] = _number(tensor.name, value, tensor.format)
    if numbers["beta"] and not has_c:
        raise GemmsmithError(f"beta is {beta}, and there is no c. Give c, or leave out beta.")
    return numbers


def _number(name: str, value: Any, form: Format) -> float:
    if isinstance(value, Real):
        with suppress(OverflowError):
            number = float(value)
            if form.is_integer and number.is_integer() and abs(number) <= form.largest:
                return int(number)
            if not form.is_integer and (abs(number) <= form.largest or not isfinite(number)):
                return number
    way_out = 'Give one, or use out_type="f32".' if form.is_integer else "Give a Python float."
    raise GemmsmithError(
        f"{name} is {value!r:.40}, and must be a number that {form} holds. {way_out}"
    )


def _result(views: Mapping[str, View], form: Format) -> View:
    shape = result_shape(views["a"].shape, views["b"].shape)
    wanted = {"out": shape, "bias": views["b"].shape[1:][-1:] or (1,)}
    for name in wanted.keys() & views.keys():
        if views[name].shape != wanted[name]:
            raise GemmsmithError(f"{name} has shape {views[name].shape}. Give it {wanted[name]}.")
    for name in ("out", "c"):
        if name in views and views[name].format != form:
            raise GemmsmithError(
                f"{name} is {views[name].format} and the result is {form}. "
                "Convert it, or change out_type."
            )
    with suppress(ValueError):
        if "c" not in views or np.broadcast_shapes(views["c"].shape, shape) == shape:
            return views.get("out") or View.dense(shape, form)
    raise GemmsmithError(
        f"c has shape {views['c'].shape}. Give it {shape}, or one that broadcasts."
    )


def _job(
    request: Request,
    arrangement: Arrangement,
    numbers: Mapping[str, float | None],
    library: Tuned | None,
) -> Job:
    request = replace(request, layout=arrangement.layout)
    if arrangement.sides[0] == "a":
        request = replace(request, type=str(request.type_b), type_b=request.type)
    if "bias" in arrangement.spans:
        request = request.with_settings({"bias": arrangement.bias_axis})
    is_usual = numbers["alpha"] == 1 and not numbers["beta"]
    kernel = kernel_for(request, arrangement.size, library, is_usual=is_usual)
    argument = arrangement.argument
    leading = {argument(name): each for name, each in arrangement.leading.items()}
    strides = {
        f"stride_{argument(name)}": arrangement.batch_strides.get(name, 0)
        for name in arrangement.spans
    }
    operands = {
        argument(name): Operand(_POSITIONS[name], span, written=name == "d")
        for name, span in arrangement.spans.items()
    }
    binding = Binding(kernel.record, Geometry(arrangement.size, leading))
    steps = gemm_steps(kernel, binding, {**numbers, **strides, **{name: name for name in operands}})
    workspace, reduction = binding.schedule.workspace, kernel.record.work.reduction
    return Job(steps, operands, workspace=workspace, reduction=reduction)


def _repeated(run: Run, arrangement: Arrangement) -> Run:
    if len(arrangement.offsets) == 1:
        return run
    steps = [[each.get(name, 0) for name in _POSITIONS] for each in arrangement.offsets]

    def run_each(addresses: Addresses) -> None:
        for offsets in steps:
            run(tuple(map(sum, zip(addresses, offsets, strict=True))))

    return run_each


def with_copy(copy: Callable[[Any], Any], position: int, again: Plan) -> Plan:
    """The plan that copies one of a call's arrays, and makes the call again."""
    return lambda *arrays: again(*(copy(x) if at == position else x for at, x in enumerate(arrays)))


def _into_new(run: Run, address: Callable[[Any], int], new: Callable[[], Any]) -> Plan:
    def plan(a: Any, b: Any, bias: Any, c: Any, out: None) -> Any:
        d = new()
        vector, addend = 0 if bias is None else address(bias), 0 if c is None else address(c)
        run((address(a), address(b), vector, addend, address(d)))
        return d

    return plan


def _into_out(run: Run, kind: Kind, views: Mapping[str, View], like: Any, again: Plan) -> Plan:
    """An input that shares memory with the output is copied first, except c where it is out."""
    address, begin_writing, out_span = kind.address, kind.begin_writing, views["d"].span
    inputs = []
    for name in [name for name, view in views.items() if name != "d" and view.span]:
        view, misfit = views[name], MisfitError(name, views[name].shape)
        copying = with_copy(kind.copier(misfit, view.format, like), _POSITIONS[name], again)
        inputs.append((_POSITIONS[name], -view.span, name == "c" and view == views["d"], copying))

    def plan(a: Any, b: Any, bias: Any, c: Any, out: Any) -> Any:
        start = address(out)
        vector, addend = 0 if bias is None else address(bias), 0 if c is None else address(c)
        addresses = address(a), address(b), vector, addend, start
        for position, behind, may_be_out, copying in inputs:
            ahead = addresses[position] - start
            if behind < ahead < out_span and (ahead or not may_be_out):
                return copying(a, b, bias, c, out)
        begin_writing(out)
        run(addresses)
        return out

    return plan
