"""A comparison such as `a <= b`, read as the rows of a constraint and their bounds."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph.nodes import Node, operands
from batchnlp.modelling.expression import Expr, as_expr, join

_CONDITIONS = ("lt", "le", "eq", "ne", "both", "either")
_APART = "write a constraint for each comparison, or pass the expression with lower= and upper="


class Rows(NamedTuple):
    """lower ≤ body ≤ upper."""

    body: Expr
    lower: Any
    upper: Any


def holds_comparison(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_comparison, value))
    return isinstance(value, Expr) and value.is_condition


def rows_of(comparison: Any, what: str) -> Rows:
    """A side without variables is the bound. Otherwise the body is left − right, and the bound is zero."""
    if isinstance(comparison, list | tuple):
        items = [rows_of(item, what) for item in comparison]
        fields = ([as_expr(field).broadcast_to(item.body.shape) for field in item] for item in items)
        return Rows(*(join(np.stack, column) for column in zip(*fields, strict=True)))
    if not holds_comparison(comparison):
        raise TypeError(f"{what} mixes comparisons with other values")
    left, right = (Expr(side, comparison.shape, comparison.block) for side in _sides(comparison, what))
    has_lower, has_upper = bool(operands(comparison.node, "eq")), True
    if "x" not in left.node.reads or (comparison.is_at_least and "x" in right.node.reads):
        left, right, has_lower, has_upper = right, left, has_upper, has_lower
    body, bound = (left - right, 0.0) if "x" in right.node.reads else (left, right)
    return Rows(body, bound if has_lower else -np.inf, bound if has_upper else np.inf)


def _sides(comparison: Expr, what: str) -> tuple[Node, ...]:
    """Of `==`, or the smaller and the larger side of an inequality."""
    node, brief = comparison.node, comparison.brief
    if operands(node, "lt"):
        raise TypeError(
            f"{what} is the strict comparison {brief}, under which an optimum need not exist; "
            "write <= or >=, with a margin if the sides must differ"
        )
    if operands(node, "ne"):
        raise TypeError(f"{what} is {brief}, but != is no smooth constraint; choose a side, with <= or >=")
    sides = operands(node, "le", "eq")
    if not sides or any(operands(side, *_CONDITIONS) for side in sides):
        raise TypeError(f"{what} is {brief}, which is not one comparison by ==, <= or >=; {_APART}")
    return sides
