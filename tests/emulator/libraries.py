"""As much of cuBLAS and cuSPARSE as a dense product and the making of a sparse matrix need."""

import numpy as np
from cupy_backends.cuda.api import runtime

from tests.emulator.fault import Fault
from tests.emulator.records import Event
from tests.emulator.runtime import Machine

_DTYPES = {runtime.CUDA_R_32F: np.dtype(np.float32), runtime.CUDA_R_64F: np.dtype(np.float64)}


class Sparse:
    """`cupy_backends.cuda.libs.cusparse`. Each of CuPy's sparse matrices holds a descriptor."""

    def createMatDescr(self):
        return 1

    def destroyMatDescr(self, descriptor):
        pass


class Blas:
    """`cupy_backends.cuda.libs.cublas`, done by NumPy. Matrices are column-major."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def create(self):
        return 1

    def destroy(self, handle):
        pass

    def gemmEx(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        a, b, beta, c = rest[0:3], rest[3:6], rest[6], rest[7:10]  # address, type and leading dimension
        self.gemmStridedBatchedEx(handle, turn_a, turn_b, m, n, k, alpha, *a, 0, *b, 0, beta, *c, 0, 1)

    def gemmStridedBatchedEx(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        import cupy

        a, b, beta, c, batch = rest[0:4], rest[4:8], rest[8], rest[9:13], rest[13]
        stream, dtype = self._machine.stream(cupy.cuda.get_current_stream().ptr), _DTYPES[c[1]]
        if stream.capture:  # as CuPy's own binding does
            raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
        scalar = np.ctypeslib.as_ctypes_type(dtype)
        alpha, beta = (scalar.from_address(address).value for address in (alpha, beta))

        def work():
            left = self._matrices(batch, m, k, turn_a, *a)
            right = self._matrices(batch, k, n, turn_b, *b)
            result = self._matrices(batch, m, n, False, *c)
            with np.errstate(all="ignore"):
                result[...] = alpha * (left @ right) + (beta * result if beta else 0)
            return Event("gemm", stream.card)

        self._machine.streams.submit(stream, work)

    def _matrices(self, batch, rows, columns, is_turned, address, kind, pitch, stride):
        if is_turned:
            return self._matrices(batch, columns, rows, False, address, kind, pitch, stride).mT
        memory, dtype = self._machine.memory, _DTYPES[kind]
        if pitch < rows:
            raise Fault(f"cuBLAS refuses a leading dimension of {pitch} for {rows} rows")
        length = (batch - 1) * stride + (columns - 1) * pitch + rows
        values = memory.bytes_at(address, length * dtype.itemsize)
        if memory.card_of(address) != self._machine.current.card:
            raise Fault("memory of another card in a matrix product")
        strides = [dtype.itemsize * step for step in (stride, 1, pitch)]
        return np.ndarray((batch, rows, columns), dtype, values, strides=strides)
