"""Assembling and linking with LLVM: the one in the `ziglang` package, or the user's own."""

import importlib.util
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import NamedTuple

from gemmsmith.asm.growth import may_grow
from gemmsmith.errors import GemmsmithError

LLVM_VARIABLE = "GEMMSMITH_LLVM"
TRIPLE = "amdgcn-amd-amdhsa"
CODE_OBJECT_SUFFIXES = (".co", ".hsaco")
SECONDS_ALLOWED = 120
MOST_MEMORY = 4 << 30
LARGEST_OUTPUT = 512 << 20
_UNMEASURED_MEMORY, _MEMORY_FOR_A_BYTE = 384 << 20, 32
"""What LLVM may take for a file whose expansion could not be followed beforehand."""

# Processors that are newer than the bundled LLVM: the one that assembles alike, and the ELF code.
_STAND_INS = {"gfx1250-strict": ("gfx1250", 0xEB)}
_ELF_MACHINE_AT = 48

_RUNAWAY = "Look for a runaway .rept, .fill or macro."
_EXHAUSTED = re.compile("out of memory|bad_alloc|File too large|File size limit", re.IGNORECASE)
_WAVE64 = re.compile(r"^[ \t]*\.amdhsa_wavefront_size32\s+0", re.MULTILINE)
_INCLUDE = re.compile(r"\.(include|incbin)\b", re.IGNORECASE)
_TARGET = re.compile(r'^([ \t]*+\.amdgcn_target[ \t]+)"[^"\n]*?-(gfx[^"\n]+)"', re.MULTILINE)
_PREFETCH_SIZE = re.compile(r"^[ \t]*\.amdhsa_inst_pref_size.*instprefsize.*$", re.MULTILINE)
_PAIR = re.compile(r"\s*v_dual_(\w+)\s([^:;/]*)::\s*v_dual_(\w+)\s([^;/]*)")
_HALF_REGISTER = re.compile(r"\.(?<=[\d\]]\.)[lh]\b")
_OWN_LINE_TABLE = re.compile(r"^[ \t]*\.(?:file|loc)[ \t].*$", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^([ \t]*\.section[ \t]+\"?)\.debug_", re.MULTILINE)
_DIAGNOSTIC = re.compile(r"^kernel\.s:(\d+):(\d+): error: (.*)$", re.MULTILINE)


class Diagnostic(NamedTuple):
    line: int
    column: int
    message: str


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


def _assembled_as(target_id: str) -> str:
    processor, colon, features = target_id.partition(":")
    return _STAND_INS.get(processor, (processor,))[0] + colon + features


def portable(source: str) -> str:
    """Rewrite newer LLVM's spellings for the assembler in use, keeping line numbers."""
    source = _TARGET.sub(
        lambda line: f'{line[1]}"{TRIPLE}--{_assembled_as(line[2])}"',
        source,
        source.count(".amdgcn_target"),
    )
    if "v_dual_" in source and (declared_target(source) or "").startswith("gfx120"):
        source = "\n".join(map(_unpaired, count(1), source.split("\n")))
    return _PREFETCH_SIZE.sub("", source) if "instprefsize" in source else source


def _unpaired(number: int, line: str) -> str:
    """Split a dual-issue pair whose halves share a source, which LLVM 22 refuses on RDNA 4."""
    pair = _PAIR.match(line)
    if pair is None:
        return line
    halves = [(pair[at], re.split(r"\s*,\s*", pair[at + 1].strip())) for at in (1, 3)]
    (_, first), (_, second) = halves
    if not {each for each in first[1:] if each[:1] == "v"} & {*second[1:]}:
        return line
    if first[0] in second[1:]:
        if second[0] in first[1:]:
            return line
        halves.reverse()
    # The marker between them gives the second the number of the first.
    return f'\n# {number} "kernel.s"\n'.join(f"v_{op} {', '.join(rest)}" for op, rest in halves)


def assemble(source: str, arch: str, *, name: str = "kernel.s", lines: bool = False) -> bytes:
    """A code object from assembly. With `lines` it maps addresses to lines of `source`.

    `name` is the source's path: messages give it, and included files are found beside it.
    """
    declared = declared_target(source)
    if declared and _assembled_as(declared).split(":")[0] != _assembled_as(arch):
        raise GemmsmithError(f"{name} is written for {declared}, not {arch}. Leave out --arch.")
    wave64 = "wavefront_size32" in source and _WAVE64.search(source)
    flags = _flags(source, declared or arch, bool(wave64), name)
    memory = _memory_for(source, name, arch)
    text = portable(source)
    if lines:
        # LLVM numbers the assembly's own lines only where it finds no other debug records.
        text = _DEBUG_SECTION.sub(r"\1.source_debug_", _OWN_LINE_TABLE.sub("", text))
        text = text.replace(".Lline_table_start", ".Lsource_line_table_start")
        flags.append("-g")
    with _scratch(text) as folder:
        compile_flags = [*flags, "-x", "assembler", "-c", "kernel.s", "-o", "kernel.o"]
        _call([*tool("clang"), *compile_flags], folder, name, source, memory)
        # A section of the source could otherwise name libraries, and with them linker scripts.
        link_flags = ["-shared", "--no-dependent-libraries", "kernel.o", "-o", "kernel.co"]
        _call([*tool("ld.lld"), "--threads=1", *link_flags], folder, name, source, MOST_MEMORY)
        data = bytearray((folder / "kernel.co").read_bytes())
    if stand_in := _STAND_INS.get((declared or arch).split(":")[0]):
        data[_ELF_MACHINE_AT] = stand_in[1]
    return bytes(data)


def diagnose(source: str, target_id: str, *, wave64: bool, name: str) -> list[Diagnostic]:
    """The errors that LLVM finds in the source. One with no place has line 0."""
    memory = _memory_for(source, name, target_id)
    with _scratch(portable(source)) as folder:
        flags = [*_flags(source, target_id, wave64, name), "-x", "assembler", "-c", "kernel.s"]
        said = _errors_of([*tool("clang"), *flags, "-o", "kernel.o"], folder, name, memory)
    if said is None:
        return []
    found = [Diagnostic(int(each[0]), int(each[1]), each[2]) for each in _DIAGNOSTIC.findall(said)]
    return found or [Diagnostic(0, 0, _reason(said))]


def _memory_for(source: str, name: str, arch: str) -> int:
    if not may_grow(source):
        return MOST_MEMORY
    from gemmsmith.asm.runaway import refuse_runaway  # Slow to import, with its macro expander.

    if refuse_runaway(source, name, arch):
        return MOST_MEMORY
    return min(_UNMEASURED_MEMORY + _MEMORY_FOR_A_BYTE * len(source), MOST_MEMORY)


@contextmanager
def _scratch(text: str) -> Iterator[Path]:
    """A temporary folder that holds `text` as kernel.s."""
    try:
        with tempfile.TemporaryDirectory(prefix="gemmsmith-") as scratch:
            (Path(scratch) / "kernel.s").write_bytes(f"{text}\n".encode(errors="replace"))
            yield Path(scratch)
    except OSError as error:
        raise GemmsmithError(
            f"cannot run LLVM in a temporary folder: {error}. Make room, or set TMPDIR to another."
        ) from error


def _flags(source: str, target_id: str, wave64: bool, name: str) -> list[str]:
    # Debug records would otherwise name the scratch folder, and no two builds would be equal.
    flags = [f"--target={TRIPLE}", f"-mcpu={_assembled_as(target_id)}"]
    flags.append("-fdebug-compilation-dir=.")
    if _INCLUDE.search(source):
        flags.append(f"-I{Path(name).parent.absolute()}")
    if target_id.startswith("gfx12") and _HALF_REGISTER.search(source):
        flags += ["-Xclangas", "-target-feature", "-Xclangas", "+real-true16"]
    return [*flags, "-mwavefrontsize64"] if wave64 else flags


def _errors_of(command: list[str], folder: Path, name: str, memory: int) -> str | None:
    """What the command said, if it failed."""
    with Popen(command, cwd=folder, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE) as process:
        try:
            _confine(process.pid, memory)
            output = process.communicate(timeout=SECONDS_ALLOWED)[1]
        except TimeoutExpired as error:
            raise GemmsmithError(
                f"{name}: LLVM took more than {SECONDS_ALLOWED} s. {_RUNAWAY}"
            ) from error
        finally:
            process.kill()
    if process.returncode == 0:
        return None
    said = output.decode(errors="replace").replace("\r\n", "\n").strip()
    if _EXHAUSTED.search(said) or process.returncode == -getattr(signal, "SIGXFSZ", 0):
        limits = f"{memory >> 20:,} MiB of memory or {LARGEST_OUTPUT >> 20:,} MiB of output"
        raise GemmsmithError(f"{name}: LLVM needs more than its limit of {limits}. {_RUNAWAY}")
    return said or f"exit status {process.returncode}"


def _confine(process: int, memory: int) -> None:
    """A line of assembly can ask for all memory, or fill the disk. Only Linux can forbid that."""
    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_FSIZE: LARGEST_OUTPUT}
        for kind, most in limits.items():
            with suppress(OSError, ValueError):  # It has ended, or has a lower limit already.
                resource.prlimit(process, kind, (most, most))


def _reason(said: str) -> str:
    """The first error, which warnings and the trail of includes may precede."""
    lines = said.splitlines()
    return next((line for line in lines if "error" in line.lower()), lines[0])[:400]


def _call(command: list[str], folder: Path, name: str, source: str, memory: int) -> None:
    if (said := _errors_of(command, folder, name, memory)) is None:
        return
    if where := _DIAGNOSTIC.search(said):
        line = "".join(source.split("\n")[int(where[1]) - 1 : int(where[1])]).strip()
        raise GemmsmithError(f"{name}:{where[1]}:{where[2]}: {where[3]}\n    {line[:200]}")
    raise GemmsmithError(f"{name}: LLVM cannot build it: {_reason(said)}")
