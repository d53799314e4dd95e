"""Offload bundles: how hipcc packs a code object for each target.

A bundle is a file of its own, or lies in the `.hip_fatbin` section of a host's object, library or
program, which has one for each source file. Each may be compressed as a whole. The layouts are
those of clang's `ClangOffloadBundler.rst` and LLVM's `RawCompressedBundleHeader`.
"""

import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gemmsmith.emu.loading.elf import Data, ElfFile, is_for_host
from gemmsmith.emu.loading.generic import GENERIC
from gemmsmith.emu.machine import PROCESSORS
from gemmsmith.errors import GemmsmithError

LARGEST_BUNDLE = 1 << 30  # once decompressed
MOST_DECOMPRESSED = 16 << 30  # from one file
MOST_FOR_A_TARGET = 2 << 30
MOST_ENTRIES = 1 << 10  # of a bundle, which has one for each target

MAGIC, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_COUNT = struct.Struct(f"<{len(MAGIC)}xQ")
_ENTRY = struct.Struct("<QQQ")  # offset, size, and the length of the id that follows
_VERSION = struct.Struct("<4xHH")  # and the method
_SIZES = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
"""By version: the size with this header, which the first lacks, and the size decompressed."""
_ZLIB, _ZSTD = 0, 1
_CHUNK = 1 << 16
_LONGEST_ID = 1 << 10
_NOT_PADDING = re.compile(rb"[^\0]")
_TARGET_ID = re.compile(r"-((?:gfx|amdgcnspirv)[\w:+-]{0,60})$", re.ASCII)
_TEXT_START = re.compile(rf"^\S+ {MAGIC.decode()}__START__ (\S+)", re.MULTILINE)
_USUAL_FEATURES = {"sramecc+", "xnack-"}  # how a GPU is set up unless its owner says otherwise


class Packed(NamedTuple):
    """One target's code from one bundle."""

    bundle: int  # counted from 1
    target: str  # such as gfx90a:xnack-
    data: bytes


def holds_bundles(data: Data) -> bool:
    """Whether a file is a bundle, or of a kind that has them inside."""
    return data[: len(MAGIC)].startswith((MAGIC, _COMPRESSED)) or is_for_host(data)


def unbundle(data: Data, name: str, target: str | None) -> list[Packed]:
    """The code for a target id from each bundle that has any. With None there must be only one."""
    reader = _Reader(data, name)
    offered: dict[str, None] = {}
    found: list[Packed] = []
    room = MOST_FOR_A_TARGET
    for number, (source, entries) in enumerate(reader.bundles(), 1):
        offered |= dict.fromkeys(entries)
        if chosen := _best(entries, target or next(iter(offered), "").partition(":")[0]):
            span = entries[chosen]
            if (room := room - len(span)) < 0:
                raise GemmsmithError(
                    f"{name} holds more than the limit of {MOST_FOR_A_TARGET:,} bytes for one "
                    "target. Give the object file that has the kernel."
                )
            found.append(Packed(number, chosen, source[span.start : span.stop]))
    _require_choice(name, offered, target, bool(found))
    if any(not each.data.startswith(b"\x7fELF") for each in found):
        raise _not_compiled(name)
    return found


def unbundle_text(text: str, name: str, target: str | None) -> str:
    """Assembly that `-S` bundled, with all other targets' lines left empty."""
    starts = list(_TEXT_START.finditer(text)) if MAGIC.decode() in text else []
    if not starts:
        return text
    ends = [*(each.start() for each in starts[1:]), len(text)]
    parts = {
        found[1]: (each.start(), end)
        for each, end in zip(starts, ends, strict=True)
        if (found := _TARGET_ID.search(each[1]))
    }
    chosen = _best(parts, target or next(iter(parts), "").partition(":")[0])
    _require_choice(name, parts, target, bool(chosen))
    start, end = parts[str(chosen)]
    return "\n" * text.count("\n", 0, start) + text[start:end]


def _best(offered: Iterable[str], target: str) -> str | None:
    """As HIP chooses: code for the very processor comes before generic code."""
    processor, *asked = target.lower().split(":")
    arch = PROCESSORS[processor].arch if processor in PROCESSORS else processor
    kin = [processor, *(name for name, each in PROCESSORS.items() if each.arch == arch)]
    kin += [each.name for each in GENERIC if arch.startswith(each.members)]
    ranked = []
    for each in offered:
        own, *features = each.split(":")
        clashes = any(a[:-1] == b[:-1] and a != b for a in asked for b in features)
        if own in kin and not clashes:
            ranked.append((kin.index(own), len({*features} - _USUAL_FEATURES - {*asked}), each))
    return min(ranked)[-1] if ranked else None


def _require_choice(name: str, offered: Iterable[str], target: str | None, is_found: bool) -> None:
    ids = sorted(offered)
    listed = ", ".join(ids[:40])
    if not ids:
        raise GemmsmithError(f"{name} holds no code for an AMD GPU. Compile with --offload-arch.")
    if ids == ["amdgcnspirv"]:
        raise GemmsmithError(f"{name} holds only SPIR-V. Compile it with a GPU's --offload-arch.")
    if target is None and len({each.partition(":")[0] for each in ids}) > 1:
        raise GemmsmithError(f"{name} holds code for {listed}. Choose one with --arch.")
    if not is_found:
        raise GemmsmithError(
            f"{name} holds no code for {target}, only for {listed}. Choose one of those, or "
            f"compile it with --offload-arch={target}."
        )


def _not_compiled(name: str) -> GemmsmithError:
    return GemmsmithError(
        f"{name} holds bitcode and no machine code yet, as with -fgpu-rdc. Give the program or "
        "library that is linked from it."
    )


class _Reader:
    def __init__(self, data: Data, name: str) -> None:
        self._data, self._name = data, name
        self._room = MOST_DECOMPRESSED

    def bundles(self) -> Iterator[tuple[Data, dict[str, range]]]:
        """For each: the bytes that it lies in, and where each target's code is among them."""
        data = self._data
        span = self._fat_binary() if is_for_host(data) else range(len(data))
        at = span.start
        while found := _NOT_PADDING.search(data, at, span.stop):
            rest = range(found.start(), span.stop)
            if data[rest.start : rest.start + len(_COMPRESSED)] == _COMPRESSED:
                plain, at = self._decompressed(rest)
                yield plain, self._entries(plain, range(len(plain)))[0]
            else:
                entries, at = self._entries(data, rest)
                yield data, entries

    def _fat_binary(self) -> range:
        host = ElfFile(self._data, self._name)
        if section := host.span_of(b".hip_fatbin\0"):
            return section
        if host.span_of(MAGIC) or host.span_of(b".llvm.offloading\0"):
            raise _not_compiled(self._name)
        raise GemmsmithError(
            f"{self._name} is built for {host.built_for}, and has no GPU code in a .hip_fatbin "
            "section. Give what hipcc made of a source with kernels."
        )

    def _entries(self, data: Data, span: range) -> tuple[dict[str, range], int]:
        """With where the bundle ends."""
        if data[span.start : span.start + len(MAGIC)] != MAGIC:
            raise self._damaged("something else stands where an offload bundle belongs")
        (count,) = self._fields(_COUNT, data, span)
        if count > MOST_ENTRIES:
            raise self._damaged(f"a bundle has {count:,} entries, of at most {MOST_ENTRIES:,}")
        at = end = _COUNT.size
        entries = {}
        for _ in range(count):
            offset, size, length = self._fields(_ENTRY, data, span[at:])
            at += _ENTRY.size + length
            if (end := max(end, at, offset + size)) > len(span):
                raise self._cut_short()
            start = span.start + at - length
            label = data[start : start + min(length, _LONGEST_ID)].decode(errors="replace")
            if size and (found := _TARGET_ID.search(label)):
                entries[found[1]] = span[offset : offset + size]
        return entries, span.start + end

    def _decompressed(self, span: range) -> tuple[bytes, int]:
        """With where the compressed bundle ends."""
        version, method = self._fields(_VERSION, self._data, span)
        if version not in _SIZES or method not in (_ZLIB, _ZSTD):
            raise GemmsmithError(
                f"{self._name} is compressed in an unknown way (version {version}, method "
                f"{method}). Compile it with --no-offload-compress."
            )
        *_, size = self._fields(_SIZES[version], self._data, span)
        self._room -= size
        if size > LARGEST_BUNDLE or self._room < 0:
            raise GemmsmithError(
                f"{self._name} decompresses to more than the limit of {LARGEST_BUNDLE:,} bytes for "
                f"a bundle, or {MOST_DECOMPRESSED:,} in all. Compile it for one target."
            )
        # The stream's own end is used, since version 1 gives no other.
        stream, failure = _decompressor(method)
        plain, at = [], span.start + _SIZES[version].size
        while not stream.eof and size >= 0:
            if at == span.stop:
                raise self._cut_short()
            chunk = self._data[at : min(at + _CHUNK, span.stop)]
            at += len(chunk)
            try:
                plain.append(stream.decompress(chunk, size + 1))
            except failure as error:
                raise self._damaged(f"a bundle does not decompress ({error})") from error
            size -= len(plain[-1])
        if size:
            raise self._damaged("a bundle does not decompress to the size that it states")
        return b"".join(plain), at - len(stream.unused_data)

    def _fields(self, layout: struct.Struct, data: Data, span: range) -> tuple[int, ...]:
        if len(span) < layout.size:
            raise self._cut_short()
        return layout.unpack_from(data, span.start)

    def _cut_short(self) -> GemmsmithError:
        return GemmsmithError(
            f"{self._name} is cut short, within an offload bundle. Build or copy it again."
        )

    def _damaged(self, reason: str) -> GemmsmithError:
        return GemmsmithError(f"{self._name} is damaged: {reason}. Build or copy it again.")


def _decompressor(method: int) -> tuple[Any, type[Exception]]:
    if method == _ZLIB:
        return zlib.decompressobj(), zlib.error
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    # clang's highest levels use windows beyond the library's default limit.
    window = {int(zstd.DecompressionParameter.window_log_max): LARGEST_BUNDLE.bit_length() - 1}
    return zstd.ZstdDecompressor(options=window), zstd.ZstdError
