"""The table of methods, and the choice among them."""

from typing import NamedTuple

from batchnlp.solver.active_set.method import prepare_active_set
from batchnlp.solver.instance import trace
from batchnlp.solver.interior_point.method import interior_point
from batchnlp.solver.least_squares.method import prepare_least_squares
from batchnlp.solver.newton.preparation import prepare_newton
from batchnlp.solver.presolve.method import PRESOLVED
from batchnlp.solver.specialists import Request, Runner, Specialist, Unfit


def prepare_general(request: Request) -> Runner:
    return trace(request.bm, lambda instance: interior_point(instance, request.has_slack, request.has_log))


GENERAL = Specialist("interior-point", prepare_general)

# The first that fits is taken.
METHODS = [
    Specialist("newton", prepare_newton),
    Specialist("least-squares", prepare_least_squares),
    Specialist("active-set", prepare_active_set),
    PRESOLVED,
    GENERAL,
]
NAMES = ("auto", *dict.fromkeys(method.name for method in METHODS))


class Choice(NamedTuple):
    method: Specialist
    runner: Runner


def choose_method(name: str, request: Request) -> Choice:
    reason = None
    for method in METHODS:
        if name in ("auto", method.name):
            try:
                return Choice(method, method.prepare(request))
            except Unfit as unfit:
                reason = unfit
    raise ValueError(f"method={name!r} does not fit, because {reason}; leave it out to have one chosen")
