"""Plans that recover a sparse Jacobian or Hessian from a few products with it."""

from dataclasses import dataclass
from functools import lru_cache

import casadi as ca
import numpy as np
import scipy.sparse

from benchmarks.calls import Pattern
from benchmarks.peers.casadi_graph import Graph, entries
from benchmarks.peers.lifting import lift
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Plan:
    """Multiply the matrix of `workload` by each seed, take `picks` of that, and add them at `targets`."""

    name: str
    workload: Workload
    source: np.ndarray | None  # the workload's variables are x[source]; None if they are x
    seeds: np.ndarray  # (colours, size)
    transposed: bool  # the seeds multiply from the left
    picks: np.ndarray
    targets: np.ndarray  # sorted
    pattern: Pattern


@lru_cache(maxsize=2)
def plans(graph: Graph, call: str) -> list[Plan]:
    """The plain plan, and the one on lifted variables if that has fewer colours; fewest colours first."""
    lifted, source = lift(graph.workload)
    plain, copied = _plan("coloured", graph, call, None), _plan("lifted", Graph(lifted), call, source)
    return [copied, plain] if len(copied.seeds) < len(plain.seeds) else [plain]


def _plan(name: str, graph: Graph, call: str, source: np.ndarray | None) -> Plan:
    sparsity = graph.sparsity(call)
    rows, cols = entries(sparsity)
    variable = np.arange(sparsity.size2()) if source is None else source
    if call == "constraints_jacobian":
        seeds, transposed, picks = _one_sided(sparsity)
        cols = variable[cols]
    else:
        (seeds, picks), transposed = _star(sparsity), False
        lower = variable[rows] >= variable[cols]
        rows, cols, picks = variable[rows[lower]], variable[cols[lower]], picks[lower]
    keys, targets = np.unique((rows << 32) + cols, return_inverse=True)
    order = np.argsort(targets, kind="stable")
    pattern = np.divmod(keys, 1 << 32)
    return Plan(name, graph.workload, source, seeds, transposed, picks[order], targets[order], pattern)


def _one_sided(sparsity: ca.Sparsity) -> tuple[np.ndarray, bool, np.ndarray]:
    """Colour the columns or the rows, whichever takes fewer colours."""
    rows, cols = entries(sparsity)
    forward, reverse = _seeds(sparsity.uni_coloring()), _seeds(sparsity.T.uni_coloring())
    if len(forward) <= len(reverse):
        return forward, False, forward.argmax(axis=0)[cols] * sparsity.size1() + rows
    return reverse, True, reverse.argmax(axis=0)[rows] * sparsity.size2() + cols


def _star(sparsity: ca.Sparsity) -> tuple[np.ndarray, np.ndarray]:
    """A star colouring leaves each entry of a symmetric matrix alone in its row or in its column."""
    rows, cols = entries(sparsity)
    seeds, size = _seeds(sparsity.star_coloring()), sparsity.size1()
    colour = seeds.argmax(axis=0)
    sharing = scipy.sparse.csr_array((np.ones(len(rows)), (rows, cols)), (size, size)) @ seeds.T
    alone = sharing[rows, colour[cols]] == 1
    return seeds, np.where(alone, colour[cols] * size + rows, colour[rows] * size + cols)


def _seeds(colouring: ca.Sparsity) -> np.ndarray:
    return ca.DM(colouring, 1).full().T
