"""What a gradient through the optimum costs: python -m benchmarks.sensitivity

The peer is SciPy's SuperLU on each instance's KKT matrix of the active rows. Only its factorisation and its
solve are timed, while ours includes the model's derivatives and finding and checking the active set.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

import batchnlp as bn
from benchmarks.report import table
from benchmarks.solving import draw, problem
from benchmarks.timing import Cpu, CpuTime, settled_time

PROBLEMS = ("optimal-control:20", "optimal-control:100", "pglib:case30_ieee", "pglib:case118_ieee")
BATCH, PEER_BATCH = 256, 16
_WINDOW = 1.0  # seconds


def active_kkt(bm: bn.BatchModel, found: bn.Solution) -> scipy.sparse.csc_array:
    """Of one instance. A row counts as active if its multiplier exceeds its distance to the bound."""
    x, theta, (x_lower, x_upper, c_lower, c_upper) = found.x, found.theta, bm.bounds(found.theta)
    values, multipliers = np.r_[x, bm.constraints(x, theta)], np.r_[found.z_upper - found.z_lower, found.y]
    lower, upper = np.r_[x_lower, c_lower], np.r_[x_upper, c_upper]
    is_active = (lower == upper) | (abs(multipliers) > np.minimum(values - lower, upper - values))
    jacobian = bm.jacobian_csr(bm.constraints_jacobian(x, theta))
    rows = scipy.sparse.vstack([scipy.sparse.eye_array(bm.nvar), jacobian], format="csr")[is_active]
    hessian = bm.hessian_csr(bm.lagrangian_hessian(x, theta, y=found.y, obj_weight=bm.sense))
    shift = -1e-10 * scipy.sparse.eye_array(rows.shape[0])  # in case the rows are dependent
    return scipy.sparse.block_array([[hessian, rows.T], [rows, shift]], format="csc")


def measure(name: str) -> dict[str, str]:
    bm, clock = bn.BatchModel(problem(name)), CpuTime()
    found = bn.solve(bm, draw(name, bm, BATCH), tol=1e-8)
    found = found.select(found.solved)
    weights = np.random.default_rng(0).normal(size=found.x.shape)
    matrices = [active_kkt(bm, found.select(i)) for i in range(PEER_BATCH)]
    ours = settled_time(clock, lambda: bn.Sensitivity(bm, found).jtprod(weights), _WINDOW) / len(found.status)
    peer = settled_time(clock, lambda: [splu(K).solve(np.ones(K.shape[0])) for K in matrices], _WINDOW / 4)
    return {
        "problem": name,
        "`jtprod`, µs": f"{1e6 * ours:,.0f}",
        "SuperLU, µs": f"{1e6 * peer / PEER_BATCH:,.0f}",
        "ratio": f"{peer / PEER_BATCH / ours:.1f}",
    }


def main() -> None:
    bn.set_num_threads(1)
    rows = [measure(name) for name in PROBLEMS]
    print(
        f"{Cpu().describe()}. CPU time for each instance, on one thread at B = {BATCH}.",
        table(rows),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
