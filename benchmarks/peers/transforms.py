"""Every call as a function of one instance, from the transforms that JAX and `torch.func` share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.calls import STRUCTURES, Pattern, Withdrawn
from benchmarks.peers.casadi_graph import Graph
from benchmarks.peers.colouring import Plan, plans
from benchmarks.workloads import Workload

HOPELESS = 10  # a plan with this many times the colours of another is not run


@dataclass(frozen=True)
class Formulation:
    """A function of one instance's inputs. `label` tells several for one call apart."""

    label: str
    function: Callable[..., Any]
    pattern: Pattern | None = None


class Derivatives:
    """The dense calls of a workload. `ad` offers `grad`, `jvp`, `vjp` and `vmap`; `xp` is its namespace."""

    def __init__(self, workload: Workload, ad: Any, xp: Any) -> None:
        self._both, self._ad = partial(workload.stacked, xp), ad

    def objective(self, x: Any, theta: Any) -> Any:
        return self._both(x, theta)[0]

    def objective_gradient(self, x: Any, theta: Any) -> Any:
        return self._ad.grad(self.objective)(x, theta)

    def constraints(self, x: Any, theta: Any) -> Any:
        return self._both(x, theta)[1]

    def constraints_jprod(self, x: Any, theta: Any, dx: Any) -> Any:
        return self._ad.jvp(lambda x: self.constraints(x, theta), (x,), (dx,))[1]

    def constraints_jtprod(self, x: Any, theta: Any, y: Any) -> Any:
        return self._ad.vjp(lambda x: self.constraints(x, theta), x)[1](y)[0]

    def lagrangian_hprod(self, x: Any, theta: Any, y: Any, dx: Any) -> Any:
        def lagrangian(x: Any) -> Any:
            objective, constraints = self._both(x, theta)
            return objective + (y * constraints).sum()

        return self._ad.jvp(self._ad.grad(lagrangian), (x,), (dx,))[1]


def formulations(tool: str, graph: Graph, call: str, ad: Any, xp: Any) -> Iterator[Formulation | Withdrawn]:
    """The ways in which a tool with these transforms can make the call."""
    if call not in STRUCTURES:
        yield Formulation(tool, getattr(Derivatives(graph.workload, ad, xp), call))
        return
    candidates = plans(graph, call)
    fewest = len(candidates[0].seeds)
    for plan in candidates:
        label = f"{tool} {plan.name}"
        if len(plan.seeds) >= HOPELESS * fewest:
            yield Withdrawn(label, f"{len(plan.seeds)} colours against {fewest} when lifted")
        else:
            yield Formulation(label, sparse_matrix(plan, call, ad, xp), plan.pattern)


def sparse_matrix(plan: Plan, call: str, ad: Any, xp: Any) -> Callable[..., Any]:
    """The function that carries out a plan, and returns the nonzeros in the order of its pattern."""
    derivatives = Derivatives(plan.workload, ad, xp)
    if call == "lagrangian_hessian":
        product: Callable[..., Any] = derivatives.lagrangian_hprod
    else:
        product = derivatives.constraints_jtprod if plan.transposed else derivatives.constraints_jprod
    nnz = len(plan.pattern[0])

    def nonzeros(x: Any, *others: Any) -> Any:
        variables = x if plan.source is None else x[xp.constant(plan.source)]
        compressed = ad.vmap(lambda seed: product(variables, *others, seed))(xp.constant(plan.seeds))
        values = compressed.reshape(-1)[xp.constant(plan.picks)]
        return values if len(plan.picks) == nnz else xp.segment_sum(values, xp.constant(plan.targets), nnz)

    return nonzeros
