"""`numpy.linalg`'s functions of small square matrices, and of stacks of them in the last two axes."""

import functools
import math
from typing import Any

import numpy as np

from batchnlp.graph.constructors import matrix_functions
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Constant, Node, Pattern, Scatter, arrivals
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.products import matmul
from batchnlp.modelling.symbolic import S, Symbolic

MOST_ROWS = 16  # elimination is written out, so the code grows with the cube of this
_DEEPEST_ZERO = 12  # operations; looking no further keeps a Python loop of solves linear


def solve(a: S, b: Any) -> S:
    b, n = a.lift(b, "solve's right side"), _rows(a, "solve")
    if not b.ndim or b.shape[-min(b.ndim, 2)] != n:
        raise ValueError(
            f"solve with a matrix of shape {a.shape} needs a right side of shape ({n},) or (…, {n}, k), "
            f"got {b.shape}; for a stack of vectors, write solve(a, b[..., None])[..., 0]"
        )
    if isinstance(a.node, Constant):
        # A product is known to be linear in b. It is as accurate, if the inverse is solved for by rows.
        return matmul(type(a), np.linalg.inv(a.node.values.reshape(a.shape).mT).mT, b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    if not math.prod(shape):
        return a.lift(np.zeros(shape))
    if a.size == n * n and b.ndim > 2:  # one elimination serves the whole stack
        columns = np.moveaxis(b.positions, -2, 0)
        solution = solve(a.reshape(n, n), b.rearranged(columns.reshape(n, -1)))
        return solution.rearranged(np.moveaxis(solution.positions.reshape(columns.shape), 0, -2)).reshape(
            shape
        )
    a, b = a.broadcast_to((*shape[:-1], n)), b.broadcast_to(shape)
    node = matrix_functions.solve(a.node, _regular_pattern(a), b.node, _pattern(b))
    return a.of(node, shape, newest(a.block, b.block))


def inv(a: S) -> S:
    _rows(a, "inv")
    return a.of(matrix_functions.inverse(a.node, _regular_pattern(a)), a.shape, a.block) if a.size else a


def det(a: S) -> S:
    _rows(a, "det")
    if not a.size:
        return a.lift(np.ones(a.shape[:-2]))
    return a.of(matrix_functions.determinant(a.node, _pattern(a)), a.shape[:-2], a.block)


def cholesky(a: S, *, upper: bool = False) -> S:
    """Column by column. It needs no pivots, so it is differentiated as it is written."""
    n = _rows(a, "cholesky")
    if not a.size:
        return a
    a = a.rearranged(a.positions.mT) if upper else a
    is_used = _pattern(a).max(axis=0)  # in any matrix of the stack; the loop adds the fill
    factor = [[a.lift(0).broadcast_to(a.shape[:-2])] * n for _ in range(n)]
    for j in range(n):
        for i in range(j, n):
            shared = np.flatnonzero(is_used[i, :j] & is_used[j, :j])
            is_used[i, j] |= len(shared) > 0
            if is_used[i, j] or i == j:
                rest = a[..., i, j]
                for k in shared:
                    rest = rest - factor[i][k] * factor[j][k]
                factor[i][j] = a.elementwise("sqrt", rest) if i == j else rest * (1 / factor[j][j])
    lower = a.join(np.stack, [entry for row in factor for entry in row], -1).reshape(a.shape)
    return lower.rearranged(lower.positions.mT) if upper else lower


def _rows(a: Symbolic, name: str) -> int:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{name} needs square matrices in the last two axes, got shape {a.shape}")
    if a.shape[-1] > MOST_ROWS and not isinstance(a.node, Constant):
        raise ValueError(
            f"{name} takes matrices of expressions up to {MOST_ROWS} × {MOST_ROWS}, got shape {a.shape}; "
            "make the result a variable, and its defining equations a constraint"
        )
    return a.shape[-1]


def _pattern(a: Symbolic) -> Pattern:
    """Which entries may be nonzero. Unlike the derivatives' `Support`, this also sees stacked zeros."""

    @functools.cache
    def support(node: Node, depth: int) -> Pattern:
        kind, mask = KINDS[type(node)], None
        if depth and isinstance(node, Scatter):
            targets = [target[support(part, depth - 1)] for part, target in node.parts]
            mask = arrivals(np.concatenate(targets), node.size) > 0
        elif depth and kind.keeps_zeros(node):
            mask = kind.support(node, [support(arg, depth - 1) if arg.size else None for arg in node.args])
        return np.ones(node.size, bool) if mask is None else mask

    return support(a.node, _DEEPEST_ZERO).reshape(-1, *a.shape[-2:])


def _regular_pattern(a: Symbolic) -> Pattern:
    pattern = _pattern(a)
    if not matrix_functions.may_be_regular(pattern).all():
        raise np.linalg.LinAlgError(f"the zeros of {a.brief} make it singular whatever its other entries are")
    return pattern
