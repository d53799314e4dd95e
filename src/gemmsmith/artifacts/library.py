"""A library folder: `library.json`, and the kernel folders that it lists. See docs/tune.md."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gemmsmith.artifacts.build import build
from gemmsmith.artifacts.documents import parse_document
from gemmsmith.artifacts.edits import content_name, edited_files, is_swapped
from gemmsmith.artifacts.folder import GemmKernel, read_kernel, remove_kernel
from gemmsmith.artifacts.moe import folder as layers
from gemmsmith.artifacts.moe.layer import MoeLayer
from gemmsmith.artifacts.moe.listing import LibraryLayer, TunedTokens
from gemmsmith.artifacts.pick import Cost
from gemmsmith.artifacts.seal import ASSEMBLY
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Kind,
    beginning_with,
    locked,
    read_text,
    require_replaceable,
    write_files,
)
from gemmsmith.files.owning import reporting
from gemmsmith.files.reading import not_as_input
from gemmsmith.gemm.generate import generate
from gemmsmith.gemm.request import Request
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.problem import SIZE_LIMIT, Size

VERSION = 1
INDEX = "library.json"
_LAYERS = "layers/"
LARGEST_INDEX = 64 << 20
ANY_SIZE = Size(4096, 4096, 4096)
_INDEX_KIND = Kind("a library's index", beginning_with(r'\s*\{\s*"format":\s*"gemmsmith-library"'))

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
    layers: list[LibraryLayer] = []

    @property
    def layer_folders(self) -> list[str]:
        return list(dict.fromkeys(size.folder for each in self.layers for size in each.sizes))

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
        loaded = read_kernel(folder := _inside(self.path, kernel.folder))
        if is_swapped(folder):
            require_computes(loaded, kernel.request, folder)
        return loaded

    def find_layer(self, moe: Moe) -> LibraryLayer | None:
        return next((each for each in self.index.layers if each.layer.moe == moe), None)

    def load_layer(self, moe: Moe, size: TunedTokens) -> MoeLayer:
        """Another layer's kernels would read and write past the caller's arrays."""
        layer = layers.read_layer(folder := _inside(self.path, size.folder))
        if (layer.plan.moe, layer.plan.device.arch) != (moe, self.index.arch):
            raise _mislisted(folder)
        return layer

    def without_layers(self, reason: str) -> list[str]:
        """What a command that takes only the GEMM kernels says of the MoE layers, if any."""
        count = len(self.index.layer_folders)
        return [f"the MoE layers of {self.path} ({count:,} in all): {reason}"] * bool(count)

    def edits(self) -> list[Path]:
        """The files of its GEMM kernels that someone has changed."""
        folders = [_inside(self.path, name) for name in dict.fromkeys(self.index.folders)]
        return [folder / name for folder in folders for name in _edits_in(folder)]


def describe(request: Request) -> str:
    """In a few words, such as `bf16->bf16 TN bias=m`."""
    inputs = "*".join(dict.fromkeys((request.type, request.type_b or request.type)))
    types = "->".join(filter(None, (inputs, request.out_type)))
    groups = [("group_size", request.group_size)] * (request.group_size is not None)
    settings = [f"{name}={value}" for name, value in (*groups, *request.settings)]
    return " ".join(
        filter(None, (types, request.layout, request.tile, *request.switches, *settings))
    )


def purpose(request: Request) -> Hashable:
    """Equal for requests whose kernels can stand in for each other."""
    planner = request.planner(ANY_SIZE)
    return planner.target.name, planner.problem, planner.epilogue


def computes(kernel: GemmKernel, request: Request) -> bool:
    has, asked = (
        (each.problem, each.epilogue.tensors, each.epilogue.stages)
        for each in (kernel.record, request.planner(ANY_SIZE))
    )
    return has == asked


def require_computes(kernel: GemmKernel, request: Request, folder: Path) -> None:
    """A kernel for other types would read and write past the caller's arrays."""
    if not computes(kernel, request) or kernel.record.arch != request.planner(ANY_SIZE).target.name:
        raise _mislisted(folder)


def _mislisted(folder: Path) -> GemmsmithError:
    return GemmsmithError(
        f"{folder} does not compute what the library lists it for. "
        "Move it out, and write the library again with `gemmsmith tune`."
    )


def build_pinned(request: Request) -> GemmKernel:
    """The kernel of a request that leaves no choice to the size. A refusal seeks no way out."""
    return build(*generate(request.planner(ANY_SIZE), advise=False))


def folder_for(kernel: GemmKernel) -> str:
    """Named by content, so that writing a library never changes a kernel of the one before."""
    name = content_name(kernel.assembly, kernel.record.to_json(), kernel.code_object)
    return f"kernels/{kernel.record.name[:180]}_{name}"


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
    folder: Path,
    index: LibraryIndex,
    kernel_of: Callable[[LibraryKernel], GemmKernel],
    layer_in: Mapping[str, MoeLayer] | None = None,
) -> Library:
    """Replace the library in `folder`. At every moment its index lists only whole kernels."""
    require_writable(folder)
    is_new = not folder.exists()
    with reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        before = _listed_in(folder)
        try:
            for problem in index.problems:
                for kernel in problem.kernels:
                    kernel_of(kernel).save(_inside(folder, kernel.folder))
            for name, layer in (layer_in or {}).items():
                layers.write_layer(_inside(folder, name), layer)
            unused = set() if index.layers else {"layers"}
            text = f"{index.model_dump_json(indent=1, exclude=unused)}\n"
            write_files({folder / INDEX: text.encode()}, _INDEX_KIND)
        finally:
            # The old kernels, or after a failure the new ones.
            for name in {*before, *index.folders, *index.layer_folders} - _listed_in(folder):
                remove = layers.remove_layer if name.startswith(_LAYERS) else remove_kernel
                with suppress(OSError, GemmsmithError):
                    remove(_inside(folder, name))
            with suppress(OSError):
                if is_new:
                    folder.rmdir()  # Succeeds only if it is empty.
    return Library(folder, index)


def require_writable(folder: Path) -> None:
    """Refuse now what `write_library` would refuse after a long search. It makes nothing.

    An edited kernel is refused too: the new index would drop it without a word.
    """
    with locked(folder, shared=True):
        require_replaceable(folder / INDEX, _INDEX_KIND)
        for name in sorted(_listed_in(folder)):
            with not_as_input():
                edits_in = layers.edited_files if name.startswith(_LAYERS) else _edits_in
                edits = edits_in(folder / name)
            if edits:
                raise GemmsmithError(
                    f"will not replace the library {folder}: {folder / name / edits[0]} was "
                    "edited. Write somewhere else, or move that kernel's folder out of it."
                )


def _edits_in(folder: Path) -> list[str]:
    return edited_files(folder) or [ASSEMBLY] * is_swapped(folder)


def _listed_in(folder: Path) -> set[str]:
    with suppress(GemmsmithError), not_as_input():
        index = open_library(folder).index
        return {*index.folders, *index.layer_folders}
    return set()


def _inside(library: Path, name: str) -> Path:
    path = library / name
    if not path.resolve().is_relative_to(library.resolve()):
        raise GemmsmithError(f"{path} is a link that leads out of the library. Remove the link.")
    return path
