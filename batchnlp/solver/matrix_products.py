"""A matrix times a vector in a traced method, in the form that compiles to the fastest code."""

import numpy as np

from batchnlp.graph.nodes import Constant
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr

SPARSE_COST = 3  # of an entry of a sparse matrix, beside 1 in a dense one
_RUN = 8  # the entries of a long row that are summed in registers


def product(matrix: np.ndarray, vector: Expr) -> Expr:
    rows, columns = np.nonzero(matrix)
    return _constant_product(matrix[rows, columns], rows, columns, vector, len(matrix))


def sparse_product(entries: Expr, rows: np.ndarray, columns: np.ndarray, vector: Expr, count: int) -> Expr:
    """For the matrix of `count` rows with these entries, no two of which share a place."""
    if isinstance(entries.node, Constant):
        return _constant_product(entries.node.values, rows, columns, vector, count)
    return fn.segment_sum(entries * vector[columns], rows, count)


def _constant_product(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, vector: Expr, count: int
) -> Expr:
    used_rows, row_places, lengths = np.unique(rows, return_inverse=True, return_counts=True)
    used_columns, column_places = np.unique(columns, return_inverse=True)
    if len(values) <= _RUN * len(used_rows) / 2:
        return fn.segment_sum(values * vector[columns], rows, count)
    if SPARSE_COST * len(values) >= len(used_rows) * len(used_columns):
        block = np.zeros((len(used_rows), len(used_columns)))
        block[row_places, column_places] = values
        return fn.segment_sum(block @ vector[used_columns], used_rows, count)
    # Each run of a row is padded with zeros times its last column.
    order, runs = np.argsort(rows, kind="stable"), -(-lengths // _RUN)
    owners, ends = np.repeat(np.arange(len(runs)), runs), np.cumsum(lengths)
    firsts = (ends - lengths)[owners] + _RUN * (np.arange(len(owners)) - (np.cumsum(runs) - runs)[owners])
    places = firsts + np.arange(_RUN)[:, None]
    picks = order[np.minimum(places, ends[owners] - 1)]
    weights = np.where(places < ends[owners], values[picks], 0)
    terms = (weight * vector[index] for weight, index in zip(weights, columns[picks], strict=True))
    return fn.segment_sum(sum(terms), used_rows[owners], count)
