"""The share of Tensile's test configurations that build.

    python -m benchmarks.configurations FOLDER [COUNT]

COUNT of the YAML files under FOLDER are drawn with a fixed seed. One builds if its best kernel is
written and passes its check, and builds whole if none of its problem types is rejected besides.
"""

import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from gemmsmith import api
from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.notes import Tally
from gemmsmith.tensile.planning import contests_of, read_sources


def outcome(path):
    """Whether it builds, and why not whole."""
    try:
        tally = Tally()
        contests_of(read_sources([path], None), {}, tally)
        with TemporaryDirectory() as folder:
            result = api.build(path, folder, max_kernels=1, timed_sizes=1, workers=1)
    except GemmsmithError as error:
        return False, [str(error)]
    is_built = bool(result.kernels) and not result.findings
    return is_built, list(tally.rejected) if is_built else [each.reason for each in result.rejected]


def main():
    found = sorted(Path(sys.argv[1]).rglob("*.yaml"))
    found = [path for path in found if "BenchmarkProblems" in path.read_text()]
    sample = Random(0).sample(found, min(len(found), int(sys.argv[2]))) if sys.argv[2:] else found
    built = whole = 0
    for path in sample:
        is_built, reasons = outcome(path)
        built, whole = built + is_built, whole + (is_built and not reasons)
        if reasons or not is_built:
            print(f"{path.name}: {'in part' if is_built else 'no'}: {reasons[:2]}", flush=True)
    print(f"{built} of {len(sample)} build, {whole} of them whole; the folder has {len(found)}")


if __name__ == "__main__":
    main()
