"""The instructions that the generator emits for a target, from a seeded sample of its kernels."""

import random
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from benchmarks import features, soak
from gemmsmith import api, quantise
from gemmsmith.devices import find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.matrix import matrix_ops
from gemmsmith.isa.opcodes import forms_of, instructions
from gemmsmith.isa.opcodes.names import canonical_name
from gemmsmith.spec import formats
from gemmsmith.spec.schemes import SCHEMES

RANDOM_GEMMS = 25
_EMITTERS = ("lang", "gemm", "quantise", "routing", "experts")
_MNEMONIC = re.compile(r"(?:^\s+|:: )((?:[vs]|ds|buffer|global|flat|scratch|tensor)_\w+)", re.M)
_SMALL = {"size": (256, 256, 256, 1), "tile": "32x32"}


def _gemm(options):
    programs = soak.programs_for(options)
    return [programs[0].abi.assembly(*programs)] if programs else []


def _gemms(arch):
    """Each type and each feature by itself, and then at random."""
    alone = [{"type": kind, **mac} for kind in features.TYPES for mac in ({}, *features.MAC)]
    alone += [
        {"type": "bf16", **option}
        for axis in (features.WORK, features.FEED_A, features.INPUTS, *features.AROUND_THE_LOOP)
        for option in axis
        if option
    ]
    for options in alone:
        yield from _gemm({"arch": arch, **_SMALL, **options})
    for number in range(RANDOM_GEMMS):
        for options in islice(features.random_options(random.Random(f"{arch} {number}")), 20):
            if made := _gemm(options | {"arch": arch, "tile": "32x64"}):
                yield from made
                break


def _quantised_weights(arch):
    for form in SCHEMES:
        for tokens, kind in ((1, "f16"), (64, "bf16")):
            with suppress(GemmsmithError):
                made = api.gemm(arch, form.name, size=(512, tokens, 512), type_b=kind, check=False)
                yield made.kernel.assembly


def _layers(arch):
    sizes = {"hidden": 256, "intermediate": 256, "experts": 8, "top_k": 2}
    for kind, tokens in (("bf16", 1), ("fp8", 512), ("mxfp4", 64)):
        with suppress(GemmsmithError):
            layer = api.moe(arch, kind, tokens=tokens, check=False, **sizes).layer
            yield from (code.assembly for code in layer.codes.values())


def _quantisers(target):
    kinds = (formats.FP8, formats.FP8_FNUZ, formats.I8, formats.MXFP4, formats.MXFP8)
    for form, per in ((form, per) for form in kinds for per in ("tensor", "token", 32)):
        source = formats.F16 if per == "token" else formats.BF16
        with suppress(GemmsmithError):
            kernels = quantise.kernels(quantise.Quantiser(target, source, form, 256, per))
            yield from (kernel.assembly() for kernel in kernels)


def _named_in_source(arch):
    """Those that the sample may miss, since a rare path emits them."""
    firsts = (forms[0] for forms in instructions(arch).values())
    known = {form.name for form in firsts if form.format.encoding != "vopd"}
    for package in _EMITTERS:
        for path in Path(api.__file__).parents[1].glob(f"{package}/**/*.py"):
            words = re.findall(r'"(\w+_\w+)"', path.read_text("utf-8"))
            yield from known.intersection(map(canonical_name, words))


def emitted(arch):
    """By the decoder's names. With every matrix instruction that the planner knows."""
    target = find_device(arch).target
    mnemonics = {op.mnemonic for op in matrix_ops(target)}
    for source in (_gemms(arch), _quantised_weights(arch), _layers(arch), _quantisers(target)):
        for assembly in source:
            mnemonics.update(_MNEMONIC.findall(assembly.partition(".amdgpu_metadata")[0]))
    names = {forms_of(arch, each.replace("v_dual_", "v_"))[0].name for each in mnemonics}
    return names.union(_named_in_source(arch))
