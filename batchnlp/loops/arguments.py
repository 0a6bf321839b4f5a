"""Check the arrays of a call. On the CPU that is done once for each layout, as it outlasts a tiny solve."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.call import Slot, batch_size, strides_of
from batchnlp.kernels.devices import home_of
from batchnlp.kernels.runtime.device import Array, Device, Strides

_REAL = np.dtype(np.float64)
_REMEMBERED_LAYOUTS = 256


class Layout(NamedTuple):
    """What follows from the arrays' places, shapes and strides.

    Attributes:
        home: The host, unless an array came on the GPU.
        columns: None if no array has a batch axis, which stands for one instance.
    """

    home: Device
    columns: int | None
    instances: int
    strides: tuple[Strides, ...]


class Arguments:
    def __init__(self, slots: list[Slot], device: Device) -> None:
        self.slots, self._device = slots, device
        self._signature = None if device.has_own_memory else device.readers()[0]
        self._layouts: dict[Hashable, Layout] = {}

    def read(self, values: list[Array]) -> tuple[list[Array], Layout]:
        """The values as float64 arrays of their home."""
        if self._signature and (layout := self._layouts.get(self._signature(*values))):
            return values, layout
        home = home_of(values, self._device)
        with home.scope():
            arrays = [home.adopt(v, _REAL, slot.label) for v, slot in zip(values, self.slots, strict=True)]
        columns, strides = batch_size(self.slots, arrays), tuple(map(strides_of, self.slots, arrays))
        layout = Layout(home, columns, 1 if columns is None else columns, strides)
        # A signature names a dtype by its address, which only NumPy's own keeps for good.
        if self._signature and all(array.dtype is _REAL for array in arrays):
            if len(self._layouts) >= _REMEMBERED_LAYOUTS:
                self._layouts.clear()
            self._layouts[self._signature(*arrays)] = layout
        return arrays, layout
