"""A library folder: `library.json`, and the kernel folders that it lists. See docs/tune.md."""

import hashlib
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_bytes, read_text, write_files
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.runtime.build import build
from gemmsmith.runtime.documents import parse_document
from gemmsmith.runtime.folder import GemmKernel, read_record
from gemmsmith.runtime.locks import holding
from gemmsmith.runtime.pick import Cost
from gemmsmith.spec.problem import SIZE_LIMIT, Size

VERSION = 1
INDEX = "library.json"
LARGEST_INDEX = 64 << 20
_LARGEST_KERNEL = 128 << 20
ANY_SIZE = Size(4096, 4096, 4096)
_KERNEL_FILES = ("kernel.s", "kernel.co", "kernel.json")

_Extent = Annotated[int, Field(ge=1, lt=SIZE_LIMIT)]
_Time = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LibraryKernel(_Model):
    folder: Annotated[str, Field(pattern=r"^kernels/[A-Za-z0-9][A-Za-z0-9_]{0,199}$")]
    request: Request
    """It leaves no choice to the size, so `build_pinned` writes the kernel again."""
    cost: Cost


class TunedSize(_Model):
    m: _Extent
    n: _Extent
    k: _Extent
    batch: _Extent = 1
    calls: Annotated[int, Field(ge=1)] = 1
    kernel: Annotated[int, Field(ge=0)]
    """A position in the problem's `kernels`."""
    time_us: _Time
    measured: bool = False
    """Whether the time is from a GPU, and not an estimate."""

    @property
    def size(self) -> Size:
        return Size(self.m, self.n, self.k, self.batch)


class LibraryProblem(_Model):
    """The kernels for one combination of types, layout and epilogue."""

    request: Request
    kernels: Annotated[list[LibraryKernel], Field(min_length=1)]
    sizes: list[TunedSize]

    @model_validator(mode="after")
    def _sizes_name_kernels(self) -> Self:
        if any(each.kernel >= len(self.kernels) for each in self.sizes):
            raise ValueError("a size names a kernel that is not listed")
        return self

    @cached_property
    def _listed(self) -> dict[Size, LibraryKernel]:
        return {each.size: self.kernels[each.kernel] for each in self.sizes}

    def lists(self, size: Size) -> bool:
        return size in self._listed

    def pick(self, size: Sequence[int]) -> LibraryKernel:
        """For m, n, k and perhaps batch: the tuned kernel, or else the first of least cost."""
        known = Size(*size)
        return self._listed.get(known) or min(
            self.kernels, key=lambda kernel: kernel.cost.time_us(known)
        )


class LibraryIndex(_Model):
    format: Literal["gemmsmith-library"] = "gemmsmith-library"
    version: Literal[1] = 1
    arch: str
    device: str
    compute_units: Annotated[int, Field(ge=1)]
    problems: Annotated[list[LibraryProblem], Field(min_length=1)]

    @property
    def folders(self) -> list[str]:
        return [kernel.folder for problem in self.problems for kernel in problem.kernels]


@dataclass(frozen=True)
class Library:
    path: Path
    index: LibraryIndex

    @cached_property
    def _by_purpose(self) -> dict[Hashable, LibraryProblem]:
        return {purpose(each.request): each for each in reversed(self.index.problems)}

    def find(self, request: Request) -> LibraryProblem | None:
        """The kernels that compute what `request` asks for, however it spells that."""
        return self._by_purpose.get(purpose(request))

    def load(self, kernel: LibraryKernel) -> GemmKernel:
        return read_kernel(_inside(self.path, kernel.folder))


def read_kernel(folder: Path) -> GemmKernel:
    assembly = read_text(folder / "kernel.s", _LARGEST_KERNEL)
    code_object = read_bytes(folder / "kernel.co", _LARGEST_KERNEL)
    return GemmKernel(read_record(folder), assembly, code_object)


def describe(request: Request) -> str:
    """In a few words, such as `bf16->bf16 TN bias=m`."""
    inputs = "*".join(dict.fromkeys((request.type, request.type_b or request.type)))
    types = "->".join(filter(None, (inputs, request.out_type)))
    flags = [name for name in ("sparse", "block_scales") if getattr(request, name)]
    settings = [f"{name}={value}" for name, value in request.settings]
    return " ".join(filter(None, (types, request.layout, request.tile, *flags, *settings)))


def purpose(request: Request) -> Hashable:
    """Equal for requests whose kernels can stand in for each other."""
    planner = request.planner(ANY_SIZE)
    shuffled = [feed == "shuffled" for feed in (planner.settings.feed_a, planner.settings.feed_b)]
    return planner.target.name, planner.problem, planner.epilogue, *shuffled


def build_pinned(request: Request) -> GemmKernel:
    """The kernel of a request that leaves no choice to the size. A refusal seeks no way out."""
    return build(*generate(request.planner(ANY_SIZE), advise=False))


def folder_for(kernel: GemmKernel) -> str:
    """Named by content, so that writing a library never changes a kernel of the one before."""
    content = kernel.assembly.encode() + kernel.record.to_json().encode() + kernel.code_object
    return f"kernels/{kernel.record.name[:180]}_{hashlib.sha256(content).hexdigest()[:8]}"


def open_library(folder: str | PathLike[str]) -> Library:
    path = Path(folder) / INDEX
    if not path.is_file():
        raise GemmsmithError(
            f"{folder} is not a library: it has no {INDEX}. "
            "Give a folder that `gemmsmith tune` wrote."
        )
    text, way_out = read_text(path, LARGEST_INDEX), "Write the library again with `gemmsmith tune`."
    return Library(path.parent, parse_document(LibraryIndex, text, str(path), VERSION, way_out))


def write_library(
    folder: Path, index: LibraryIndex, kernel_of: Callable[[LibraryKernel], GemmKernel]
) -> Library:
    """Replace the library in `folder`. At every moment its index lists only whole kernels."""
    with holding(_inside(folder, ".lock")):
        before = _listed_in(folder)
        try:
            for problem in index.problems:
                for kernel in problem.kernels:
                    kernel_of(kernel).save(_inside(folder, kernel.folder))
            write_files({folder / INDEX: f"{index.model_dump_json(indent=1)}\n".encode()})
        finally:
            # The old kernels, or after a failure the new ones.
            for name in (before | set(index.folders)) - _listed_in(folder):
                _remove_kernel(folder, name)
    return Library(folder, index)


def require_writable(folder: Path) -> None:
    """Refuse now what `write_library` would refuse after a long search. It makes nothing."""
    existing = next(
        each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK)
    )
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        fault = "is read-only" if existing.is_dir() else "is not a folder"
        raise GemmsmithError(f"cannot write {folder}: {existing} {fault}. Choose another place.")


def _listed_in(folder: Path) -> set[str]:
    try:
        return set(open_library(folder).index.folders)
    except GemmsmithError:
        return set()


def _remove_kernel(library: Path, name: str) -> None:
    """A folder to which someone has added a file stays, with that file."""
    with suppress(OSError, GemmsmithError):
        folder = _inside(library, name)
        for file in _KERNEL_FILES:
            (folder / file).unlink(missing_ok=True)
        folder.rmdir()


def _inside(library: Path, name: str) -> Path:
    path = library / name
    if not path.resolve().is_relative_to(library.resolve()):
        raise GemmsmithError(f"{path} is a link that leads out of the library. Remove the link.")
    return path
