"""Sparse matrices on the host: their canonical form, and the normalisation of a graph's."""

from typing import Any

import numpy as np

from batchnlp.kernels.runtime.device import check_real

Csr = Any  # scipy.sparse.csr_array


def canonical_csr(matrix: Any, what: str = "A") -> Csr:
    """A float64 copy of a SciPy or CuPy matrix, with sorted rows and repeats summed; stored zeros stay."""
    import scipy.sparse

    if not hasattr(matrix, "tocsr"):
        raise TypeError(f"{what} must be a SciPy or CuPy sparse matrix, got {type(matrix).__name__}")
    if len(matrix.shape) != 2:
        raise ValueError(f"{what} must have two axes, got shape {matrix.shape}")
    check_real(matrix, what)
    if not scipy.sparse.issparse(matrix):
        matrix = matrix.get() if hasattr(matrix, "get") else matrix.tocsr()  # of CuPy, or a SparseMatrix
    if matrix.format == "coo":  # its conversion sums repeats, which narrow types would overflow or round
        matrix = scipy.sparse.coo_array((matrix.data.astype(np.float64), matrix.coords), matrix.shape)
    elif matrix.format in ("csr", "csc", "bsr"):
        matrix = matrix.copy()
        try:
            matrix.check_format(full_check=True)  # SciPy's constructors leave the indices unchecked
        except ValueError as error:
            raise ValueError(f"{what} is not a valid sparse matrix: {error}") from None
    csr = scipy.sparse.csr_array(matrix.tocsr(), dtype=np.float64)
    csr.sum_duplicates()
    return csr


def entry_rows(csr: Csr) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(csr.shape[0]), np.diff(csr.indptr))


def normalize_adjacency(A: Any, mode: str = "symmetric", self_loops: bool = True) -> Csr:
    """A graph's matrix `A[target, source]`, scaled by the degrees D, which are its row sums.

    Args:
        mode: "symmetric" for D^-1/2·A·D^-1/2, or "row" for D^-1·A. A node of degree zero scales by zero.
        self_loops: Whether each node that has no loop first gets one of weight 1.

    Returns:
        A canonical SciPy CSR array in float64.
    """
    import scipy.sparse

    if mode not in ("symmetric", "row"):
        raise ValueError(f"mode must be 'symmetric' or 'row', got {mode!r}")
    csr = canonical_csr(A)
    if csr.shape[0] != csr.shape[1] and (self_loops or mode == "symmetric"):
        raise ValueError(f"self-loops and symmetric normalisation need a square A, got shape {csr.shape}")
    if self_loops:
        csr = csr + scipy.sparse.diags_array((csr.diagonal() == 0).astype(np.float64), format="csr")
    degrees = csr.sum(axis=1)
    if len(bad := np.flatnonzero(~np.isfinite(degrees) | (degrees < 0))):
        raise ValueError(f"degrees must be finite and not negative, but node {bad[0]} has {degrees[bad[0]]}")
    scale = np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
    rows = entry_rows(csr)
    csr.data *= scale[rows] if mode == "row" else np.sqrt(scale[rows]) * np.sqrt(scale[csr.indices])
    return csr
