"""Ipopt with MUMPS on CasADi's derivatives of the same model, in one process for each core."""

import multiprocessing
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import casadi as ca
import numpy as np
import scipy.sparse

import batchnlp as bn
from batchnlp.graph import nodes

_OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "lt", "le")},
    **{name: getattr(ca, name) for name in ("sin", "cos", "exp", "log", "sqrt")},
    "div": operator.truediv,
    "where": ca.if_else,
}
_BOUNDS = {"lbx": "x_lower", "ubx": "x_upper", "lbg": "c_lower", "ubg": "c_upper"}


def _matrix(values: Any, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> ca.DM:
    return ca.DM(scipy.sparse.csc_matrix((np.broadcast_to(values, len(rows)), (rows, columns)), shape))


def _translate(root: nodes.Node, inputs: dict[str, ca.SX]) -> ca.SX:
    """A model's expression as a column of CasADi's."""
    done: dict[nodes.Node, Any] = {}
    for node in nodes.ordered([root]):
        args = [done[arg] for arg in node.args]
        if isinstance(node, nodes.Input):
            value = inputs[node.name]
        elif isinstance(node, nodes.Constant):
            value = ca.DM(np.array(node.values))
        elif isinstance(node, nodes.Apply):
            value = _OPERATORS[node.op](*args)
        elif isinstance(node, nodes.Gather):
            value = args[0].nz[node.index.array.tolist()]
        elif isinstance(node, nodes.Scatter):
            value = ca.SX.zeros(node.size)
            for part, (_, target) in zip(args, node.parts, strict=True):
                kept = np.flatnonzero(target >= 0)
                value += _matrix(1.0, target[kept], kept, (node.size, len(target))) @ part
        else:
            m, k, n = node.dims
            is_sparse = isinstance(node, nodes.SparseProduct)
            left = (
                _matrix(node.args[0].values, node.rows, node.columns, (m, k))
                if is_sparse
                else ca.reshape(args[0], k, m).T
            )
            value = ca.reshape(args[1], n, k) @ left.T
        done[node] = ca.densify(ca.vec(ca.SX(value)))
    return done[root]


class Ipopt:
    """Solves one instance at a time. It can be pickled."""

    def __init__(self, model: bn.Model, tol: float) -> None:
        inputs = {"x": ca.SX.sym("x", model.nvar), "theta": ca.SX.sym("theta", model.npar)}
        f, g = ca.cse([_translate(model.graph(name), inputs) for name in ("objective", "constraints")])
        options = {
            "print_level": 0,
            "sb": "yes",
            "tol": tol,
            "constr_viol_tol": tol,
            "linear_solver": "mumps",
        }
        problem = {"x": inputs["x"], "p": inputs["theta"], "f": model.sense * f, "g": g}
        self.solver = ca.nlpsol(
            "peer", "ipopt", problem, {"print_time": False, "calc_lam_p": False, "ipopt": options}
        )
        bounds = [_translate(model.graph(name), inputs) for name in _BOUNDS.values()]
        self.bounds = ca.Function("bounds", [inputs["theta"]], bounds, ["theta"], list(_BOUNDS))
        self.start, self.sense = bn.BatchModel(model).start, model.sense

    def __call__(self, theta: np.ndarray) -> float:
        """The optimal objective, or NaN unless Ipopt reaches the tolerance."""
        found = self.solver(x0=self.start, p=theta, **self.bounds(theta=theta))
        is_solved = self.solver.stats()["return_status"] == "Solve_Succeeded"
        return self.sense * float(found["f"]) if is_solved else np.nan


_worker: list[Ipopt] = []


def _prepare(ipopt: Ipopt, theta: np.ndarray, barrier: Any) -> None:
    _worker.append(ipopt)
    ipopt(theta)
    barrier.wait()


def _solve(theta: np.ndarray) -> float:
    return _worker[0](theta)


@contextmanager
def processes(ipopt: Ipopt, theta: np.ndarray, count: int) -> Iterator[Any]:
    """A function from columns of θ to objectives, served by processes that have each solved `theta`."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(count + 1)
    with context.Pool(count, _prepare, (ipopt, theta, barrier)) as pool:
        barrier.wait()
        # Chunks that are small enough to balance the load, and large enough to hide the messages.
        yield lambda columns: np.array(pool.map(_solve, list(columns.T), 1 + len(columns.T) // (32 * count)))
