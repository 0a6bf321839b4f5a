"""A method as commands: what one instance does from its inputs to its results, branches and loops included.

All that an instance knows lies in its column of one array, the *state*. A back end keeps many instances in
flight, each in a *lane* and at a command of its own. In one *round* it goes through the commands in order,
and runs each on the lanes that are there. A lane that jumps back may wait for the next round, in which others
join it. Between rounds, finished lanes take the next instances.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.ir.program import Program

# Rows of every state: whether the lane takes part in the running command, and whether time is up.
ACTIVE, LATE, RESERVED_ROWS = range(3)
# The buffers of an `Evaluate`'s program.
STATE, DIRECT, SCRATCH = range(3)
ALWAYS = -1  # in place of the row of a condition


class Copy(NamedTuple):
    """So many `rows`, from the row `source` on to the row `target` on."""

    source: int
    target: int
    rows: int


class Evaluation(NamedTuple):
    """A program that reads the state, and gives new values to some of its rows.

    Attributes:
        direct: The rows that it writes to `DIRECT`, which may be the state itself.
        deferred: The rows that it also reads. It writes them to the scratch, to be copied afterwards.
        moved: Rows that just take the values of others, after the program and before the `deferred` ones.
    """

    program: Program
    direct: list[range]
    deferred: list[Copy]
    moved: list[Copy]


@dataclass(frozen=True, eq=False)
class Evaluate:
    """Arithmetic. It is compiled when the first lane arrives, as a program that may be ordered or not.

    Only one that may be ordered has `moved` rows.
    """

    compile: Callable[[bool], Evaluation]


@dataclass(frozen=True, eq=False)
class Factorise:
    """The LDLᵀ of the matrix in the rows `values`, plus a shift. `signs` counts its + and − pivots."""

    factor: int
    values: np.ndarray
    shift: range
    signs: range


@dataclass(frozen=True, eq=False)
class Solve:
    """Solve with a factor as `Factor.solve` does. Without rows for the `error`, no residual is computed."""

    factor: int
    rhs: range
    solution: range
    error: range
    refine: int
    tol: float


@dataclass(frozen=True, eq=False)
class Pivot:
    """The dual active-set method on `active_set.tables.Tables`. `spans` are in the order of its `Rows`."""

    tables: Any
    spans: tuple[range, ...]


@dataclass(frozen=True, eq=False)
class CallHost:
    """Python's `function` takes and gives a flat array for each of the ranges, for one lane at a time."""

    function: Callable[..., Any]
    arguments: list[range]
    results: list[range]

    def serve(self, column: np.ndarray) -> None:
        """Call it on one lane's state."""
        values = self.function(*(column[rows.start : rows.stop].copy() for rows in self.arguments))
        for rows, value in zip(self.results, values, strict=True):
            column[rows.start : rows.stop] = value


@dataclass(frozen=True, eq=False)
class Command:
    """An action, after which a lane goes to `then` if its `condition` row is not 0, and else to `otherwise`.

    Attributes:
        live: The rows that a lane which waits here will still read.
        holds_factor: Whether it will also solve with a factor that it has now, and so cannot change lanes.
        disturbs: The commands at which a waiting lane still needs rows that this one writes directly.
        depth: The loops around it.
        is_rare: Whether few instances come here.
    """

    action: Evaluate | Factorise | Solve | Pivot | CallHost | None
    condition: int
    then: int
    otherwise: int
    live: list[range]
    holds_factor: bool
    disturbs: list[int]
    depth: int
    is_rare: bool


@dataclass(frozen=True, eq=False)
class Routine:
    """A lane starts at command 0, and is finished when it jumps to the one past the last.

    Attributes:
        rows: Those of the state.
        constants: Rows that every lane holds from the start, with their values.
        factors: A `SparseLDL` for each factor that a lane keeps.
    """

    commands: list[Command]
    rows: int
    inputs: list[range]
    results: list[range]
    constants: list[tuple[range, np.ndarray]]
    factors: list[Any]

    def lane_bytes(self) -> int:
        """About the memory that a lane works on while it takes no rare branch."""
        is_used = np.zeros(self.rows, bool)
        for rows in (rows for command in self.commands if not command.is_rare for rows in command.live):
            is_used[rows.start : rows.stop] = True
        return 8 * (RESERVED_ROWS + int(is_used.sum())) + sum(ldl.bytes_per_instance for ldl in self.factors)


@dataclass(slots=True)
class Batch:
    """The instances of one call.

    Attributes:
        addresses: Of the inputs and then the results: arrays with an instance in each column.
        strides: The bytes between the rows and between the columns of each.
        deadline: By `time.monotonic`. From then on `LATE` is set, and no further instance starts.
        lanes: The most instances in flight, or None for what suits the device.
        advance: Is told how many more instances have finished.
    """

    count: int
    addresses: Sequence[int]
    strides: tuple[tuple[int, int], ...]
    deadline: float
    lanes: int | None
    advance: Callable[[int], None] | None
