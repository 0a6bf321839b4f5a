"""DAQP, PIQP, OSQP and HiGHS, each set up once and updated for each instance.

Their time includes making the vectors from θ and expanding a condensed answer to x, by matrix products for
the whole batch. Each takes a row of θ for each instance, and `answer` makes what is compared from rows of x.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.rivals.qp_forms import Condensed, Qp, condense
from benchmarks.rivals.race import TOL, Outcome, Solver, batched

Answer = Callable[[np.ndarray], np.ndarray]
_HUGE = 1e30  # DAQP's infinity


def _by_instance(vectors: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    return [dict(zip(vectors, rows, strict=True)) for rows in zip(*vectors.values(), strict=True)]


class Daqp:
    """Keeps its factor of H. If `is_hot`, an instance starts from the active set of the one before."""

    def __init__(self, qp: Condensed, is_hot: bool) -> None:
        import daqp

        self._qp, self._solver = qp, daqp.Model()
        self._upper, self._lower = np.clip([qp.upper, qp.lower], -_HUGE, _HUGE)
        self._has_costs, self._has_sides = qp.f.varies, qp.offset.varies
        inactive = np.zeros(len(qp.upper), np.int32)
        self._reset = {} if is_hot else {"sense": inactive}
        sides = self._upper - qp.offset.constant, self._lower - qp.offset.constant
        self._solver.setup(qp.H, qp.f.constant.copy(), qp.G, *sides, inactive.copy())

    def solve(self, theta: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], tuple[dict[str, Any], ...]]:
        """Rows of x, and each instance's exit flag and details."""
        qp, solver, reset = self._qp, self._solver, self._reset
        vectors = {"f": qp.f(theta)} if self._has_costs else {}
        if self._has_sides:
            offset = qp.offset(theta)
            vectors |= {"bupper": self._upper - offset, "blower": self._lower - offset}
        results = []
        for update in _by_instance(vectors):
            solver.update(**update, **reset)
            results.append(solver.solve())
        u, _, flags, details = zip(*results, strict=True)
        x = qp.shift(theta)
        x += np.array(u) @ qp.Z.T
        return x, flags, details


def daqp_outcome(answers: np.ndarray, flags: Any, details: Any) -> Outcome:
    return Outcome(answers, np.greater(flags, 0), [each["iterations"] for each in details])


def daqp(qp: Qp, theta: np.ndarray, free: np.ndarray, is_hot: bool, answer: Answer = np.asarray) -> Solver:
    solver = Daqp(condense(qp, free), is_hot)
    return batched(lambda: solver.solve(theta), lambda r: daqp_outcome(answer(r[0]), *r[1:]), is_serial=True)


def _looped(
    updates: Callable[[], Any], step: Callable[[Any], Any], read: Callable[[Any], Any], answer: Answer
) -> Solver:
    """`read` gives x, the success and the iterations of the latest `step`, and is not timed."""

    def check() -> Outcome:
        x, solved, iterations = zip(*(read(step(update)) for update in updates()), strict=True)
        return Outcome(answer(np.array(x)), solved, iterations)

    return Solver(lambda: [step(update) for update in updates()], check, is_serial=True)


def piqp(qp: Qp, theta: np.ndarray, kkt_solver: str, answer: Answer = np.asarray) -> Solver:
    import piqp

    solver, equal = piqp.SparseSolver(), qp.is_equality
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = TOL
    solver.settings.kkt_solver = getattr(piqp.KKTSolver, kkt_solver)
    solver.settings.preconditioner_reuse_on_update = True
    lower, upper = np.array([qp.lower, qp.upper]) - qp.offset(theta[0])
    rows = qp.A[equal], lower[equal], qp.A[~equal], lower[~equal], upper[~equal]
    solver.setup(qp.P, qp.q(theta[0]), *rows, qp.x_lower, qp.x_upper)
    has_costs, has_sides = qp.q.varies, qp.offset.varies

    def updates() -> list[dict[str, np.ndarray]]:
        costs = {"c": qp.q(theta)} if has_costs else {}
        sides = {"b": (qp.lower - qp.offset(theta)).compress(equal, axis=1)} if has_sides else {}
        return _by_instance(costs | sides)

    def step(update: dict[str, np.ndarray]) -> tuple[Any, np.ndarray]:
        solver.update(**update)
        return solver.solve(), solver.result.x.copy()

    return _looped(updates, step, lambda r: (r[1], r[0] == piqp.PIQP_SOLVED, solver.result.info.iter), answer)


def osqp(qp: Qp, theta: np.ndarray) -> Solver:
    """With its factors kept, and each instance started from the one before."""
    import osqp

    solver, A = osqp.OSQP(), scipy.sparse.vstack([qp.A, scipy.sparse.eye(len(qp.x_lower))], "csc")
    offset = qp.offset.times(np.eye(len(qp.lower), A.shape[0]))
    lower, upper = np.r_[qp.lower, qp.x_lower], np.r_[qp.upper, qp.x_upper]
    settings = {"eps_abs": TOL, "eps_rel": TOL, "check_termination": 10, "verbose": False}
    solver.setup(qp.P, qp.q(theta[0]), A, lower - offset(theta[0]), upper - offset(theta[0]), **settings)
    has_costs, has_sides = qp.q.varies, offset.varies

    def updates() -> list[dict[str, np.ndarray]]:
        vectors = {"q": qp.q(theta)} if has_costs else {}
        if has_sides:
            moved = offset(theta)
            vectors |= {"l": lower - moved, "u": upper - moved}
        return _by_instance(vectors)

    def step(update: dict[str, np.ndarray]) -> Any:
        solver.update(**update)
        return solver.solve(raise_error=False)

    return _looped(updates, step, lambda r: (r.x, r.info.status == "solved", r.info.iter), np.asarray)


def highs(lp: Qp, theta: np.ndarray, answer: Answer) -> Solver:
    """The dual simplex method from the basis of the instance before, where θ moves only equalities."""
    import highspy

    solver, A = highspy.Highs(), lp.A
    settings = {"output_flag": False, "threads": 1, "presolve": "off", "simplex_dual_edge_weight_strategy": 1}
    for name, value in settings.items():
        solver.setOptionValue(name, value)
    solver.addRows(A.shape[0], lp.lower - lp.offset.constant, lp.upper - lp.offset.constant, 0, [], [], [])
    solver.addCols(A.shape[1], lp.q.constant, lp.x_lower, lp.x_upper, A.nnz, A.indptr[:-1], A.indices, A.data)
    rows = np.flatnonzero(lp.offset.slope.any(axis=0)).astype(np.int32)
    offset = lp.offset.times(np.eye(A.shape[0])[:, rows])

    def step(sides: np.ndarray) -> Any:
        solver.changeRowsBounds(len(rows), rows, sides, sides)
        solver.run()
        return solver.getSolution()

    def read(found: Any) -> tuple[Any, bool, int]:
        is_solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return found.col_value, is_solved, solver.getInfo().simplex_iteration_count

    return _looped(lambda: lp.lower[rows] - offset(theta), step, read, answer)
