"""What a thread's native loop knows. A set of lanes is a word with a bit for each."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from batchnlp.kernels.cpu.words import record_reader

MOST_LANES = 56  # whole vectors, short of the sign bit

# What a command does. The loop returns to Python for one without `credit`, as a host call always is.
JUMP, EVALUATE, FACTOR_TASK = range(3)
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
    "task",  # of LDLᵀ, with its job
    "job",
)

WORKER = _record(
    "commands",  # with one more at the end, where finished lanes wait
    "count",
    "cursor",  # the command that is next in this round
    "state",  # (rows, width)
    "shadow",  # the same, for direct results that only some lanes of a vector take
    "spare",  # one column, through which two lanes change places
    "scratch",
    "registers",  # of the interpreter
    "width",
    "group",  # the adjacent lanes that run or rest together
    "usable",  # a set of lanes
    "instances",  # the address of each lane's
    "budget",  # cycles until the next pause
    "clock",  # the cost of the commands so far, each counted for one vector
    "round_began",
    "round_cost",  # of the round before
    "entry_cost",  # of the commands before the first loop
    "waste",  # what idle lanes have cost since they were last offered an instance
    "finished",  # instances
    "queue",  # the address of the next instance's number, which all threads share
    "total",
    "inputs",  # lists of a `Columns`, and the first row and the rows of the state
    "results",
)

command_at, worker_at = record_reader(COMMAND), record_reader(WORKER)


@intrinsic
def population(_: Any, lanes: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), emit
