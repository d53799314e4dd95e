"""Reading and writing the epilogue's tensors at a column's places.

A matrix is reached through a descriptor if the tile's rows are whole runs. The scalar unit works
out each column's distance, and columns and runs past the edge fall out of range. A tile whose edge
cuts a run, and leading dimensions too large for that, use 64-bit addresses and lane masks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.rows import offset_along
from gemmsmith.gemm.sink.columns import Lanes, Result
from gemmsmith.ir.registers import Reg
from gemmsmith.lang import Buffer, Global, Lds, Scalar, Value, convert
from gemmsmith.lang.buffers import LARGEST, InBuffer
from gemmsmith.lang.pairs import make_nans_plain
from gemmsmith.lang.places import Place
from gemmsmith.lang.ragged import Vector, load_ragged, store_ragged
from gemmsmith.lang.remarks import remarked
from gemmsmith.lang.tile.memory import in_bytes, line_address
from gemmsmith.spec import formats
from gemmsmith.spec.epilogue import Tensor
from gemmsmith.spec.rows import Rows

Reader = Callable[[int], Value]
"""The number that goes with a column's accumulator of that position."""

Distance = Value | int
"""Along N, from the first column of fragments. It is uniform."""

_ADDRESSES_AT_ONCE = 8


class Access(ABC):
    """Made once before the columns' loop."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        self.lanes, self.tensor = lanes, tensor
        self.job, self.k = lanes.job, lanes.job.k
        self.form, self.size = tensor.format, tensor.format.bits // 8
        self.results = lanes.layout.results

    @abstractmethod
    def read(self, column: Distance) -> Reader: ...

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

    def read(self, column: Distance) -> Reader:
        return lambda _: self.value


class AlongM(Access):
    """Every column has the same rows, so they are loaded once."""

    def __init__(self, lanes: Lanes, tensor: Tensor, staged: Lds | None = None) -> None:
        super().__init__(lanes, tensor)
        k, run, size = self.k, lanes.layout.run, self.size
        firsts, rows = lanes.layout.rows[::run], self.job.spans["a"].rows
        self._runs = [self._registers(run) for _ in firsts]
        pairs, offset = list(zip(firsts, self._runs, strict=True)), lanes.row * size

        def load(place: Place) -> None:
            for m, data in pairs:
                (place + m * size).load(run * size, into=data)

        if staged:
            load(staged.at(offset, min(run * size, 16)))
            return
        start = vector_start(self.job, tensor)
        ways: Iterable[bool] = [False]
        if rows.align % run:
            ways = k.either(rows % run != 0, f"{tensor.name}_whole", rare=True)
        for is_cut in ways:
            if not is_cut:
                load(Buffer(start, rows * size).at(offset))
                continue
            lane, left = Global(start + offset), lanes.rows_left
            vectors = [
                Vector(lane + m * size, self._clear_if_tested(data), (left - m) * size)
                for m, data in pairs
            ]
            load_ragged(k, vectors, run * size, size)

    def read(self, column: Distance) -> Reader:
        layout = self.lanes.layout

        def element(position: int) -> Value:
            run, index = divmod(position % len(layout.rows), layout.run)
            return convert.element(self._runs[run], self.form, index)

        return element


def vector_start(job: Job, tensor: Tensor) -> Value:
    """Where the tile's part of a vector along M or N begins."""
    first = job.spans["a" if tensor.shape == "m" else "b"].first
    return first.times_wide(tensor.format.bits // 8, plus=job.strided(tensor.name, tensor.format))


def vector_buffer(job: Job, tensor: Tensor) -> Buffer:
    """Only the tile's own part of the vector is in range."""
    size = job.spans["a" if tensor.shape == "m" else "b"].rows * (tensor.format.bits // 8)
    return Buffer(vector_start(job, tensor), size, tensor.name)


class AlongN(Access):
    """Each turn has new columns. From a copy in LDS they come without a trip to memory."""

    def __init__(self, lanes: Lanes, tensor: Tensor, staged: Lds | None) -> None:
        super().__init__(lanes, tensor)
        self._source = staged or vector_buffer(self.job, tensor)

    def read(self, column: Distance) -> Reader:
        return self._reader(self._load(column))

    def _load(self, column: Distance, into: Value | None = None) -> list[Value]:
        moving, fixed = (0, column) if isinstance(column, int) else (column, 0)
        offset = (self.lanes.column + moving) * self.size
        source, columns = self._source, self.lanes.layout.columns
        place = source.at(offset, self.size) if isinstance(source, Lds) else source.at(offset)
        registers = [None] * len(columns) if into is None else into.split(-(-self.size // 4))
        return [
            (place + (fixed + n) * self.size).load(self.size, into=own)
            for n, own in zip(columns, registers, strict=True)
        ]

    def _reader(self, loaded: Sequence[Value]) -> Reader:
        of_column = dict(zip(self.lanes.layout.columns, loaded, strict=True))
        return lambda position: convert.element(of_column[self.results[position].n], self.form, 0)


class HeldAlongN(AlongN):
    """A lane loads its elements of every column at once, which spares LDS and two barriers."""

    def __init__(self, lanes: Lanes, tensor: Tensor) -> None:
        super().__init__(lanes, tensor, None)
        words = len(lanes.layout.columns) * -(-self.size // 4)
        self._held = {column: self.k.registers(words) for column in lanes.distances}
        for column, registers in self._held.items():
            self._load(column, registers)

    def read(self, column: Distance) -> Reader:
        """A loop has its column's in the first place: see `next_column`."""
        held = self._held[column if isinstance(column, int) else 0]
        return self._reader(held.split(-(-self.size // 4)))

    def next_column(self) -> None:
        for place, following in pairwise(self._held.values()):
            place.set(following)


class Matrix(Access):
    run = 1

    @abstractmethod
    def _transfer(
        self, column: Distance, runs: list[tuple[Result, Value]], *, store: bool
    ) -> None: ...

    def read(self, column: Distance) -> Reader:
        runs = [(first, self._registers(self.run)) for first in self.results[:: self.run]]
        self._transfer(column, runs, store=False)
        return lambda at: convert.element(runs[at // self.run][1], self.form, at % self.run)

    def write(
        self,
        column: Distance,
        values: Value | None,
        numbers: Sequence[Value],
        *,
        are_whole: bool,
        may_branch: bool,
    ) -> None:
        """A NaN among `numbers` may lose its payload. If they are not packed, they are `values`.

        Those that `are_whole` were integers, and so are no NaN.
        """
        firsts = self.results[:: self.run]
        if self.size >= 4:
            assert values is not None
            if numbers[0].kind is not convert.kind_of(self.form):
                convert.pack(numbers, self.form, values)
            packed = values.split(self.run * self.size // 4)
        else:
            packed = [self._registers(self.run) for _ in firsts]
            plain = convert.rounds_by_adding(self.form, self.k.target)
            plain &= are_whole or may_branch
            if plain and not are_whole:
                make_nans_plain(self.k, numbers)
            for index, into in enumerate(packed):
                own = numbers[index * self.run : (index + 1) * self.run]
                convert.pack(own, self.form, into, plain=plain)
        self._transfer(column, list(zip(firsts, packed, strict=True)), store=True)

    def _masked(
        self,
        column: Distance,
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
        self._kept = (self._flaw(), self._describe()) if tile and is_usual else None
        self._is_in_reach = False

    @property
    def flaw(self) -> Value:
        """Zero if the descriptor serves."""
        return self._kept[0] if self._kept else self._flaw()

    @contextmanager
    def in_reach(self) -> Iterator[None]:
        """For code that runs only without a `flaw`."""
        self._is_in_reach = True
        yield
        self._is_in_reach = False

    def _flaw(self) -> Value:
        assert self._tile is not None
        (extent, columns), rows = self._tile, self.job.spans["a"].rows
        widest = LARGEST // (self.size * (columns + 1))
        cut = rows % self.run if self.lanes.layout.masks_runs else rows ^ extent
        return cut.where(self._leading - rows < widest - extent, 1)

    def _describe(self) -> tuple[Buffer, dict[int, Value], Value]:
        """A lane's offset for each run of rows, and the bytes from one column to the next."""
        lanes, layout, pitch = self.lanes, self.lanes.layout, in_bytes(self._leading, self.form)
        buffer = Buffer(self._start, self.job.spans["b"].rows * pitch)
        offset, firsts = lanes.column * pitch + lanes.row * self.size, layout.rows[:: self.run]
        if layout.masks_runs or layout.wave_rows:
            return buffer, {m: offset.where(lanes.rows_left > m, LARGEST) for m in firsts}, pitch
        return buffer, dict.fromkeys(firsts, lanes.if_owner(offset, LARGEST)), pitch

    def _transfer(self, column: Distance, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        k, lanes = self.k, self.lanes

        def place(own_column: Value, m: int) -> Global:
            start = self._start + lanes.row * self.size
            return Global(line_address(start, own_column, self._leading, self.form)) + m * self.size

        if self._tile is None:
            self._masked(column, runs, place, store=store)
            return
        name = self.tensor.name
        ways: Iterable[bool] = [False]
        if not self._is_in_reach:
            ways = k.either(self.flaw != 0, f"{name}_described", rare=True)
        for masked in ways:
            if masked:
                with remarked(k, f"At an edge of {name}, or with a wide stride: by lane masks"):
                    self._masked(column, runs, place, store=store)
            else:
                self._described(column, runs, store=store)

    def _described(
        self, column: Distance, runs: list[tuple[Result, Value]], *, store: bool
    ) -> None:
        width = self.run * self.size
        buffer, offsets, pitch = self._kept[1] if self._kept else self._describe()
        for n, in_column in groupby(runs, key=lambda run: run[0].n):
            along, starts = pitch * (column + n), dict[Reg, InBuffer]()
            for result, data in in_column:
                offset = offsets[result.m]
                if offset.reg not in starts:
                    starts[offset.reg] = buffer.at(offset + along if along.high else offset)
                place = starts[offset.reg] + result.m * self.size
                if store:
                    place.store(data, width)
                else:
                    place.load(width, into=data)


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

    def _transfer(self, column: Distance, runs: list[tuple[Result, Value]], *, store: bool) -> None:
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

    def _transfer(self, column: Distance, runs: list[tuple[Result, Value]], *, store: bool) -> None:
        spans = self.job.spans

        def place(own_column: Value, m: int) -> Global:
            down = self._rows(self.lanes.row + (spans["a"].first + m))
            across = self._columns(own_column + spans["b"].first)
            return Global(self._start, (down + across).per_lane() * self.size)

        self._masked(column, runs, place, store=store)
