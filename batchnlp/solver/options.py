"""The options of one call of `solve`, checked."""

import math
import numbers
from dataclasses import dataclass, field

from batchnlp.loops.method import check_lanes, deadline_after
from batchnlp.solver.methods import NAMES


@dataclass(slots=True)
class Options:
    """See `solve`. The time limit counts from when this is made."""

    tol: float
    max_iter: int
    time_limit: float | None
    lanes: int | None
    log: int | None
    method: str
    deadline: float = field(init=False)  # by `time.monotonic`

    def __post_init__(self) -> None:
        self.deadline = deadline_after(self.time_limit)
        check_lanes(self.lanes)
        if self.method not in NAMES:
            raise ValueError(f"method must be one of {', '.join(map(repr, NAMES))}, got {self.method!r}")
        if not (isinstance(self.tol, float | numbers.Real) and 0 < self.tol < math.inf):
            raise ValueError(f"tol must be a positive number, got {self.tol!r}")
        if not (isinstance(self.max_iter, int | numbers.Integral) and self.max_iter >= 0):
            raise ValueError(f"max_iter must be a whole number that is not negative, got {self.max_iter!r}")
        if self.log is not None and (
            isinstance(self.log, bool) or not isinstance(self.log, numbers.Integral)
        ):
            raise ValueError(f"log must be the number of an instance, such as 0, got {self.log!r}")
