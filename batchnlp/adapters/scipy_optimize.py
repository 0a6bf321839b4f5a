"""`scipy.optimize.minimize` on a model, and its products as `LinearOperator`s."""

from typing import Any

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator

from batchnlp.adapters.instance import Vector, one_instance, one_point, require_float64
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.outputs import Wrt, checked_wrt


def _size(bm: BatchModel, wrt: str) -> int:
    return bm.nvar if wrt == "x" else bm.npar


def _operator(bm: BatchModel, shape: tuple[int, int], apply: Any, transposed: Any) -> LinearOperator:
    return LinearOperator(shape, apply, transposed, apply, bm.dtype, transposed)


def jacobian_operator(
    bm: BatchModel, x: Vector, theta: Vector | None = None, *, wrt: str = "x"
) -> LinearOperator:
    """The constraints' Jacobian at one point, matrix-free. A block of vectors is one batched call."""
    point = one_point(bm, x, theta)
    return _operator(
        bm,
        (bm.ncon, _size(bm, str(checked_wrt("constraints_jprod", wrt)))),
        lambda v: bm.constraints_jprod(*point, v=v, wrt=wrt),
        lambda v: bm.constraints_jtprod(*point, v=v, wrt=wrt),
    )


def hessian_operator(
    bm: BatchModel,
    x: Vector,
    theta: Vector | None = None,
    *,
    y: Vector,
    obj_weight: float = 1.0,
    wrt: Wrt = "x",
) -> LinearOperator:
    """The Hessian of obj_weight·f + y·c at one point, matrix-free."""
    point = one_point(bm, x, theta)
    y = one_instance(bm, "constraints", y, np.zeros(bm.ncon), "y")
    duals: dict[str, Any] = {"y": y, "obj_weight": obj_weight}
    wrt = checked_wrt("lagrangian_hprod", wrt)
    first, second = (wrt, wrt) if isinstance(wrt, str) else wrt
    return _operator(
        bm,
        (_size(bm, first), _size(bm, second)),
        lambda v: bm.lagrangian_hprod(*point, **duals, v=v, wrt=(first, second)),
        lambda v: bm.lagrangian_hprod(*point, **duals, v=v, wrt=(second, first)),
    )


def solve_with_scipy(
    bm: BatchModel,
    theta: Vector | None = None,
    x0: Vector | None = None,
    *,
    method: str = "trust-constr",
    **options: Any,
) -> optimize.OptimizeResult:
    """Solve one instance with "trust-constr" or "SLSQP"; `options` go to `scipy.optimize.minimize`.

    The result's `fun` is the objective as written, also when maximising.
    """
    if method.lower() not in ("trust-constr", "slsqp"):
        raise ValueError(f"method must be 'trust-constr' or 'SLSQP', got {method!r}")
    require_float64(bm, "SciPy")
    start, theta = one_point(bm, x0, theta, "x0")
    x_lower, x_upper, c_lower, c_upper = bm.bounds(theta)
    is_sparse = method.lower() == "trust-constr"

    def hessian(x: np.ndarray, y: np.ndarray, weight: float) -> LinearOperator:
        return hessian_operator(bm, x, theta, y=y, obj_weight=weight)

    def constraint(rows: np.ndarray) -> optimize.NonlinearConstraint:
        def jacobian(x: np.ndarray) -> Any:
            matrix = bm.jacobian_csr(bm.constraints_jacobian(x, theta))[rows]
            return matrix if is_sparse else matrix.toarray()

        def curvature(x: np.ndarray, y: np.ndarray) -> LinearOperator:
            return hessian(x, np.bincount(rows, y, bm.ncon), 0.0)

        exact = {"jac": jacobian} | ({"hess": curvature} if is_sparse else {})
        return optimize.NonlinearConstraint(
            lambda x: bm.constraints(x, theta)[rows], c_lower[rows], c_upper[rows], **exact
        )

    # SLSQP wants equalities and inequalities apart.
    is_bounded = np.isfinite(c_lower) | np.isfinite(c_upper)
    groups = [np.flatnonzero(is_bounded & test) for test in (c_lower == c_upper, c_lower != c_upper)]
    result = optimize.minimize(
        lambda x: bm.sense * bm.objective(x, theta),
        np.clip(start, x_lower, x_upper),
        method=method,
        jac=lambda x: bm.sense * bm.objective_gradient(x, theta),
        hess=(lambda x: hessian(x, np.zeros(bm.ncon), bm.sense)) if is_sparse else None,
        bounds=optimize.Bounds(x_lower, x_upper) if np.isfinite([x_lower, x_upper]).any() else None,
        constraints=[constraint(rows) for rows in groups if len(rows)],
        **options,
    )
    result.fun *= bm.sense
    return result
