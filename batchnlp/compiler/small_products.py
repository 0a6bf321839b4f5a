"""Write the products with small constant matrices as terms, each row of which takes a block of the matrix.

A call to BLAS would make all threads meet, and take the data out of their caches, for little arithmetic.
"""

import functools
import math

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.constructors.products import as_sum
from batchnlp.graph.nodes import DROPPED, Constant, Node, Product, ordered

_MOST_MULTIPLICATIONS = 1 << 15
# A block's results share its loads.
_BLOCK_ROWS, _BLOCK_COLUMNS = 4, 8


def unroll_products(roots: list[Node], all_of_them: bool) -> list[Node]:
    """Those with small constant matrices, or all where no library can be called."""
    new: dict[Node, Node] = {}
    for node in ordered(roots):
        args = [new[arg] for arg in node.args]
        is_small = type(node) is Product and math.prod(node.dims) <= _MOST_MULTIPLICATIONS
        if type(node) is Product and isinstance(args[0], Constant) and (is_small or all_of_them):
            new[node] = _by_blocks(args[0].values.reshape(node.dims[:2]), args[1], node.dims[2])
        elif isinstance(node, Product) and all_of_them:
            new[node] = as_sum(node, args)
        else:
            new[node] = build.rebuild(node, args)
    return [new[root] for root in roots]


def _by_blocks(matrix: np.ndarray, right: Node, n: int) -> Node:
    m, k = matrix.shape
    height = -(-m // _BLOCK_ROWS)
    width = k if k <= 2 * _BLOCK_COLUMNS else _BLOCK_COLUMNS
    whole = k - k % width
    parts = []
    # The columns left over get blocks of their own: padding with zeros would turn an infinity into NaN.
    for firsts, count in ((np.arange(0, whole, width), width), (np.arange(whole, k)[:1], k - whole)):
        column, top, first = (
            grid.ravel() for grid in np.meshgrid(range(n), range(height), firsts, indexing="ij")
        )
        loads = [build.gather(right, (first + j) * n + column) for j in range(count)]
        for row in (top + height * i for i in range(_BLOCK_ROWS if count else 0)):
            entries = matrix[np.minimum(row, m - 1), first + np.arange(count)[:, None]]
            terms = map(functools.partial(build.apply, "mul"), map(build.constant, entries), loads)
            total = functools.reduce(functools.partial(build.apply, "add"), terms)
            parts.append((total, np.where(row < m, row * n + column, DROPPED)))
    return build.scatter(m * n, parts)
