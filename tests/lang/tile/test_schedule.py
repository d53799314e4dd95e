"""The order of a pipeline's events, judged by following each buffer and register through it."""

from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from gemmsmith.isa.targets import find_target
from gemmsmith.lang.tile.pipeline.banks import Banks
from gemmsmith.lang.tile.pipeline.phases import Barrier, Phase, schedule
from gemmsmith.lang.tile.schedule.modulo import STEP, Event, ModuloSchedule
from gemmsmith.lang.tile.schedule.routes import COPIED, HELD, STAGED, Supply

ITERATIONS = 8


def test_events_of_any_kind_are_shifted_by_whole_iterations():
    events = [Event(-14, (), "load"), Event(-3, (), "convert"), Event(2, (), "store")]
    table = ModuloSchedule(10, events)
    assert [(e.action, e.block) for e in table.prologue()] == [
        ("load", 0), ("load", 1), ("convert", 0),
    ]  # fmt: skip
    assert [(e.time, e.action, e.block) for e in table.iteration()] == [
        (2, "store", 0), (6, "load", 2), (7, "convert", 1),
    ]  # fmt: skip


class Load:
    """It is its own stream and fragments, and notes what it is asked to do."""

    def __init__(self, log, supply, operand):
        self.log, self.supply, self.stream = log, supply, self
        self.feed = SimpleNamespace(operand=operand, lds_bytes=supply.buffers, can_multicast=False)
        self.read_to = self if supply.buffers else None

    def at(self, block, step):
        return [None] * self.feed.operand.count

    def load(self, block, piece):
        self.log.append(("load", self, block.number, piece))

    def write(self, block, piece):
        self.log.append(("write", self, block.number, piece))

    def read(self, block, step, fragment, into):
        self.log.append(("read", self, block, step))
        self.log.append(("fragment", self, block, fragment))


@st.composite
def product_phases(draw, log, start, borrowing=False):
    steps, buffers = draw(st.sampled_from([1, 2, 4, 8])), draw(st.integers(1, 4))
    steps = 1 if borrowing else steps
    deep, loads = steps >= 4 and draw(st.booleans()), []
    for name in "ab":
        operand = SimpleNamespace(
            steps=steps,
            count=draw(st.integers(1, 8)),
            sets=4 if deep else draw(st.integers(1, 2)),
            borrowers=0,
            fragment=SimpleNamespace(registers=draw(st.sampled_from([1, 4, 8]))),
        )
        route, pieces = draw(st.sampled_from([STAGED, COPIED, HELD])), draw(st.integers(1, 9))
        if borrowing and name == "b":
            operand.count, operand.sets = draw(st.integers(4, 12)), 1
            operand.borrowers = draw(st.integers(2, operand.count // 2))
            route = draw(st.sampled_from([STAGED, COPIED]))
        parts = draw(st.sampled_from([1, steps]))
        own = draw(st.one_of(st.just(buffers), st.integers(1, 4)))
        supply = Supply(route, pieces, own)
        if route is HELD:
            supply = Supply(route, pieces * parts, parts=parts, copies=draw(st.integers(2, 4)))
        loads.append(Load(log, supply, operand))
    a, b = (load.feed.operand for load in loads)
    cycles = a.count * b.count * draw(st.sampled_from([2, 16, 64]))
    tiling = SimpleNamespace(b=b, operands=(a, b), step_cycles=cycles)
    product = SimpleNamespace(mma=SimpleNamespace(tiling=tiling), loads=loads, packed={})
    return Phase(start, [product])


@st.composite
def loops(draw, borrowing=False):
    log, phases = [], []
    most = 1 if borrowing else 3
    for is_product in draw(st.lists(st.booleans(), min_size=1, max_size=most).filter(any)):
        start = sum(phase.steps for phase in phases)
        phases.append(draw(product_phases(log, start, borrowing)) if is_product else Phase(start))
    k = SimpleNamespace(target=find_target("gfx950"), threads=draw(st.sampled_from([64, 256, 512])))
    streams = [load for phase in phases for load in phase.loads]
    return phases, schedule(k, phases, streams, Banks()), log


def places(phases, table, log):
    """Where each event and each step's multiplies stand in the code, by what they are."""

    def run(events, block):
        for event in events:
            if isinstance(event.action, Barrier):
                kind = "full" if event.action.is_full else "free"
                # Barriers at one time are one, so they share a place.
                log.append([(kind, each, block + event.block, 0) for each in event.action.streams])
                if len(log) > 1 and type(log[-2]) is list and run.last == (block, event.time):
                    log[-2:] = [log[-2] + log[-1]]
                run.last = block, event.time
            else:
                event.action(SimpleNamespace(number=block + event.block))

    run(table.prologue(), 0)
    log.append(("loop",))
    for block in range(ITERATIONS):
        for phase in phases:
            for step in range(phase.steps):
                events = [e for e in table.iteration() if e.time // STEP == phase.start + step]
                for part in range(phase.parts):
                    log.extend(("multiply", load, block, step) for load in phase.loads)
                    log.append(("column", None, block, part))
                    run([e for e in events if phase.part_before(e.time) == part], block)
    found = defaultdict(list)
    for place, entry in enumerate(log):
        for key in entry if type(entry) is list else [entry]:
            found[key].append(place)
            found[key[:3]].append(place)
    return found


@settings(max_examples=150)
@given(st.one_of(loops(), loops(), loops(borrowing=True)))
def test_nothing_is_used_before_it_arrives_or_replaced_before_it_is_used(loop):
    phases = loop[0]
    at = places(*loop)

    def in_order(*keys):
        for first, second in pairwise(keys):
            assert max(at[first]) < min(at[second]), (first, second)

    for load in (each for phase in phases for each in phase.loads):
        supply, steps = load.supply, load.feed.operand.steps
        in_order(("load", load, 0), ("loop",))
        for block in range(ITERATIONS - 4):
            in_order(*(("load", load, block, piece) for piece in range(supply.pieces)))
            in_order(("load", load, block), ("load", load, block + 1))
            if supply.route is HELD:
                for piece in range(supply.pieces):
                    each = steps // supply.parts
                    first = piece * supply.parts // supply.pieces * each
                    in_order(("load", load, block, piece), ("multiply", load, block, first))
                    last = ("multiply", load, block, first + each - 1)
                    in_order(last, ("load", load, block + supply.copies, piece))
                continue
            filling = "load" if supply.route is COPIED else "write"
            in_order(*((kind, load, block) for kind in (filling, "full", "read", "free")))
            if block >= supply.buffers:
                in_order(("free", load, block - supply.buffers), (filling, load, block))
            for piece in range(supply.pieces) if filling == "write" else ():
                turns = ("load", block), ("write", block), ("load", block + 1)
                in_order(*((kind, load, number, piece) for kind, number in turns))
            operand = load.feed.operand
            for n in range(operand.count if operand.borrowers else 0):
                own = operand.count - operand.borrowers
                successor = (block, n + own) if n < operand.borrowers else (block + 1, n % own)
                column = ("column", None, block, n)
                in_order(("fragment", load, block, n), column, ("fragment", load, *successor))
            for step in range(0 if operand.borrowers else steps):
                in_order(("read", load, block, step), ("multiply", load, block, step))
                # With several phases, only the steps that are read an iteration early share.
                later = divmod(block * steps + step + load.feed.operand.sets, steps)
                later = later if len(phases) == 1 else (block + 1, step)
                if later[0] < ITERATIONS - 1:
                    in_order(("multiply", load, block, step), ("read", load, *later))
