"""CPU time of `gemmsmith opt` as a ratio to llvm-mc's, on one kernel of growing length.

Usage: python benchmarks/opt.py [--arch gfx942] [--sizes 40000,400000] [--million] [FILE.s ...]

The kernel is the code of our own 256x256 GEMM, repeated. Times are of whole commands, with their
start-up and the assembler runs that `opt` makes, and are the best of three. `--million` gives the
CPU seconds of a round trip of a million lines: that kernel's, and random ones that seldom repeat.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gemmsmith import api
from gemmsmith.asm.llvm import TRIPLE, declared_target, portable

_LABEL = re.compile(r"^([\w.]+):", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?:[sv]|ds|buffer|global|flat|tensor)_\w+(?: |$)", re.MULTILINE)


def long_kernel(arch, size):
    source = api.gemm(arch, "bf16", "TN", tile="256x256", split_k=1, check=False).kernel.assembly
    first, *_, last = _LABEL.finditer(source.partition(".amdhsa_kernel")[0])
    body = source[first.end() : last.start()]
    names = re.compile("|".join(rf"{re.escape(name)}\b" for name in _LABEL.findall(body)))
    end = "s_set_vgpr_msb 0\n" * ("s_set_vgpr_msb" in body) + "s_branch .Lnext"
    copies = -(-size // len(_INSTRUCTION.findall(body)))
    parts = [
        names.sub(rf"\g<0>_{n}", body).replace("s_endpgm", f"{end}{n}") + f".Lnext{n}:"
        for n in range(copies)
    ]
    return f"{source[: first.end()]}{''.join(parts)}\ns_endpgm\n{source[last.start() :]}"


def unlike_lines(arch, count):
    rng = random.Random(0)
    forms = ("v_fma_f32 v{}, v{}, v{}, v{}", "v_add3_u32 v{}, v{}, v{}, v{} // and a comment")
    lines = (rng.choice(forms).format(*rng.choices(range(256), k=4)) for _ in range(count))
    return "\n".join([f'.amdgcn_target "{TRIPLE}--{arch}"', *lines, "s_endpgm\n"])


def opt_command(path, out):
    return [sys.executable, "-c", "from gemmsmith.cli import main; main()", "opt", path, "-o", out]


def measure_million(arch, folder):
    path, out = folder / "kernel.s", folder / "out.s"
    for source in (long_kernel(arch, 1_000_000), unlike_lines(arch, 1_000_000)):
        path.write_text(portable(source))
        out.unlink(missing_ok=True)
        lines = source.splitlines()
        seconds = cpu_seconds(opt_command(path, out), 1)
        print(
            f"{arch}: {len(lines):,} lines, {len(set(lines)):,} different: {seconds:.1f} s, "
            f"{1e6 * seconds / len(lines):.1f} s a million",
            flush=True,
        )


def cpu_seconds(command, repeats):
    def once():
        before = os.times()
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        after = os.times()
        return sum(after[2:4]) - sum(before[2:4])

    return min(once() for _ in range(repeats))


def measure(name, source, assembler, folder):
    path, out = folder / "kernel.s", folder / "out.s"
    path.write_text(portable(source))
    count = len(_INSTRUCTION.findall(source))
    repeats = 3 if count < 100_000 else 1
    flags = [f"-triple={TRIPLE}", f"-mcpu={declared_target(source)}", "-filetype=obj"]
    baseline = cpu_seconds([assembler, *flags, path, "-o", folder / "kernel.o"], 3)
    opt = opt_command(path, out)
    figures = [f"{name}: {count:,} instructions, llvm-mc {baseline:.2f} s"]
    for label, options in (("round trip", []), ("-O", ["-O"])):
        seconds = cpu_seconds([*opt, *options], repeats)
        each = 1e6 * seconds / count
        figures.append(f"{label} {seconds / baseline:.1f}x ({each:.0f} us an instruction)")
    print(", ".join(figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="measure these instead")
    parser.add_argument("--arch", default="gfx942")
    parser.add_argument("--sizes", default="40000,400000")
    parser.add_argument("--million", action="store_true")
    options = parser.parse_args()
    if options.million:
        with tempfile.TemporaryDirectory() as scratch:
            measure_million(options.arch, Path(scratch))
        return
    assembler = shutil.which("llvm-mc-22") or shutil.which("llvm-mc")
    if assembler is None:
        sys.exit("This benchmark compares with llvm-mc, which is not on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        for file in options.files:
            measure(file.name[-40:], file.read_text(), assembler, Path(scratch))
        for size in () if options.files else map(int, options.sizes.split(",")):
            measure(options.arch, long_kernel(options.arch, size), assembler, Path(scratch))


if __name__ == "__main__":
    main()
