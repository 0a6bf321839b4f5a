"""Time the batched LDLᵀ on KKT matrices, beside QDLDL and SuperLU on one core, or beside cuDSS on a GPU.

Every solve is a single one, without refinement. Ours includes the residual that gives its error.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import qdldl
import scipy.sparse
from scipy.sparse.linalg import splu

import batchnlp as bn
from batchnlp.kernels import SparseLDL
from batchnlp.kernels.cpu.thread_count import set_num_threads
from batchnlp.problems import load
from benchmarks.report import table
from benchmarks.timing import DEVICES, Cpu, versions

PROBLEMS = ("pglib:case30_ieee", "pglib:case118_ieee", "pglib:case300_ieee", "pglib:case1354_pegase", "dc3")

# A name, a call that factorises, a call that solves, and the instances that each call covers.
Peer = tuple[str, Callable[[], object], Callable[[], Any], int]


class KktSystems:
    """Quasi-definite KKT matrices of a problem near its start point, with a right-hand side for each."""

    def __init__(self, problem: str, batch: int) -> None:
        bm, rng = bn.BatchModel(load(problem)), np.random.default_rng(0)
        self.size, self.batch = bm.nvar + bm.ncon, batch
        hessian, jacobian = bm.hessian_structure(), bm.jacobian_structure()
        self.rows = np.r_[hessian[0], jacobian[0] + bm.nvar, : self.size]
        self.cols = np.r_[hessian[1], jacobian[1], : self.size]
        self.weak = np.r_[np.zeros(bm.nvar, bool), np.equal(*bm.bounds()[2:])]
        x = bm.start[:, None] + rng.uniform(-0.01, 0.01, (bm.nvar, batch))
        curvature = bm.lagrangian_hessian(x, y=np.full(bm.ncon, 1e-6), obj_weight=1e-4)
        diagonal = np.r_[np.full(bm.nvar, 10.0), np.where(self.weak[bm.nvar :], -1e-4, -1.0)]
        self.values = np.vstack([curvature, bm.constraints_jacobian(x), np.tile(diagonal[:, None], batch)])
        self.rhs = rng.normal(size=(self.size, batch))

    def upper(self, column: int) -> scipy.sparse.csc_matrix:
        """One instance's upper triangle."""
        return scipy.sparse.csc_matrix((self.values[:, column], (self.cols, self.rows)), (self.size,) * 2)


def cpu_peers(systems: KktSystems, _: ExitStack) -> Iterator[Peer]:
    """Both take one instance, which stays in cache. SuperLU has to order it anew each time."""
    upper, b = systems.upper(0), systems.rhs[:, 0].copy()
    solver = qdldl.Solver(upper, upper=True)
    yield "QDLDL", partial(solver.update, upper, upper=True), partial(solver.solve, b), 1
    factor = partial(splu, (upper + scipy.sparse.triu(upper, 1).T).tocsc())
    yield "SuperLU", factor, partial(factor().solve, b), 1


def cuda_peers(systems: KktSystems, resources: ExitStack) -> Iterator[Peer]:
    """cuDSS on a batch, through nvmath-python, which has to be installed."""
    import cupy
    import cupyx.scipy.sparse
    from nvmath.sparse import advanced

    options = advanced.DirectSolverOptions(
        sparse_system_type=advanced.DirectSolverMatrixType.SYMMETRIC,
        sparse_system_view=advanced.DirectSolverMatrixViewType.UPPER,
    )
    matrices = [cupyx.scipy.sparse.csr_matrix(systems.upper(k).tocsr()) for k in range(systems.batch)]
    sides = [cupy.asarray(b.copy()) for b in systems.rhs.T]
    solver = resources.enter_context(advanced.DirectSolver(matrices, sides, options=options))
    solver.plan()
    yield "cuDSS", solver.factorize, lambda: solver.solve()[0], systems.batch


def measure(problem: str, batch: int, clock: Cpu) -> dict[str, str]:
    """One line of the table."""
    systems = KktSystems(problem, batch)
    analyse = partial(SparseLDL, systems.rows, systems.cols, systems.size, clock.name, weak=systems.weak)
    ldl, values, rhs = analyse(), clock.xp.asarray(systems.values), clock.xp.asarray(systems.rhs)
    begin = time.perf_counter()
    analyse()
    row = {"problem": problem, "B": str(batch), "nnz(L)": str(ldl.nnz)}
    row["analysis, ms"] = f"{(time.perf_counter() - begin) * 1e3:.1f}"
    factor = ldl.factor(values)
    x, _ = factor.solve(rhs)
    expected = clock.to_host(x)[:, 0].copy()
    ours = partial(ldl.factor, values, out=factor), lambda: factor.solve(rhs, refine=0, out=x)[0][:, 0]
    peers = cuda_peers if clock.name == "cuda" else cpu_peers
    with ExitStack() as resources:
        for name, factorise, solve, count in [("ours", *ours, batch), *peers(systems, resources)]:
            row[f"{name} factor"] = f"{clock.median(factorise) / count * 1e6:.1f}"
            row[f"{name} solve"] = f"{clock.median(solve) / count * 1e6:.1f}"
            found = clock.to_host(solve())
            np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max(), err_msg=name)
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ldl", description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    options = parser.parse_args(arguments)
    if min(options.batch) < 1:
        parser.error("--batch must be at least 1")
    set_num_threads(1)
    clock = DEVICES[options.device]()
    rows = [measure(problem, batch, clock) for problem in options.problems for batch in options.batch]
    print(f"float64 on {clock.describe()}, with one CPU thread. {versions('qdldl', 'scipy')}.")
    print(f"Median microseconds for each instance.\n\n{table(rows)}")


if __name__ == "__main__":
    main()
