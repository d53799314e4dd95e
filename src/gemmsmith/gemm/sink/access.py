"""Reading and writing the epilogue's tensors at a column's places.

A matrix whose tile has all its rows is reached through a descriptor: one lane offset serves every
access, the scalar unit works out each column's distance, and columns past the edge fall out of
range. Other tiles, and leading dimensions too large for that, use 64-bit addresses and lane masks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.rows import offset_along
from gemmsmith.gemm.sink.columns import Lanes, Result
from gemmsmith.lang import Buffer, Condition, Global, Lds, Scalar, Value, convert
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.pairs import make_nans_plain
from gemmsmith.lang.ragged import Vector, load_ragged, store_ragged
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.memory import in_bytes, line_address
from gemmsmith.spec import formats
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.rows import Rows

Reader = Callable[[int], Value]
"""The number that goes with a column's accumulator of that position."""

_ADDRESSES_AT_ONCE = 8


class Access(ABC):
    """Made once before the columns' loop."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        self.lanes, self.tensor = lanes, tensor
        self.job, self.k = lanes.job, lanes.job.k
        self.form, self.size = tensor.format, tensor.format.bits // 8
        self.results = lanes.layout.results

    @abstractmethod
    def read(self, column: Value) -> Reader:
        """`column` is the uniform distance along N from the first column."""

    def _registers(self, count: int) -> Value:
        return self.k.registers(-(-count * self.size // 4))

    def _clear_if_tested(self, registers: Value) -> Value:
        """A masked load leaves lanes as they were, and `make_nans_plain` looks at every lane."""
        if convert.rounds_by_adding(formats.BF16, self.k.target):
            self.k.move(registers.reg, 0)
        return registers


class Argument(Access):
    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor)
        self.value = self.k.fetch(tensor.name)
        if tensor.shape == "scalar":
            if self.size < 4:
                self.value = Global(self.value).load(self.size)
            else:
                self.value = Scalar(self.value).load(self.size)
            self.value = convert.element(self.value, self.form, 0)

    def read(self, column: Value) -> Reader:
        return lambda _: self.value


class AlongM(Access):
    """Every column has the same rows, so they are loaded once."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor)
        run = lanes.layout.run
        start = vector_start(self.job, tensor) + lanes.row * self.size
        self._runs = [self._clear_if_tested(self._registers(run)) for _ in lanes.layout.rows[::run]]
        vectors = [
            Vector(Global(start) + m * self.size, data, (lanes.rows_left - m) * self.size)
            for m, data in zip(lanes.layout.rows[::run], self._runs, strict=True)
        ]
        load_ragged(self.k, vectors, run * self.size, self.size)

    def read(self, column: Value) -> Reader:
        layout = self.lanes.layout

        def element(position: int) -> Value:
            run, index = divmod(position % len(layout.rows), layout.run)
            return convert.element(self._runs[run], self.form, index)

        return element


def vector_start(job: Job, tensor: Tensor) -> Value:
    """Where the tile's part of a vector along M or N begins."""
    first = job.spans["a" if tensor.shape == "m" else "b"].first
    return first.times_wide(tensor.format.bits // 8, plus=job.strided(tensor.name, tensor.format))


def columns_buffer(job: Job, tensor: Tensor) -> Buffer:
    """A vector along N, of which only the tile's own columns are in range."""
    size = job.spans["b"].rows * (tensor.format.bits // 8)
    return Buffer(vector_start(job, tensor), size, tensor.name)


class AlongN(Access):
    """Each turn has new columns. From a copy in LDS they come without a trip to memory."""

    def __init__(self, lanes: Lanes, tensor: Tensor, staged: Lds | None) -> None:
        super().__init__(lanes, tensor)
        self._source = staged or columns_buffer(self.job, tensor)
        self._only = (
            self._load(self.k.constant(0)) if lanes.has_one_column and not tensor.optional else None
        )

    def read(self, column: Value) -> Reader:
        return self._only or self._load(column)

    def _load(self, column: Value) -> Reader:
        offset = (self.lanes.column + column) * self.size
        source = self._source
        place = source.at(offset, self.size) if isinstance(source, Lds) else source.at(offset)
        loaded = {
            n: (place + n * self.size).load(self.size)
            for n in dict.fromkeys(result.n for result in self.results)
        }
        return lambda position: convert.element(loaded[self.results[position].n], self.form, 0)


class Matrix(Access):
    run = 1

    @abstractmethod
    def _transfer(
        self, column: Value, runs: list[tuple[Result, Value]], *, store: bool
    ) -> None: ...

    def read(self, column: Value) -> Reader:
        runs = [(first, self._registers(self.run)) for first in self.results[:: self.run]]
        self._transfer(column, runs, store=False)
        return lambda at: convert.element(runs[at // self.run][1], self.form, at % self.run)

    def write(self, column: Value, values: Value, numbers: Sequence[Value]) -> None:
        """`numbers` are the registers of `values`, and a NaN among them may lose its payload."""
        firsts = self.results[:: self.run]
        if self.size >= 4:
            if numbers[0].kind is not convert.kind_of(self.form):
                convert.pack(numbers, self.form, values)
            packed = values.split(self.run * self.size // 4)
        else:
            packed = [self._registers(self.run) for _ in firsts]
            if plain := convert.rounds_by_adding(self.form, self.k.target):
                make_nans_plain(self.k, numbers)
            for index, into in enumerate(packed):
                own = numbers[index * self.run : (index + 1) * self.run]
                convert.pack(own, self.form, into, plain=plain)
        self._transfer(column, list(zip(firsts, packed, strict=True)), store=True)

    def _masked(
        self,
        column: Value,
        runs: list[tuple[Result, Value]],
        place: Callable[[Value, int], Global],
        *,
        store: bool,
    ) -> None:
        lanes = self.lanes
        for first in range(0, len(runs), _ADDRESSES_AT_ONCE):
            with self.k.scope():
                vectors = []
                for result, data in runs[first : first + _ADDRESSES_AT_ONCE]:
                    own_column = lanes.column + (column + result.n)
                    left = (lanes.rows_left - result.m) * self.size
                    exists = own_column < self.job.spans["b"].rows
                    own = data if store else self._clear_if_tested(data)
                    vectors.append(Vector(place(own_column, result.m), own, left, exists))
                move = store_ragged if store else load_ragged
                move(self.k, vectors, self.run * self.size, self.size)


class Dense(Matrix):
    def __init__(
        self, lanes: Lanes, tensor: Tensor, tile: tuple[int, int] | None, *, is_usual: bool
    ) -> None:
        """Without the `tile`'s extents, no descriptor is used.

        One that `is_usual` is worth registers for what all its columns share.
        """
        super().__init__(lanes, tensor)
        job, spans = self.job, self.job.spans
        self.run, self._tile = lanes.layout.run, tile
        self._leading = self.k.fetch(f"ld{tensor.name}")
        start = job.address(tensor.name, self.form, spans["a"].first, spans["b"].first)
        self._start = start.named(f"{tensor.name}_start")
        self._kept = (self._in_reach(), self._describe()) if tile and is_usual else None

    def _in_reach(self) -> Condition:
        assert self._tile is not None
        rows, columns = self._tile
        widest = LARGEST // (self.size * (columns + 1))
        return self.job.spans["a"].rows.where(self._leading - rows < widest - rows, 0) == rows

    def _describe(self) -> tuple[InBuffer, Value]:
        """Each lane's first place, and the bytes from one column to the next."""
        lanes, pitch = self.lanes, in_bytes(self._leading, self.form)
        buffer = Buffer(self._start, self.job.spans["b"].rows * pitch)
        offset = lanes.column * pitch + lanes.row * self.size
        if lanes.layout.wave_rows:
            return buffer.at(offset.where(lanes.rows_left > 0, LARGEST)), pitch
        return buffer.at(lanes.if_owner(offset, LARGEST)), pitch

    def _transfer(self, column: Value, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        k, lanes = self.k, self.lanes

        def place(own_column: Value, m: int) -> Global:
            start = self._start + lanes.row * self.size
            return Global(line_address(start, own_column, self._leading, self.form)) + m * self.size

        if self._tile is None:
            self._masked(column, runs, place, store=store)
            return
        in_reach, name = self._kept[0] if self._kept else self._in_reach(), self.tensor.name
        for masked in k.either(~in_reach, f"{name}_described", rare=True):
            if masked:
                with remarked(k, f"At an edge of {name}, or with a wide stride: by lane masks"):
                    self._masked(column, runs, place, store=store)
            else:
                self._described(column, runs, store=store)

    def _described(self, column: Value, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        width = self.run * self.size
        first, pitch = self._kept[1] if self._kept else self._describe()
        for n, in_column in groupby(runs, key=lambda run: run[0].n):
            start = first + (column + n) * pitch
            for result, data in in_column:
                if store:
                    (start + result.m * self.size).store(data, width)
                else:
                    (start + result.m * self.size).load(width, into=data)


class Strided(Matrix):
    """With a stride along M too, so each element is an access of its own."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor)
        job, name = self.job, tensor.name
        self._leading, self._step = self.k.fetch(f"ld{name}"), self.k.fetch(f"inc{name}")
        rows = job.spans["a"].first.times_wide(self._step)
        self._start = job.address(name, self.form, rows, job.spans["b"].first).named(
            f"{name}_start"
        )

    def _transfer(self, column: Value, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        def place(own_column: Value, m: int) -> Global:
            top = line_address(self._start, own_column, self._leading, self.form)
            return Global(line_address(top, self.lanes.row + m, self._step, self.form))

        self._masked(column, runs, place, store=store)


class Gathered(Matrix):
    """A matrix whose elements each have an address of their own."""

    def __init__(self, lanes: Lanes, tensor: Tensor, rows: Rows) -> None:
        super().__init__(lanes, tensor)
        batch, self._rows, self._columns = (
            offset_along(rows, self.k, axis) for axis in ("batch", "m", "n")
        )
        offset = batch(self.job.batch)
        self._start = offset.times_wide(self.size, plus=self.k.fetch(tensor.name))

    def _transfer(self, column: Value, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        spans = self.job.spans

        def place(own_column: Value, m: int) -> Global:
            down = self._rows(self.lanes.row + (spans["a"].first + m))
            across = self._columns(own_column + spans["b"].first)
            return Global(self._start, (down + across).per_lane() * self.size)

        self._masked(column, runs, place, store=store)
