"""Writes tests/outside/unconfirmed.md: the instructions that no outside kernel has confirmed.

It runs the tests' compiled kernels, AITER's where GEMMSMITH_AITER names a checkout, and each FOLDER
that holds a kernel and its launch.json. Give only folders whose result you have compared yourself.
What they execute is added to tests/outside/instructions.json: delete that to start afresh.
"""

import argparse
import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from textwrap import fill

from benchmarks.triton_suite import read_log
from gemmsmith import emu
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.emu.decode import decoder_for
from gemmsmith.emu.program import Program
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.opcodes import instructions
from gemmsmith.launch.files.file import read_launch
from tests.support import (
    aiter_attention,
    aiter_cases,
    aiter_decoding,
    aiter_launch,
    aiter_moe,
    opencl_cases,
)
from tests.support.catalogue import CATALOGUE, TARGETS
from tools.emitted import emitted

PAGE = Path(__file__).parents[1] / "tests/outside/unconfirmed.md"
RECORD = PAGE.with_name("instructions.json")
FIRST_VECTOR_REGISTER = 256
UNITS = {
    "Matrix": r"v_s?(mfma|wmma)",
    "Vector compare": r"v_cmp",
    "Vector": r"v_",
    "Scalar": r"s_",
    "LDS": r"ds_",
    "Memory": r"",
}
INTRODUCTION = """\
# Instructions that rest on the manuals

An instruction is confirmed on a target where a kernel of docs/emulator.md executed it
and gave NumPy's result, or one of Triton's own tests did and passed. That covers the operands and
modifiers which the kernel used, and no others. `python -m tools.evidence` writes this page.

Each cell counts confirmed instructions, out of those that the emulator models. One that is modelled
only for certain operands, such as `s_getreg_b32`, counts only where it is confirmed.
"""
EMITTED = """
## Emitted and not confirmed

gemmsmith is taken to emit what a seeded sample of its kernels holds, each matrix instruction that
its planner knows, and each instruction that its emitters name. docs/emulator.md says what else
supports the sparse matrix instructions. Traps and the scalar cache's controls compute no result.
"""
GUIDE = """
The other lists give every modelled instruction that is not confirmed, under the targets where that
is so. Names are gfx12's where it has the instruction. A star marks one that another target confirms
with the same code.
"""


def executed_by(code, launch, seen):
    def note(executed):
        for inst in (executed.instruction, executed.instruction.second):
            if inst:
                seen[code.arch].add(inst.name)

    assert emu.run(code, launch, check=False, lockstep=True, observer=note).completed


def confirm(seen, pattern, folders):
    cases = [entry.build for name, entry in CATALOGUE.items() if re.search(pattern, name)]
    for kernel in aiter_launch.kernels() if re.search(pattern, "aiter-gemms") else ():
        cases += [
            lambda k=kernel, p=p: aiter_cases.case(k, p) for p in aiter_cases.problems(kernel)
        ]
    if aiter_launch.hsa_folder() and re.search(pattern, "aiter-layers"):
        layers = aiter_moe.CASES | aiter_attention.CASES | aiter_decoding.CASES
        cases += [partial(build, name) for name, build in layers.items()]
    for build in cases:
        case = build()
        launch = case.launch()
        executed_by(case.code(), launch, seen)
        assert not case.mismatch(launch)
    for folder in folders:
        executed_by(load_kernel(folder), read_launch(folder).launch, seen)


def plain_encodings(form):
    """The instruction with every field zero, and then with vector registers for sources."""
    word = form.format.match | form.format.opcode.place(form.opcode)
    yield word
    for operand in form.operands:
        if operand.kind == "source":
            word |= form.format.fields[operand.field].bits.place(FIRST_VECTOR_REGISTER)
    yield word


def modelled(arch):
    code = opencl_cases.softmax(arch).code()
    wave_size = code.kernel().wave_size
    program, decoder = Program(code, wave_size), decoder_for(arch, wave_size)
    names = set()
    for forms in instructions(arch, wave_size).values():
        for word in (word for form in forms for word in plain_encodings(form)):
            try:
                inst = decoder.decode(word.to_bytes(20, "little"))
                program.compile(inst)
            except GemmsmithError:
                continue
            names.add(inst.name)
    return names


def unit_of(name):
    return next(unit for unit, pattern in UNITS.items() if re.match(pattern, name))


def folded(names):
    """`v_min_f16 v_min_f32 v_max_f16 v_max_f32` becomes `v_{max,min}_{f16,f32}`."""

    def braces(parts):
        return parts[0] if len(parts) == 1 else "{" + ",".join(parts) + "}"

    endings, middles = defaultdict(list), defaultdict(list)
    for name in sorted(names):
        stem, _, ending = name.rpartition("_")
        endings[stem].append(ending)
    for stem, group in endings.items():
        start, mark, middle = stem.rpartition("_")
        middles[start + mark, braces(group)].append(middle)
    return [f"{start}{braces(group)}_{ending}" for (start, ending), group in middles.items()]


def listing(names):
    """From each target's names, in groups that the same targets share."""
    groups = defaultdict(list)
    for name in set().union(*names.values()):
        groups[tuple(arch for arch in TARGETS if name in names[arch])].append(name)
    lines = []
    for targets in sorted(groups, key=lambda each: [arch not in each for arch in TARGETS]):
        text = " ".join(folded(groups[targets]))
        text = fill(text, 100, initial_indent="  ", subsequent_indent="  ", break_long_words=False)
        lines += [f"{', '.join(targets)}:", text]
    return ["```text", *lines, "```"]


def page(seen, ours):
    known = {arch: modelled(arch) | seen[arch] for arch in TARGETS}
    anywhere = set().union(*seen.values())
    lines = [INTRODUCTION, f"| Unit | {' | '.join(TARGETS)} |", "|---" * (len(TARGETS) + 1) + "|"]
    for unit in UNITS:
        cells = (
            " of ".join(
                str(sum(unit_of(n) == unit for n in names[arch])) for names in (seen, known)
            )
            for arch in TARGETS
        )
        lines.append(f"| {unit} | {' | '.join(cells)} |")
    cells = (f"{len(ours[arch] & seen[arch])} of {len(ours[arch])}" for arch in TARGETS)
    lines.append(f"| Emitted by gemmsmith | {' | '.join(cells)} |")

    def unconfirmed(names, unit=None):
        return {
            arch: {
                name + "*" * (name in anywhere)
                for name in names[arch] - seen[arch]
                if unit in (None, unit_of(name))
            }
            for arch in TARGETS
        }

    lines += [EMITTED, *listing(unconfirmed(ours)), GUIDE]
    for unit in UNITS:
        lines += [f"## {unit}", "", *listing(unconfirmed(known, unit)), ""]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--only", default="", help="of CATALOGUE, aiter-gemms and aiter-layers")
    parser.add_argument("--triton", type=Path, help="the logs of benchmarks.triton_suite")
    parser.add_argument("--emitted", action="store_true", help="sample the generator's again")
    options = parser.parse_args()
    record = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    seen, ours = (
        defaultdict(set, {arch: set(names.split()) for arch, names in record.get(key, {}).items()})
        for key in ("confirmed", "emitted")
    )
    confirm(seen, options.only, options.folders)
    for arch in TARGETS:
        for log in options.triton.glob(f"{arch}-*.jsonl") if options.triton else ():
            passed = (row for row in read_log(log).values() if row["outcome"] == "passed")
            seen[arch].update(*(row["instructions"] for row in passed))
        if options.emitted or not ours[arch]:
            ours[arch] = emitted(arch)
    record = {
        key: {arch: " ".join(sorted(names[arch])) for arch in TARGETS}
        for key, names in (("confirmed", seen), ("emitted", ours))
    }
    RECORD.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8", newline="\n")
    PAGE.write_text(page(seen, ours), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
