"""The CPU's order of the columns, in which its branches are predictable and its data stay in cache.

Most columns of a sparse factor are *short*, and a loop over one costs little more than finding its end.
Small subtrees of short columns are gathered into *stretches*, each of which is loaded and then eliminated
while it is in cache. Within a stretch the columns are sorted by height in the elimination tree and then by
length, so that neighbours take the same branches and do not wait for each other. The rest of the tree, its
*crown*, comes last and keeps its supernodes together. Children still precede their parents, so neither the
fill nor any pivot changes.
"""

import numpy as np

from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.ldl.ordering import Elimination, inverse, offsets
from batchnlp.kernels.ldl.pattern import Pattern

SHORT = 20  # entries of a column, with its diagonal
_STRETCH = 256  # columns; their entries should fit a core's second cache


def _subtree_starts(factor: Elimination) -> np.ndarray:
    """The first column of each column's subtree, given a postorder."""
    firsts = np.arange(len(factor.order))
    children = np.flatnonzero(np.diff(factor.starts) > 1)
    np.minimum.at(firsts, factor.rows[factor.starts[children] + 1], children)  # each parent's first child
    while (firsts != (deeper := firsts[firsts])).any():
        firsts = deeper
    return firsts


def in_stretches(pattern: Pattern, factor: Elimination) -> tuple[Elimination, np.ndarray]:
    """The same factor in this order, and the rows of `tables.STRETCHES`."""
    size, counts = pattern.size, np.diff(factor.starts)
    columns, long_before, subtrees = np.arange(size), offsets(counts > SHORT), _subtree_starts(factor)
    is_low = (long_before[1:] == long_before[subtrees]) & (columns - subtrees < _STRETCH)
    low, crown = np.flatnonzero(is_low), np.flatnonzero(~is_low)

    # A whole subtree joins the stretch of its first column.
    firsts = np.minimum.accumulate(subtrees[low][::-1])[::-1]
    stretches = offsets(is_low)[firsts] // _STRETCH
    degrees = np.bincount(np.r_[pattern.rows, pattern.cols], minlength=size)[factor.order]
    moved = np.r_[low[np.lexsort((degrees[low], counts[low], factor.levels[low], stretches))], crown]

    places, owners = inverse(moved), np.repeat(columns, counts[moved])
    rows = places[factor.rows[ranges(factor.starts[moved], counts[moved])]]
    rows = np.sort(owners * size + rows) - owners * size
    result = Elimination(factor.order[moved], offsets(counts[moved]), rows, factor.levels[moved])

    # Each stretch updates only itself and the crown, which is therefore loaded first.
    bounds = offsets(np.bincount(stretches))
    middle = np.column_stack([bounds[:-1], bounds[1:]] * 2)
    return result, np.vstack([[len(low), size, 0, 0], middle, [0, 0, len(low), size]])
