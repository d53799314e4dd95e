"""The kernel for a call: from a tuned library, from the cache on disk, or newly written."""

import hashlib
import logging
import os
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from os import PathLike
from pathlib import Path

from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text, write_files
from gemmsmith.gemm.candidates import candidates
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.runtime.build import build
from gemmsmith.runtime.cache import CACHE_VARIABLE, cache_folder, code_fingerprint
from gemmsmith.runtime.checking.sweep import cases, run_case
from gemmsmith.runtime.folder import GemmKernel
from gemmsmith.runtime.library import (
    ANY_SIZE,
    INDEX,
    LibraryKernel,
    LibraryProblem,
    build_pinned,
    describe,
    open_library,
    read_kernel,
)
from gemmsmith.runtime.locks import holding
from gemmsmith.spec.problem import Size

_LEAST_EXTENT, _LARGEST_EXTENT = 16, 1 << 16
_MOST_CANDIDATES = 8
_DIGEST = "sha256"
_log = logging.getLogger("gemmsmith")


class Tuned:
    """A library, which reads each of its kernels once, and says once what it lacks."""

    def __init__(self, folder: str) -> None:
        self._library = open_library(folder)
        self.path, self.index = self._library.path, self._library.index
        self._problems: dict[Request, LibraryProblem | None] = {}
        self._kernels: dict[tuple[str, Request], GemmKernel] = {}

    def kernel(self, request: Request, size: Size) -> GemmKernel | None:
        if not (problem := self._problem(request)):
            return None
        entry = problem.pick(size)
        if (key := (entry.folder, request)) not in self._kernels:
            self._kernels[key] = self._load(entry, request)
        reason = "tuned for this size" if problem.lists(size) else "picked by estimate"
        _log.info("%s %s: %s, %s", request.layout, size, self.path / entry.folder, reason)
        return self._kernels[key]

    def _problem(self, request: Request) -> LibraryProblem | None:
        if request not in self._problems:
            self._problems[request] = self._library.find(request)
            if self._problems[request] is None:
                _log.warning(
                    "the library %s has no kernels for %s, so gemmsmith uses untuned ones. "
                    "Add such a call to what you give `gemmsmith tune`.",
                    self.path,
                    describe(request),
                )
        return self._problems[request]

    def _load(self, entry: LibraryKernel, request: Request) -> GemmKernel:
        kernel, folder = self._library.load(entry), self.path / entry.folder
        has, asked = (
            (each.problem, each.epilogue.tensors, each.epilogue.stages)
            for each in (kernel.record, request.planner(ANY_SIZE))
        )
        if has == asked:
            return kernel
        if kernel.record.tensile:
            raise GemmsmithError(
                f"{folder} has TensileLite's arguments, which hipBLASLt fills in. "
                "For gemmsmith.matmul and PyTorch, tune without --set abi."
            )
        # A kernel for other types would read and write past the caller's arrays.
        raise GemmsmithError(
            f"{folder} does not compute what the library lists it for. "
            "Write the library again with `gemmsmith tune`."
        )


def tuned_at(folder: str | PathLike[str]) -> Tuned:
    """Tuning again removes kernels, so a library is opened again once its index has changed."""
    path, written = os.path.realpath(folder), None
    with suppress(OSError):
        written = Path(path, INDEX).stat().st_mtime_ns
    return _tuned(path, written)


@lru_cache(maxsize=16)
def _tuned(path: str, written: int | None) -> Tuned:
    return Tuned(path)


def kernel_for(request: Request, size: Size, library: Tuned | None) -> GemmKernel:
    if library and (kernel := library.kernel(request, size)):
        return kernel
    kernel = _for_class(request, size_class(size))
    _log.info("%s %s: %s, untuned", request.layout, size, kernel.record.name)
    return kernel


def size_class(size: Size) -> Size:
    """Sizes that are planned for as one: each is rounded up to a few significant bits.

    A layer's m is fixed, and decides how tiles fill the GPU. Its n varies, and k matters little.
    """

    def rounded(extent: int, bits: int, least: int = _LEAST_EXTENT) -> int:
        step = 1 << max(extent.bit_length() - bits, 0)
        return min(max(extent + -extent % step, least), _LARGEST_EXTENT)

    return Size(
        rounded(size.m, 6), rounded(size.n, 2), rounded(size.k, 1), rounded(size.batch, 1, 1)
    )


@lru_cache(maxsize=1024)
def _for_class(request: Request, size: Size) -> GemmKernel:
    """Many classes come to the same request. The choice never depends on what is cached."""
    for pinned in islice(candidates(request, size), _MOST_CANDIDATES):
        if kernel := _cached(pinned):
            return kernel
    return _checked(build(*generate(request.planner(size))))


@cache
def _cached(pinned: Request) -> GemmKernel | None:
    name = hashlib.sha256(repr(pinned).encode()).hexdigest()[:24]
    folder = cache_folder() / "matmul" / code_fingerprint() / name
    if kernel := _read(folder):
        return kernel
    # The lock only saves work: two processes would write the same bytes, each file whole.
    with holding(folder / "lock"):
        if kernel := _read(folder):
            return kernel
        try:
            kernel = build_pinned(pinned)
        except GemmsmithError:  # the planner's count of registers is an estimate
            return None
        _write(folder, _checked(kernel))
        return kernel


def _checked(kernel: GemmKernel) -> GemmKernel:
    code = load_code_object(kernel.code_object)
    for case in cases(kernel.record, brief=True):
        for finding in run_case(code, kernel.record, case):
            raise GemmsmithError(
                f"gemmsmith wrote a faulty kernel, {kernel.record.name}, and will not run it: "
                f"{finding.message} Please report this."
            )
    return kernel


def _digest(kernel: GemmKernel) -> str:
    return hashlib.sha256(kernel.record.to_json().encode() + kernel.code_object).hexdigest()


def _read(folder: Path) -> GemmKernel | None:
    """None for one that is missing, or that a crash or a full disk has damaged."""
    with suppress(GemmsmithError):
        expected = read_text(folder / _DIGEST, 1 << 10)
        if _digest(kernel := read_kernel(folder)) == expected:
            return kernel
    return None


def _write(folder: Path, kernel: GemmKernel) -> None:
    try:
        kernel.save(folder)
        write_files({folder / _DIGEST: _digest(kernel).encode()})
    except GemmsmithError as error:
        reason = getattr(error.__cause__, "strerror", None) or error
        warnings.warn(
            f"gemmsmith cannot keep kernels in {cache_folder()} ({reason}), so each process writes "
            f"them again. Set {CACHE_VARIABLE} to another folder.",
            stacklevel=1,
        )
