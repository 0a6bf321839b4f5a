"""Machine-level building blocks for the CPU and CUDA. Nothing here knows about models."""

import importlib
from typing import Any

# Each public name and its module, which loads on first use because importing Numba takes a while.
_MODULES: dict[str, str] = {
    "SparseMatrix": "sparse.matrix",
    "spmm": "sparse.products",
    "sddmm": "sparse.products",
    "SparseLDL": "ldl.batched",
    "PivotedFactor": "ldl.pivoted",
    "gcn": "sparse.layers",
    "gcn_backward": "sparse.layers",
    "gin": "sparse.layers",
    "gin_backward": "sparse.layers",
    "cross_entropy": "margin.arrays",
    "cross_entropy_backward": "margin.arrays",
    "lsoftmax": "margin.arrays",
    "lsoftmax_backward": "margin.arrays",
    "sparse_relu": "relu.matrices",
    "sparse_relu_backward": "relu.matrices",
    "normalize_adjacency": "sparse.adjacency",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'batchnlp.kernels' has no attribute {name!r}")
    return getattr(importlib.import_module(f"batchnlp.kernels.{_MODULES[name]}"), name)
