"""Assembling and linking with LLVM: the one in the `ziglang` package, or the user's own."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from gemmsmith.errors import GemmsmithError

LLVM_VARIABLE = "GEMMSMITH_LLVM"
TRIPLE = "amdgcn-amd-amdhsa"
SECONDS_ALLOWED = 120

_TARGET = re.compile(r'^([ \t]*\.amdgcn_target[ \t]+)"[^"\n]*?-(gfx[^"\n]+)"', re.MULTILINE)
_PREFETCH_SIZE = re.compile(r"^[ \t]*\.amdhsa_inst_pref_size.*instprefsize.*$", re.MULTILINE)
_OWN_LINE_TABLE = re.compile(r"^[ \t]*\.(?:file|loc)[ \t].*$", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^([ \t]*\.section[ \t]+\"?)\.debug_", re.MULTILINE)
_DIAGNOSTIC = re.compile(r"^kernel\.s:(\d+):(\d+): error: (.*)$", re.MULTILINE)


def tool(name: str) -> list[str]:
    """The command that runs `clang` or `ld.lld`."""
    if folder := os.environ.get(LLVM_VARIABLE):
        if found := shutil.which(name, path=folder):
            return [found]
        raise GemmsmithError(
            f"{LLVM_VARIABLE} names {folder}, which holds no {name}. "
            "Point it at LLVM's bin folder, or unset it to use the bundled LLVM."
        )
    package = importlib.util.find_spec("ziglang")
    zig = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    if not zig:
        raise GemmsmithError("the bundled LLVM is missing. Run: pip install ziglang==0.17.1")
    return [zig, name]


def declared_target(source: str) -> str | None:
    """The target id that the source declares, such as `gfx942` or `gfx90a:xnack-`."""
    match = _TARGET.search(source)
    return match[2] if match else None


def portable(source: str) -> str:
    """Rewrite newer LLVM's spellings for the assembler in use, keeping line numbers."""
    source = _TARGET.sub(rf'\1"{TRIPLE}--\2"', source)
    return _PREFETCH_SIZE.sub("", source)


def assemble(source: str, arch: str, *, name: str = "kernel.s", lines: bool = False) -> bytes:
    """A code object from assembly. With `lines` it maps addresses to lines of `source`."""
    declared = declared_target(source)
    if declared and declared.split(":")[0] != arch:
        raise GemmsmithError(f"{name} is written for {declared}, not {arch}. Leave out --arch.")
    flags = [f"--target={TRIPLE}", f"-mcpu={declared or arch}"]
    if re.search(r"^\s*\.amdhsa_wavefront_size32\s+0", source, re.MULTILINE):
        flags.append("-mwavefrontsize64")
    text = portable(source)
    if lines:
        # LLVM numbers the assembly's own lines only where it finds no other debug records.
        text = _DEBUG_SECTION.sub(r"\1.source_debug_", _OWN_LINE_TABLE.sub("", text))
        text = text.replace(".Lline_table_start", ".Lsource_line_table_start")
        flags.append("-g")
    with tempfile.TemporaryDirectory(prefix="gemmsmith-") as scratch:
        folder = Path(scratch)
        (folder / "kernel.s").write_text(text + "\n", encoding="utf-8")
        compile_flags = [*flags, "-x", "assembler", "-c", "kernel.s", "-o", "kernel.o"]
        _call([*tool("clang"), *compile_flags], folder, name, source)
        _call([*tool("ld.lld"), "-shared", "kernel.o", "-o", "kernel.co"], folder, name, source)
        return (folder / "kernel.co").read_bytes()


def _call(command: list[str], folder: Path, name: str, source: str) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, timeout=SECONDS_ALLOWED, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise GemmsmithError(
            f"{name}: LLVM took more than {SECONDS_ALLOWED} s. Look for a runaway .rept or macro."
        ) from error
    if done.returncode == 0:
        return
    said = done.stderr.decode(errors="replace").strip()
    if where := _DIAGNOSTIC.search(said):
        line = "".join(source.split("\n")[int(where[1]) - 1 : int(where[1])]).strip()
        raise GemmsmithError(f"{name}:{where[1]}:{where[2]}: {where[3]}\n    {line[:200]}")
    reason = said.splitlines()[0] if said else f"exit status {done.returncode}"
    raise GemmsmithError(f"{name}: LLVM cannot build it: {reason}")
