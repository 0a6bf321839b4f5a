"""Piecewise atoms of variables, as further variables and linear constraints.

A convex atom becomes an upper bound of it, and a concave one a lower bound. In a problem that follows the
rules of disciplined convex programming (DCP), that leaves the optimum where it is.
"""

from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.cvxpy.atoms import axes_of


class Epigraphs:
    """Declares the variables at once, and keeps the constraints to go after the problem's own.

    Attributes:
        rows: Expressions that must not be positive.
    """

    def __init__(self, model: bn.Model) -> None:
        self._model, self._count = model, 0
        self.rows: list[Any] = []

    def variable(self, atom: Any, shape: tuple[int, ...], lower: float = -np.inf) -> bn.Expr:
        self._count += 1
        return self._model.variable(f"_{type(atom).__name__}#{self._count}", shape, lower=lower)

    def above(self, atom: Any, shape: tuple[int, ...], *values: Any) -> bn.Expr:
        """A variable that is at least each of the values, with which it broadcasts."""
        numbers = [value for value in values if not isinstance(value, bn.Expr)]
        top = self.variable(atom, shape, np.max([np.broadcast_to(n, shape) for n in [-np.inf, *numbers]], 0))
        self.rows += [value - top for value in values if isinstance(value, bn.Expr)]
        return top


def _reduced_shape(atom: Any, x: bn.Expr) -> tuple[int, ...]:
    return x.reduction(axes_of(atom)["axis"], keepdims=True)[0]


def _abs(graphs: Epigraphs, atom: Any, x: bn.Expr) -> bn.Expr:
    return graphs.above(atom, x.shape, x, -x)


def _huber(graphs: Epigraphs, atom: Any, x: bn.Expr, threshold: Any) -> bn.Expr:
    """The least of (x − s)² + 2M|s| over s."""
    excess = graphs.variable(atom, x.shape)
    return (x - excess) ** 2 + 2 * threshold * _abs(graphs, atom, excess)


def _sum_largest(graphs: Epigraphs, atom: Any, x: bn.Expr) -> bn.Expr:
    """The least of k·q + Σ max(x − q, 0) over q."""
    level = graphs.variable(atom, _reduced_shape(atom, x))
    count = min(atom.k, x.size // level.size)
    excess = graphs.above(atom, x.shape, x - level, 0)
    return count * level + excess.sum(**axes_of(atom)).reshape(level.shape)


def _dotsort(graphs: Epigraphs, atom: Any, x: bn.Expr, weights: Any) -> bn.Expr:
    """The dual of assigning the weights to entries of x: the least of Σq + Σᵢ max(0, maxⱼ(xᵢwⱼ − qⱼ))."""
    prices = graphs.variable(atom, (weights.size,))
    gains = graphs.above(atom, (x.size, 1), np.outer(x.ravel(), weights.ravel()) - prices, 0)
    return prices.sum() + gains.sum()


def _cummax(graphs: Epigraphs, atom: Any, x: bn.Expr) -> bn.Expr:
    x = x.ravel() if atom.axis is None or not x.ndim else x
    top = graphs.above(atom, x.shape, x)
    graphs.rows.append(-np.diff(top, axis=atom.axis or 0))
    return top


EPIGRAPHS: dict[str, Any] = {
    "abs": _abs,
    "norm1": lambda graphs, atom, x: bn.sum(_abs(graphs, atom, x), **axes_of(atom)),
    "norm_inf": lambda graphs, atom, x: graphs.above(atom, _reduced_shape(atom, x), x, -x),
    "max": lambda graphs, atom, x: graphs.above(atom, _reduced_shape(atom, x), x),
    "min": lambda graphs, atom, x: -graphs.above(atom, _reduced_shape(atom, x), -x),
    "maximum": lambda graphs, atom, *args: graphs.above(atom, atom.shape, *args),
    "minimum": lambda graphs, atom, *args: -graphs.above(atom, atom.shape, *(-arg for arg in args)),
    "HuberAtom": _huber,
    "sum_largest": _sum_largest,
    "dotsort": _dotsort,
    "cummax": _cummax,
}
