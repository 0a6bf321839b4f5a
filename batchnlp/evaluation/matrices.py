"""Compressed values as CSR matrices of SciPy or CuPy."""

from typing import Any

import numpy as np

from batchnlp.graph.nodes import Integers
from batchnlp.kernels.cpu.device import HostDevice
from batchnlp.kernels.runtime.device import Array, Device


def csr_matrix(
    device: Device, values: Array, rows: Integers, columns: Integers, shape: tuple[int, int], mirror: bool
) -> Any:
    """One instance's matrix, or a batch's as a block diagonal; `mirror` completes a lower triangle."""
    is_resident = device.is_resident(values)
    place = device if is_resident else HostDevice()
    entries = np.arange(count := len(rows))
    if mirror:
        below = np.flatnonzero(rows != columns)
        rows, columns = np.append(rows, columns[below]), np.append(columns, rows[below])
        order = np.lexsort((columns, rows))
        rows, columns, entries = rows[order], columns[order], np.append(entries, below)[order]
    with place.scope():  # elsewhere CuPy would copy the values to the current card
        xp, values = place.xp, place.view(values)
        if values.ndim not in (1, 2) or len(values) != count:
            raise ValueError(f"values must have shape ({count}, B) or ({count},), got {values.shape}")
        batch = values.shape[1] if values.ndim == 2 else 1
        block = xp.arange(batch)[:, None]
        starts = xp.asarray(np.searchsorted(rows, np.arange(shape[0]))) + block * len(rows)
        indptr = xp.concatenate([starts.ravel(), xp.asarray([batch * len(rows)])])
        indices = (xp.asarray(columns) + block * shape[1]).ravel()
        make = place.sparse().csr_matrix if is_resident else place.sparse().csr_array
        data = values[xp.asarray(entries)].T.ravel()
        return make((data, indices, indptr), shape=(batch * shape[0], batch * shape[1]))
