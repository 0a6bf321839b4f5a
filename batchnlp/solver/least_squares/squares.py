"""Reads an objective as Σ wᵢ·rᵢ(x)² plus a term without x, however it was written."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.build import apply
from batchnlp.graph.nodes import Apply, Constant, Gather, Node, Scatter, number_of, operands, ordered
from batchnlp.solver.specialists import Unfit

_NO_SQUARES = "the objective is not a sum of squares with positive weights"
_MOST_FACTORS = 16


class Squares(NamedTuple):
    """The residuals √wᵢ·rᵢ, and how many terms of the sum have a weight that is not zero."""

    residuals: Node
    terms: Node


class _Share(NamedTuple):
    """The weight that each element of a node has in the objective, and the number of times that it occurs."""

    weights: Node
    counts: np.ndarray

    def times(self, op: str, *others: Node) -> "_Share":
        condition, weights = build.split_only(self.weights)  # a mask stays outside, where it hides a NaN
        return self._replace(weights=build.only(condition, apply(op, weights, *others)))

    def plus(self, other: "_Share") -> "_Share":
        return _Share(apply("add", self.weights, other.weights), self.counts + other.counts)


def read_squares(objective: Node, sense: float) -> Squares:
    """Passes the weights down through all that is linear, until each way ends in a square."""
    shares = {objective: _Share(build.filled(sense, 1), np.ones(1))}
    residuals, counts = [], []
    for node in reversed(ordered([objective], _moves)):
        if (share := shares.pop(node, None)) is None or not _moves(node):
            continue
        factors, share = _factors(node, share)
        if factors and not any(power % 2 for power in Counter(factors).values()):
            halves = [factor for factor, power in Counter(factors).items() for _ in range(power // 2)]
            residual, count = _weighted(functools.reduce(functools.partial(apply, "mul"), halves), share)
            residuals.append(residual)
            counts.append(count)
        elif len(factors) == 1:
            for arg, part in _summands(node, share) if factors[0] is node else [(factors[0], share)]:
                shares[arg] = shares[arg].plus(part) if arg in shares else part
        else:
            raise Unfit(_NO_SQUARES)
    if not any(residual.size for residual in residuals):
        raise Unfit(_NO_SQUARES)
    total = build.scatter(1, [(count, np.zeros(count.size, np.int64)) for count in counts])
    return Squares(build.concatenate(residuals), total)


def _moves(node: Node) -> bool:
    return "x" in node.reads


def _factors(node: Node, share: _Share) -> tuple[list[Node], _Share]:
    """The factors of a product that depend on x. The others go into the weights."""
    found: list[Node] = []
    pending = [node]
    while pending and len(found) + len(pending) <= _MOST_FACTORS:
        factor = pending.pop()
        if not _moves(factor):
            share = share.times("mul", factor)
        elif args := operands(factor, "mul"):
            pending += args
        elif args := operands(factor, "neg"):
            share = share.times("neg")
            pending += args
        elif (args := operands(factor, "div")) and not _moves(args[1]):
            share = share.times("div", args[1])
            pending.append(args[0])
        elif (args := operands(factor, "pow")) and number_of(args[1]) == 2:
            # The square of a norm or of an absolute value has no kink, though its base has.
            if (inner := operands(args[0], "root")) and number_of(inner[1]) == 0.5:
                pending.append(inner[0])
            else:
                found += [*(operands(args[0], "abs") or args[:1])] * 2
        else:
            found.append(factor)
    return found + pending, share


def _summands(node: Node, share: _Share) -> Iterator[tuple[Node, _Share]]:
    weights, counts = share
    if isinstance(node, Scatter) and node.fold == "add":
        for part, target in node.parts:
            kept = build.only(build.constant(target >= 0), build.gather(weights, np.maximum(target, 0)))
            if (own := np.where(target >= 0, counts[target], 0)).any():
                yield part, _Share(kept, own)
    elif operands(node, "stored"):
        yield node.args[0], share
    elif isinstance(node, Gather) and node.source.size:  # an input has no size
        index, size = node.index.array, node.source.size
        yield node.source, _Share(build.scatter(size, [(weights, index)]), np.bincount(index, counts, size))
    elif isinstance(node, Apply) and node.op in ("add", "sub"):
        yield node.args[0], share
        yield node.args[1], share if node.op == "add" else share.times("neg")
    elif (args := operands(node, "where")) and not _moves(args[0]):
        taken = args[0].values != 0 if isinstance(args[0], Constant) else None
        yield args[1], _Share(build.only(args[0], weights), counts if taken is None else counts * taken)
        otherwise = build.only(apply("eq", args[0], 0), weights)
        yield args[2], _Share(otherwise, counts if taken is None else counts * ~taken)
    else:
        raise Unfit(_NO_SQUARES)


def _weighted(residual: Node, share: _Share) -> tuple[Node, Node]:
    """A weight from θ that is negative gives NaN. One of zero masks its residual, even if that is NaN."""
    weights, counts = share
    if not isinstance(weights, Constant):
        is_counted = apply("ne", weights, 0)
        scaled = apply("mul", apply("sqrt", weights), residual)
        return build.only(is_counted, scaled), build.only(is_counted, build.constant(counts))
    kept = np.flatnonzero((weights.values != 0) & (counts > 0))
    if not (weights.values[kept] > 0).all():
        raise Unfit(_NO_SQUARES)
    if not len(kept):
        return build.filled(0, 0), build.filled(0, 0)
    roots = np.sqrt(weights.values[kept])
    factor = build.filled(roots[0], len(kept)) if (roots == roots[0]).all() else build.constant(roots)
    return apply("mul", factor, build.gather(residual, kept)), build.constant(counts[kept])
