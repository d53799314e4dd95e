"""Check every path of many code objects with no launch, and sort the findings by their rule.

    python -m benchmarks.paths FOLDER [PATTERN] [--sample N] [--show N] [--save FILE]

FOLDER is searched for code objects and assembly: AITER's `hsa`, say. In its place, `ours` takes
seeded random kernels of the generator, and `compiled` those of clang and Triton.
"""

import argparse
import json
import random
import re
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from benchmarks import features, soak
from gemmsmith import emu
from gemmsmith.artifacts.build import build
from gemmsmith.artifacts.load import load_kernel
from gemmsmith.emu.paths import prove
from gemmsmith.errors import GemmsmithError
from tests.support.catalogue import CATALOGUE

SUFFIXES = (".co", ".hsaco", ".s")
GENERATED = 100


def files(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in SUFFIXES)
    return {str(path.relative_to(folder)): partial(load_kernel, path) for path in paths}


def generated(number):
    """A GEMM with random options, as the soak draws them."""
    requests = features.random_options(random.Random(f"paths {number}"))
    programs = next(filter(None, map(soak.programs_for, requests)))
    return emu.load_code_object(build(*programs).code_object)


def loaders_for(source):
    """A function that loads each code object, by name."""
    if source == "ours":
        return {f"kernel {number:02}": partial(generated, number) for number in range(GENERATED)}
    if source == "compiled":
        return {name: lambda each=each: each.build().code() for name, each in CATALOGUE.items()}
    return files(source)


def rule_of(finding):
    """A finding without its instructions and numbers."""
    text = finding.message.partition(" more instructions")[0].partition(", ")[2]
    if finding.kind == "hazard" and "follows" in text:
        return "hazard: " + re.split(r" needs | is not safe", text.partition("): ")[2])[0]
    text = re.sub(r"`(\w+?)_(load|read|store|write|atomic)\w*[^`]*` \([^)]*\)", r"a \1 \2", text)
    text = re.sub(r"`([sv])_[^`]*` \([^)]*\)", r"\1_*", text)
    return f"{finding.kind}: " + re.sub(r"\b[sva]\[?\d[\d:]*\]?,? |\d+", "", text).strip(" ,")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("pattern", nargs="?", default="", help="of the files' names")
    parser.add_argument("--sample", type=int, help="this many files, chosen with a fixed seed")
    parser.add_argument("--show", type=int, default=0, help="examples of each rule")
    parser.add_argument("--save", type=Path, help="each file's findings, as lines of JSON")
    options = parser.parse_args()
    loaders = loaders_for(options.folder)
    names = [name for name in loaders if re.search(options.pattern, name)]
    if options.sample:
        names = sorted(random.Random(0).sample(names, min(options.sample, len(names))))
    tally, rules, spent, saved = Counter(), defaultdict(dict), 0.0, []
    targets = set()
    for name in names:
        try:
            code = loaders[name]()
            start = time.process_time()
            proofs = [prove(code, kernel, most=10_000) for kernel in code.kernels.values()]
            spent += time.process_time() - start
        except GemmsmithError as error:
            print(f"refused: {name}: {error}", flush=True)
            continue
        findings = [finding for proof in proofs for finding in proof.findings]
        targets.add(code.processor)
        tally.update(read=1, clean=not findings, kernels=len(proofs))
        tally.update(instructions=sum(proof.instructions for proof in proofs))
        for finding in findings:
            rules[rule_of(finding)].setdefault(name, finding.message)
        saved.append(json.dumps({"file": name, "findings": [each.message for each in findings]}))
    if options.save:
        options.save.write_text("\n".join(saved) + "\n")
    print(
        f"{tally['read']:,} of {len(names):,} files decode, and {tally['clean']:,} have no finding"
    )
    print(
        f"{tally['kernels']:,} kernels, {tally['instructions']:,} instructions, {spent:.1f} CPU s"
    )
    print(*sorted(targets))
    for rule, examples in sorted(rules.items(), key=lambda each: -len(each[1])):
        print(f"{len(examples):5} files  {rule}")
        for name, message in list(examples.items())[: options.show]:
            print(f"        {name}: {message}")


if __name__ == "__main__":
    main()
