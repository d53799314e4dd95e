"""An installed hipBLASLt's library folder, and a copy of it with custom kernels merged in."""

import io
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.releases import EARLIEST, RELEASES
from gemmsmith.gemm.abi.tensile import TensileAbi
from gemmsmith.tensile.hipblaslt.custom import CustomKernel
from gemmsmith.tensile.hipblaslt.dialects import PARTS, SIGNS_OUTSIDE_PARTS, release_of
from gemmsmith.tensile.hipblaslt.records import Loader, Tree, hardware_row, kernel_library

LARGEST_FILE = 1 << 30
_LAST_INDEX = (1 << 31) - 1
_COMPRESSED = ".zlib"
_NEWEST_WORD = "Hipblaslt_all"
_SWIZZLED = "mxScaleFormat 1"
"""Among a library's words, if one of its kernels takes MX scales that the caller has swizzled."""


@dataclass(frozen=True)
class Stock:
    folder: Path
    masters: tuple[Path, ...]
    """The files that hipBLASLt would open first, relative to the folder."""
    mappings: tuple[Path, ...]
    """Likewise, those that say which file holds the solutions from each index on."""
    next_index: int
    loader: Loader

    @property
    def confuses_scales(self) -> bool:
        """Its callers swizzle MX scales, and its host cannot keep them from a kernel of ours."""
        return _SWIZZLED in self.loader.words and "MXScaleFormat" not in self.loader.words


def open_stock(folder: Path, arch: str) -> Stock:
    inner = folder / arch if (folder / arch).is_dir() else folder
    names = (f"TensileLibrary_lazy_{arch}.dat", f"TensileLibrary_{arch}.dat", "TensileLibrary.dat")
    if not (masters := _present(inner, *names)):
        raise GemmsmithError(
            f"{folder} has neither {names[0]} nor {names[-1]}. Give the folder hipblaslt/library "
            f"from beside libhipblaslt.so, of a build for {arch}."
        )
    last, keys, words = -1, set[str](), set[str]()
    for path in sorted(inner.glob("TensileLibrary*.dat*")):
        if re.findall(r"gfx[0-9a-f]+", path.name)[-1:] in ([], [arch]) and _is_library(path):
            with _reading(path):
                for solution in _solutions(path):
                    last = max(last, int(solution["index"]))
                    # Those of an earlier merge say nothing of the release.
                    if not str(solution.get("kernelName")).startswith(TensileAbi.prefix):
                        _note(solution, keys, words)
    mappings = _present(
        inner, *(f"TensileLiteLibrary_lazy{own}_Mapping.dat" for own in ("", f"_{arch}"))
    )
    last = max([last, *map(_last_mapped, mappings)])
    for path in masters:
        _master(path)
    try:
        release = release_of(keys, words)
    except GemmsmithError as sign:
        raise _unknown_release(folder, str(sign)) from None
    relative = (tuple(path.relative_to(folder) for path in each) for each in (masters, mappings))
    return Stock(folder, next(relative), next(relative), last + 1, Loader(release, keys | words))


def _present(folder: Path, *names: str) -> list[Path]:
    paths = (folder / (name + ending) for name in names for ending in ("", _COMPRESSED))
    return list(filter(Path.is_file, paths))


def _is_library(path: Path) -> bool:
    return path.name.removesuffix(_COMPRESSED).endswith(".dat")


def _note(solution: Tree, keys: set[str], words: set[str]) -> None:
    keys.update(f"{part}.{key}" for part in PARTS for key in solution.get(part, ()))
    keys.update(key for key in SIGNS_OUTSIDE_PARTS if key in solution)
    problem, predicate = solution.get("problemType", {}), solution.get("problemPredicate", {})
    words |= {str(problem.get("activationType")), f"mxScaleFormat {problem.get('mxScaleFormat')}"}
    for each in predicate["value"] if predicate.get("type") == "And" else ():
        words.add(each["type"])
        if each["type"] == "ActivationEnumWhiteList":
            words.update(each["value"])


def _last_mapped(mapping: Path) -> int:
    """A mapping may serve every architecture, and its last file then be another's."""
    with _reading(mapping):
        files = _unpacked(mapping)
        first = max(files, key=int, default=-1)
        last = int(first)
        for path in _present(mapping.parent, f"{Path(files.get(first, '')).name}.dat"):
            last = max([last, *(int(solution["index"]) for solution in _solutions(path))])
    return last


def _unknown_release(folder: Path, sign: str) -> GemmsmithError:
    """The shared object beside a library's folder has its version in its name."""
    beside = (
        path.name
        for above in folder.resolve().parents[:3]
        for path in above.glob("libhipblaslt.so.*.*")
    )
    name = next(beside, None)
    return GemmsmithError(
        f"{folder}{f', of {name},' if name else ''} is from {sign}. It might not load a merged "
        f"copy. The releases that gemmsmith knows are {', '.join(RELEASES)}."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GemmsmithError(f"cannot read {path}: {error.strerror or error}.") from error
    except (
        *(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError),
        *(msgpack.UnpackException, zlib.error),
    ) as error:
        raise GemmsmithError(
            f"{path} is not a TensileLite library in MessagePack ({type(error).__name__}). "
            "Give the folder as hipBLASLt installed it."
        ) from error


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    too_large = GemmsmithError(f"{path} is not a file of up to {LARGEST_FILE:,} bytes.")
    if not path.is_file() or path.stat().st_size > LARGEST_FILE:
        raise too_large
    with path.open("rb") as file:
        if path.suffix != _COMPRESSED:
            yield file
            return
        inflater = zlib.decompressobj()
        content = inflater.decompress(file.read(), LARGEST_FILE)
        if inflater.unconsumed_tail:
            raise too_large
        yield io.BytesIO(content)


def _unpacked(path: Path) -> Any:
    with _opened(path) as file:
        return msgpack.unpackb(file.read(), strict_map_key=False)


def _write(path: Path, tree: object) -> None:
    packed = msgpack.packb(tree)
    path.write_bytes(zlib.compress(packed) if path.suffix == _COMPRESSED else packed)


def _solutions(path: Path) -> Iterator[Tree]:
    """One at a time: a shipped library has a hundred thousand."""
    with _opened(path) as file:
        stream = msgpack.Unpacker(file, strict_map_key=False, max_buffer_size=LARGEST_FILE)
        for _ in range(stream.read_map_header()):
            if stream.unpack() == "solutions":
                yield from (stream.unpack() for _ in range(stream.read_array_header()))
                return
            stream.skip()
    raise KeyError("solutions")


def _master(path: Path) -> Tree:
    with _reading(path):
        master: Tree = _unpacked(path)
        library = master["library"]
        if library["type"] != "Hardware":
            rows = [{"predicate": {"type": "TruePred"}, "library": library}]
            master["library"] = {"type": "Hardware", "rows": rows}
        master["library"]["rows"] = list(master["library"]["rows"])
    return master


def write_merged(
    stock: Stock,
    copy: Path,
    kernels: Sequence[CustomKernel],
    compute_units: int,
    *,
    only_that_many: bool,
) -> None:
    """`copy` must not exist. With `only_that_many`, a GPU of another size keeps its own kernels.

    Each kernel has a code object of its own, so that a program loads only those it runs.
    """
    first, loader = kernels[0], stock.loader
    is_hosted = any(kernel.problem.activations == _NEWEST_WORD.lower() for kernel in kernels)
    if is_hosted and loader.release is EARLIEST and _NEWEST_WORD not in loader.words:
        sign = f"an earlier hipBLASLt than 6.4: no solution has the activation {_NEWEST_WORD}"
        raise _unknown_release(stock.folder, sign)
    libraries, index = [], stock.next_index
    for kernel in kernels:
        libraries.append(kernel_library(kernel, loader, index, compute_units))
        index += len(libraries[-1]["solutions"])
    if index > _LAST_INDEX:
        raise GemmsmithError(f"{stock.folder} leaves no solution index free below 2^31.")
    _copy(stock.folder, copy)
    folder = (copy / stock.masters[0]).parent
    # The index keeps these files apart from those of an earlier merge.
    stems = [f"TensileLibrary_{stock.next_index}_{kernel.name}" for kernel in kernels]
    for stem, kernel in zip(stems, kernels, strict=True):
        (folder / f"{stem}.co").write_bytes(kernel.code_object)
    for relative in stock.masters:
        master, leaves = _master(stock.folder / relative), []
        for stem, kernel, library in zip(stems, kernels, libraries, strict=True):
            if "_lazy_" in relative.name:
                _write(folder / f"{stem}.dat", library)
                leaves.append((kernel, {"type": "Placeholder", "value": stem}))
            else:
                master["solutions"] += library["solutions"]
                leaves.append((kernel, library["library"]))
        units = compute_units if only_that_many else None
        row = hardware_row(first.record.arch, units, loader, leaves)
        master["library"]["rows"].insert(0, row)
        _write(copy / relative, master)
    firsts = [library["solutions"][0]["index"] for library in libraries]
    for relative in stock.mappings:
        _write(
            copy / relative,
            _unpacked(stock.folder / relative) | dict(zip(firsts, stems, strict=True)),
        )


def _copy(source: Path, copy: Path) -> None:
    """Links become files and permissions are dropped, so that no write can reach the original."""
    copy.mkdir()
    for path in sorted(source.iterdir()):
        if path.is_file():
            shutil.copyfile(path, copy / path.name)
        elif path.is_dir() and not source.resolve().is_relative_to(path.resolve()):
            _copy(path, copy / path.name)
        else:
            raise GemmsmithError(f"{path} is a broken or circular link, or a device. Remove it.")
