"""Every call as a function of one instance, from the transforms that JAX and `torch.func` share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.calls import CALLS, FUSED, Pattern, Withdrawn, is_matrix
from benchmarks.peers.colouring import Plan, plans
from benchmarks.workloads import Workload, violation

HOPELESS = 10  # a plan with this many times the colours of another is not run


@dataclass(frozen=True)
class Formulation:
    """A function of one instance's inputs. `label` tells several for one call apart."""

    label: str
    function: Callable[..., Any]
    pattern: Pattern | None = None


class Derivatives:
    """The dense calls of a workload. `ad` offers `grad`, `jvp`, `vjp` and `vmap`; `xp` is its namespace."""

    def __init__(self, workload: Workload, ad: Any, xp: Any, wrt: tuple[str, str]) -> None:
        self._both, self._bounds = partial(workload.stacked, xp), partial(workload.bounds, xp)
        self._ad, self._xp, (self._first, self._second) = ad, xp, wrt

    def objective(self, x: Any, theta: Any) -> Any:
        return self._both(x, theta)[0]

    def objective_gradient(self, x: Any, theta: Any) -> Any:
        function, point = _varying(self._first, self.objective, x, theta)
        return self._ad.grad(function)(point)

    def constraints(self, x: Any, theta: Any) -> Any:
        return self._both(x, theta)[1]

    def constraints_jprod(self, x: Any, theta: Any, direction: Any) -> Any:
        function, point = _varying(self._first, self.constraints, x, theta)
        return self._ad.jvp(function, (point,), (direction,))[1]

    def constraints_jtprod(self, x: Any, theta: Any, y: Any) -> Any:
        return self._ad.vjp(*_varying(self._first, self.constraints, x, theta))[1](y)[0]

    def lagrangian_gradient(self, x: Any, theta: Any, y: Any) -> Any:
        def lagrangian(x: Any, theta: Any) -> Any:
            objective, constraints = self._both(x, theta)
            return objective + (y * constraints).sum()

        function, point = _varying(self._first, lagrangian, x, theta)
        return self._ad.grad(function)(point)

    def lagrangian_hprod(self, x: Any, theta: Any, y: Any, direction: Any) -> Any:
        function, point = _varying(self._second, partial(self.lagrangian_gradient, y=y), x, theta)
        return self._ad.jvp(function, (point,), (direction,))[1]

    def constraint_violations(self, x: Any, theta: Any) -> Any:
        return violation(self._xp, self.constraints(x, theta), *self._bounds(theta)[2:])

    def bound_violations(self, x: Any, theta: Any) -> Any:
        return violation(self._xp, x, *self._bounds(theta)[:2])

    def evaluate(self, x: Any, theta: Any) -> Any:
        return self._xp.concatenate([getattr(self, name)(x, theta).reshape(-1) for name in FUSED])

    def bounds(self, x: Any, theta: Any) -> Any:
        return self._xp.concatenate(self._bounds(theta))

    def bounds_jprod(self, x: Any, theta: Any, direction: Any) -> Any:
        return self._ad.jvp(partial(self.bounds, x), (theta,), (direction,))[1]

    def bounds_jtprod(self, x: Any, theta: Any, dx: Any, y: Any) -> Any:
        return self._ad.vjp(partial(self.bounds, x), theta)[1](self._xp.concatenate([dx, dx, y, y]))[0]


def _varying(name: str, function: Callable[..., Any], x: Any, theta: Any) -> tuple[Callable[..., Any], Any]:
    """A function of x and θ as one of `name` alone, and that argument."""
    return ((lambda x: function(x, theta)), x) if name == "x" else (partial(function, x), theta)


def formulations(
    tool: str, workload: Workload, call: str, ad: Any, xp: Any
) -> Iterator[Formulation | Withdrawn]:
    """The ways in which a tool with these transforms can make the call."""
    if not is_matrix(call):
        yield Formulation(tool, getattr(Derivatives(workload, ad, xp, CALLS[call].pair), CALLS[call].method))
        return
    candidates = plans(workload, call)
    fewest = len(candidates[0].seeds)
    for plan in candidates:
        label = f"{tool} {plan.name}"
        if len(plan.seeds) >= HOPELESS * fewest:
            yield Withdrawn(label, f"{len(plan.seeds)} colours against {fewest} when lifted")
        else:
            yield Formulation(label, sparse_matrix(plan, call, ad, xp), plan.pattern)


def sparse_matrix(plan: Plan, call: str, ad: Any, xp: Any) -> Callable[..., Any]:
    """The function that carries out a plan, and returns the nonzeros in the order of its pattern."""
    derivatives = Derivatives(plan.workload, ad, xp, CALLS[call].pair)
    if CALLS[call].method == "lagrangian_hessian":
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
