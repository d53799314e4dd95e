"""Offload bundles and the host files that hold them, made with only the bundled LLVM."""

import hashlib
import struct
import subprocess
import sys
import zlib

from gemmsmith.asm import llvm

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PRELUDE = """\
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define X __builtin_amdgcn_workitem_id_x()
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""
HIP_FLAGS = ("-x", "hip", "-nogpulib", "-nogpuinc", "-O2")
METHODS = {"zlib": zlib.compress, "zstd": zstd.compress}


def compiled(source, target):
    """The code object of a HIP source."""
    flags = [*HIP_FLAGS, f"--offload-arch={target}", "--offload-device-only", "-S", "-", "-o", "-"]
    done = subprocess.run(
        [*llvm.tool("clang"), *flags], input=PRELUDE + source, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return llvm.assemble(done.stdout, target.partition(":")[0])


def bundle(by_target):
    entries = {"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{name}": code for name, code in by_target.items()}
    header, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), b""
    for name, code in entries.items():
        header += struct.pack("<QQQ", 4096 + len(body), len(code), len(name)) + name.encode()
        body += code
    return header.ljust(4096, b"\0") + body


def compressed(plain, version=3, method="zstd", size=None):
    stream, size = METHODS[method](plain), len(plain) if size is None else size
    sizes = {
        1: struct.pack("<I", size % 2**32),
        2: struct.pack("<II", 24 + len(stream), size % 2**32),
        3: struct.pack("<QQ", 32 + len(stream), size),
    }[version]
    start = b"CCOB" + struct.pack("<HH", version, list(METHODS).index(method))
    return start + sizes + hashlib.md5(plain).digest()[:8] + stream


def host_object(path, *bundles):
    """An x86-64 object with these in its `.hip_fatbin`, aligned as a linker leaves them."""
    path.with_suffix(".bin").write_bytes(
        b"".join(each + bytes(-len(each) % 4096) for each in bundles)
    )
    source = f'.section .hip_fatbin,"a"\n.incbin "{path.stem}.bin"\n'
    flags = ["--target=x86_64-linux-gnu", "-x", "assembler", "-c", "-", "-o", path.name]
    subprocess.run(
        [*llvm.tool("clang"), *flags], input=source.encode(), cwd=path.parent, check=True
    )
    return path
