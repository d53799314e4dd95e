"""The K loop's order of events, judged by following each buffer and register through it."""

from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from gemmsmith.gemm.timetable import STEP, Action, Route, Supply, Timetable
from gemmsmith.isa.targets import find_target

LAPS = 7


@st.composite
def timetables(draw):
    steps = draw(st.sampled_from([1, 2, 4, 8]))
    buffers = draw(st.integers(1, 4))
    deep = steps >= 4 and draw(st.booleans())
    sides, supplies = [], []
    for name in "ab":
        side = SimpleNamespace(
            name=name,
            steps=steps,
            count=draw(st.integers(1, 8)),
            sets=4 if deep else draw(st.integers(1, 2)),
            port=SimpleNamespace(registers=draw(st.sampled_from([1, 4, 8]))),
            bank=None,
        )
        sides.append(side)
        route, pieces = draw(st.sampled_from(Route)), draw(st.integers(1, 9))
        if route is Route.HELD:
            parts = draw(st.sampled_from([1, steps]))
            supplies.append(Supply(route, pieces * parts, parts=parts))
        else:
            supplies.append(Supply(route, pieces, buffers, side))
    a, b = sides
    cycles = a.count * b.count * draw(st.sampled_from([2, 16, 64]))
    threads = draw(st.sampled_from([64, 256, 512]))
    tiling = SimpleNamespace(a=a, b=b, sides=sides, threads=threads, step_cycles=cycles)
    return Timetable(find_target("gfx950"), tiling, supplies)


def places(table):
    """Where each event and each step's multiplies stand in the code, by what they are."""
    order = list(table.prologue())
    for lap in range(LAPS):
        for step in range(table.tiling.b.steps):
            order.append((lap, step))
            order += [(lap + n, each) for n, each in table.iteration() if each.time // STEP == step]
    found = defaultdict(list)
    for place, (tile, what) in enumerate(order):
        if isinstance(what, int):
            found["multiply", tile, what].append(place)
        elif what.action is Action.HAND_OVER:
            found[Action.FULL, tile].append(place)
            found[Action.FREE, tile - 1].append(place)
        elif what.action in (Action.FULL, Action.FREE):
            found[what.action, tile].append(place)
        else:
            index = what.step if what.action is Action.READ else what.piece
            found[what.action, tile, what.stream].append(place)
            found[what.action, tile, what.stream, index].append(place)
    return found


@settings(max_examples=200)
@given(timetables())
def test_nothing_is_used_before_it_arrives_or_replaced_before_it_is_used(table):
    at, steps = places(table), table.tiling.b.steps

    def in_order(*keys):
        for first, second in pairwise(keys):
            assert max(at[first]) < min(at[second]), (first, second)

    for stream, supply in enumerate(table.supplies):
        for tile in range(LAPS - 1):
            in_order(*((Action.LOAD, tile, stream, piece) for piece in range(supply.pieces)))
            in_order((Action.LOAD, tile, stream), (Action.LOAD, tile + 1, stream))
            if supply.route is Route.HELD:
                for piece in range(supply.pieces):
                    each = steps // supply.parts
                    first = piece * supply.parts // supply.pieces * each
                    in_order((Action.LOAD, tile, stream, piece), ("multiply", tile, first))
                    last = ("multiply", tile, first + each - 1)
                    in_order(last, (Action.LOAD, tile + 2, stream, piece))
                continue
            filling = Action.LOAD if supply.route is Route.COPIED else Action.WRITE
            journey = [(filling, tile, stream), (Action.FULL, tile), (Action.READ, tile, stream)]
            in_order(*journey, (Action.FREE, tile))
            if tile >= supply.buffers:
                in_order((Action.FREE, tile - supply.buffers), journey[0])
            for piece in range(supply.pieces) if filling is Action.WRITE else ():
                turns = (Action.LOAD, tile), (Action.WRITE, tile), (Action.LOAD, tile + 1)
                in_order(*((*turn, stream, piece) for turn in turns))
            for step in range(steps):
                in_order((Action.READ, tile, stream, step), ("multiply", tile, step))
                later, again = divmod(tile * steps + step + supply.side.sets, steps)
                if later < LAPS - 1:
                    in_order(("multiply", tile, step), (Action.READ, later, stream, again))
