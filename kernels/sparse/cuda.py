"""Runs the products of one sparsity pattern on a GPU, on the caller's stream and with no host sync."""

import math
from typing import Any

import numpy as np

from batchnlp.kernels.cuda.grids import WARP, launch_shape, power_of_two
from batchnlp.kernels.cuda.pointers import WIDEST_LOAD
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.sparse import cuda_kernels
from batchnlp.kernels.sparse.adjacency import Csr, entry_rows
from batchnlp.kernels.sparse.cuda_kernels import WARP_FEATURES
from batchnlp.kernels.sparse.segments import aligned, cut_into_passes, row_order
from batchnlp.kernels.sparse.windows import cut_into_windows

_LONGEST_SEGMENT = 128
_SECTOR_THREADS = 8  # adjacent threads that read a whole 32-byte sector of float32


class _Tables:
    """Index arrays on the card. `arguments` holds their addresses and then the number of work items."""

    def __init__(self, device: Any, count: int, *arrays: np.ndarray) -> None:
        self.count, self._arrays = count, [device.upload(array) for array in arrays]
        self.arguments = [*map(device.address, self._arrays), count]


class CudaProducts:
    def __init__(self, csr: Csr, dtype: np.dtype, device: Any, tensor_cores: str) -> None:
        self.csr, self.dtype, self.device = csr, dtype, device
        rows, tiled = row_order(csr), []
        self.windows: _Tables | None = None
        if tensor_cores != "off":
            if device.capability < (8, 0):
                raise ValueError(f"tensor_cores needs compute capability 8.0, got {device.capability}")
            windows = cut_into_windows(csr, rows, tensor_cores)
            rows = windows.other_rows
            if len(windows.rows):
                self.windows = _Tables(
                    device, len(windows.rows), windows.starts, windows.rows, windows.columns
                )
                self.launch_windows = device.kernel(cuda_kernels.window_kernel(dtype, tensor_cores))
                tiled = [windows.entries.ravel()]
        passes = [*map(aligned, cut_into_passes(csr, rows, _LONGEST_SEGMENT))]
        self.passes = [
            (_Tables(device, len(p.targets), p.starts, p.targets, p.columns), p.partials) for p in passes
        ]
        self.entries = [device.upload(entries) for entries in (*(p.entries for p in passes), *tiled)]

    def multiply(self, values: list[int], x: int, result: int, width: int, shift: float) -> None:
        """result = (A + shift·I)·x, given the addresses of contiguous arrays and of each step's values."""
        if self.windows:
            shape = launch_shape(self.windows.count, WARP, -(-width // WARP_FEATURES))
            self.launch_windows(*shape, [*self.windows.arguments, values[-1], x, result, width, shift])
        size = self.dtype.itemsize
        vector = max(1, math.gcd(WIDEST_LOAD, width * size, x, result) // size)
        # Several features for each thread share the loads of an entry, and keep more reads in flight.
        repeats = max(1, min(4, power_of_two(-(-width // _SECTOR_THREADS))) // vector)
        across = min(WARP, -(-width // (vector * repeats)))
        launch = self.device.kernel(cuda_kernels.segment_kernel(self.dtype, vector, repeats))
        source, partials, kept = x, 0, []
        for (tables, partial_rows), weights in zip(self.passes, values, strict=False):
            if partial_rows:
                kept.append(self.device.scratch(partial_rows * width, self.dtype))
                partials = self.device.address(kept[-1])
            shape = launch_shape(tables.count, across, -(-width // (across * vector * repeats)))
            launch(*shape, [*tables.arguments, weights, source, partials, x, result, width, shift])
            source = partials

    def sample(self, left: int, right: int, result: int, width: int) -> None:
        """For each entry (i, j), the dot product of row i of `left` and row j of `right`."""
        launch, tables = self.device.kernel(cuda_kernels.sampling_kernel(self.dtype)), self._coordinates
        shape = launch_shape(tables.count, min(_SECTOR_THREADS, power_of_two(width)))
        launch(*shape, [*tables.arguments, left, right, result, width])

    @cached_property
    def _coordinates(self) -> _Tables:
        return _Tables(
            self.device, self.csr.nnz, *np.array([entry_rows(self.csr), self.csr.indices], np.int32)
        )
