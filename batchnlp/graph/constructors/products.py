"""Matrix products. A large one gets a node of its own; a small one is gathers and a sum."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchnlp.graph.constructors.arrays import check_size, constant, gather, transpose
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.constructors.scatters import scatter
from batchnlp.graph.nodes import Constant, Data, Integers, Node, Product, SparseProduct

# Multiplications from which a dense product goes to BLAS instead of being written as terms.
LARGE_PRODUCT = 2048
# The same for a sparse one and SpMM, given enough entries for each row that it must store and load.
LARGE_SPARSE_PRODUCT = 1 << 15
_ENTRIES_PER_STORED_ROW = 3


def product(left: Node, right: Node, m: int, k: int, n: int) -> Node:
    """The (m, k) matrix `left` times the (k, n) matrix `right`."""
    check_size(m * n)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return constant(left.values.reshape(m, k) @ right.values.reshape(k, n))
    if isinstance(right, Constant):
        return transpose(product(transpose(right, k, n), transpose(left, m, k), n, k, m), n, m)
    if isinstance(left, Constant):
        # With the batch as further columns, one matrix product serves all instances.
        if m * k * n >= LARGE_PRODUCT and min(m, k) >= 8 and np.count_nonzero(left.values) >= m * k / 8:
            return Product(m * n, (left, right), (m, k, n))
        entries = np.flatnonzero(left.values)
        return sparse_product(gather(left, entries), entries // k, entries % k, right, m, n)
    if min(m, k, n) >= 16:
        return Product(m * n, (left, right), (m, k, n))
    entries = np.arange(m * k)
    return sparse_product(left, entries // k, entries % k, right, m, n)


def sparse_product(values: Node, rows: Integers, columns: Integers, right: Node, m: int, n: int) -> Node:
    """The m-row matrix with `values` at (`rows`, `columns`) times the n-column matrix `right`."""
    k = right.size // max(n, 1)
    is_large = values.size * n >= LARGE_SPARSE_PRODUCT
    if is_large and isinstance(values, Constant) and isinstance(right, Constant):
        return constant(sparse_matrix(values, rows, columns, (m, k)) @ right.values.reshape(k, n))
    if is_large and isinstance(values, Constant) and values.size >= _ENTRIES_PER_STORED_ROW * (m + k):
        return SparseProduct(m * n, (values, right), (m, k, n), Data(rows), Data(columns))
    return summed_products(values, rows, columns, right, m, n)


def summed_products(values: Node, rows: Integers, columns: Integers, right: Node, m: int, n: int) -> Node:
    """The same as a sum of each entry's products, however large."""
    check_size(values.size * n)
    entry, column = np.tile(np.arange(values.size), n), np.repeat(np.arange(n), values.size)
    terms = apply("mul", gather(values, entry), gather(right, columns[entry] * n + column))
    return scatter(m * n, [(terms, rows[entry] * n + column)])


def as_sum(node: Product, args: Sequence[Node]) -> Node:
    """A large product of either kind, on these arguments, as `summed_products`."""
    m, k, n = node.dims
    places = (node.rows, node.columns) if isinstance(node, SparseProduct) else np.divmod(np.arange(m * k), k)
    return summed_products(args[0], places[0], places[1], args[1], m, n)


def sparse_matrix(values: Constant, rows: Integers, columns: Integers, shape: tuple[int, int]) -> Any:
    """The SciPy matrix with these entries."""
    import scipy.sparse

    return scipy.sparse.csr_array((values.values, (rows, columns)), shape)
