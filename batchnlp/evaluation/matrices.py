"""Compressed values as CSR matrices of SciPy or CuPy."""

from typing import Any

import numpy as np

from batchnlp.graph.nodes import Integers
from batchnlp.kernels.device import Array, HostDevice


def csr_matrix(
    device: HostDevice, values: Array, rows: Integers, columns: Integers, shape: tuple[int, int], mirror: bool
) -> Any:
    """One instance's matrix, or a batch's as a block diagonal; `mirror` completes a lower triangle."""
    is_resident = device.is_resident(values)
    place = device if is_resident else HostDevice()
    xp = place.xp
    with place.scope():  # elsewhere CuPy would copy it to the current card
        values = xp.asarray(values)
    if values.ndim not in (1, 2) or len(values) != len(rows):
        raise ValueError(f"values must have shape ({len(rows)}, B) or ({len(rows)},), got {values.shape}")
    entries = np.arange(len(rows))
    if mirror:
        below = np.flatnonzero(rows != columns)
        rows, columns = np.append(rows, columns[below]), np.append(columns, rows[below])
        order = np.lexsort((columns, rows))
        rows, columns, entries = rows[order], columns[order], np.append(entries, below)[order]
    count = values.shape[1] if values.ndim == 2 else 1
    with place.scope():
        block = xp.arange(count)[:, None]
        starts = xp.asarray(np.searchsorted(rows, np.arange(shape[0]))) + block * len(rows)
        indptr = xp.concatenate([starts.ravel(), xp.asarray([count * len(rows)])])
        indices = (xp.asarray(columns) + block * shape[1]).ravel()
        make = place.sparse().csr_matrix if is_resident else place.sparse().csr_array
        data = values[xp.asarray(entries)].T.ravel()
        return make((data, indices, indptr), shape=(count * shape[0], count * shape[1]))
