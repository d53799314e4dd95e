"""The little of ELF that loading needs. pyelftools takes longer to import than a small run."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError

EM_AMDGPU = 224
IMAGE_LIMIT = 1 << 30
_READINGS = 16
"""How many times its length is read from a file. Overlapping tables could make that endless."""

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_NOTE = struct.Struct("<III")
_SYMTAB, _RELA, _NOTES, _NOBITS, _DYNSYM = 2, 4, 7, 8, 11
_ALLOCATED, _EXECUTABLE = 2, 4
_RELOCATABLE = 1
_ABSOLUTE_64, _RELATIVE_64 = 3, 13
_HOST_MACHINES = {3: "x86", 62: "x86-64", 183: "AArch64", 190: "NVIDIA CUDA", 243: "RISC-V"}


class Section(NamedTuple):
    """A section header."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    """A linked AMD GPU ELF file. Every read is checked against the file's length."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        self._allowance = _READINGS * len(data)
        if data.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")):
            raise GemmsmithError(
                f"{name} is an offload bundle, not a code object. "
                "Take one target's code out with clang-offload-bundler --unbundle."
            )
        if not data.startswith(b"\x7fELF"):
            raise GemmsmithError(
                f"{name} is not an ELF file. Give a code object (.co or .hsaco) or assembly (.s)."
            )
        header = _HEADER.unpack(self._bytes(0, _HEADER.size, "the ELF header"))
        identity, kind, machine, _, _, _, table, flags, _, _, _, entry_size, count, _ = header
        if machine != EM_AMDGPU or identity[4:6] != b"\x02\x01":
            other = _HOST_MACHINES.get(machine, f"ELF machine {machine}")
            raise GemmsmithError(
                f"{name} is not a 64-bit AMD GPU code object: it is built for {other}. "
                "Compile with --target=amdgcn-amd-amdhsa."
            )
        if kind == _RELOCATABLE:
            raise GemmsmithError(f"{name} is not linked. Link it with: ld.lld -shared")
        if entry_size != _SECTION.size:
            raise self.damaged("it has no table of sections")
        self.flags: int = flags
        self.abi_version: int = identity[8]
        headers = self._bytes(table, count * entry_size, "the table of sections")
        self.sections = [Section(*fields) for fields in _SECTION.iter_unpack(headers)]

    def damaged(self, reason: str) -> GemmsmithError:
        """The error for a file whose contents contradict each other."""
        return GemmsmithError(f"{self.name} is damaged: {reason}. Build or copy it again.")

    def image(self) -> bytes:
        """The loaded sections at their addresses."""
        loaded = [section for section in self.sections if section.flags & _ALLOCATED]
        size = max((section.address + section.size for section in loaded), default=0)
        if size > IMAGE_LIMIT:
            raise self.damaged(f"it loads {size:,} bytes, and the limit is {IMAGE_LIMIT:,}")
        image = bytearray(size)
        for section in loaded:
            if section.kind != _NOBITS:
                image[section.address : section.address + section.size] = self._content(section)
        return bytes(image)

    def code_ranges(self) -> list[range]:
        """The addresses that hold instructions."""
        return [
            range(section.address, section.address + section.size)
            for section in self.sections
            if section.flags & _EXECUTABLE and section.flags & _ALLOCATED
        ]

    def symbols(self) -> dict[str, int]:
        """Each symbol's address."""
        found = {}
        for section in self.sections:
            if section.kind in (_SYMTAB, _DYNSYM):
                names = self._content(self._linked(section))
                for start, _, _, _, address, _ in self._records(section, _SYMBOL):
                    name = names[start : names.find(b"\0", start)]
                    self._spend(len(name))
                    found[name.decode(errors="replace")] = address
        return found

    def pointers(self) -> Iterator[tuple[int, int]]:
        """The places that the loader fills in, each with the image address it points at."""
        for section in self.sections:
            if section.kind != _RELA or not section.flags & _ALLOCATED:
                continue
            symbols = self._records(self._linked(section), _SYMBOL)
            for place, kind, symbol, addend in self._records(section, _RELOCATION):
                if kind == _RELATIVE_64:
                    yield place, addend
                elif kind == _ABSOLUTE_64 and symbol < len(symbols):
                    yield place, symbols[symbol][4] + addend
                else:
                    raise GemmsmithError(
                        f"{self.name} has a relocation of type {kind}, which is not modelled. "
                        "Link it with ld.lld -shared, with every symbol defined."
                    )

    def notes(self) -> Iterator[tuple[int, bytes]]:
        """Each note's type and content."""
        for section in self.sections:
            content = self._content(section) if section.kind == _NOTES else b""
            place = 0
            while place + _NOTE.size <= len(content):
                name_size, size, kind = _NOTE.unpack_from(content, place)
                start = place + _NOTE.size + (name_size + 3 & ~3)
                yield kind, content[start : start + size]
                place = start + (size + 3 & ~3)

    def _linked(self, section: Section) -> Section:
        if section.link >= len(self.sections):
            raise self.damaged(f"a section refers to section {section.link}, which is missing")
        return self.sections[section.link]

    def _records(self, section: Section, record: struct.Struct) -> list[tuple[int, ...]]:
        if section.size % record.size:
            raise self.damaged("a table ends in the middle of an entry")
        return list(record.iter_unpack(self._content(section)))

    def _content(self, section: Section) -> bytes:
        return self._bytes(section.offset, section.size, "a section")

    def _bytes(self, offset: int, size: int, what: str) -> bytes:
        if offset + size > len(self.data):
            raise GemmsmithError(
                f"{self.name} is cut short: {what} ends at byte {offset + size:,}, "
                f"but the file has {len(self.data):,}. Build or copy it again."
            )
        self._spend(size)
        return self.data[offset : offset + size]

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise self.damaged("its sections or names overlap many times")
