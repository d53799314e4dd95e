"""Two-dimensional copies between memory and LDS by the tensor data mover.

One instruction moves `rows` x `columns` elements for the whole wave. Elements past the limits
are zero when loaded and skipped when stored.
"""

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File
from gemmsmith.isa.targets import Feature
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.names import require_name
from gemmsmith.lang.places import advance, require_address, require_offset, source_of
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
        receivers: Value | None = None,
        name: str = "tensor",
    ) -> None:
        """`stride` is in elements. `lds_padding` bytes follow each row in LDS, in loads only.

        `receivers` has a bit for each workgroup of the cluster that makes the same loads.
        """
        require_address(address, "TensorCopy", uniform=True)
        require_name(name, "a tensor copy")
        self.k = k = address.k
        k.require_all_lanes("a tensor copy")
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
        if isinstance(stride, Value):
            require_offset(stride, "a tensor copy's stride")
        elif not 0 <= stride < 1 << 32:
            raise GemmsmithError(f"a tensor copy's stride cannot be {stride:,}. Keep to 32 bits.")
        flags = element_bytes.bit_length() - 1 << 16
        if lds_padding:
            row_bytes = columns * element_bytes
            if (
                row_bytes not in PAD_INTERVALS
                or lds_padding not in range(4, 513, 4)
                or (row_bytes == 8) != (lds_padding == 4)  # which the manual calls unpredictable
            ):
                raise GemmsmithError(
                    "the tensor data mover pads rows of 16 to 1,024 bytes, a power of two, by 8 to "
                    "512 bytes, or rows of 8 by 4. Make the copy wider than its column limit."
                )
            flags |= _PADDED | PAD_INTERVALS.index(row_bytes) << 22 | lds_padding // 4 - 1 << 25
        self._padded = bool(lds_padding)
        self._places = k.new(File.SGPR, 4, f"{name}_places")
        self._shape = k.new(File.SGPR, 8, f"{name}_shape")
        k.lifetimes.made(self._places)
        k.move(self._places.part(0), _VALID)
        self.move_to(address)
        first = flags if receivers is None else source_of(receivers | flags)
        words = (first, columns << 16, rows << 16, columns << 16, rows, source_of(stride), 0, 0)
        for index, word in enumerate(words):
            k.move(self._shape.part(index), word)

    def move_to(self, address: Value) -> None:
        """Start at another address in memory."""
        require_address(address, "TensorCopy", uniform=True)
        self.k.require_all_lanes("a tensor copy")
        self._is_readonly = address.is_readonly
        self.k.move(self._places.part(2), address.reg.part(0))
        self.k.salu("s_or_b32", address.reg.part(1), _IMAGE_TYPE, into=self._places.part(3))

    def advance(self, by: Value | int) -> None:
        """Move the copy's start forward in memory by some bytes."""
        k, address = self.k, self._places.part(2, 2)
        if isinstance(by, int) and 0 <= by < 1 << 31 and k.lane_mask is None:
            k.emit("s_add_nc_u64", address, address, by)
        else:
            advance(k, address, by, None)

    def limit(self, *, rows: Value | int | None = None, columns: Value | int | None = None) -> None:
        """How many rows or columns exist, from 0 to 65,535."""
        self.k.require_all_lanes("a tensor copy")
        for word, count in ((1, columns), (2, rows)):
            if isinstance(count, int) and not 0 <= count < 1 << 16:
                raise GemmsmithError(
                    f"a tensor copy's limit cannot be {count:,}. Give 0 to 65,535."
                )
            if count is not None:
                self.k.salu("s_lshl_b32", source_of(count), 16, into=self._shape.part(word))

    def empty_unless(self, condition: Condition) -> None:
        """Limit a copy of one row to that row, or to none."""
        self.k.require_all_lanes("a tensor copy")
        condition.set_condition_code()
        self.k.salu("s_cselect_b32", 1 << 16, 0, into=self._shape.part(2))

    def aim(self, place: Lds) -> None:
        """Name the next copy's place in LDS ahead of time, which spares that copy a pause."""
        self.k.require_all_lanes("a tensor copy")
        place.start_into(self._places.part(1), "a tensor copy")

    def load(self, destination: Lds, *, is_aimed: bool = False) -> None:
        self._issue("tensor_load_to_lds", destination, is_aimed=is_aimed)

    def store(self, source: Lds) -> None:
        if self._is_readonly:
            raise GemmsmithError("this copy's address is readonly. Declare it as a pointer.")
        if self._padded:
            raise GemmsmithError("a tensor store cannot skip padding. Leave out lds_padding.")
        self._issue("tensor_store_from_lds", source)

    def _issue(self, mnemonic: str, place: Lds, *, is_aimed: bool = False) -> None:
        self.k.require_all_lanes("a tensor copy")
        if not is_aimed:
            self.aim(place)
        self.k.emit(mnemonic, self._places, self._shape, regions=frozenset({place.region}))
