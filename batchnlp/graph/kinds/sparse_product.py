"""Y = S·B for a constant sparse S (m × k) and a dense B (k × n): Ẏ = S·Ḃ, and B̄ += Sᵀ·Ȳ."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from batchnlp.graph import slopes
from batchnlp.graph.constructors.arrays import gather
from batchnlp.graph.constructors.products import sparse_matrix, sparse_product
from batchnlp.graph.entries import Entries
from batchnlp.graph.grouping import Groups
from batchnlp.graph.kinds.product import PRODUCT, forecast_by_pattern
from batchnlp.graph.kinds.record import (
    Contribution,
    Element,
    ForecastSweep,
    Kind,
    Scratch,
    SparseSweep,
    Values,
    own_fields,
)
from batchnlp.graph.nodes import DROPPED, Constant, Node, SparseProduct
from batchnlp.graph.row_sets import Bits
from batchnlp.graph.slopes import Slope
from batchnlp.kernels.ir.program import MatrixProduct


def _rebuild(node: SparseProduct, args: Sequence[Node]) -> Node:
    (values, right), (m, _, n) = args, node.dims
    return sparse_product(values, node.rows, node.columns, right, m, n)


def _tangent(node: SparseProduct, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    (values, right), (m, _, n) = node.args, node.dims
    if right not in tangents:
        return []
    return [slopes.sparse_product(values, node.rows, node.columns, tangents[right], m, n)]


def _adjoint(node: SparseProduct, adjoint: Slope, wrt: str) -> list[Contribution]:
    (values, right), (_, k, n) = node.args, node.dims
    return [Contribution(right, slopes.sparse_product(values, node.columns, node.rows, adjoint, k, n))]


def _sparsity(
    node: SparseProduct, blocks: list[Entries], sweep: SparseSweep
) -> Iterator[tuple[Node, Entries]]:
    """An entry at (i, j) of Y gives one at (c, j) of B for each stored S[i, c]."""
    (values, right), (m, _, n) = node.args, node.dims
    by_row = Groups(node.rows, m)
    for block in blocks:
        lines = np.where(block.rows >= 0, block.places // n, DROPPED)
        sweep.check(by_row.count(lines).sum())
        entry, stored = by_row.join(lines)
        slope = Slope(gather(values, stored)).times(block.slope.gather(entry))
        yield right, Entries(block.rows[entry], node.columns[stored] * n + block.places[entry] % n, slope)


def _forecast(node: SparseProduct, bits: Bits, sweep: ForecastSweep) -> list[tuple[Node, Bits]]:
    _, right = node.args
    return [(right, forecast_by_pattern(node, sweep.narrowed(bits, right), node.rows, node.columns))]


def _lowering(node: SparseProduct, scratch: Scratch) -> MatrixProduct:
    from batchnlp.kernels.sparse.product_step import SparseMatrixProduct  # late, as it loads the runtime

    (values, right), (m, k, _) = node.args, node.dims
    assert isinstance(values, Constant)
    matrix = sparse_matrix(values, node.rows, node.columns, (m, k))
    return SparseMatrixProduct(node.dims, matrix, scratch.offsets[right], scratch.offsets[node])


def _sources(node: SparseProduct, position: int, _: Values) -> list[Element]:
    (values, right), n = node.args, node.dims[2]
    i, j = divmod(position, n)
    pairs = (
        (Element(values, int(stored)), Element(right, int(node.columns[stored]) * n + j))
        for stored in np.flatnonzero(node.rows == i)
    )
    return [element for pair in pairs for element in pair]


SPARSE_PRODUCT = Kind(
    SparseProduct,
    rebuild=_rebuild,
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=_sparsity,
    forecast=_forecast,
    lowering=_lowering,
    spelling=PRODUCT.spelling,
    sources=_sources,
    fingerprint=own_fields,
)
