"""Which requests can keep A in registers, and where that is worth it."""

from dataclasses import replace

from gemmsmith.errors import GemmsmithError
from gemmsmith.gemm.abi.own import OWN
from gemmsmith.gemm.plan import Abi, DoesNotFitError
from gemmsmith.gemm.ranking.order import Ranking
from gemmsmith.gemm.resident.forecast import Option, best_option
from gemmsmith.gemm.resident.shape import COLUMNS, ROWS, SIDE, Shape, block_k
from gemmsmith.gemm.settings import MOST_RESIDENT_BYTES, Settings
from gemmsmith.gemm.sink.stages import can_be_straight, usual_names
from gemmsmith.isa.targets import SIMDS, Feature, Target
from gemmsmith.lang.tile.tiling import Atom
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.operand import DENSE
from gemmsmith.spec.problem import Problem


def options_for(ranking: Ranking, epilogue: Epilogue, abi: Abi, within: float) -> list[Option]:
    """Best first: those that the settings ask for, or else `within` so much of a tile's time."""
    forecaster, settings = ranking.forecaster, ranking.settings
    given = forecaster.problem, epilogue, forecaster.target, forecaster.atom
    reason, asked = _obstacle(*given, settings, abi), settings.resident_k
    if not asked and (reason or not _leaves_the_choice(settings)):
        return []
    size = ranking.size._replace(k=asked or ranking.size.k)
    every = [Shape(*given, size.k, rows) for rows in ROWS]
    shapes = [] if reason else [each for each in every if each.resident]
    if asked and not shapes:
        raise GemmsmithError(
            f"resident_k={asked} is refused: {reason or _limit(every[-1])}. Leave it out."
        )
    if settings.tile:
        shapes = [_of_tile(shapes, settings.tile, settings.block_k)]
    c = forecaster.device.constants
    options = [best_option(each, c, size, ranking.warm, settings.workgroups) for each in shapes]
    options.sort(key=lambda option: option.microseconds)
    if asked or not options or not (best := next(iter(ranking), None)):
        return options
    return [each for each in options if each.microseconds < within * best.microseconds]


def _of_tile(shapes: list[Shape], tile: tuple[int, int], named_k: int | None) -> Shape:
    by_rows, step = {each.rows: each for each in shapes}, block_k(shapes[0].problem)
    if tile[0] in by_rows and tile[1] in COLUMNS and named_k in (None, step):
        return by_rows[tile[0]]
    rows, columns = (" or ".join(map(str, sorted(each))) for each in (by_rows, COLUMNS))
    raise DoesNotFitError(
        f"resident_k={shapes[0].k} needs {rows} rows, {columns} columns and a block K of {step}"
    )


def _leaves_the_choice(settings: Settings) -> bool:
    """A setting of the tile's loop would have no say in the call that it was made for."""
    others = replace(settings, feed_a=None, split_k=None)
    return others == Settings() and settings.feed_a in (None, "shuffled")


def _limit(shape: Shape) -> str:
    step = block_k(shape.problem)
    ks = range(step, 8 * MOST_RESIDENT_BYTES // shape.problem.b.format.bits + 1, step)
    fitting = [k for k in ks if replace(shape, k=k).resident]
    nearest = min(fitting, key=lambda k: abs(k - shape.k), default=None)
    why = f"it must be a multiple of {step} that fits the registers and LDS"
    return f"{why}, such as {nearest}" if nearest else why


def _obstacle(
    problem: Problem, epilogue: Epilogue, target: Target, atom: Atom, settings: Settings, abi: Abi
) -> str | None:
    """Whatever K is."""
    a, b = problem.operands
    is_native = all(
        source.format == fragment.format and fragment.rows == SIDE and not source.format.scaled
        for source, fragment in zip(problem.operands, atom.inputs, strict=True)
    )
    is_narrow = a.format.bits == b.format.bits in (8, 16)
    is_plain = a.packing == DENSE and not a.repacked and atom.name.startswith("v_mfma")
    matrices = {each.name for each in epilogue.inputs if each.shape == "mn"}
    obstacles = (
        (Feature.UNIFIED_REGISTERS not in target.features, "it is for CDNA 2 to 4"),
        (abi is not OWN, "this kernel's host has a grid of its own"),
        (
            not (is_native and is_narrow and is_plain and atom.scratch_file is None),
            "it needs dense inputs of 8 or 16 bits that a 16x16 MFMA takes as they are, and not MX",
        ),
        (not (a.k_contiguous and b.k_contiguous), "it needs the layout TN"),
        (b.shuffled, "B must not be shuffled"),
        (
            any(x.rows.is_gathered or x.rows.is_grouped for x in (a, b, problem.result)),
            "it takes no groups and no einsum",
        ),
        (
            not can_be_straight(epilogue) or bool(matrices & usual_names(epilogue)),
            "its epilogue cannot read a matrix, choose at run time, dither or gather totals",
        ),
        (settings.stream_k or (settings.split_k or 1) > 1, "it does not share K"),
        (
            settings.waves not in (None, (SIMDS, 1)) or (settings.k_waves or 1) > 1,
            f"its waves are {SIMDS}x1",
        ),
        (
            settings.stores == "lds" or settings.addressing == "global",
            "it stores directly, through a descriptor",
        ),
    )
    return next((reason for applies, reason in obstacles if applies), None)
