"""Seeded sweeps in which every pair of features meets, on the emulator with every check on."""

import random
from itertools import combinations, product

import pytest

from gemmsmith.errors import GemmsmithError
from gemmsmith.runtime.sweep import cases, run_case
from tests.support.gemms import FAMILIES, code_of, kernel

TYPES = ["f64", "f32", "xf32", "f16", "bf16", "fp8", "bf8", "i8", "mxfp8", "mxfp6", "mxfp4"]
FEEDS = ["staged", "lds", "tensor", "direct", "shuffled"]


def each(name, values, *, optional=True):
    return [{}] * optional + [{name: value} for value in values]


def ways(*options):
    return [{}, *options]


MULTIPLYING = [
    each("arch", [*FAMILIES, "gfx1010"], optional=False),
    each("kind", TYPES, optional=False),
    each("layout", ["NN", "NT", "TN", "TT"], optional=False),
    [*each("mac", ["dot2", "dot2c", "fma"]), {"instruction": "32x32"}],
    each("feed_a", FEEDS),
    each("feed_b", FEEDS),
    each("lds_buffers", [1, 3]),
    each("tile", ["16x16", "32x64", "96x32", "64x48"], optional=False),
    ways({"sparse": True}, {"block_scales": True}, {"type_b": "f16"}, {"wave": 64}),
]
FUSING = [
    each("arch", FAMILIES, optional=False),
    each("kind", ["bf16", "fp8", "i8", "f32", "mxfp8"], optional=False),
    [{"layout": "NT"}, {"layout": "TN"}, {"einsum": "xakl,lxkbc->bxac"}],
    each("tile", ["32x32", "48x64"], optional=False),
    ways(
        *({"split_k": 3, "reduction": name} for name in ("fused", "workspace", "atomic")),
        *(
            {"stream_k": True, "stream": name, "workgroups": 3}
            for name in ("two_tile", "one_tile", "all")
        ),
    ),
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
    each("epilogue", [lambda x: x * x - 1]),
]


def can_meet(options):
    """False for what the planner is documented to refuse. Anything else must build."""
    arch, kind, get = options["arch"], options["kind"], options.get
    layout, mac, feeds = get("layout", "TN"), get("mac"), (get("feed_a"), get("feed_b"))
    mx, cdna = kind.startswith("mx"), arch[:4] == "gfx9"
    sixteen, eight = kind in ("f16", "bf16"), kind in ("fp8", "bf8")
    refused = [
        get("sparse") and not (sixteen or eight or kind == "i8"),
        get("block_scales") and not (eight and options["tile"] != "96x32"),
        get("wave") and (cdna or arch == "gfx1250"),
        "tensor" in feeds and arch != "gfx1250",
        "lds" in feeds and not cdna,
        get("instruction")
        and not (cdna and kind != "f64" and options["tile"] in ("32x64", "96x32")),
        mac in ("dot2", "dot2c") and (kind in ("f64", "f32", "xf32") or arch == "gfx1010"),
        mac == "dot2c" and (kind == "i8" or arch.startswith("gfx12")),
        mac == "dot2" and arch == "gfx1250" and kind != "i8",
        mac in ("dot2", "dot2c") and (mx or kind == "bf16") and arch not in BF16_DOTS[mac],
        get("einsum") and (mx or get("batching") or get("strided")),
        get("bias_gradient") in ("a", "b") and mx,
        get("bias_gradient") == "a" and get("batching") == "grouped",
        feeds[0] == "direct" and layout[0] == "N",
        feeds[1] == "direct" and layout[1] == "T",
        get("lds_buffers") and set(feeds) <= {"direct", "shuffled"},
    ]
    return not any(refused)


BF16_DOTS = {"dot2": ("gfx950", "gfx1100", "gfx1201"), "dot2c": ("gfx950",)}
EXPECTED_REFUSALS = (
    "cannot widen",
    "cannot transpose",
    "6-bit fragments",
    "no such instruction",
    "bytes of LDS and the limit",
)


def build(choice, axes):
    options = {}
    for axis, index in zip(axes, choice, strict=True):
        options |= axis[index]
    if not can_meet(options):
        return options, None
    try:
        return options, kernel(**options)
    except GemmsmithError as error:
        if any(reason in str(error) for reason in EXPECTED_REFUSALS):
            return options, None
        raise


def pairs_of(choice):
    return set(combinations(enumerate(choice), 2))


def covering(axes, seed):
    """Kernels until every pair of options has met, or has been refused in many companies."""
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
        choices.sort(key=lambda choice: -len(pairs_of(choice) & missing))
        missing.discard(wanted)
        for choice in choices:
            options, built = build(choice, axes)
            if built:
                missing -= pairs_of(choice)
                yield options, built
                break


def check(options, built, number):
    listed = cases(built.record)
    for case, seed in ((listed[0], None), (listed[1 + number % (len(listed) - 1)], number)):
        findings = run_case(code_of(built.code_object), built.record, case, seed=seed)
        assert findings == [], (options, case)


@pytest.mark.parametrize("axes", [MULTIPLYING, FUSING], ids=["multiplying", "fusing"])
def test_a_slice_of_each_sweep(axes):
    for number, made in zip(range(2), covering(axes, seed=1), strict=False):
        check(*made, number)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("axes", "least"), [(MULTIPLYING, 99), (FUSING, 56)], ids=["multiplying", "fusing"]
)
def test_every_pair_of_features(axes, least):
    count = 0
    for count, made in enumerate(covering(axes, seed=0), 1):
        check(*made, count)
    assert count >= least
