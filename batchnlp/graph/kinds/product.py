"""Y = A·B for dense A (m × k) and B (k × n): Ẏ = Ȧ·B + A·Ḃ, Ā += Ȳ·Bᵀ and B̄ += Aᵀ·Ȳ.

Matrices are flat, in C order. A constant factor is always on the left.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph import slopes
from batchnlp.graph.constructors.arrays import gather, transpose
from batchnlp.graph.constructors.products import product
from batchnlp.graph.entries import Entries, SizeCheck, distinct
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
from batchnlp.graph.nodes import DROPPED, Constant, Gather, Integers, Node, Product, is_input_slice
from batchnlp.graph.row_sets import Bits, merged
from batchnlp.graph.slopes import Slope
from batchnlp.graph.spelling import MULTIPLY, NEGATE, Printer, Spelling
from batchnlp.kernels.ir.program import MatrixProduct

_LEFT, _RIGHT = 0, 1
_SMALL_EXPANSION = 2**16
_MOST_FORECAST_WORDS = 2**25


def _tangent(node: Product, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    left, right = node.args
    return [
        slopes.product(tangents[factor], other, is_left, *node.dims)
        for factor, other, is_left in ((left, right, True), (right, left, False))
        if factor in tangents
    ]


def _adjoint(node: Product, adjoint: Slope, wrt: str) -> Iterator[Contribution]:
    (left, right), (m, k, n) = node.args, node.dims
    if wrt in left.slopes:
        yield Contribution(left, slopes.product(adjoint, transpose(right, k, n), True, m, n, k))
    if wrt in right.slopes:
        yield Contribution(right, slopes.product(adjoint, transpose(left, m, k), False, k, m, n))


def _sparsity(node: Product, blocks: list[Entries], sweep: SparseSweep) -> Iterator[tuple[Node, Entries]]:
    for side, factor in enumerate(node.args):
        if sweep.wrt in factor.slopes:
            for block in blocks:
                yield factor, _entries_of_factor(block, node, side, sweep.check)


def _entries_of_factor(block: Entries, node: Product, side: int, check: SizeCheck) -> Entries:
    """Write the product as M·F, where F is B, or Aᵀ in Yᵀ = Bᵀ·Aᵀ. M is (height × k) and F is (k × width).

    An entry at (line, column) of the product gives one at (inner, column) of F, times M[line, inner],
    for each `inner` at which M may be nonzero.
    """
    m, k, n = node.dims
    entries = np.flatnonzero(block.rows >= 0)
    rows, (i, j) = block.rows[entries], np.divmod(block.places[entries], n)
    if side == _RIGHT:
        matrix, height, line, column, width = node.args[_LEFT], m, i, j, n
    else:
        matrix, height, line, column, width = transpose(node.args[_RIGHT], k, n), n, j, i, m
    pattern: NDArray[np.bool_] = np.ones((height, k), bool)
    if isinstance(matrix, Constant):
        pattern = matrix.values.reshape(height, k) != 0
    # The entries of one Jacobian row and one column of the product form a vector of `height` elements.
    vectors, (vector,) = distinct([rows * width + column], check)
    if len(entries) * k > _SMALL_EXPANSION and len(entries) >= height * len(vectors) / 8:
        # Side by side those vectors fill a dense matrix V, so one product Mᵀ·V takes them all through.
        check(max(k, height) * len(vectors))
        target = np.full(len(block.rows), DROPPED)
        target[entries] = line * len(vectors) + vector
        dense = slopes.scatter(height * len(vectors), [(block.slope, target)])
        slope = slopes.product(dense, transpose(matrix, height, k), False, k, height, len(vectors))
        has_entry = np.zeros((height, len(vectors)), np.float32)
        has_entry[line, vector] = 1
        is_reached = (pattern.T.astype(np.float32) @ has_entry).ravel() > 0
        inner, vector = np.divmod(np.arange(k * len(vectors)), len(vectors))
        rows, column = np.where(is_reached, vectors[vector] // width, DROPPED), vectors[vector] % width
    else:
        check(pattern.sum(axis=1)[line].sum())
        entry, inner = np.nonzero(pattern[line])
        slope = Slope(gather(matrix, line[entry] * k + inner)).times(block.slope.gather(entries[entry]))
        rows, column = rows[entry], column[entry]
    return Entries(rows, inner * n + column if side == _RIGHT else column * k + inner, slope)


def _forecast(node: Product, bits: Bits, sweep: ForecastSweep) -> Iterator[tuple[Node, Bits]]:
    (m, k, n), left = node.dims, node.args[_LEFT]
    for side, factor in enumerate(node.args):
        if sweep.wrt not in factor.slopes:
            continue
        narrow = sweep.narrowed(bits, factor)
        if isinstance(left, Constant) and not left.values.all():
            rows, columns = np.divmod(np.flatnonzero(left.values), k)
            yield factor, forecast_by_pattern(node, narrow, rows, columns)
        else:  # an element of A reaches a whole row of Y, and one of B a whole column
            axis = 1 if side == _LEFT else 0
            lines = np.bitwise_or.reduce(narrow.reshape(m, n, -1), axis, keepdims=True)
            yield factor, lines.repeat(k, axis).reshape(factor.size, -1)


def forecast_by_pattern(node: Product, bits: Bits, rows: Integers, columns: Integers) -> Bits:
    """The row sets of B from those of Y, where A is nonzero at (`rows`, `columns`)."""
    m, k, n = node.dims
    # Leaving entries out keeps the bound true, and its cost within reason.
    step = 1 + len(rows) * (bits.size // m) // _MOST_FORECAST_WORDS
    return merged(bits.reshape(m, -1), rows[::step], columns[::step], k).reshape(k * n, -1)


def _reads_in_place(node: Product) -> bool:
    """BLAS can multiply a constant matrix by a slice of an input where that lies."""
    left, right = node.args
    return node.dims[2] == 1 and isinstance(left, Constant) and is_input_slice(right)


def _lowering(node: Product, scratch: Scratch) -> MatrixProduct:
    (left, right), (m, k, _), offsets = node.args, node.dims, scratch.offsets
    matrix = left.values.reshape(m, k) if isinstance(left, Constant) else offsets[left]
    if scratch.in_place and isinstance(right, Gather):
        (name,), first_row = right.reads, int(right.index.array[0])
        return MatrixProduct(node.dims, matrix, first_row, offsets[node], scratch.inputs.index(name))
    return MatrixProduct(node.dims, matrix, offsets[right], offsets[node])


def _spelling(node: Product, printer: Printer) -> Spelling:
    return Spelling(" @ ".join(printer.text(arg, NEGATE) for arg in node.args), MULTIPLY)


def _sources(node: Product, position: int, values: Values) -> list[Element]:
    (left, right), (_, k, n) = node.args, node.dims
    i, j = divmod(position, n)
    pairs = ((Element(left, i * k + inner), Element(right, inner * n + j)) for inner in range(k))
    return [element for pair in pairs for element in pair]


PRODUCT = Kind(
    Product,
    rebuild=lambda node, args: product(args[_LEFT], args[_RIGHT], *node.dims),
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=_sparsity,
    forecast=_forecast,
    lowering=_lowering,
    spelling=_spelling,
    sources=_sources,
    fingerprint=own_fields,
    reads_in_place=_reads_in_place,
)
