"""Two-dimensional copies between memory and LDS by the tensor data mover.

One instruction moves `rows` x `columns` elements for the whole wave. Elements past the limits
are zero when loaded and skipped when stored.
"""

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature
from gemmsmith.lang import wide
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.values import Value

_VALID = 1
_IMAGE_TYPE = 2 << 30
_PADDED = 1 << 20
PAD_INTERVALS = tuple(8 << power for power in range(8))
"""Bytes after which the mover can skip LDS."""


class TensorCopy:
    def __init__(
        self,
        address: Value,
        *,
        element_bytes: int,
        rows: int,
        columns: int,
        stride: Value | int,
        lds_padding: int = 0,
        name: str = "tensor",
    ) -> None:
        """`stride` is in elements. `lds_padding` bytes follow each row in LDS, in loads only."""
        self.k = k = address.k
        if Feature.TENSOR_MOVER not in k.target.features:
            raise GemmsmithError(f"{k.target.name} has no tensor data mover. Use move_to.")
        if (
            element_bytes not in (1, 2, 4, 8)
            or not 0 < min(rows, columns) <= max(rows, columns) < 1 << 16
        ):
            raise GemmsmithError(
                "a tensor copy takes elements of 1, 2, 4 or 8 bytes, "
                "and 1 to 65,535 rows and columns."
            )
        flags = element_bytes.bit_length() - 1 << 16
        if lds_padding:
            row_bytes = columns * element_bytes
            if row_bytes not in PAD_INTERVALS or lds_padding not in range(4, 513, 4):
                raise GemmsmithError(
                    "the tensor data mover pads rows of 8 to 1,024 bytes, a power of two, by 4 to "
                    "512 bytes. Make the copy wider than its column limit instead."
                )
            flags |= _PADDED | PAD_INTERVALS.index(row_bytes) << 22 | lds_padding // 4 - 1 << 25
        self._padded = bool(lds_padding)
        self._places = k.new(File.SGPR, 4, f"{name}_places")
        self._shape = k.new(File.SGPR, 8, f"{name}_shape")
        k.move(self._places.part(0), _VALID)
        self.move_to(address)
        stride_source = stride.reg if isinstance(stride, Value) else stride
        words = (flags, columns << 16, rows << 16, columns << 16, rows, stride_source, 0, 0)
        for index, word in enumerate(words):
            k.move(self._shape.part(index), word)

    def move_to(self, address: Value) -> None:
        self.k.move(self._places.part(2), address.reg.part(0))
        self.k.salu("s_or_b32", address.reg.part(1), _IMAGE_TYPE, into=self._places.part(3))

    def advance(self, by: Value | int) -> None:
        """Move the copy's start forward in memory by some bytes."""
        start = self._places.part(2, 2)
        wide.add(self.k, start, by.reg if isinstance(by, Value) else by, into=start)

    def limit(self, *, rows: Value | None = None, columns: Value | None = None) -> None:
        """How many rows or columns exist, from 0 to 65,535."""
        for word, count in ((1, columns), (2, rows)):
            if count is not None:
                self.k.salu("s_lshl_b32", count.reg, 16, into=self._shape.part(word))

    def load(self, destination: Lds) -> None:
        self._issue("tensor_load_to_lds", destination)

    def store(self, source: Lds) -> None:
        if self._padded:
            raise GemmsmithError("a tensor store cannot skip padding. Leave out lds_padding.")
        self._issue("tensor_store_from_lds", source)

    def _issue(self, mnemonic: str, place: Lds) -> None:
        word = self._places.part(1)
        if place.address is None:
            self.k.move(word, place.offset)
        else:
            self.k.salu("s_add_u32", place.address.first_lane().reg, place.offset, into=word)
        self.k.emit(mnemonic, self._places, self._shape, regions=frozenset({place.region}))
