"""Eliminate the equalities and whiten the Hessian, once for all instances.

Then d = d₀ + P w, where d₀ minimises on the equalities, and the objective rises by ½|w₁|² + slopeᵀw₂.
"""

from typing import NamedTuple

import numpy as np

from batchnlp.kernels.active_set.tables import Tables
from batchnlp.solver.active_set.program import Program, check_size
from batchnlp.solver.specialists import Unfit

_DEPENDENT = 1e-10  # a pivot of the equalities, each of length 1, that counts as zero
_UNMOVED = 1e-11  # the share of a row in the equalities' null space that counts as none
_FLAT, _CURVED = 1e-12, 1e-7  # of the Hessian's norm: a curvature that is zero, and one clearly positive
_PROXIMAL = 1e-4  # the proximal term's weight, relative to the median curvature
_LONGEST_STEP = 1e3  # along a flat direction, in the variables' sizes; the weight is raised to keep to it


class Reduction(NamedTuple):
    """The first four are matrices that take the program's `vector`.

    Attributes:
        start, start_multipliers: d₀, and the equalities' multipliers there.
        start_values: Those of the rows G, which are `gradients` @ d₀.
        slope: The objective's, along w₂.
        rows, lengths: The program's rows that w moves, and what they were divided by to give G.
        widths: About how much each of those rows changes if the variables do by their sizes.
        normals, basis: G as a function of w, and P.
        flat_coordinates: The matrix that takes d to w₂.
        dual: The change in the equalities' multipliers with those of G.
    """

    start: np.ndarray
    start_multipliers: np.ndarray
    start_values: np.ndarray
    slope: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray
    widths: np.ndarray
    gradients: np.ndarray
    normals: np.ndarray
    basis: np.ndarray
    flat_coordinates: np.ndarray
    dual: np.ndarray

    @property
    def flat(self) -> int:
        return len(self.flat_coordinates)

    @property
    def is_linear(self) -> bool:
        return self.flat == self.basis.shape[1]

    def tables(self, first_sides: np.ndarray) -> Tables:
        return Tables(self.normals, self.flat, self.basis, self.dual, first_sides)


def reduce(program: Program, gradient: np.ndarray) -> Reduction:
    """A typical `gradient` helps to weigh the proximal term."""
    free, unit = program.free, program.sizes
    hessian, jacobian = program.hessian * unit * unit[:, None], program.jacobian * unit
    null, lift = _eliminated(jacobian[program.equalities])
    rows = np.flatnonzero(program.is_bounded)
    gradients = np.vstack([(np.arange(len(program.origin))[:, None] == free) * unit, jacobian])
    is_moved = np.linalg.norm(gradients @ null, axis=1) > _UNMOVED * np.linalg.norm(gradients, axis=1)
    if not is_moved.any():
        raise Unfit("the equalities leave nothing to optimise")
    rows = rows[is_moved[rows]] if is_moved[rows].any() else np.flatnonzero(is_moved)[:1]
    check_size(program, null.shape[1], len(rows))

    curved, flat, weight = _whitened(hessian, null, gradient * unit)
    basis, gradients = np.hstack([curved, flat / weight]), gradients[rows]
    lengths, widths = (np.linalg.norm(matrix, axis=1) for matrix in (gradients @ basis, gradients))
    gradients /= lengths[:, None]
    normals, to_gradient = gradients @ basis, np.hstack([np.diag(unit), np.zeros_like(lift)])
    start = np.hstack([np.zeros_like(hessian), lift])
    start -= curved @ (curved.T @ to_gradient + (curved.T @ hessian) @ start)
    return Reduction(
        unit[:, None] * start,
        -lift.T @ to_gradient - (lift.T @ hessian) @ start,
        gradients @ start,
        (flat / weight).T @ to_gradient,
        rows,
        lengths,
        widths,
        gradients / unit,
        normals,
        unit[:, None] * basis,
        weight * flat.T / unit,
        (lift.T @ hessian @ basis) @ normals.T - (gradients @ lift).T,
    )


def _eliminated(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the null space, and a right inverse that ignores the dependent rows."""
    import scipy.linalg  # slow to import, and most models never come here

    lengths, lift = np.linalg.norm(matrix, axis=1), np.zeros(matrix.shape[::-1])
    if not lengths.any():
        return np.eye(len(lift)), lift
    lengths[lengths == 0] = 1
    q, r, order = scipy.linalg.qr(matrix.T / lengths, pivoting=True)
    rank = np.count_nonzero(abs(np.diag(r)) > _DEPENDENT)
    lift[:, order[:rank]] = scipy.linalg.solve_triangular(r[:rank, :rank], q[:, :rank].T).T
    return q[:, rank:], lift / lengths


def _whitened(
    hessian: np.ndarray, null: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Directions of unit curvature, orthonormal ones of none, and the root of the proximal term's weight."""
    if not hessian.any():
        return null[:, :0], null, 1.0
    curvatures, directions = np.linalg.eigh(null.T @ hessian @ null)
    size = abs(hessian).sum(axis=1).max()
    if curvatures[0] <= _CURVED * size and not _is_convex(hessian):
        raise Unfit("the objective is not convex")
    is_curved, directions = curvatures > _FLAT * size, null @ directions
    curved, flat = directions[:, is_curved] / np.sqrt(curvatures[is_curved]), directions[:, ~is_curved]
    if not is_curved.any():
        return curved, flat, 1.0
    step = np.nan_to_num(abs(gradient @ flat).max(initial=0), posinf=0) / _LONGEST_STEP
    return curved, flat, float(np.sqrt(max(_PROXIMAL * np.median(curvatures[is_curved]), step)))


def _is_convex(hessian: np.ndarray) -> bool:
    """With a unit diagonal, so that no choice of units hides a negative curvature."""
    diagonal = np.diag(hessian)
    kept = np.flatnonzero(diagonal > 0)
    if hessian[diagonal <= 0].any():
        return False
    roots = np.sqrt(diagonal[kept])
    return np.linalg.eigvalsh(hessian[np.ix_(kept, kept)] / roots / roots[:, None])[0] > -1e-14 * len(kept)
