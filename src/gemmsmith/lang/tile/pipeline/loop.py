"""A loop over blocks whose loads run ahead of their use.

The `with` block declares one iteration, as stages with their inputs. Its code is written when the
block ends, with buffers, swizzles, barriers and the order of all loads derived.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from math import lcm
from typing import Any, Self, TypeVar

from gemmsmith.devices import find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.lang.kernel import Kernel
from gemmsmith.lang.tile.feed.base import Feed, Stream
from gemmsmith.lang.tile.feed.walk import staggered
from gemmsmith.lang.tile.feed.weights.matrix import WeightsTile
from gemmsmith.lang.tile.layouts import TileLayout, axis_name
from gemmsmith.lang.tile.memory import Extent, MemoryTile, as_extent
from gemmsmith.lang.tile.mma import Accumulator, Mma, OperandLayout
from gemmsmith.lang.tile.pipeline.banks import Banks, banked
from gemmsmith.lang.tile.pipeline.emission import Emission
from gemmsmith.lang.tile.pipeline.feeds import plan_feeds
from gemmsmith.lang.tile.pipeline.fragments import Passing, Rotating
from gemmsmith.lang.tile.pipeline.phases import Phase, phases_of, schedule
from gemmsmith.lang.tile.pipeline.ranges import block_ranges
from gemmsmith.lang.tile.pipeline.stages import (
    Conversion,
    Function,
    Index,
    OperandLoad,
    PlainLoad,
    Product,
    Stage,
)
from gemmsmith.lang.tile.registers import RegisterTile, require_same_shape
from gemmsmith.lang.values import Value

_MOST_BUFFERS = 4
_Declared = TypeVar("_Declared", bound=Stage)


class Pipeline:
    def __init__(self, k: Kernel, stop: Extent, step: int, start: Extent = 0) -> None:
        """Over the blocks that begin at `range(start, stop, step)`, a ragged one first."""
        k.require_all_lanes("a pipeline")
        if not isinstance(step, int) or step < 1 or step & step - 1:
            raise GemmsmithError(f"a pipeline's step cannot be {step!r}. Give a power of two.")
        self.k, self.step = k, step
        self.start, stop = as_extent(k, start, "a start"), as_extent(k, stop, "a stop")
        if self.start.high and self.start.align % step:
            raise GemmsmithError(
                f"a pipeline starts at a multiple of its step. Give a number times {step}, or "
                "start at 0 in tiles that .at() has moved."
            )
        later = stop.max(self.start) if self.start.high else stop
        self.stop = later.result(later.reg, later.high, min(stop.align, step))
        self.index = Index()
        self._declared: list[Stage] = [self.index]
        self._taken: list[Stage] = []
        self._accumulators: list[Accumulator] = []
        self._open: tuple[object, ...] | None = None
        self._meanwhile: list[Callable[[], Any]] = []
        self._skipped: Value | None = None
        self.results: list[Any] = []
        """Of the functions given to `meanwhile`, once the block has ended."""

    def __enter__(self) -> Self:
        self._open = tuple(self.k.lifetimes.open)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._open = None
        if error is None:
            self._write()

    def accumulator(self, plan: Mma, name: str = "accumulator") -> Accumulator:
        """It starts at zero, and outlasts the loop."""
        self._require_open()
        self._accumulators.append(Accumulator(plan, name))
        return self._accumulators[-1]

    def load(
        self,
        tile: MemoryTile,
        layout: TileLayout,
        *,
        axis: int | None = None,
        via: Feed | str | None = None,
        buffers: int | None = None,
        name: str = "",
    ) -> Stage:
        """The iteration's block of `tile`. The loop goes along `axis`, or an operand's K."""
        if not isinstance(tile, MemoryTile):
            raise GemmsmithError(f"a pipeline cannot load from {tile!r}. Give a GlobalTile.")
        layout.require_in(self.k)
        is_operand = isinstance(layout, OperandLayout)
        axis = (layout.k_axis if isinstance(layout, OperandLayout) else 1) if axis is None else axis
        length, name = layout.shape[axis_name(axis) != "row"], name or f"in{len(self._declared)}"
        if self.step % length or (is_operand and not isinstance(via, Feed) and length != self.step):
            raise GemmsmithError(
                f"a block of {length} along axis {axis} does not suit a step of {self.step}. "
                "Make them equal, or give the other axis."
            )
        if isinstance(tile, WeightsTile) and not (is_operand and tile.is_transposed != bool(axis)):
            raise GemmsmithError(
                "quantised weights are loaded for a product alone. Give plan.a, or their .T and "
                "plan.b."
            )
        if not isinstance(layout, OperandLayout):
            if via is not None or buffers is not None:
                raise GemmsmithError(
                    "only an operand's load takes via and buffers. Leave them out."
                )
            return self._declare(PlainLoad(name, tile, layout, axis))
        if buffers not in (None, *range(1, _MOST_BUFFERS + 1)):
            raise GemmsmithError(f"buffers cannot be {buffers!r}. Give 1 to {_MOST_BUFFERS}.")
        return self._declare(OperandLoad(name, tile, layout, axis, via, buffers))

    def convert(
        self, function: Callable[..., RegisterTile], loaded: Stage, *inputs: object
    ) -> Stage:
        """`function` of each step's part of a loaded operand, in registers and as it is stored."""
        if not isinstance(loaded, OperandLoad):
            raise GemmsmithError("convert takes what loop.load gives for mma.a or mma.b.")
        if isinstance(loaded.tile, WeightsTile):
            raise GemmsmithError("quantised weights bring their own conversion. Leave it out.")
        return self._declare(Conversion(function, loaded, self._whole(inputs)), loaded, *inputs)

    def mma(
        self, into: Accumulator | Mma, a: Stage | RegisterTile, b: Stage | RegisterTile
    ) -> Stage:
        """Add `a @ b` to an accumulator or, given a plan, make it a tile of each iteration."""
        if not isinstance(into, Accumulator | Mma):
            raise GemmsmithError(f"mma cannot add to {into!r}. Use loop.accumulator(plan).")
        plan, accumulator = (into, None) if isinstance(into, Mma) else (into.mma, into)
        product = Product(plan, accumulator, (a, b))
        for given, load, layout in zip((a, b), product.loads, (plan.a, plan.b), strict=True):
            if not isinstance(given, Stage | RegisterTile):
                raise GemmsmithError(
                    f"a product cannot take {given!r}. Give it to loop.load first."
                )
            if isinstance(given, RegisterTile):
                require_same_shape(given.shape, layout.shape)
            if load and not load.layout.serves_as(layout):
                raise GemmsmithError(
                    f"{load.name} is loaded for another product or operand. Load it with this "
                    "plan's .a or .b."
                )
        self._require_own_accumulator(product)
        return self._declare(product, a, b)

    def _require_own_accumulator(self, product: Product) -> None:
        """The scales of the weights' rows will apply to all that it holds."""
        into = product.accumulator
        sharing = [x for x in self._declared if isinstance(x, Product) and x.accumulator is into]
        loads = [load for each in (product, *sharing) for load in each.loads if load]
        is_own = not sharing and any(into is each for each in self._accumulators)
        if not is_own and any(isinstance(load.tile, WeightsTile) for load in loads):
            raise GemmsmithError(
                "a product with quantised weights needs an accumulator to itself. Make one with "
                "this loop's accumulator(plan)."
            )

    def stage(self, function: Callable[..., object], *inputs: object) -> Stage:
        """`function` writes this part of an iteration, given the results of its `inputs`."""
        return self._declare(Function(function, self._whole(inputs)), *inputs)

    def meanwhile(self, function: Callable[[], Any]) -> None:
        """`function` writes code for the wait on the first loads. That may run more than once."""
        self._require_open()
        self._meanwhile.append(function)

    def stagger(self, blocks: Extent) -> None:
        """After its first block the loop leaves out so many, and takes them last."""
        self._require_open()
        self._skipped = as_extent(self.k, blocks, "a stagger")

    def _whole(self, inputs: Sequence[object]) -> Sequence[object]:
        if any(isinstance(each, OperandLoad | Conversion) for each in inputs):
            raise GemmsmithError(
                "an operand arrives a step at a time, so only loop.mma and loop.convert take it. "
                "For a function, load the tile in another layout, such as row_major's."
            )
        return inputs

    def _require_open(self) -> None:
        if self._open != tuple(self.k.lifetimes.open):
            raise GemmsmithError(
                "a stage is declared directly in the pipeline's `with` block. Branch inside the "
                "stage's function."
            )

    def _declare(self, stage: _Declared, *inputs: object) -> _Declared:
        self._require_open()
        taken = [each for each in inputs if isinstance(each, Stage)]
        if any(each not in self._declared for each in taken):
            raise GemmsmithError("this input is another pipeline's stage. Declare it in this one.")
        self._taken += taken
        self._declared.append(stage)
        return stage

    def _write(self) -> None:
        k, declared = self.k, self._declared
        phases = phases_of([each for each in declared if isinstance(each, Function | Product)])
        self._require_used(phases)
        converted = [each.load for each in declared if isinstance(each, Conversion)]
        plan_feeds(k, phases, converted)
        streams, banks = self._bind(phases)
        self._require_order(streams)
        fragments = [load.read_to for phase in phases for load in phase.loads if load.read_to]
        has_functions = any(phase.function for phase in phases)
        emission = Emission(
            k,
            phases,
            streams,
            schedule(k, phases, streams, banks, _barrier_cycles(k)),
            lcm(*(each.period for each in streams), *(each.period for each in fragments)),
            self.index if self.index in self._taken else None,
            has_functions or bool(converted) or len(phases) > 1,
        )
        if fragments and any(region.top for region in k.lifetimes.open):
            k.barrier(comment="the pipeline fills LDS afresh")
        # Products of an empty loop add zeros, but a function must not run.
        skips = has_functions or bool(converted) or not all(p.loads for p in phases)
        if skips:
            self._clear()
            self._fill_wait()
        with k.when(self.start < self.stop, "no_blocks") if skips else nullcontext():
            for whole, is_first in block_ranges(k, streams, self.start, self.stop, self.step):
                blocks = whole if self._skipped is None else staggered(whole, self._skipped)
                if skips:
                    emission.prologue(blocks, lambda: None, None, lambda: None)
                else:
                    emission.prologue(blocks, self._clear, is_first, self._fill_wait)
                emission.loop(blocks)
            for product in (each for phase in phases for each in phase.products):
                for scales in product.row_scales:
                    assert product.accumulator is not None
                    scales.apply(product.accumulator.columns, self.start)

    def _require_order(self, streams: Sequence[Stream]) -> None:
        can = self.index not in self._taken and all(each.can_stagger for each in streams)
        if self._skipped is not None and not can:
            raise GemmsmithError(
                "a pipeline that takes its index, quantised weights, gathered rows or loads of "
                "the tensor data mover keeps its blocks in order. Leave out stagger."
            )

    def _require_used(self, phases: Sequence[Phase]) -> None:
        if not phases:
            raise GemmsmithError("this pipeline does nothing. Declare a loop.mma or a loop.stage.")
        direct = [x for p in phases for product in p.products for x in product.inputs]
        for stage in self._declared:
            if isinstance(stage, PlainLoad | OperandLoad | Conversion) and stage not in self._taken:
                raise GemmsmithError("nothing takes what this pipeline loads. Use it or drop it.")
            if isinstance(stage, Conversion) and any(each is stage.load for each in direct):
                raise GemmsmithError(
                    f"{stage.load.name} is both converted and multiplied as it is. Load it twice."
                )

    def _bind(self, phases: Sequence[Phase]) -> tuple[list[Stream], Banks]:
        """Emit what is computed once, and make the registers."""
        k = self.k
        loads = [each for each in self._declared if isinstance(each, PlainLoad | OperandLoad)]
        for load in loads:
            k.section(f"Addresses of {load.name.upper()}")
            load.bind(load.strip(self.stop, self.step))
        products = [each for phase in phases for each in phase.products]
        banks = banked(products) if len(phases) == 1 and products else Banks()
        for accumulator in self._accumulators:
            own = [
                banks.columns.get(each, []) for each in products if each.accumulator is accumulator
            ]
            accumulator.allocate(own[0] if own else ())
        for phase in phases:
            for load in (each for each in phase.loads if each.feed.lds_bytes):
                operand, bank = load.feed.operand, banks.of(load)
                load.read_to = (
                    Rotating(k, operand, bank.number if bank else None)
                    if len(phases) == 1
                    else Passing(k, operand, max(phase.reads_ahead - phase.start, 0))
                )
        for product in products:
            product.prepare()
        packed = [stream for product in products for stream in product.packed.values()]
        return [*dict.fromkeys(packed), *(load.stream for load in loads)], banks

    def _fill_wait(self) -> None:
        with self.k.scope():
            self.results += [function() for function in self._meanwhile]

    def _clear(self) -> None:
        for accumulator in self._accumulators:
            accumulator.clear()


def _barrier_cycles(k: Kernel) -> float:
    is_split = len(k.dialect.barrier) > 1
    return find_device(k.written_for).constants.barrier_cycles if is_split else 0
