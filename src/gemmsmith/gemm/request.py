"""A kernel as a user asks for it: plain text that can be stored, hashed and sent to a worker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gemmsmith.devices import Device, find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.options import parse_options
from gemmsmith.gemm.planner import Planner
from gemmsmith.gemm.weights import with_groups
from gemmsmith.isa.targets import Feature
from gemmsmith.spec import formats
from gemmsmith.spec.fields import SWITCHES, ProblemFields, fields_of, weight_fields
from gemmsmith.spec.formats import Format
from gemmsmith.spec.function import Function
from gemmsmith.spec.fusion import epilogue_of
from gemmsmith.spec.operand import Operand
from gemmsmith.spec.parts import complex_epilogue
from gemmsmith.spec.problem import USUAL_LAYOUT, Problem, Size


@dataclass(frozen=True)
class Request:
    """The arguments of `api.gemm` other than the size."""

    arch: str | Device
    """A device that comes with gemmsmith is held by its name, and a user's own whole."""
    type: str = "bf16"
    layout: str | None = None
    type_b: str | None = None
    out_type: str | None = None
    tile: str | None = None
    sparse: bool = False
    block_scales: bool = False
    einsum: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    """As `--set` gives them, sorted by name."""
    group_size: int | None = None
    zero_points: bool = False

    @staticmethod
    def for_weights(arch: str | Device, weights: Operand, activations: Format) -> "Request":
        fields = weight_fields(weights)
        scale_type = fields.pop("scale_type")
        request = Request(arch, weights.format.name, type_b=activations.name, **fields)
        return request.with_settings({"scale_type": scale_type} if scale_type else {})

    def __post_init__(self) -> None:
        if isinstance(self.arch, Device) and self.arch.key:
            object.__setattr__(self, "arch", self.arch.key)

    @property
    def device(self) -> Device:
        return find_device(self.arch)

    @property
    def switches(self) -> list[str]:
        """Those that are on."""
        return [name for name in SWITCHES if getattr(self, name)]

    def spelled_as(self, problem: Problem) -> "Request":
        """With one spelling for the types and the layout of its own `problem`."""
        fields = fields_of(problem)
        return replace(
            self,
            type=fields.a_type,
            type_b=None if fields.b_type == fields.a_type else fields.b_type,
            out_type=fields.out_type,
            layout=None if fields.einsum else fields.layout,
            einsum=fields.einsum,
            block_scales=fields.block_scales,
            group_size=fields.group_size,
        )

    def with_settings(self, settings: Mapping[str, object]) -> "Request":
        added = {name.lower(): as_text(value) for name, value in settings.items()}
        return replace(self, settings=tuple(sorted((dict(self.settings) | added).items())))

    def planner(
        self, size: Size, function: Callable[..., Any] | None = None, *, warm: bool = False
    ) -> Planner:
        """Check the request. `function` is a user's part of the epilogue."""
        device = self.device
        find_format = partial(formats.find_format, fnuz=Feature.FP8_FNUZ in device.target.features)
        options = parse_options(self.tile, dict(self.settings), find_format)
        settings, fusion = options.settings, options.fusion
        if self.einsum is not None and self.layout is not None:
            raise GemmsmithError(
                "an einsum gives the order of its own indices. Leave out --layout."
            )
        a, b = find_format(self.type), find_format(self.type_b or self.type)
        named: dict[str, Any] = dict.fromkeys(self.switches, True) | options.problem
        fields = ProblemFields(
            a_type=a.name,
            b_type=b.name,
            out_type=self.out_type or _default_output(a, b).name,
            layout=USUAL_LAYOUT if self.layout is None else self.layout.strip().upper(),
            einsum=self.einsum,
            group_size=self.group_size,
            **named,
        )
        fields = with_groups(fields, a, b, settings)
        feeds = {"a": settings.feed_a, "b": settings.feed_b}
        problem = fields.to_problem(
            shuffled=[name for name, feed in feeds.items() if feed == "shuffled"],
            scaled_in=options.scalars,
            find_format=find_format,
        )
        if function is not None:
            fusion = replace(fusion, function=Function(function, find_format))
        if problem.out.part:
            epilogue = complex_epilogue(problem, fusion)
        else:
            epilogue = epilogue_of(fusion, problem.out, problem.scalars)
        return Planner(problem, epilogue, device, size, settings, warm)


def joined_settings(settings: Mapping[str, object] | None, **options: object) -> dict[str, str]:
    """`--set`'s, with the options that stand for one. An option of None was not given."""
    given = [(name, value) for name, value in options.items() if value is not None]
    joined: dict[str, str] = {}
    for name, value in (*(settings or {}).items(), *given):
        name, text = name.lower(), as_text(value)
        if joined.setdefault(name, text) != text:
            raise GemmsmithError(f"{name} is given as both {text} and {joined[name]}. Keep one.")
    return joined


def as_text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()


def _default_output(a: Format, b: Format) -> Format:
    if a.is_integer and b.is_integer:
        return formats.I32
    wider = max(a, b, key=lambda form: form.bits)
    if wider.bits <= 8:
        return formats.BF16
    return formats.F32 if wider == formats.XF32 else wider.stored
