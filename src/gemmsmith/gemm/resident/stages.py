"""The epilogue's usual way, as straight code that waits for no load of its own."""

from gemmsmith.gemm.job import Job
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.sink import access
from gemmsmith.gemm.sink.columns import Lanes
from gemmsmith.gemm.sink.stages import Stages
from gemmsmith.lang import Lds, Value
from gemmsmith.spec.epilogue import Tensor


class AheadAlongN(access.AlongN):
    """Loaded several columns ahead, into registers that take turns."""

    def __init__(self, lanes: Lanes, tensor: Tensor, turns: int) -> None:
        super().__init__(lanes, tensor, None)
        self._places = [self.k.registers(len(lanes.layout.columns)) for _ in range(turns)]
        self.k.move(self._places[-1].reg, 0)
        self.turn = 0

    def fetch(self, turn: int, column: access.Distance) -> None:
        self._load(column, self._places[turn % len(self._places)])

    def read(self, column: access.Distance) -> access.Reader:
        """From copies, which never change, so a column's factors are multiplied only once."""
        k, place = self.k, self._places[self.turn % len(self._places)]
        return self._reader([Value(k, k.join(word.reg)) for word in place.split(1)])


class StreamedStages(Stages):
    is_among_multiplies = True

    def __init__(self, plan: Plan, job: Job, turns: int) -> None:
        """`turns` is the number of columns in the unrolled loop."""
        self._turns, self.vectors = turns, list[AheadAlongN]()
        lanes = Lanes(job, plan.tiling, plan.sink.multiplied)
        given = plan.problem, plan.sink.epilogue, lanes, dict[str, Lds](), plan.tile[:2]
        super().__init__(*given, has_usual_way=True)

    def _access(self, tensor: Tensor, staged: Lds | None) -> access.Access:
        if tensor.shape != "n":
            return super()._access(tensor, staged)
        self.vectors.append(AheadAlongN(self.lanes, tensor, self._turns))
        return self.vectors[-1]

    def _zero_alpha_without_k(self) -> None:
        """K is not 0."""

    def take_turn(self, turn: int) -> None:
        for vector in self.vectors:
            vector.turn = turn

    def fetch(self, turn: int, column: Value | int) -> None:
        for vector in self.vectors:
            vector.fetch(turn, column)
