"""The job that carries out a `Pivot` on the lanes of a state, on either device."""

from typing import Any

import numpy as np

from batchnlp.kernels.active_set.tables import Job, Rows
from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.ir.commands import Pivot
from batchnlp.kernels.runtime.device import Array, Device, aligned_zeros

REAL = np.dtype(np.float64)


def shared_tables(command: Pivot, device: Device) -> tuple[Array, Array]:
    reals = aligned_zeros(device, len(command.tables.reals))
    reals[:] = device.xp.asarray(command.tables.reals)
    return reals, device.upload(command.tables.first_rows)


def pivot_job(
    command: Pivot, device: Device, tables: tuple[Array, Array], state: Array, workers: int
) -> tuple[Job, Any]:
    """The job for so many instances at a time, and the scratch that must outlive it."""
    (reals, numbers), address = command.tables.scratch_sizes, device.address
    rows, counts = Rows(*(span.start for span in command.spans)), Rows(*map(len, command.spans))
    sizes = command.tables.sizes._replace(primal=counts.primal)  # none, if nothing reads them
    columns = aligned_zeros(device, lane_count(REAL) * sizes.column_room)
    scratch = aligned_zeros(device, reals * workers), device.xp.zeros(numbers * workers, np.int64), columns
    return Job(
        address(tables[0]),
        address(tables[1]),
        sizes,
        address(state),
        state.shape[1],
        rows,
        *map(address, scratch),
    ), scratch
