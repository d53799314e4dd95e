"""The little of ELF that loading needs. pyelftools takes longer to import than a small run."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from gemmsmith.errors import GemmsmithError

Data = bytes | mmap

EM_AMDGPU = 224
IMAGE_LIMIT = 1 << 30
_READINGS = 16
"""How many times its length is read from a file. Overlapping tables could make that endless."""

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_NOTE = struct.Struct("<III")
_PROGBITS, _SYMTAB, _RELA, _NOTES, _NOBITS, _DYNSYM = 1, 2, 4, 7, 8, 11
_WRITABLE, _ALLOCATED, _EXECUTABLE = 1, 2, 4
_FUNCTION, _ABSOLUTE = 2, 0xFFF1
_RELOCATABLE = 1
_ABSOLUTE_64, _RELATIVE_64 = 3, 13
_ELSEWHERE = 0xFFFF
_HOSTS = {21: "PowerPC", 62: "x86-64", 183: "AArch64", 243: "RISC-V"}
_OTHERS = {3: "x86", 190: "NVIDIA CUDA"}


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

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.size)

    @property
    def is_data(self) -> bool:
        """Whether it holds variables, and not code or the loader's tables."""
        is_loaded = self.flags & (_ALLOCATED | _EXECUTABLE) == _ALLOCATED
        return is_loaded and self.kind in (_PROGBITS, _NOBITS)

    @property
    def is_blank(self) -> bool:
        return self.kind == _NOBITS

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _WRITABLE)


class Symbol(NamedTuple):
    address: int
    size: int  # often 0 in assembly that was written by hand
    is_function: bool = False
    is_global: bool = False
    is_constant: bool = False  # from `.set`, and no address


def is_for_host(data: Data) -> bool:
    """Whether it is a 64-bit ELF file for a CPU that HIP runs on."""
    return data[:6] == b"\x7fELF\x02\x01" and int.from_bytes(data[18:20], "little") in _HOSTS


class ElfFile:
    """The sections of an ELF file. Every read is checked against the file's length."""

    def __init__(self, data: Data, name: str) -> None:
        self._data, self.name = data, name
        self._allowance = _READINGS * len(data)
        if data[:4] != b"\x7fELF":
            raise GemmsmithError(
                f"{name} is not an ELF file. Give a code object (.co or .hsaco) or assembly (.s)."
            )
        header = _HEADER.unpack(self._bytes(0, _HEADER.size, "the ELF header"))
        identity, kind, machine, _, _, _, table, flags, _, _, _, entry_size, count, names = header
        self.built_for = (_HOSTS | _OTHERS).get(machine, f"ELF machine {machine}")
        self.flags: int = flags
        self.abi_version: int = identity[8]
        self._require_usable(identity, kind, machine)
        if entry_size != _SECTION.size:
            raise self.damaged("it has no table of sections")
        # Counts that outgrow the header move to the first section's.
        first = Section(*_SECTION.unpack(self._bytes(table, entry_size, "the table of sections")))
        headers = self._bytes(table, (count or first.size) * entry_size, "the table of sections")
        self.sections = [Section(*fields) for fields in _SECTION.iter_unpack(headers)]
        self._names: int = first.link if names == _ELSEWHERE else names

    def damaged(self, reason: str) -> GemmsmithError:
        """The error for a file whose contents contradict each other."""
        return GemmsmithError(f"{self.name} is damaged: {reason}. Build or copy it again.")

    def span_of(self, prefix: bytes) -> range | None:
        """Where the file has the first section whose name starts so."""
        names = self._content(self._numbered(self._names))
        for section in self.sections:
            if section.kind != _NOBITS and names.startswith(prefix, section.name):
                self._require_within(section.offset + section.size, "a section")
                return range(section.offset, section.offset + section.size)
        return None

    def _require_usable(self, identity: bytes, kind: int, machine: int) -> None:
        """Before anything else is read."""

    def _numbered(self, number: int) -> Section:
        if number >= len(self.sections):
            raise self.damaged(f"it refers to section {number}, which is missing")
        return self.sections[number]

    def _content(self, section: Section) -> bytes:
        return self._bytes(section.offset, section.size, "a section")

    def _bytes(self, offset: int, size: int, what: str) -> bytes:
        self._require_within(offset + size, what)
        self._spend(size)
        return self._data[offset : offset + size]

    def _require_within(self, end: int, what: str) -> None:
        if end > len(self._data):
            raise GemmsmithError(
                f"{self.name} is cut short: {what} ends at byte {end:,}, "
                f"but the file has {len(self._data):,}. Build or copy it again."
            )

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise self.damaged("its sections or names overlap many times")


class Elf(ElfFile):
    """A linked AMD GPU code object."""

    def __init__(self, data: bytes, name: str) -> None:
        if data.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")):
            raise GemmsmithError(
                f"{name} is an offload bundle, not a code object. Load it by its path."
            )
        super().__init__(data, name)
        self.data = data

    def _require_usable(self, identity: bytes, kind: int, machine: int) -> None:
        if machine != EM_AMDGPU or identity[4:6] != b"\x02\x01":
            raise GemmsmithError(
                f"{self.name} is not a 64-bit AMD GPU code object: it is built for "
                f"{self.built_for}. Compile with --target=amdgcn-amd-amdhsa."
            )
        if kind == _RELOCATABLE:
            raise GemmsmithError(f"{self.name} is not linked. Link it with: ld.lld -shared")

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
            section.span
            for section in self.sections
            if section.flags & _EXECUTABLE and section.flags & _ALLOCATED
        ]

    def symbols(self) -> dict[str, Symbol]:
        """By name."""
        found = {}
        for section in self.sections:
            if section.kind in (_SYMTAB, _DYNSYM):
                names = self._content(self._numbered(section.link))
                for start, info, _, home, address, size in self._records(section, _SYMBOL):
                    name = names[start : names.find(b"\0", start)]
                    self._spend(len(name))
                    found[name.decode(errors="replace")] = Symbol(
                        address, size, info & 15 == _FUNCTION, info >> 4 > 0, home == _ABSOLUTE
                    )
        return found

    def kernel_names(self) -> list[str]:
        """The symbols that have a descriptor."""
        return [each.removesuffix(".kd") for each in self.symbols() if each.endswith(".kd")]

    def pointers(self) -> Iterator[tuple[int, int]]:
        """The places that the loader fills in, each with the image address it points at."""
        for section in self.sections:
            if section.kind != _RELA or not section.flags & _ALLOCATED:
                continue
            symbols = self._records(self._numbered(section.link), _SYMBOL)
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

    def _records(self, section: Section, record: struct.Struct) -> list[tuple[int, ...]]:
        if section.size % record.size:
            raise self.damaged("a table ends in the middle of an entry")
        return list(record.iter_unpack(self._content(section)))
