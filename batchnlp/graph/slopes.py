"""Arithmetic on derivatives that keeps an untaken branch, or an unused element, from making 0·NaN."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from batchnlp.graph.constructors import products, scatters
from batchnlp.graph.constructors.arrays import constant, filled, gather
from batchnlp.graph.constructors.elementwise import apply, only, partials, split_only
from batchnlp.graph.nodes import Apply, Constant, Data, Integers, Node, arrivals


class Slope(NamedTuple):
    """A tangent, an adjoint or a partial derivative.

    It is zero by structure, not by chance, wherever `guard` is zero; None means nowhere. A product with it
    is zero there too, even if the other factor is infinite or NaN.
    """

    value: Node
    guard: Node | None = None

    def times(self, other: "Slope") -> "Slope":
        a, b = self._unguarded(), other._unguarded()
        # A finite constant keeps a zero zero, so it needs no fresh selection.
        first = None if a is self.value and _is_finite(b) else self.guard
        second = None if b is other.value and _is_finite(a) else other.guard
        return Slope(only(_both(first, second), apply("mul", a, b)), _both(self.guard, other.guard))

    def plus(self, other: "Slope") -> "Slope":
        total = apply("add", self.value, other.value)
        if self.guard is None or other.guard is None:
            return Slope(total)
        return Slope(total, apply("either", self.guard, other.guard))

    def gather(self, index: Integers | Data) -> "Slope":
        return Slope(gather(self.value, index), self.guard and gather(self.guard, index))

    def _unguarded(self) -> Node:
        """The value without the selection by its guard, which `times` makes again on the product."""
        if self.value is self.guard and isinstance(self.value, Constant):
            return filled(1, self.value.size)
        condition, value = split_only(self.value)
        return value if condition is self.guard else self.value


def _is_finite(node: Node) -> bool:
    return isinstance(node, Constant) and bool(np.isfinite(node.fields[0].array).all())


def _both(a: Node | None, b: Node | None) -> Node | None:
    return apply("both", a, b) if a and b else a or b


def total(slopes: Iterable[Slope]) -> Slope:
    return functools.reduce(Slope.plus, slopes)


def scatter(size: int, parts: list[tuple[Slope, Integers]]) -> Slope:
    """The sum of scattered slopes. A place is zero by structure if all that reaches it is."""
    value = scatters.scatter(size, [(slope.value, target) for slope, target in parts])
    unguarded = [target for slope, target in parts if slope.guard is None]
    reached = arrivals(np.concatenate([np.zeros(0, np.int64), *unguarded]), size) > 0
    if reached.all():
        return Slope(value)
    guards = [(apply("ne", slope.guard, 0), target) for slope, target in parts if slope.guard is not None]
    return Slope(value, scatters.scatter(size, [*guards, (constant(reached), np.arange(size))]))


def product(slope: Slope, other: Node, slope_is_left: bool, m: int, k: int, n: int) -> Slope:
    """An (m, k) by (k, n) matrix product in which one factor is a slope."""
    left, right = (slope.value, other) if slope_is_left else (other, slope.value)
    value = products.product(left, right, m, k, n)
    if slope.guard is None:
        return Slope(value)
    # A row (or column) of the result is live if anything in that row (or column) of the slope is.
    inner, outer = np.arange(slope.value.size), np.arange(m * n)
    count, source, line = (m, inner // k, outer // n) if slope_is_left else (n, inner % n, outer % n)
    return Slope(value, scatter(count, [(slope, source)]).gather(line).guard)


def sparse_product(values: Node, rows: Integers, columns: Integers, slope: Slope, m: int, n: int) -> Slope:
    """See `products.sparse_product`; the right factor is a slope."""
    value = products.sparse_product(values, rows, columns, slope.value, m, n)
    if slope.guard is None:
        reached = arrivals(rows, m) > 0
        return Slope(value, None if reached.all() else constant(np.repeat(reached, n)))
    ones, live = filled(1, values.size), apply("ne", slope.guard, 0)
    return Slope(value, products.sparse_product(ones, rows, columns, live, m, n))


def _guard_of(node: Apply, partial: Node) -> Node | None:
    is_folded_choice = node.op == "where" and isinstance(partial, Constant)
    return partial if is_folded_choice else split_only(partial)[0]


def local_slopes(node: Apply, wrt: str) -> list[tuple[Node, Slope]]:
    """Each argument of `node` that moves with the input `wrt`, and the partial derivative by it."""
    return [
        (arg, Slope(partial, _guard_of(node, partial)))
        for arg, partial in zip(node.args, partials(node), strict=True)
        if partial is not None and wrt in arg.slopes
    ]
