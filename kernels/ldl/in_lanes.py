"""The factors of lanes in flight, and the jobs that carry out a routine's commands on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.kernels.ir.commands import ACTIVE, Factorise, Solve
from batchnlp.kernels.ldl.batched import SparseLDL
from batchnlp.kernels.ldl.jobs import Blocks, FactorJob, Job, SolveJob, View
from batchnlp.kernels.ldl.pattern import REAL
from batchnlp.kernels.ldl.tables import SOURCES
from batchnlp.kernels.runtime.device import Array, aligned_zeros


class LaneFactors:
    """One factor for each column of `state`, in blocks of `block` lanes."""

    def __init__(self, ldl: SparseLDL, state: Array, block: int) -> None:
        self.ldl, self.block, self._state = ldl, block, state
        self._storage = aligned_zeros(ldl._device, state.shape[1] * ldl._packed.stored)

    @staticmethod
    def block_for(ldl: SparseLDL, lanes: int) -> int:
        return ldl._teams.lanes(lanes)

    def cuda_launch(self, command: Factorise | Solve, tables: Array) -> Callable[[], None]:
        teams: Any = self.ldl._teams
        return teams.bound(self.job(command, tables), self.block)

    def job(self, command: Factorise | Solve, tables: Array) -> Job:
        """A job without its scratch, as `Teams.run` takes it. `tables` are those of `command_tables`."""
        address, packed, width = self.ldl._device.address, self.ldl._packed, self._state.shape[1]

        def view(row: int) -> View:
            return View(address(self._state) + row * width * REAL.itemsize, width, 1)

        room = packed.solve_scratch(False) if isinstance(command, Solve) else 0
        blocks = Blocks(
            address(tables), address(self._storage), packed.stored, width, view(ACTIVE).data, 0, room
        )
        if isinstance(command, Factorise):
            return FactorJob(blocks, view(0), view(command.shift.start), view(command.signs.start))
        rhs, x, error = (view(rows.start) for rows in (command.rhs, command.solution, command.error))
        return SolveJob(blocks, rhs, x, error, rhs, 0, len(command.error), command.refine, command.tol)


def command_tables(ldl: SparseLDL, command: Factorise | Solve) -> Array:
    """The tables of a factorisation read each value straight from its row of the state."""
    if isinstance(command, Solve):
        return ldl._tables
    words = ldl._packed.words.copy()
    sources = words[words[SOURCES] :][: len(command.values)]
    sources[:] = np.take(command.values, sources)
    return ldl._device.upload(words)


def command_cost(ldl: SparseLDL, command: Factorise | Solve) -> int:
    """Rough cycles for one vector of lanes, as in `Body.cost`."""
    if isinstance(command, Factorise):
        return 50 + 6 * ldl._packed.stored + ldl.flops // 2
    return 50 + (10 if command.error else 6) * ldl._packed.stored
