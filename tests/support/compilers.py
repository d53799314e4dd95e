"""Compiling OpenCL C with clang and Triton kernels with Triton, cached on disk between runs."""

import ast
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from gemmsmith.asm import llvm
from gemmsmith.files import write_files

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("GEMMSMITH_TEST_CACHE", HERE.parents[1] / ".pytest_cache/compiled"))


@dataclass(frozen=True)
class Compiled:
    """A kernel as its compiler left it."""

    code_object: bytes
    assembly: str | None = None
    lds: int = 0  # dynamic LDS that the launch must ask for


def native_wave_size(arch):
    return 64 if arch.startswith("gfx9") else 32


def compile_opencl(file, arch, defines=(), wave_size=None):
    """Compile `opencl/FILE.cl`. `defines` is a mapping of macros."""
    path = HERE / "opencl" / f"{file}.cl"
    wave_size = wave_size or native_wave_size(arch)
    flags = [
        *("-x", "cl", "-cl-std=CL2.0", "-cl-no-stdinc", "-nogpulib", "-O2"),
        *(f"--target={llvm.TRIPLE}", f"-mcpu={arch}"),
        *(["-mwavefrontsize64"] if wave_size == 64 else []),
        *(f"-D{name}={value}" for name, value in {**dict(defines), "WAVE": wave_size}.items()),
    ]

    def build():
        command = [*llvm.tool("clang"), *flags, "-S", path.name, "-o", "-"]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return Compiled(llvm.assemble(done.stdout, arch), done.stdout)

    sources = [path.read_text(), path.with_name("common.h").read_text()]
    return _cached(
        [llvm.tool("clang"), importlib.metadata.version("ziglang"), sources, flags], build
    )


def compile_triton(kernel, arch, signature, constants, *, aligned=(), cached=True, **options):
    """Compile a function of `triton_kernels`, or skip the test where Triton is missing.

    `signature` maps arguments to Triton's types. Pointers and those named in `aligned` are
    multiples of 16. `options` are Triton's: num_warps, num_stages, matrix_instr_nonkdim.
    """
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")

    def build():
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource

        from tests.support import triton_kernels

        function = getattr(triton_kernels, kernel)
        hints = {}
        for name, kind in signature.items():
            if kind.startswith("*") or name in aligned:
                # PyTorch's launcher also promises buffers under 2 GB, which allows buffer loads.
                small = [["tt.pointer_range", 32]] if kind.startswith("*") else []
                hints[function.arg_names.index(name),] = [["tt.divisibility", 16], *small]
        types = {name: signature.get(name, "constexpr") for name in function.arg_names}
        source = ASTSource(function, types, constants, hints)
        with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
            triton.knobs.cache.dir = folder
            target = GPUTarget("hip", arch, native_wave_size(arch))
            result = triton.compile(
                source, target=target, options={"enable_fp_fusion": True, **options}
            )
            assert not result.metadata.global_scratch_size
            return Compiled(result.asm["hsaco"], result.asm["amdgcn"], result.metadata.shared)

    if not cached:
        return build()
    version = importlib.metadata.version("triton")
    key = [version, _triton_sources()[kernel], arch, signature, constants, aligned, options]
    return _cached(key, build)


@cache
def _triton_sources():
    """Each kernel's text, found without the second that importing Triton takes."""
    module = ast.parse((HERE / "triton_kernels.py").read_text())
    return {each.name: ast.unparse(each) for each in module.body if hasattr(each, "name")}


def _cached(key, build):
    path = CACHE / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    if path.exists():
        code, assembly, lds = json.loads(path.read_text())
        return Compiled(bytes.fromhex(code), assembly, lds)
    compiled = build()
    record = [compiled.code_object.hex(), compiled.assembly, compiled.lds]
    write_files({path: json.dumps(record).encode()})
    return compiled
