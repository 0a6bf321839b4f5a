"""The voltage angles from which a solver starts on a grid with phase shifts."""

import numpy as np

from batchnlp.problems.power.grid import Grid


def _nearest(angles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The angles after as many whole turns as bring them closest to the targets."""
    return angles - 2 * np.pi * np.round((angles - targets) / (2 * np.pi))


def shifted_angles(grid: Grid) -> np.ndarray:
    """The angles of the unloaded grid: each branch has its shift across it, as nearly as loops allow."""
    from scipy import sparse  # slow to import
    from scipy.sparse.csgraph import breadth_first_order, connected_components
    from scipy.sparse.linalg import spsolve

    buses, branches = grid.buses, grid.branches
    count, f, t = len(buses.id), branches.from_bus, branches.to_bus
    shift = _nearest(branches.shift, np.clip(0, branches.angle_min, branches.angle_max))

    # Each island hangs from a root, at its reference buses or else at its first bus.
    islands = connected_components(
        sparse.coo_array((np.ones(len(f)), (f, t)), (count, count)), directed=False
    )[1]
    firsts = np.unique(islands, return_index=True)[1]
    pinned = np.union1d(buses.reference, firsts[~np.isin(islands[firsts], islands[buses.reference])])
    angles = np.full(count, buses.reference_angle[0], float)
    angles[buses.reference] = buses.reference_angle

    # Shifts around a loop may add up to a whole turn, which a walk along a tree takes out.
    ends = np.r_[f, np.full(len(pinned), count)], np.r_[t, pinned]
    graph = sparse.coo_array((np.ones(len(ends[0])), ends), (count + 1, count + 1))
    order, parent = breadth_first_order(graph, count, directed=False)
    drop = dict(
        zip(zip(np.r_[f, t].tolist(), np.r_[t, f].tolist(), strict=True), np.r_[shift, -shift], strict=True)
    )
    for bus in order[1 + len(pinned) :].tolist():
        angles[bus] = angles[parent[bus]] - drop[parent[bus], bus]
    mismatch = _nearest(angles[f] - angles[t] - shift, np.zeros(len(f)))

    # What remains spreads over each loop as a circulating flow would.
    free = np.setdiff1d(np.arange(count), pinned)
    if free.size:
        identity = sparse.eye_array(count, format="csr")
        incidence = (identity[f] - identity[t])[:, free]
        admittance = 1 / abs(branches.impedance)
        # Within this range the system stays solvable, whatever stands for a closed or an open switch.
        weighted = incidence.T * np.clip(admittance / np.median(admittance), 1e-5, 1e5)
        angles[free] -= spsolve(sparse.csc_array(weighted @ incidence), weighted @ mismatch, "MMD_AT_PLUS_A")
    # A model's hash covers its start, which must not depend on a factorisation's last digits or on −0.
    return angles.round(5) + 0.0
