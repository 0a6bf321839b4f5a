"""Running a Python function of float64 arrays, with an instance in each column, on a framework's memory."""

from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace

import numpy as np

from batchnlp.evaluation.functions import Function
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array, Strides
from batchnlp.modelling.symbolic import Shape

_REAL = np.dtype(np.float64)


def precise_shape(size: int, dtype: np.dtype) -> Shape:
    """Of a float64 vector in a framework. JAX may have only float32, and then holds values and remainders."""
    return (size * _REAL.itemsize // dtype.itemsize,)


class OnArrays:
    """Runs `call`, whose arguments and results are those of `function`. A result may come as a tuple of
    parts, which are stacked.

    Args:
        precise: The positions, among the inputs and then the outputs, of those with a `precise_shape`.
    """

    def __init__(
        self,
        call: Callable[..., Sequence[Array]],
        function: Function,
        name: str,
        dtype: np.dtype,
        precise: Collection[int] = (),
    ) -> None:
        self._call, self._device, self._dtype = call, open_device(name), dtype
        self._split = () if dtype == _REAL else precise
        self._shapes, self._count = [*function.inputs.values(), *function.shapes], len(function.inputs)
        for i in range(self._count):
            if i in precise:
                self._shapes[i] = precise_shape(self._shapes[i][0], dtype)

    def run(self, batch: int, addresses: list[int], strides: list[Strides]) -> None:
        if not batch:
            return
        with self._device.scope():
            layouts = zip(self._shapes, addresses, strides, strict=True)
            arrays = [self._view((*shape, batch), address, steps) for shape, address, steps in layouts]
            results = self._call(*(self._read(i, arrays[i]) for i in range(self._count)))
            for i, result in enumerate(results, self._count):
                if isinstance(result, tuple):
                    ends = np.cumsum([len(part) for part in result]) * (1 + (i in self._split))
                    for part, start, end in zip(result, [0, *ends], ends, strict=False):
                        self._write(i, arrays[i][start:end], part)
                else:
                    self._write(i, arrays[i], self._device.xp.asarray(result))

    def _view(self, shape: Shape, address: int, strides: Strides) -> Array:
        if 0 in shape:
            return self._device.empty(shape, self._dtype)
        layout = {"shape": shape, "strides": strides[-len(shape) :], "typestr": self._dtype.str, "version": 3}
        protocol = self._device.select(cpu="__array_interface__", cuda="__cuda_array_interface__")
        return self._device.xp.asarray(SimpleNamespace(**{protocol: layout | {"data": (address, False)}}))

    def _read(self, position: int, array: Array) -> Array:
        array = array.astype(_REAL, copy=False)
        return array[0::2] + array[1::2] if position in self._split else array

    def _write(self, position: int, target: Array, result: Array) -> None:
        with np.errstate(all="ignore"):  # an unsolved instance may hold anything
            if position in self._split:
                target[0::2] = result
                target[1::2] = result - target[0::2]
            else:
                target[...] = result
