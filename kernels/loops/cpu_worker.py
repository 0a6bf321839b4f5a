"""One thread's lanes: their memory, its native loop's records, and what Python does when that returns."""

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.active_set.cpu import cpu_pivot_task, pivot_cost
from batchnlp.kernels.active_set.in_lanes import pivot_job
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.records import TILE, VIEW
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.ir.commands import (
    ALWAYS,
    LATE,
    Batch,
    CallHost,
    Copy,
    Evaluate,
    Evaluation,
    Pivot,
    Routine,
)
from batchnlp.kernels.ldl.in_lanes import LaneFactors, command_cost
from batchnlp.kernels.ldl.teams import cpu_task
from batchnlp.kernels.loops.cpu_records import CALL_FIELDS, COMMAND, EVALUATE, TASK, TRANSFER, WORKER
from batchnlp.kernels.loops.cpu_rounds import make_rounds
from batchnlp.kernels.loops.tables import ActionTables
from batchnlp.kernels.runtime.device import aligned_zeros
from batchnlp.kernels.runtime.host_arrays import address_of, aligned_empty
from batchnlp.kernels.runtime.launch import packed_job

_REAL = np.dtype(np.float64)
_ENDLESS = 1 << 62
# A method has many programs, and its first result should not wait for all of them to be compiled. So each is
# interpreted this many times as long as a model's own would be.
_PATIENCE = 16
_TILE = np.dtype([*TILE.descr, ("views", VIEW, (3,))])
_CALL = struct.Struct(f"{CALL_FIELDS}q")


class _Arithmetic(NamedTuple):
    evaluation: Evaluation
    steps: Steps


class Compiled:
    """What the workers of a routine share, each part made when the first of them needs it."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self.tables = routine, ActionTables(routine, open_device("cpu"))
        self.rounds = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(native(make_rounds))
        self._parts: dict[Any, Any] = {}

    def arithmetic(self, action: Evaluate, is_single: bool) -> _Arithmetic:
        """For one lane, a vector holds adjacent rows."""
        if (action, is_single) not in self._parts:
            evaluation = self._parts.get(action) or self._parts.setdefault(action, action.compile(True))
            steps = Steps(evaluation.program, _REAL, (Access.COUNTING if is_single else Access.PLAIN,) * 3)
            self._parts.setdefault((action, is_single), _Arithmetic(evaluation, steps))
        return self._parts[action, is_single]


class Worker:
    """`width` lanes in groups of `group`. Memory that only rare branches use is untouched until they run."""

    def __init__(self, compiled: Compiled, width: int, group: int) -> None:
        self._compiled, self._routine, self.width, self.group = compiled, compiled.routine, width, group
        routine, commands = self._routine, self._routine.commands
        self.state, shadow = _zeros(routine.rows, width), _zeros(routine.rows, width)
        for rows, values in routine.constants:
            self.state[rows.start : rows.stop] = values[:, None]
        self._factors = [LaneFactors(ldl, self.state, group) for ldl in routine.factors]
        self._commands, self._record = np.zeros(len(commands) + 1, COMMAND), np.zeros(1, WORKER)
        self.fields, self.address = self._record[0], address_of(self._record)
        self._kept: dict[Any, np.ndarray] = {}
        self._granted = [0] * len(commands)
        for number, (command, record) in enumerate(zip(commands, self._commands, strict=False)):
            for name in ("condition", "then", "otherwise", "is_rare", "holds_factor"):
                record[name] = getattr(command, name)
            record["is_inner"], record["credit"] = command.depth > 1, 0 if command.action else _ENDLESS
            self._list(number, "live", _in_place(command.live))
            self._list(number, "disturbs", command.disturbs)
        self._first_loop = next((n for n, command in enumerate(commands) if command.depth), len(commands))
        self._tile = np.zeros(1, _TILE)
        self._tile["ahead"], self._tile["views"] = 1, (0, 8 * width, 8)
        spans = routine.inputs + routine.results
        self._transfers = np.array([(0, 0, rows.start, len(rows)) for rows in spans], TRANSFER)
        self._addresses, self._arrays = struct.Struct(f"{len(spans)}q"), np.zeros(len(spans), np.int64)
        self._strides: tuple[tuple[int, int], ...] = ()
        for name, array in {
            "commands": self._commands,
            "state": self.state,
            "shadow": shadow,
            "spare": np.empty(routine.rows),
            "tile": self._tile,
            "instances": np.zeros(width, np.int64),
            "arrays": self._arrays,
            "transfers": self._transfers,
        }.items():
            self._kept[name], self.fields[name] = array, address_of(array)
        self.fields["count"], self.fields["width"], self.fields["group"] = len(commands), width, group
        self.fields["inputs"], self.fields["transfer_count"] = len(routine.inputs), len(spans)
        # NumPy would describe an array's type anew for each `pack_into`.
        self._call_bytes, self._address_bytes = self._record.view(np.int64).data, self._arrays.data
        self._is_late = False

    def begin(self, batch: Batch, queue: int, lanes: int, budget: int) -> None:
        """Get ready to take instances into so many lanes. `queue` is the address of the next one's number."""
        end = len(self._granted)
        _CALL.pack_into(self._call_bytes, 0, queue, batch.count, (1 << lanes) - 1, end, budget, 0, 0)
        self._addresses.pack_into(self._address_bytes, 0, *batch.addresses)
        if batch.strides != self._strides:
            self._transfers[["row_stride", "column_stride"]] = list(batch.strides)
            self._strides = batch.strides
        if self._is_late:
            self.state[LATE], self._is_late = 0, False

    def run_out_of_time(self) -> None:
        """Let the loops end, and take no further instance."""
        self._is_late, self.fields["total"], self.state[LATE] = True, 0, 1

    def serve(self, number: int) -> None:
        """Do what the native loop cannot for the command that it stopped at."""
        action = self._routine.commands[number].action
        if isinstance(action, CallHost):
            self._call_host(action, number)
        elif isinstance(action, Evaluate):
            self._choose_kernels(action, number)
        elif isinstance(action, Pivot):
            tables = self._compiled.tables[action]
            pivots, self._kept[number, "room"] = pivot_job(action, open_device("cpu"), tables, self.state, 1)
            self._set_task(number, cpu_pivot_task(self.group), pivots, pivot_cost(action))
        elif action is not None:
            job = self._factors[action.factor].job(action, self._compiled.tables[action])
            room = job.blocks.room + 1
            self._kept[number, "room"] = space = aligned_empty((room, self.group), _REAL)
            job = job._replace(blocks=job.blocks._replace(scratch=address_of(space), room=room))
            cost = command_cost(self._routine.factors[action.factor], action)
            self._set_task(number, cpu_task(type(job), self.group), job, cost)
        self.fields["entry_cost"] = self._commands["cost"][: self._first_loop].sum()

    def _set_task(self, number: int, task: int, job: tuple[Any, ...], cost: int) -> None:
        record = self._commands[number]
        self._kept[number, "job"] = words = np.frombuffer(packed_job(job), np.uint8)
        record["task"], record["job"], record["cost"] = task, address_of(words), cost
        record["kind"], record["credit"] = TASK, _ENDLESS

    def _choose_kernels(self, action: Evaluate, number: int) -> None:
        (evaluation, steps), record = (
            self._compiled.arithmetic(action, self.group == 1),
            self._commands[number],
        )
        vectors_in_a_group = max(1, self.group // lane_count(_REAL))
        steps.count((self._granted[number] - int(record["credit"])) * vectors_in_a_group / _PATIENCE)
        if record["kind"] != EVALUATE:
            self._list(number, "steps", [step.ctypes.data for stage in steps.stages for step in stage])
            self._list(number, "direct", _in_place(evaluation.direct))
            self._list(number, "deferred", evaluation.deferred)
            self._list(number, "moved", evaluation.moved)
            record["kind"], record["cost"] = EVALUATE, evaluation.program.cost
            self.fields["scratch"] = self._grown("scratch", evaluation.program.scratch_rows * self.width)
            self._tile["registers"] = self._grown("registers", -(-steps.register_bytes // 8))
        credit = min(_ENDLESS, steps.vectors_to_next_choice * _PATIENCE / vectors_in_a_group)
        record["credit"] = self._granted[number] = max(1, math.ceil(credit))

    def _call_host(self, action: CallHost, number: int) -> None:
        command, lanes = self._routine.commands[number], int(self._commands[number]["lanes"])
        assert command.condition == ALWAYS
        for lane in range(self.width):
            if lanes >> lane & 1:
                action.serve(self.state[:, lane])
        self._commands[number]["lanes"] = 0
        self._commands[command.then]["lanes"] |= lanes

    def _list(self, number: int, name: str, items: Sequence[Any]) -> None:
        self._kept[number, name] = words = np.append(len(items), np.array(items, np.int64))
        self._commands[number][name] = address_of(words)

    def _grown(self, name: str, size: int) -> int:
        """The address of at least so many numbers."""
        if name not in self._kept or self._kept[name].size < size:
            self._kept[name] = _zeros(size, 1)
        return address_of(self._kept[name])


def _zeros(rows: int, width: int) -> np.ndarray:
    return aligned_zeros(open_device("cpu"), rows * width).reshape(rows, width)


def _in_place(spans: list[range]) -> list[Copy]:
    return [Copy(rows.start, rows.start, len(rows)) for rows in spans]
