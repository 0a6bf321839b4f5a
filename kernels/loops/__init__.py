"""Run a `Routine` on a batch, with no Python in its loops."""

import importlib
from typing import Protocol

from batchnlp.kernels.ir.commands import Batch, Routine
from batchnlp.kernels.runtime.device import Device


class Loop(Protocol):
    def run(self, batch: Batch) -> int:
        """Returns the number of instances that started, which are the first ones."""


def open_loop(routine: Routine, device: Device) -> Loop:
    # Only a GPU needs numba-cuda.
    module = importlib.import_module(f"{__name__}.{device.select(cpu='cpu', cuda='cuda')}")
    return module.DeviceLoop(routine, device)
