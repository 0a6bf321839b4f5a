"""`SparseMatrix`: a matrix that is analysed once for many products."""

import functools
import weakref
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.kernels.devices import open_device
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime.device import Array, Device, real_dtype
from batchnlp.kernels.sparse.adjacency import Csr, canonical_csr

LONGEST_AXIS = 2**31 - 1


class Products(Protocol):
    """One pattern, arranged for a device. Each step reads the values in the order of its `entries`."""

    entries: list[Array]

    def multiply(self, values: list[int], x: int, result: int, width: int, shift: float) -> None: ...

    def sample(self, left: int, right: int, result: int, width: int) -> None: ...


class _Pattern:
    """What matrices that differ only in their values share."""

    def __init__(self, csr: Csr, device: Device, dtype: np.dtype, tensor_cores: str) -> None:
        self.csr, self.device, self.dtype, self.tensor_cores = csr, device, dtype, tensor_cores
        self.constants = device.upload(np.array([0, 1], dtype))  # at segments.ZERO and segments.ONE
        self.products: Products = device.select(cpu=_cpu_products, cuda=_cuda_products)(self)

    def holding(self, data: np.ndarray) -> Csr:
        return type(self.csr)((data, self.csr.indices, self.csr.indptr), self.csr.shape, copy=True)

    @cached_property
    def transpose(self) -> tuple["_Pattern", Array]:
        """The transposed pattern, and the number here of each of its entries."""
        numbered = self.holding(np.arange(self.csr.nnz)).T.tocsr()
        pattern = _Pattern(numbered, self.device, self.dtype, self.tensor_cores)
        return pattern, self.device.upload(numbered.data)


def _cpu_products(pattern: _Pattern) -> Products:
    from batchnlp.kernels.sparse.cpu import CpuProducts  # importing Numba takes a while

    if pattern.tensor_cores != "off":
        raise ValueError(f"tensor_cores={pattern.tensor_cores!r} needs device='cuda'")
    return CpuProducts(pattern.csr, pattern.dtype)


def _cuda_products(pattern: _Pattern) -> Products:
    from batchnlp.kernels.sparse.cuda import CudaProducts  # only a GPU needs numba-cuda

    if pattern.tensor_cores == "tf32" and pattern.dtype != np.float32:
        raise ValueError("tensor_cores='tf32' needs dtype=float32; use 'full' for float64")
    return CudaProducts(pattern.csr, pattern.dtype, pattern.device, pattern.tensor_cores)


class SparseMatrix:
    """A copy of a SciPy or CuPy sparse matrix, ready for `spmm`, `sddmm`, `gcn` and `gin`.

    Args:
        device: "cpu", "cuda" or "cuda:N"; by default where `A` is.
        dtype: float32 or float64; by default float32 only if `A` is.
        tensor_cores: On CUDA, "full" sends dense windows of rows to tensor cores at the precision of
            `dtype`, and "tf32" does so with float32 factors rounded to 10 bits.

    Attributes:
        values: The entries in canonical CSR order, on the device. To change them, use `with_values`.
    """

    def __init__(
        self, A: Any, device: str | None = None, dtype: DTypeLike | None = None, *, tensor_cores: str = "off"
    ) -> None:
        if max(getattr(A, "shape", ()), default=0) > LONGEST_AXIS:
            raise ValueError(f"A may have at most {LONGEST_AXIS} rows and columns, got shape {A.shape}")
        csr = canonical_csr(A)
        if device is None:
            device = (
                A.device if isinstance(A, SparseMatrix) else "cuda" if "cupy" in type(A).__module__ else "cpu"
            )
        if dtype is None:
            dtype = np.float32 if A.dtype == np.float32 else np.float64
        self.memory, self.dtype = open_device(device), real_dtype(dtype)
        if tensor_cores not in ("off", "full", "tf32"):
            raise ValueError(f"tensor_cores must be 'off', 'full' or 'tf32', got {tensor_cores!r}")
        with self.memory.scope(), np.errstate(over="ignore"):
            pattern = _Pattern(csr, self.memory, self.dtype, tensor_cores)
            self._hold(pattern, self.memory.upload(csr.data.astype(self.dtype)))
            self._finish()
        self._is_for_any_stream = True

    def _finish(self) -> None:
        """Wait for the card, so that any stream may use the values."""
        self.memory.to_host(self._pattern.constants)

    def _hold(self, pattern: _Pattern, values: Array) -> None:
        self._pattern, self.products = pattern, pattern.products
        self._transpose: SparseMatrix | None = None
        self._original: weakref.ref[SparseMatrix] | None = None  # weak, so that no cycle delays freeing
        self.shape: tuple[int, int] = pattern.csr.shape
        self.nnz: int = pattern.csr.nnz
        padded = self.memory.xp.concatenate([values, pattern.constants])
        self.values: Array = padded[: self.nnz]
        if isinstance(self.values, np.ndarray):
            self.values.flags.writeable = False
        self._arranged = [padded.take(entries) for entries in self.products.entries]
        self.addresses = [self.memory.address(array) for array in self._arranged]

    def _holding(self, pattern: _Pattern, values: Array) -> "SparseMatrix":
        other = object.__new__(SparseMatrix)
        other.memory, other.dtype, other._is_for_any_stream = self.memory, self.dtype, False
        other._hold(pattern, values)
        return other

    @property
    def device(self) -> str:
        return self.memory.name

    @property
    def ndim(self) -> int:
        return 2

    @property
    def T(self) -> "SparseMatrix":
        """The transpose, which is analysed on first use and kept."""
        if self._original and (original := self._original()):
            return original
        if self._transpose is None:
            with self.memory.scope():
                pattern, entries = self._pattern.transpose
                transpose = self._holding(pattern, self.values.take(entries))
                if self._is_for_any_stream:  # what `with_values` gives belongs to one stream, and never waits
                    transpose._finish()
            transpose._original, self._transpose = weakref.ref(self), transpose
        return self._transpose

    def with_values(self, values: Any) -> "SparseMatrix":
        """The same pattern and analysis with a copy of `values`, which are in canonical CSR order."""
        with self.memory.scope():
            array = self.memory.adopt(values, self.dtype, "values")
            if array.shape != (self.nnz,):
                raise ValueError(
                    f"values must have shape ({self.nnz},), one for each entry, got {array.shape}"
                )
            return self._holding(self._pattern, array)

    def tocsr(self) -> Csr:
        """A canonical SciPy CSR array on the host."""
        return self._pattern.holding(self.memory.to_host(self.values))

    def __reduce__(self) -> tuple[Any, ...]:
        build = functools.partial(SparseMatrix, tensor_cores=self._pattern.tensor_cores)
        return build, (self.tocsr(), self.device, self.dtype)

    def __repr__(self) -> str:
        return f"<SparseMatrix of shape {self.shape} with {self.nnz} {self.dtype} entries on {self.device}>"
