"""A solver of CasADi's as a peer."""

from collections.abc import Callable, Iterable
from typing import Any

import casadi as ca
import numpy as np

from benchmarks.rivals.race import Outcome, Solver


def one_by_one(
    solver: ca.Function, instances: Iterable[dict[str, Any]], answer: Callable[..., Any]
) -> Solver:
    """Each instance is the solver's arguments by name, and `answer` reads its results."""
    arguments = [{name: ca.DM(value) for name, value in instance.items()} for instance in instances]

    def check() -> Outcome:
        solves = [(solver.call(each), solver.stats()) for each in arguments]
        rows = [(answer(found), stats["success"], stats["iter_count"]) for found, stats in solves]
        return Outcome(*map(np.array, zip(*rows, strict=True)))

    return Solver(lambda: [solver.call(each) for each in arguments], check, is_serial=True)
