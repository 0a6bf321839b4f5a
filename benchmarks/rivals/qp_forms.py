"""A quadratic or linear model as the matrices that a QP solver takes, sparse or condensed."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

import batchnlp as bn

_ZERO = 1e-12


class Affine(NamedTuple):
    """A vector that depends on θ. It is called with a row of θ for each instance, and gives rows."""

    constant: np.ndarray
    slope: np.ndarray

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        values = theta @ self.slope
        values += self.constant
        return values

    def times(self, matrix: np.ndarray) -> "Affine":
        return Affine(self.constant @ matrix, self.slope @ matrix)

    @property
    def varies(self) -> bool:
        return bool((abs(self.slope) > _ZERO).any())


class Qp(NamedTuple):
    """Minimise ½xᵀPx + q(θ)ᵀx subject to lower ≤ Ax + offset(θ) ≤ upper and x_lower ≤ x ≤ x_upper."""

    P: scipy.sparse.csc_matrix
    q: Affine
    A: scipy.sparse.csc_matrix
    offset: Affine
    x_lower: np.ndarray
    x_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def is_equality(self) -> np.ndarray:
        return self.lower == self.upper


class Condensed(NamedTuple):
    """Minimise ½uᵀHu + f(θ)ᵀu subject to lower ≤ rows·x ≤ upper, where x = Zu + shift(θ).

    `rows·x` is (u, Gu) + offset(θ), without the u if no entry of u has a bound. `lift` takes a change in the
    equalities' right-hand sides to that in x.
    """

    H: np.ndarray
    f: Affine
    G: np.ndarray
    offset: Affine
    lower: np.ndarray
    upper: np.ndarray
    rows: np.ndarray
    Z: np.ndarray
    shift: Affine
    lift: np.ndarray


def sparse_form(bm: bn.BatchModel) -> Qp:
    """The matrices of a model in which θ moves only the linear cost and the constraints' constants."""
    zero, units = np.zeros(bm.nvar), np.eye(bm.npar, bm.npar + 1, 1)  # θ = 0, and then each unit vector
    hessian = bm.lagrangian_hessian(zero, y=np.zeros(bm.ncon))
    half = scipy.sparse.csc_matrix((hessian, bm.hessian_structure()), (bm.nvar, bm.nvar))
    P = (half + half.T - scipy.sparse.diags(half.diagonal())).tocsc()
    A = scipy.sparse.csc_matrix((bm.constraints_jacobian(zero), bm.jacobian_structure()), (bm.ncon, bm.nvar))
    zeros = np.zeros((bm.nvar, bm.npar + 1))
    q, offset = (
        Affine(values[0].copy(), np.ascontiguousarray(values[1:] - values[0]))
        for values in (bm.objective_gradient(zeros, units).T, bm.constraints(zeros, units).T)
    )
    return Qp(P, q, A, offset, *bm.bounds())


def condense(qp: Qp, free: np.ndarray) -> Condensed:
    """Eliminate the equalities in favour of u = x[free], and drop the rows that u does not move."""
    identity, A, equal = np.eye(len(qp.x_lower)), qp.A.toarray(), qp.is_equality
    rest = np.setdiff1d(np.flatnonzero(qp.x_lower < qp.x_upper), free)
    fixed, lift = np.where(qp.x_lower == qp.x_upper, qp.x_lower, 0), np.zeros((len(identity), equal.sum()))
    lift[rest] = np.linalg.inv(A[equal][:, rest])
    Z = identity[:, free] - lift @ A[equal][:, free]
    sides = (qp.lower - qp.offset.constant - A @ fixed)[equal]
    shift = Affine(fixed + lift @ sides, -qp.offset.slope[:, equal] @ lift.T)
    if qp.offset.slope[:, ~equal].any():
        raise ValueError("θ must not move an inequality")

    order = np.r_[free, rest]
    rows = np.vstack([identity[order], A[~equal]])
    lower = np.r_[qp.x_lower[order], (qp.lower - qp.offset.constant)[~equal]]
    upper = np.r_[qp.x_upper[order], (qp.upper - qp.offset.constant)[~equal]]
    keep = (np.isfinite(lower) | np.isfinite(upper)) & (abs(rows @ Z).max(axis=1) > _ZERO)
    simple = len(free) if keep[: len(free)].any() else 0
    keep[:simple] = True
    rows, pushed = rows[keep], shift.times(qp.P.toarray())
    f = Affine(qp.q.constant + pushed.constant, qp.q.slope + pushed.slope).times(Z)
    H, G = np.ascontiguousarray(Z.T @ qp.P @ Z), (rows @ Z)[simple:]
    return Condensed(H, f, G, shift.times(rows.T), lower[keep], upper[keep], rows, Z, shift, lift)
