"""Which variables to substitute, and by which equalities."""

from typing import NamedTuple

import numpy as np

from batchnlp.graph.nodes import Integers
from batchnlp.solver.presolve.form import Entries

_MOST_FILL = 24  # entries that one substitution may add, before those that coincide are merged


class Pivots(NamedTuple):
    """Row `rows[i]` is `slopes[i]` times variable `columns[i]`, plus a function of variables that stay."""

    rows: Integers
    columns: Integers
    slopes: np.ndarray


def choose_pivots(
    entries: Entries, hessian: tuple[Integers, Integers], is_equality: np.ndarray, may_go: np.ndarray
) -> Pivots:
    """Greedily, among the constant entries of equalities whose Markowitz count is small."""
    rows, columns, slopes = entries
    ncon, nvar = len(is_equality), len(may_go)
    lengths = np.bincount(rows, minlength=ncon)
    others, uses = lengths[rows] - 1, np.bincount(columns, minlength=nvar)[columns] - 1
    products = np.bincount(np.concatenate(hessian), minlength=nvar)[columns]
    # The entries that the Jacobian and the Hessian gain, less those that they lose.
    fill = others * (uses + products) + (products > 0) * others * (others - 1) // 2 - others - uses - products
    fit = np.flatnonzero(np.isfinite(slopes) & is_equality[rows] & may_go[columns] & (fill <= _MOST_FILL))

    # A pivot rules out the others of its row and column, so those with few such rivals come first. Next come
    # those on a long diagonal of the Jacobian, whose substitutions compile to a single loop.
    diagonal = rows[fit] - columns[fit] + nvar
    in_row = np.bincount(rows[np.isfinite(slopes) & may_go[columns]], minlength=ncon)
    rivals = in_row[rows[fit]] + np.bincount(columns[is_equality[rows]], minlength=nvar)[columns[fit]]
    fit = fit[np.lexsort((fill[fit], -np.bincount(diagonal)[diagonal], rivals))]

    ends, all_columns = [0, *np.cumsum(lengths).tolist()], columns.tolist()
    gone: set[int] = set()
    needed: set[int] = set()
    chosen = []
    for entry, row in zip(fit.tolist(), rows[fit].tolist(), strict=True):
        if all_columns[entry] not in needed and gone.isdisjoint(
            read := all_columns[ends[row] : ends[row + 1]]
        ):
            gone.add(all_columns[entry])
            needed.update(read)
            chosen.append(entry)
    picked = np.sort(np.array(chosen, np.int64))
    return Pivots(rows[picked], columns[picked], slopes[picked])
