"""What a thread's native loop knows. A set of lanes is a word with a bit for each."""

from typing import Any

import numpy as np

from batchnlp.kernels.tracing.scalars import Record

MOST_LANES = 56  # whole vectors, short of the sign bit

# What a command does. The loop returns to Python at a command that has no `credit`, and a host call has none.
JUMP, EVALUATE, TASK = range(3)
# Why else it returns.
PAUSED, DONE = -1, -2


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names], align=True)


# Lists are the address of 64-bit integers: their count, and then each item's fields.
COMMAND = _record(
    "kind",
    "lanes",  # those that wait here
    "condition",
    "then",
    "otherwise",
    "is_rare",
    "is_inner",  # whether it is in a loop within a loop
    "holds_factor",
    "live",  # a list of `Copy`, with the source as its target
    "disturbs",  # a list of commands
    "cost",  # rough cycles for a vector of lanes
    "credit",  # the vectors that it may run before Python chooses its kernels again
    "entered",  # the clock when it last began
    "steps",  # a list of the addresses of steps
    "direct",  # lists of `Copy`
    "deferred",
    "moved",
    "task",  # the native function of LDLᵀ or of the active-set method, with its job
    "job",
)

WORKER = _record(
    # Each call sets these first ones.
    "queue",  # the address of the next instance's number, which all threads share
    "total",
    "usable",  # a set of lanes
    "cursor",  # the command that is next in this round
    "budget",  # cycles until the next pause
    "finished",  # instances
    "seated",  # the lanes that hold the inputs which all instances share
    "commands",  # with one more at the end, where finished lanes wait
    "count",
    "state",  # (rows, width)
    "shadow",  # the same, for direct results that only some lanes of a vector take
    "spare",  # one column, through which two lanes change places
    "scratch",
    "tile",  # what the steps are told, with a view of each of the three buffers
    "width",
    "group",  # the adjacent lanes that run or rest together
    "instances",  # the address of each lane's
    "clock",  # the cost of the commands so far, each counted for one vector
    "round_began",
    "round_cost",  # of the round before
    "entry_cost",  # of the commands before the first loop
    "waste",  # what idle lanes have cost since they were last offered an instance
    "arrays",  # the address of those of the inputs, and then of the results
    "transfers",  # the address of a `TRANSFER` for each
    "inputs",  # how many of them are inputs
    "transfer_count",
)
CALL_FIELDS = 7

# An argument's or a result's strides in bytes, and its rows of the state.
TRANSFER = _record("row_stride", "column_stride", "first_row", "rows")


def command_of(worker: Any, number: Any) -> Any:
    return Record(COMMAND, worker.commands, number)
