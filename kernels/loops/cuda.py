"""Run a routine on a GPU. A round is a captured graph, and the host looks at the lanes after every ten.

A command's kernels skip the lanes that are elsewhere. A rare branch is in the graph only while a lane is in
it, so a lane that enters one, or that calls the host, waits for the host's next look.
"""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.active_set.cuda import cuda_pivot_launch
from batchnlp.kernels.cuda.device import CudaDevice
from batchnlp.kernels.cuda.executor import LoadedLaunch, load_launch, plan_stages
from batchnlp.kernels.cuda.grids import BLOCK, launch_shape, power_of_two
from batchnlp.kernels.cuda.term_kernel import Launch
from batchnlp.kernels.ir.commands import (
    DIRECT,
    LATE,
    SCRATCH,
    Batch,
    CallHost,
    Evaluate,
    Factorise,
    Pivot,
    Routine,
    Solve,
)
from batchnlp.kernels.ir.program import Body, Program, Stage, Term
from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.ldl.in_lanes import LaneFactors
from batchnlp.kernels.loops.cuda_kernels import (
    IDLE,
    NEXT,
    QUEUE_WORDS,
    SEATING_THREADS,
    TOTAL,
    UNUSED,
    Jump,
    Lanes,
    Seating,
    Transfer,
    kernel_for,
)
from batchnlp.kernels.loops.tables import ActionTables
from batchnlp.kernels.runtime.device import Strides
from batchnlp.kernels.runtime.launch import flattened

_REAL = np.dtype(np.float64)
_ROUNDS, _ROUNDS_FOR_THE_HOST = 10, 2  # between two looks; fewer if all lanes are about to call the host
_LANES_BYTES, _MOST_LANES = 4 << 30, 1 << 15
_ROWS_OF_A_THREAD = 16  # in a transfer
_COPY = Body(loads=1, data=0, literals=(), instructions=(), results=((0, None),))

Work = Callable[[], None]  # queues launches on the current stream


class _Arithmetic(NamedTuple):
    launches: list[tuple[Launch, LoadedLaunch]]
    scratch_rows: int


class DeviceLoop:
    """Safe to call from several threads at once."""

    def __init__(self, routine: Routine, device: CudaDevice) -> None:
        self.routine, self.device, self.tables = routine, device, ActionTables(routine, device)
        self._parts: dict[Evaluate, _Arithmetic] = {}
        runs = itertools.groupby(
            range(len(routine.commands)), lambda number: routine.commands[number].is_rare
        )
        self.rare_branches = [frozenset(numbers) for is_rare, numbers in runs if is_rare]

    def run(self, batch: Batch) -> int:
        lane_bytes = self.routine.lane_bytes() + 8 * self.routine.rows  # with scratch as large as the state
        pivots = (c.action.tables for c in self.routine.commands if isinstance(c.action, Pivot))
        lane_bytes += sum(8 * sum(tables.scratch_sizes) for tables in pivots)
        count = batch.lanes or max(1, min(_LANES_BYTES // lane_bytes, _MOST_LANES))
        return _Call(self, batch, min(count, batch.count)).run() if time.monotonic() < batch.deadline else 0

    def arithmetic(self, actions: list[Evaluate]) -> dict[Evaluate, _Arithmetic]:
        """That of each action. They are taken together, for their kernels to compile side by side."""
        programs = {action: _program(action) for action in actions if action not in self._parts}
        planned = {
            action: [launch for stage in plan_stages(program, is_guarded=True) for launch in stage]
            for action, program in programs.items()
        }
        self.device.load(launch.kernel(_REAL) for launches in planned.values() for launch in launches)
        for action, launches in planned.items():
            loaded = [(launch, load_launch(self.device, launch, _REAL)) for launch in launches]
            self._parts.setdefault(action, _Arithmetic(loaded, programs[action].scratch_rows))
        return {action: self._parts[action] for action in actions}


def _program(action: Evaluate) -> Program:
    """With a last stage for the stores that had to wait."""
    program, _, deferred, _ = action.compile(False)
    if not deferred:
        return program
    sources, targets, counts = np.array(deferred).T
    index = np.array([ranges(sources, counts), ranges(targets, counts)], np.int32)
    copy = Term(_COPY, (SCRATCH, DIRECT), index, np.zeros((0, index.shape[1])), None)
    return dataclasses.replace(program, stages=[*program.stages, Stage([copy], [])])


class _Call:
    def __init__(self, loop: DeviceLoop, batch: Batch, count: int) -> None:
        self._loop, self._batch, self._device, self._routine = loop, batch, loop.device, loop.routine
        xp, blocks = loop.device.xp, [LaneFactors.block_for(ldl, count) for ldl in loop.routine.factors]
        self._width = width = count + -count % max(blocks, default=1)
        self._state, self._instances = xp.zeros((loop.routine.rows, width)), xp.zeros(width, np.int64)
        for rows, values in loop.routine.constants:
            self._state[rows.start : rows.stop] = xp.asarray(np.ascontiguousarray(values))[:, None]
        self._factors = [
            LaneFactors(ldl, self._state, block)
            for ldl, block in zip(loop.routine.factors, blocks, strict=True)
        ]
        commands = np.full(width + QUEUE_WORDS, UNUSED)
        commands[:count], commands[width + NEXT], commands[width + TOTAL] = IDLE, 0, batch.count
        self._commands = xp.asarray(commands)
        address = loop.device.address
        self._lanes = Lanes(address(self._commands), address(self._instances), address(self._state), width)
        self._graphs: dict[frozenset[int], tuple[Work, Any]] = {}

    def run(self) -> int:
        batch, commands, reported = self._batch, self._routine.commands, 0
        for work in self._turnover():
            work()
        places = np.zeros(1, int)
        while len(places):
            branches = [branch for branch in self._loop.rare_branches if branch.intersection(places.tolist())]
            calling = [
                n
                for branch in branches
                if any(isinstance(commands[n].action, CallHost) for n in branch)
                for n in branch
            ]
            one_round = self._round(frozenset().union(*branches))
            for _ in range(_ROUNDS_FOR_THE_HOST if np.isin(places, calling).all() else _ROUNDS):
                one_round()
            found = self._device.to_host(self._commands)
            lanes, started = found[: self._width], int(found[self._width + NEXT])
            places = np.unique([self._serve(int(place), lanes) for place in np.unique(lanes[lanes >= 0])])
            if batch.advance:
                batch.advance((finished := started - int((lanes >= 0).sum())) - reported)
                reported = finished
            if time.monotonic() >= batch.deadline:
                self._state[LATE].fill(1)
                self._commands[self._width + TOTAL :].fill(0)
        return started

    def _serve(self, number: int, lanes: np.ndarray) -> int:
        """Call the host for the lanes at this command, if it does that. Returns where they are then."""
        command = self._routine.commands[number] if number < len(self._routine.commands) else None
        if not (command and isinstance(command.action, CallHost)):
            return number
        for lane in np.flatnonzero(lanes == number).tolist():
            command.action.serve(column := self._device.to_host(self._state[:, lane].copy()))
            self._state[:, lane] = self._device.xp.asarray(column)
            self._commands[lane : lane + 1].fill(command.then)
        return command.then

    def _round(self, rare: frozenset[int]) -> Work:
        """With these of the rare commands."""
        if rare not in self._graphs:
            chosen = [
                (number, command)
                for number, command in enumerate(self._routine.commands)
                if (number in rare or not command.is_rare) and not isinstance(command.action, CallHost)
            ]
            parts = self._loop.arithmetic([c.action for _, c in chosen if isinstance(c.action, Evaluate)])
            rows = max((part.scratch_rows for part in parts.values()), default=0)
            scratch = self._device.empty((rows + 1, self._width), _REAL)
            works = [self._across_lanes(Jump(self._lanes, UNUSED - 1, 0, 0, 0, following=0))]
            for (number, command), following in zip(
                chosen, [*(n for n, _ in chosen[1:]), UNUSED - 1], strict=True
            ):
                works += self._action(command.action, parts, scratch)
                jump = Jump(
                    self._lanes, number, command.condition, command.then, command.otherwise, following
                )
                works.append(self._across_lanes(jump))
            works += self._turnover()
            self._graphs[rare] = self._device.captured(lambda: [work() for work in works]), (scratch, works)
        return self._graphs[rare][0]

    def _action(self, action: Any, parts: dict[Evaluate, _Arithmetic], scratch: Any) -> list[Work]:
        if isinstance(action, Factorise | Solve):
            return [self._factors[action.factor].cuda_launch(action, self._loop.tables[action])]
        if isinstance(action, Pivot):
            return [cuda_pivot_launch(action, self._device, self._loop.tables[action], self._state)]
        works: list[Work] = []
        address, width = self._device.address, self._width
        across = min(BLOCK, power_of_two(width))
        buffers = [address(self._state), address(self._state), address(scratch)]
        for launch, loaded in parts[action].launches if action else ():
            arguments = [buffers[buffer] for buffer in launch.buffers] + [width, 1] * len(launch.buffers)
            shape = launch_shape(launch.chunks, across, -(-width // across))
            works.append(
                functools.partial(loaded.launch, *shape, [*arguments, *map(address, loaded.tables), width])
            )
        return works

    def _turnover(self) -> list[Work]:
        routine, batch, finished = self._routine, self._batch, len(self._routine.commands)
        seating = functools.partial(
            self._device.kernel(kernel_for(Seating)),
            (1,),
            (SEATING_THREADS,),
            flattened(Seating(self._lanes, finished)),
        )
        arrays, inputs = list(zip(batch.addresses, batch.strides, strict=True)), len(routine.inputs)
        return [
            *self._transfers(arrays[inputs:], routine.results, finished),
            seating,
            *self._transfers(arrays[:inputs], routine.inputs, 0),
        ]

    def _transfers(self, arrays: list[tuple[int, Strides]], spans: list[range], command: int) -> list[Work]:
        works = []
        for (address, (row_stride, column_stride)), rows in zip(arrays, spans, strict=True):
            if rows:
                job = Transfer(
                    self._lanes,
                    command,
                    command > 0,
                    rows.start,
                    len(rows),
                    address,
                    row_stride // 8,
                    column_stride // 8,
                )
                works.append(self._across_lanes(job, min(-(-len(rows) // _ROWS_OF_A_THREAD), 1024)))
        return works

    def _across_lanes(self, job: Jump | Transfer, blocks_down: int = 1) -> Work:
        across = min(BLOCK, self._width)
        grid = -(-self._width // across), blocks_down
        return functools.partial(self._device.kernel(kernel_for(type(job))), grid, (across,), flattened(job))
