"""NumPy arrays and Python numbers as the arguments of a kernel written in the language."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gemmsmith.emu import Argument, Buffer
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.lang.arguments import POINTER, Parameter
from gemmsmith.lang.kinds import FLOAT_KINDS, checked
from gemmsmith.runtime.calls.numbers import STRUCT_CODES, Array


class ArrayArguments:
    """Copies each array to a buffer of exactly its size, and back afterwards."""

    def __init__(self, parameters: Sequence[Parameter], given: Mapping[str, Any]) -> None:
        names = [parameter.name for parameter in parameters]
        for name in given:
            if name not in names:
                raise unknown_name("argument", name, names)
        if missing := [name for name in names if name not in given]:
            raise GemmsmithError(
                f"the kernel also takes {', '.join(missing)}. Give every argument."
            )
        self._copies: list[tuple[Array, Buffer]] = []
        self.arguments = [
            Argument(self._content(each, given[each.name]), each.offset) for each in parameters
        ]

    def _content(self, parameter: Parameter, given: Any) -> Buffer | bytes:
        name, kind = parameter.name, parameter.kind
        if parameter.type == POINTER:
            if given is None:
                return bytes(8)
            return given if isinstance(given, Buffer) else self._buffer(name, given)
        try:
            number = checked(given, kind, wraps=kind in FLOAT_KINDS)
            return struct.pack(STRUCT_CODES[kind], number)
        except (GemmsmithError, OverflowError):
            raise GemmsmithError(
                f"{name} is declared as {kind}, which cannot hold {given!r:.60}. "
                "Give a number of that type, or declare another."
            ) from None

    def _buffer(self, name: str, array: Any) -> Buffer:
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise GemmsmithError(f"{name} is a pointer. Give a NumPy array of numbers, or None.")
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            raise GemmsmithError(f"{name} has gaps in memory. Give np.ascontiguousarray({name}).")
        content = array.ravel(order="K").view(np.uint8)
        for other, buffer in self._copies:
            if np.may_share_memory(content, other):
                if (content.ctypes.data, content.size) == (other.ctypes.data, other.size):
                    return buffer
                raise GemmsmithError(
                    f"{name} overlaps {buffer.name}. Give the same array for both, or a copy."
                )
        self._copies.append((content, Buffer.from_bytes(content, name)))
        return self._copies[-1][1]

    def copy_back(self) -> None:
        results = [(array, buffer, buffer.read(0, buffer.size)) for array, buffer in self._copies]
        for array, buffer, result in results:
            if not array.flags.writeable and not np.array_equal(array, result):
                raise GemmsmithError(f"the kernel wrote to {buffer.name}, a read-only array.")
        for array, _, result in results:
            if array.flags.writeable:
                array[:] = result
