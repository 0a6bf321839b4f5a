"""What is found once for a square system: its pivots, and the factor at the nominal root."""

import math

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Method
from batchnlp.solver.instance import STATUS, trace
from batchnlp.solver.newton.chord import Chord
from batchnlp.solver.newton.core import Core
from batchnlp.solver.newton.method import newton
from batchnlp.solver.newton.system import Square
from batchnlp.solver.solution import Status
from batchnlp.solver.specialists import Request, Runner, Unfit

_LEAST_SHARED = 10  # with fewer unknowns, a factorisation costs little more than a solve
_NOMINAL_STOPPING = (1e-6, 50.0)
_NUDGE = 1e-2


def prepare_newton(request: Request) -> Runner:
    if request.has_log:
        raise Unfit("it keeps no log")
    bm, square, random = request.bm, Square.of(request), np.random.default_rng(0)
    # At the start itself, which is often zero, many entries vanish.
    nearby = bm.start + _NUDGE * np.where(bm.start, bm.start, 1) * random.uniform(0.5, 1, bm.nvar)
    candidates = (square.nominal_jacobian(bm, x) for x in (bm.start, nearby))
    lu = square.lu(*candidates, random.uniform(1, 2, len(square.entries)))
    plain = trace(bm, lambda instance: newton(instance, square, lu, None))
    if square.size < _LEAST_SHARED or (root := _nominal_root(bm, plain)) is None:
        return plain
    jacobian = square.nominal_jacobian(bm, root)
    try:
        chord = Chord.at(Core.of(bm, square), root, jacobian)
    except Unfit:
        return plain
    return trace(bm, lambda instance: newton(instance, square, lu, chord))


def _nominal_root(bm: BatchModel, method: Method) -> np.ndarray | None:
    multipliers = [np.zeros(size) for size in (bm.ncon, bm.nvar, bm.nvar)]
    arguments = [bm.theta, bm.start, *multipliers, np.array(_NOMINAL_STOPPING), np.zeros(())]
    (x, *_, figures), _ = method.run(arguments, math.inf, None, None)
    return x if figures[STATUS] == Status.SOLVED else None
