"""The CPU as a `Device`."""

from collections.abc import Callable

import numpy as np

from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.runtime.device import Array, Choice, Device, Executor, HostMemory, Readers


class HostDevice(HostMemory, Device):
    """The CPU. Its methods import their modules late, as importing Numba takes a while."""

    runs_in_order = True

    def select(self, *, cpu: Choice, cuda: Choice) -> Choice:
        return cpu

    def executor(self, program: Callable[[bool], Program], dtype: np.dtype) -> Executor:
        from batchnlp.kernels.cpu.executor import CpuExecutor

        return CpuExecutor(program, dtype)

    def matmul(self, left: Array, right: Array, out: Array | None = None) -> Array:
        from batchnlp.kernels.cpu.dense import matmul

        return matmul(
            left, right, self.empty((len(left), right.shape[1]), left.dtype) if out is None else out
        )

    def readers(self) -> Readers:
        from batchnlp.kernels.cpu import array_fields

        return array_fields.signature_reader(), array_fields.address_reader()
