"""Power transfer distribution factors: the DC flow on each branch for a unit injection at each bus."""

import numpy as np

from batchnlp.problems.power.grid import Grid

MOST_FACTORS = 2**24
_ROUNDING = 1e-12


def transfer_factors(grid: Grid) -> np.ndarray:
    """The matrix B·A·(AᵀB·A)⁻¹ of branches by buses. The first reference bus takes the power back out."""
    from scipy import sparse  # slow to import
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    branches, count = grid.branches, len(grid.buses.id)
    f, t, r, x = branches.from_bus, branches.to_bus, branches.impedance.real, branches.impedance.imag
    if count * len(f) > MOST_FACTORS:
        raise ValueError(
            f"{grid.name} has {count * len(f):,} transfer factors, but at most {MOST_FACTORS:,} are formed; "
            "the dc formulation is sparse"
        )
    links = sparse.csr_array((np.ones(np.count_nonzero(x)), (f[x != 0], t[x != 0])), (count, count))
    if (islands := connected_components(links, directed=False)[0]) > 1:
        raise ValueError(f"transfer factors need a connected grid, but {grid.name} has {islands} islands")
    order = reverse_cuthill_mckee(links)
    order = order[order != grid.buses.reference[0]]

    susceptance, laplacian, flows = x / (r * r + x * x), np.zeros((count, count)), np.zeros((count, len(f)))
    for here, there, sign in ((f, t, 1), (t, f, -1)):
        np.add.at(laplacian, (here, here), susceptance)
        np.add.at(laplacian, (here, there), -susceptance)
        np.add.at(flows, (here, np.arange(len(f))), sign * susceptance)
    factors = np.zeros((len(f), count))
    factors[:, order] = _solve(laplacian[np.ix_(order, order)], flows[order]).T
    return np.where(abs(factors) < _ROUNDING, 0, factors)


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Gaussian elimination in place, on the nonzeros of a banded matrix.

    A model's hash covers the result, and that of LAPACK or SuperLU differs from one processor to the next.
    """
    for k in range(len(matrix)):
        if not matrix[k, k]:
            raise ValueError("the grid's reactances cancel, so it has no transfer factors")
        below = k + 1 + np.flatnonzero(matrix[k + 1 :, k])
        multipliers = matrix[below, k, None] / matrix[k, k]
        matrix[np.ix_(below, below)] -= multipliers * matrix[k, below]
        right[below] -= multipliers * right[k]
    for k in reversed(range(len(matrix))):
        right[k] /= matrix[k, k]
        above = np.flatnonzero(matrix[:k, k])
        right[above] -= matrix[above, k, None] * right[k]
    return right
