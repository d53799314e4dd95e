"""The generator's features as axes, and two ways to pick kernels from them: at random, or by pairs.

A kernel is a dict of options. Those that are not keywords of `api.gemm` are settings.
"""

import random
import shlex
from itertools import combinations, product

from gemmsmith.gemm.request import Request, as_text
from gemmsmith.isa.targets import TARGETS
from gemmsmith.spec.activations import ACTIVATIONS, GRADIENTS
from gemmsmith.spec.problem import LAYOUTS

FAMILIES = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201", "gfx1250"]
TYPES = ["f64", "f32", "xf32", "f16", "bf16", "fp8", "bf8", "i8", "mxfp8", "mxfp6", "mxfp4"]
FEEDS = ["staged", "lds", "tensor", "direct", "shuffled"]
_BF16_DOTS = {"dot2": ("gfx950", "gfx11", "gfx120"), "dot2c": ("gfx950",)}
_KEYWORDS = ("arch", "type", "layout", "type_b", "out_type", "tile", "sparse", "block_scales")
_KEYWORDS += ("einsum",)


def square_less_one(x):
    return x * x - 1


def each(name, values, *, optional=True):
    return [{}] * optional + [{name: value} for value in values]


def ways(*options):
    return [{}, *options]


LAYOUT = each("layout", LAYOUTS, optional=False)
MAC = [*each("mac", ["dot2", "dot2c", "fma"]), {"instruction": "32x32"}]
FEED_A, FEED_B = each("feed_a", FEEDS), each("feed_b", FEEDS)
BUFFERS = each("lds_buffers", [1, 2, 3, 4])
INPUTS = ways({"sparse": True}, {"block_scales": True}, {"type_b": "f16"}, {"wave": 64})
WORK = ways(
    *({"split_k": 3, "reduction": name} for name in ("fused", "workspace", "atomic")),
    *(
        {"stream_k": True, "stream": name, "workgroups": 3}
        for name in ("two_tile", "one_tile", "all")
    ),
)
EINSUM = {"einsum": "xakl,lxkbc->bxac"}
AROUND_THE_LOOP = [
    ways({"k_waves": 2}, {"mac": "dot2", "k_lanes": 2}),
    each("batching", ["pointers", "grouped"]),
    each("bias", "mn"),
    ways(
        {"scale_a": "vector", "scale_b": "scalar", "scale_c": "scalar"},
        {"scale_a": "scalar", "scale_b": "vector", "scale_d": "scalar"},
    ),
    each("alpha_vector", "mn"),
    each("activation", ["gelu", "clamp", "runtime", "dgelu", "drelu"]),
    each("aux", ["f16"]),
    each("amax", [True]),
    each("bias_gradient", "dab"),
    each("gate", ["bf16"]),
    [{"out_type": "f32"}, {"out_type": "bf16"}, {"out_type": "fp8", "rounding": "stochastic"}],
    ways({"strided": True}, {"addressing": "global"}),
    each("stores", ["lds"]),
    each("epilogue", [square_less_one]),
]

PAIRWISE = {
    "multiplying": [
        each("arch", [*FAMILIES, "gfx1010"], optional=False),
        each("type", TYPES, optional=False),
        *(LAYOUT, MAC, FEED_A, FEED_B, BUFFERS, INPUTS),
        each("tile", ["16x16", "32x64", "96x32", "64x48"], optional=False),
    ],
    "fusing": [
        each("arch", FAMILIES, optional=False),
        each("type", ["bf16", "fp8", "i8", "f32", "mxfp8"], optional=False),
        [{"layout": "NT"}, {"layout": "TN"}, EINSUM],
        each("tile", ["32x32", "48x64"], optional=False),
        WORK,
        *AROUND_THE_LOOP,
    ],
}
PAIRWISE_REFUSALS = (
    "cannot widen",
    "cannot transpose",
    "6-bit fragments",
    "no such instruction",
    "bytes of LDS and the limit",
)
"""With `is_documented_refusal`, all that may be refused there. Anything else must build."""

_LOOP_SETTINGS = [
    (0.25, MAC),
    (0.5, FEED_A),
    (0.5, FEED_B),
    (0.6, BUFFERS),
    (0.2, each("k_waves", [1, 2, 4, 8])),
    (0.2, each("waves", ["1x1", "2x1", "1x2", "2x2", "1x4", "4x1", "4x2", "2x4"])),
    (0.05, [{"mac": "fma", "unroll": unroll} for unroll in (1, 2, 4, 8)]),
]
"""With how often each axis is used, in a kernel whose loop is not left to the planner."""
_PROBLEM_SETTINGS = [
    (0.3, INPUTS),
    (0.1, each("type_b", TYPES)),
    (0.1, each("out_type", ["f16", "bf16", "f32", "bf8", "i8"])),
    (0.25, [*WORK, *each("split_k", [1, 2, 7]), {"stream_k": True}]),
    (0.1, each("band", [1, 2, 3])),
    (0.04, [{**EINSUM, "layout": None}]),
    (0.2, each("abi", ["tensile", "tensile", "tensile-v1", "tensile-v0"])),
    (0.1, each("activation", [*ACTIVATIONS, *GRADIENTS])),
    (0.05, [{"scale_a": kind, "scale_b": kind} for kind in ("scalar", "vector")]),
    (0.05, [{"bias": "m", "bias_type": kind} for kind in ("f32", "f16", "bf16")]),
    *((0.08, axis) for axis in AROUND_THE_LOOP),
]


def is_documented_refusal(options):
    """True for what docs/gemm.md says the planner refuses."""
    arch, kind, get = options["arch"], options["type"], options.get
    layout, mac, feeds = get("layout") or "TN", get("mac"), (get("feed_a"), get("feed_b"))
    mx, cdna = kind.startswith("mx"), arch[:4] == "gfx9"
    sixteen, eight = kind in ("f16", "bf16"), kind in ("fp8", "bf8")
    sides = [int(extent) for extent in get("tile", "128x128").split("x")[:2]]
    refused = [
        get("sparse") and not (sixteen or eight or kind == "i8"),
        get("block_scales") and not (eight and sides[0] != 96),
        get("wave") and (cdna or arch == "gfx1250"),
        "tensor" in feeds and arch != "gfx1250",
        "lds" in feeds and not cdna,
        get("instruction") and (not cdna or kind == "f64" or any(side % 32 for side in sides)),
        mac in _BF16_DOTS and (kind in ("f64", "f32", "xf32") or arch == "gfx1010"),
        mac == "dot2c" and (kind == "i8" or arch.startswith("gfx12")),
        mac == "dot2" and arch == "gfx1250" and kind != "i8",
        mac in _BF16_DOTS and (mx or kind == "bf16") and not arch.startswith(_BF16_DOTS[mac]),
        get("einsum") and (mx or get("batching") or get("strided")),
        get("bias_gradient") in ("a", "b") and mx,
        get("bias_gradient") == "a" and get("batching") == "grouped",
        feeds[0] == "direct" and layout[0] == "N",
        feeds[1] == "direct" and layout[1] == "T",
        get("lds_buffers") and set(feeds) <= {"direct", "shuffled"},
    ]
    return any(refused)


def random_options(draw):
    """Endless requests of one target and type, so that refusals favour neither."""
    arch = draw.choice(draw.choice([FAMILIES, FAMILIES[2:], ["gfx942", "gfx950"], [*TARGETS]]))
    kind = draw.choice([*TYPES, "bf16", "f16", "fp8"])
    is_free = draw.random() < 0.4
    while True:
        options = {"arch": arch, "type": kind, **draw.choice(LAYOUT), "size": _planned_size(draw)}
        if not is_free and draw.random() < 0.8:
            sides = draw.choices([16, 32, 32, 48, 64, 64, 96, 128, 160, 256], k=2)
            options["tile"] = as_text(sides + draw.choice([[], [], [16], [32], [64], [128], [256]]))
        for share, axis in _PROBLEM_SETTINGS + _LOOP_SETTINGS * (not is_free):
            if draw.random() < share:
                options |= draw.choice([option for option in axis if option])
        if not is_documented_refusal(options):
            yield options


def _planned_size(draw):
    m, n, k = (round(2 ** draw.uniform(low, 14)) for low in (3, 0, 5))
    return m, n, k + -k % 32, draw.choice([1, 1, 1, 8])


def _pairs_of(choice):
    return set(combinations(enumerate(choice), 2))


def covering(axes, seed, builds):
    """Options until every pair has met, or has been refused in many companies."""
    draw = random.Random(seed)
    missing = {
        ((i, a), (j, b))
        for (i, first), (j, second) in combinations(enumerate(axes), 2)
        for a, b in product(range(len(first)), range(len(second)))
    }
    while missing:
        wanted = min(missing)
        choices = [
            [
                dict(wanted).get(i, draw.randrange(len(axis)) * (draw.random() < plain))
                for i, axis in enumerate(axes)
            ]
            for plain in (1, 0.5) * 150
        ]
        choices.sort(key=lambda choice: -len(_pairs_of(choice) & missing))
        missing.discard(wanted)
        for choice in choices:
            options = {"size": (4096, 4096, 128, 1)}
            for axis, index in zip(axes, choice, strict=True):
                options |= axis[index]
            if not is_documented_refusal(options) and builds(options):
                missing -= _pairs_of(choice)
                yield options
                break


def request_of(options):
    keywords = {name: options[name] for name in _KEYWORDS if name in options}
    others = options.keys() - {*_KEYWORDS, "size", "epilogue"}
    return Request(**keywords).with_settings({name: options[name] for name in others})


def command_for(options):
    """The command line that writes this kernel."""
    words = ["gemmsmith", "gemm"]
    for name, value in options.items():
        if name == "epilogue":
            words += ["--epilogue", f"benchmarks/features.py:{value.__name__}"]
        elif name not in (*_KEYWORDS, "size"):
            words += ["--set", f"{name}={as_text(value)}"]
        elif value:
            words += [f"--{name.replace('_', '-')}", *[as_text(value)] * (value is not True)]
    return shlex.join([*words, "-o", "k"])
