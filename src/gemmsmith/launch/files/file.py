"""Launch files: a JSON description of one dispatch, with its buffers in files beside it.

A launch file may come from a stranger, so nothing it says can write outside its own folder.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

from gemmsmith.artifacts.edits import SAVED_LAUNCH, Stored
from gemmsmith.emu import Argument, Buffer, Launch, Limits
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import (
    Content,
    Kind,
    locked,
    read_text,
    require_replaceable,
    write_files,
    write_folder,
)
from gemmsmith.launch.files.bufferfile import ArrayForm, is_zero, read_buffer, write_buffer
from gemmsmith.launch.files.schema import VERSION, ArgumentEntry, describe_value, parse_launch

FILE_NAME = "launch.json"
LARGEST_FILE = 16 << 20
_AS_SAVED = re.compile(
    r'\{\n  "version": 1,\n(  "kernel": ".*",\n)?'
    r'(  "(grid|block|cluster)": \[\d+, \d+, \d+\],\n)+  "lds": \d+,\n  "args": \[\n'
    r'(    \{("file": "[\w-]+\.bin"|"(?!file)\w+": [^,\n]+)'
    r'(, "save": "[\w-]+\.out\.bin")?(, "offset": \d+)?\},?\n)*\n?  \]\n\}\n'
)
_PROGRAM_SUFFIXES = (
    *(".py", ".pyw", ".pyc", ".pyd", ".pth", ".so", ".dylib", ".dll", ".exe"),
    *(".sh", ".bat", ".cmd", ".ps1"),
)


@dataclass(frozen=True)
class LaunchFile:
    """A launch, and where its buffers are to be saved."""

    launch: Launch
    saves: Mapping[Path, tuple[Buffer, ArrayForm | None]]

    def require_saveable(self) -> None:
        """Refuse before the run what `save` would refuse after it."""
        for path, (buffer, _) in self.saves.items():
            require_replaceable(path, data_bytes=buffer.size)

    def save(self) -> list[Path]:
        """Write the buffers that have a `save` key, as they are now."""
        write_files({path: partial(write_buffer, *each) for path, each in self.saves.items()})
        return list(self.saves)


def read_launch(path: Path, memory: int = Limits.memory) -> LaunchFile:
    """Read a launch file, or a folder's, and buffers that hold at most `memory` bytes of data."""
    if path.is_dir():
        path = path / FILE_NAME
    with locked(path.parent, shared=True):
        document = parse_launch(read_text(path, LARGEST_FILE), str(path))
        reader = _ArgumentReader(path, memory)
        for number, entry in enumerate(document.args):
            try:
                reader.add(entry)
            except GemmsmithError as error:
                raise GemmsmithError(f"{path}: args[{number}]: {error}") from error
    launch = Launch(
        document.grid,
        document.block,
        reader.arguments,
        document.lds,
        document.kernel,
        document.cluster,
    )
    return LaunchFile(launch, reader.saves)


def kernel_in(launch: str | PathLike[str] | Launch | None) -> str | None:
    """The kernel that a launch names, found without reading its buffers."""
    if launch is None or isinstance(launch, Launch):
        return launch.kernel if launch else None
    path = Path(launch)
    path = path / FILE_NAME if path.is_dir() else path
    if path.exists() and not path.is_file():  # A pipe can be read only once.
        return None
    return parse_launch(read_text(path, LARGEST_FILE), str(path)).kernel


class _ArgumentReader:
    def __init__(self, path: Path, memory: int) -> None:
        self.path = path
        self.memory_left = memory
        self.arguments: list[Argument] = []
        self.forms: dict[Buffer, ArrayForm | None] = {}
        self.saves: dict[Path, tuple[Buffer, ArrayForm | None]] = {}

    def add(self, entry: ArgumentEntry) -> None:
        value = self._buffer(entry) if entry.is_buffer else entry.packed()
        self.arguments.append(Argument(value, entry.offset))
        if entry.save is not None and isinstance(value, Buffer):
            target = self._target(entry.save)
            form = None
            if target.suffix.lower() == ".npy":
                form = self.forms.get(value) or ArrayForm.of_bytes(value.size)
            self.saves[target] = (value, form)

    def _buffer(self, entry: ArgumentEntry) -> Buffer:
        if entry.file is not None:
            buffer, form, held = read_buffer(self._beside(entry.file), self.memory_left)
            buffer.name = entry.name or buffer.name
            self.forms[buffer] = form
            self.memory_left -= held
            return buffer
        if entry.same is None:
            name = entry.name or entry.save or f"args[{len(self.arguments)}]"
            return Buffer(entry.size or 0, name)
        earlier = self.arguments[entry.same].value if entry.same < len(self.arguments) else None
        if not isinstance(earlier, Buffer):
            raise GemmsmithError(f'"same" is {entry.same}. Give the number of an earlier buffer.')
        return earlier

    def _beside(self, name: str) -> Path:
        return self.path.parent / name.replace("\\", "/")

    def _target(self, name: str) -> Path:
        """Where `save` points once links are followed, which must be within the folder."""
        try:
            folder, target = self.path.parent.resolve(), self._beside(name).resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise GemmsmithError(
                f"cannot save to {name!r}: {error}. Choose another name."
            ) from error
        if folder not in target.parents:
            raise GemmsmithError(
                f"cannot save to {name!r}, which is not inside the launch file's folder. "
                'Give a path such as "d.bin".'
            )
        if any(part.startswith(".") for part in target.relative_to(folder).parts):
            raise GemmsmithError(f"cannot save to {name!r}, a hidden path. Choose another name.")
        if target.suffix.lower() in _PROGRAM_SUFFIXES:
            raise GemmsmithError(
                f"cannot save to {name!r}, which Python or a shell could run. End it in .bin."
            )
        if target in self.saves or target == self.path.resolve():
            user = "another argument" if target in self.saves else "the launch file itself"
            raise GemmsmithError(f"cannot save to {name!r}: {user} has that name. Choose another.")
        return target


def write_launch(
    folder: Path,
    launch: Launch,
    *,
    outputs: Collection[Buffer] = (),
    types: Mapping[int, str] | None = None,
    beside: Mapping[str, Content] | None = None,
) -> Path:
    """Write `folder/launch.json` and the buffers as they are now. Call it before the run.

    A buffer named A goes to `a.bin`; if it is among `outputs`, a run saves it to `a.out.bin`.
    `types` says how to spell the values at some positions, such as `{7: "f32"}`.
    The files of `beside` are written with them, all or none.
    """
    entries = []
    contents = dict(beside or {})
    numbers: dict[Buffer, int] = {}
    stems: set[str] = set()
    for number, argument in enumerate(launch.args):
        value = argument.value
        entry: dict[str, object]
        if not isinstance(value, Buffer):
            entry = describe_value(value, (types or {}).get(number))
        elif value in numbers:
            entry = {"same": numbers[value]}
        elif value.pointers:
            raise GemmsmithError(
                f"argument {number} is a table of pointers, which a launch file cannot hold."
            )
        else:
            numbers[value] = number
            stem = _unused_stem(value.name, number, stems)
            entry = {"bytes": value.size} if is_zero(value) else {"file": f"{stem}.bin"}
            if "file" in entry:
                contents[f"{stem}.bin"] = partial(write_buffer, value, None)
            if value in outputs:
                entry["save"] = f"{stem}.out.bin"
        if argument.offset is not None:
            entry["offset"] = int(argument.offset)
        entries.append(entry)
    contents[FILE_NAME] = _as_text(launch, entries).encode()
    write_folder(folder, contents, Kind(SAVED_LAUNCH, _is_saved))
    return folder / FILE_NAME


def _is_saved(path: Path) -> bool:
    """Whether it belongs to a launch file that is spelt exactly as `write_launch` spells one."""
    with suppress(GemmsmithError):
        text = read_text(path.with_name(FILE_NAME), LARGEST_FILE)
        if not _AS_SAVED.fullmatch(text):
            return False
        if path.name not in ("kernel.s", "kernel.co"):
            return path.name == FILE_NAME or f'{{"file": "{path.name}"' in text
        stored = Stored(path.parent)
        return stored.record is None and stored.agree
    return False


def _unused_stem(name: str, number: int, used: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:64] or "buffer"
    if stem in used:
        stem = f"{stem}-{number}"
    used.add(stem)
    return stem


def _as_text(launch: Launch, entries: list[dict[str, object]]) -> str:
    """JSON with a line to each key and each argument."""
    header = {
        "version": VERSION,
        "kernel": launch.kernel,
        "grid": launch.grid,
        "block": launch.block,
        "cluster": launch.cluster,
        "lds": launch.lds,
    }
    lines = [
        f'  "{key}": {json.dumps(value, default=int)},'
        for key, value in header.items()
        if value is not None
    ]
    arguments = ",\n".join(f"    {json.dumps(entry)}" for entry in entries)
    return "\n".join(["{", *lines, '  "args": [', arguments, "  ]", "}", ""])
