"""The kernel for a call: from a tuned library, from the cache on disk, or newly written."""

import logging
import os
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice
from os import PathLike
from pathlib import Path

from gemmsmith.artifacts.build import build
from gemmsmith.artifacts.folder import GemmKernel
from gemmsmith.artifacts.kept import kept_kernel
from gemmsmith.artifacts.library import (
    INDEX,
    LibraryKernel,
    LibraryProblem,
    build_pinned,
    computes,
    describe,
    open_library,
    require_computes,
)
from gemmsmith.artifacts.moe.layer import MoeLayer, describe_layer
from gemmsmith.artifacts.moe.listing import LibraryLayer
from gemmsmith.artifacts.seal import FILES
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from gemmsmith.files.reading import stamp_of
from gemmsmith.gemm.candidates import candidates, cheap_cycles
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.gemm.settings import MOST_RESIDENT_BYTES
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.problem import Size
from gemmsmith.verify.cases import check_paths

_STORED_TOGETHER = 8
_LEAST_EXTENT, _LARGEST_EXTENT = 16, 1 << 16
_MOST_CANDIDATES = 8
_TOLERANCE, _NEGLIGIBLE_CYCLES = 0.05, 2000
"""A smaller gain is within the planner's error, and not worth the seconds of writing a kernel."""
_LACKING = (
    "the library %s has no kernels for %s, so gemmsmith uses untuned ones. "
    "Add such a call to what you give `gemmsmith tune`."
)
_log = logging.getLogger("gemmsmith")


class Tuned:
    """A library, which reads each of its kernels once, and says once what it lacks."""

    def __init__(self, folder: str) -> None:
        self._read = {Path(folder, INDEX): stamp_of(Path(folder, INDEX))}
        self._library = open_library(folder)
        self.path, self.index = self._library.path, self._library.index
        self._problems: dict[Request, LibraryProblem | None] = {}
        self._kernels: dict[tuple[str, Request], GemmKernel] = {}
        self._listed: dict[Moe, LibraryLayer | None] = {}
        self._layers: dict[str, MoeLayer] = {}

    @property
    def is_current(self) -> bool:
        """Whether no file that it has read was touched since."""
        return all(stamp_of(path) == stamp for path, stamp in list(self._read.items()))

    def kernel(self, request: Request, size: Size) -> GemmKernel | None:
        if not (problem := self._problem(request)):
            return None
        entry = problem.pick(size)
        if (key := (entry.folder, request)) not in self._kernels:
            self._kernels[key] = self._load(entry, request)
        if not problem.lists(size):
            # The library's settings hold for this kernel too: one may fix the order of a sum.
            own, similar = replace(problem.request, arch=request.arch), size_class(size)
            if _is_far_slower(replace(entry.request, arch=request.arch), own, similar):
                kernel = _for_class(own, similar)
                message = "%s %s: %s, untuned, as the library's kernels are slower here"
                _log.info(message, request.layout, size, kernel.record.name)
                return kernel
        reason = "tuned for this size" if problem.lists(size) else "picked by estimate"
        _log.info("%s %s: %s, %s", request.layout, size, self.path / entry.folder, reason)
        return self._kernels[key]

    def layer(self, moe: Moe, tokens: int) -> MoeLayer | None:
        if moe not in self._listed:
            self._listed[moe] = self._library.find_layer(moe)
            if self._listed[moe] is None:
                _log.warning(_LACKING, self.path, describe_layer(moe))
        if not (listed := self._listed[moe]):
            return None
        if (folder := (size := listed.pick(tokens)).folder) not in self._layers:
            for path in (self.path / folder).glob("*"):
                self._read.setdefault(path, stamp_of(path))
            self._layers[folder] = self._library.load_layer(moe, size)
        _log.info("%d tokens: %s", tokens, self.path / folder)
        return self._layers[folder]

    def _problem(self, request: Request) -> LibraryProblem | None:
        if request not in self._problems:
            self._problems[request] = self._library.find(request)
            if self._problems[request] is None:
                _log.warning(_LACKING, self.path, describe(request))
        return self._problems[request]

    def _load(self, entry: LibraryKernel, request: Request) -> GemmKernel:
        folder = self.path / entry.folder
        for name in FILES:
            self._read.setdefault(folder / name, stamp_of(folder / name))
        kernel = self._library.load(entry)
        if kernel.record.tensile and not computes(kernel, request):
            raise GemmsmithError(
                f"{folder} has TensileLite's arguments, which hipBLASLt fills in. "
                "For gemmsmith.matmul and PyTorch, tune without --set abi."
            )
        require_computes(kernel, request, folder)
        return kernel


@lru_cache(maxsize=4096)
def _is_far_slower(pinned: Request, free: Request, size: Size) -> bool:
    """By the planner's estimate, since the timing model would need both kernels written."""
    lost = cheap_cycles(pinned, size) - (least := cheap_cycles(free, size))
    return lost > max(_TOLERANCE * least, _NEGLIGIBLE_CYCLES)


def tuned_at(folder: str | PathLike[str]) -> Tuned:
    """A library is opened again once it has been tuned again, or a kernel of it edited."""
    path = os.path.realpath(folder)
    if not _tuned(path).is_current:
        _tuned.cache_clear()
    return _tuned(path)


@lru_cache(maxsize=16)
def _tuned(path: str) -> Tuned:
    return Tuned(path)


def kernel_for(
    request: Request, size: Size, library: Tuned | None, *, is_usual: bool = True
) -> GemmKernel:
    """Only a call that `is_usual`, with alpha 1 and beta 0, can keep A in registers."""
    if library and (kernel := library.kernel(request, size)):
        return kernel
    if not is_usual and size.k <= MOST_RESIDENT_BYTES:
        request = request.with_settings({"resident_k": 0})
    kernel = _for_class(request, size_class(size))
    _log.info("%s %s: %s, untuned", request.layout, size, kernel.record.name)
    return kernel


def size_class(size: Size) -> Size:
    """Sizes that are planned for as one: each is rounded up to a few significant bits.

    A layer's m is fixed, and decides how tiles fill the GPU. Its n varies, and k matters little,
    unless it is so short that a kernel may be written for that very k.
    """

    def rounded(extent: int, bits: int, least: int = _LEAST_EXTENT) -> int:
        step = 1 << max(extent.bit_length() - bits, 0)
        return min(max(extent + -extent % step, least), _LARGEST_EXTENT)

    m, k = rounded(size.m, 6), rounded(size.k, 1)
    if 0 < size.k <= MOST_RESIDENT_BYTES:
        # Such a kernel's gain is also lost on an m that cuts a store.
        m, k = m - (size.m % _STORED_TOGETHER > 0), size.k
    return Size(m, rounded(size.n, 2), k, rounded(size.batch, 1, 1))


@lru_cache(maxsize=1024)
def _for_class(request: Request, size: Size) -> GemmKernel:
    """Many classes come to the same request. The choice never depends on what is cached."""
    for pinned in islice(candidates(request, size), _MOST_CANDIDATES):
        if kernel := _cached(pinned):
            return kernel
    return _checked(build(*generate(request.planner(size))))


@cache
def _cached(pinned: Request) -> GemmKernel | None:
    return kept_kernel(pinned, partial(_written, pinned))


def _written(pinned: Request) -> GemmKernel | None:
    try:
        kernel = build_pinned(pinned)
    except GemmsmithError:  # the planner's count of registers is an estimate
        return None
    return _checked(kernel)


def _checked(kernel: GemmKernel) -> GemmKernel:
    code = load_code_object(kernel.code_object)
    for finding in check_paths(code, kernel.record, brief=True).findings:
        raise GemmsmithError(
            f"gemmsmith wrote a faulty kernel, {kernel.record.name}, and will not run it: "
            f"{finding.message} Please report this."
        )
    return kernel
