"""A constant sparse matrix times a vector, as a step of a `Program`."""

from typing import Any

import numpy as np

from batchnlp.kernels.ir.program import MatrixProduct
from batchnlp.kernels.sparse.matrix import SparseMatrix


class SparseMatrixProduct(MatrixProduct):
    """A product for SpMM instead of BLAS: `left` is a SciPy sparse matrix."""

    def load(self, device: Any, dtype: np.dtype) -> Any:
        return SparseMatrix(self.left, device.name, dtype)

    def run(self, xp: Any, matmul: Any, matrix: Any, scratch: Any) -> None:
        right, result = (matrix.memory.address(scratch[start:]) for start in (self.right, self.result))
        matrix.products.multiply(matrix.addresses, right, result, self.dims[2] * scratch.shape[1], 0.0)
