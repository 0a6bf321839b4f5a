"""What the compiler hands to a back end: loops over rows of index and data arrays, in stages."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.ir.operators import OPERATORS, TAKE
from batchnlp.kernels.lazy import cached_property

# Nothing is stored to a negative row. This one also carries a running sum on to the next row.
CARRY = -2

# How a result is stored, if not plainly: as a running sum along the rows, or in an *ordered* program as
# the start of a sum in memory or as an addition to one.
FOLD_START = {"add": 0.0, "maximum": -math.inf}
START, INTO = "start", "into"
_MODES = {"add": "running sum", "maximum": "running maximum", START: "start of a sum", INTO: "added"}


@dataclass(frozen=True)
class Body:
    """The arithmetic of one row for one instance. It knows nothing of sizes, indices or devices.

    Values are numbered: first the loads, then the data, the literals and the instructions.

    Attributes:
        literals: Numbers as `repr` spells them, so that 0.0 and -0.0 differ and NaN equals itself. A constant
            table is the bytes of its float64 entries.
        instructions: An operator's name and the numbers of its operands.
        results: The number of each value to store, and None, a key of `FOLD_START`, `START` or `INTO`.
        windows: The loads that stand for a table instead of a number, each with the number of its rows.
        is_recurrent: Whether a row may load what the row before it stored, and so must wait for it.
    """

    loads: int
    data: int
    literals: tuple[str | bytes, ...]
    instructions: tuple[tuple[str, tuple[int, ...]], ...]
    results: tuple[tuple[int, str | None], ...]
    windows: tuple[tuple[int, int], ...] = ()
    is_recurrent: bool = False

    @cached_property
    def tables(self) -> dict[int, bytes]:
        """The constant tables, by the numbers of their values."""
        literals = enumerate(self.literals, self.loads + self.data)
        return {value: literal for value, literal in literals if isinstance(literal, bytes)}

    @cached_property
    def names(self) -> list[str]:
        """How the generated source spells each value."""
        return [
            *(f"a{i}" for i in range(self.loads)),
            *(f"d{i}" for i in range(self.data)),
            *(
                f"table{value}" if isinstance(literal, bytes) else f"real({literal})"
                for value, literal in enumerate(self.literals, self.loads + self.data)
            ),
            *(f"t{i}" for i in range(len(self.instructions))),
        ]

    def lines(self, take: Callable[[int, str], str] | None = None) -> list[str]:
        """Python statements on the loads `a0, …` and the data `d0, …`; all back ends run these.

        `take` spells an indexed load in place of a call, from its table's number and its position's name.
        """

        def expression(op: str, args: tuple[int, ...]) -> str:
            names = [self.names[arg] for arg in args]
            return take(args[0], names[1]) if take and op == TAKE else str(OPERATORS[op].code).format(*names)

        return [f"t{i} = {expression(*instruction)}" for i, instruction in enumerate(self.instructions)]

    def source(self, name: str = "body") -> str:
        """The statements as a function."""
        results = "".join(self.names[value] + ", " for value, _ in self.results).rstrip()
        header = f"def {name}({', '.join(self.names[: self.loads + self.data])}):"
        return "\n    ".join([header, *self.lines(), f"return ({results})"]) + "\n"

    def only(self, results: list[int]) -> tuple["Body", list[int]]:
        """The body that gives just these results, and the numbers here of its loads and data."""
        literals, instructions = self.loads + self.data, self.loads + self.data + len(self.literals)
        needed = {self.results[i][0] for i in results}
        for value, (_, args) in reversed(list(enumerate(self.instructions, instructions))):
            needed.update(args if value in needed else ())
        number = {value: i for i, value in enumerate(sorted(needed))}
        operands, loads = [value for value in number if value < literals], sum(v < self.loads for v in number)
        kept = [self.instructions[value - instructions] for value in number if value >= instructions]
        return Body(
            loads,
            len(operands) - loads,
            tuple(self.literals[value - literals] for value in number if literals <= value < instructions),
            tuple((op, tuple(number[arg] for arg in args)) for op, args in kept),
            tuple((number[self.results[i][0]], self.results[i][1]) for i in results),
            tuple((number[load], length) for load, length in self.windows if load in number),
        ), operands

    @cached_property
    def cost(self) -> int:
        """Rough processor cycles for one row of one vector of instances."""
        arithmetic = sum(OPERATORS[op].cost for op, _ in self.instructions)
        return arithmetic // 2 + self.loads + 2 * len(self.results)


@dataclass(frozen=True, eq=False)
class Term:
    """A body run over rows.

    Attributes:
        buffers: For each load and then each result, the number of its buffer.
        index: (loads + results, rows): the row of that buffer, or for a result −1 or `CARRY`.
            For a window it is the first row.
        data: (data, rows).
        starts: With running sums or a recurrent body, the rows at which the loop may be cut, and last the
            number of rows.
    """

    body: Body
    buffers: tuple[int, ...]
    index: NDArray[np.int32]
    data: NDArray[np.float64]
    starts: NDArray[np.int32] | None

    @property
    def rows(self) -> int:
        return self.index.shape[1]

    @property
    def reached(self) -> list[NDArray[np.int32]]:
        """The rows of `index`, but for a window all that it may read."""
        rows = list(self.index)
        for slot, length in self.body.windows:
            rows[slot] = np.add.outer(np.unique(rows[slot]), np.arange(length, dtype=np.int32)).ravel()
        return rows

    def only(self, results: list[int]) -> "Term":
        """The term that stores just these results."""
        body, operands = self.body.only(results)
        slots = [*operands[: body.loads], *(self.body.loads + i for i in results)]
        data = self.data[[value - self.body.loads for value in operands[body.loads :]]]
        return Term(body, tuple(self.buffers[slot] for slot in slots), self.index[slots], data, self.starts)

    @cached_property
    def jumps(self) -> list[int]:
        """For each load and result, how often the next row of the term is not at the next row of its buffer.

        One that is at the same row throughout has none, and a running sum has one for each of its ends.
        """
        counts = []
        for rows in self.index:
            steps = np.diff(rows)
            is_summed = rows.min() == CARRY
            counts.append(int(np.count_nonzero(rows != CARRY if is_summed else (steps != 1) & steps.any())))
        return counts


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """An (m, k) by (k, n) product for BLAS, between ranges of scratch rows that start as given.

    With `right_input`, the vector on the right is not copied: `right` is a row of that input.
    """

    dims: tuple[int, int, int]
    left: NDArray[np.float64] | int
    right: int
    result: int
    right_input: int | None = None

    def load(self, device: Any, dtype: np.dtype) -> Any:
        """The constant `left` on `device`, or None."""
        return None if isinstance(self.left, int) else device.upload(self.left.astype(dtype, copy=False))

    def run(self, xp: Any, matmul: Any, matrix: Any, scratch: Any) -> None:
        """With a device's `xp` and `matmul`, what `load` returned, and contiguous scratch."""
        m, k, n = self.dims
        right, result = scratch[self.right : self.right + k * n], scratch[self.result : self.result + m * n]
        if isinstance(self.left, int):
            # BLAS wants each instance's matrices contiguous, so the batch moves to the front and back.
            left = xp.ascontiguousarray(scratch[self.left : self.left + m * k].T).reshape(-1, m, k)
            result[...] = (left @ xp.ascontiguousarray(right.T).reshape(-1, k, n)).reshape(-1, m * n).T
        else:
            matmul(matrix, right.reshape(k, -1), result.reshape(m, -1))


@dataclass(frozen=True, eq=False)
class Stage:
    """Work that reads only the inputs and earlier stages, so its order is free unless `is_ordered`."""

    terms: list[Term]
    products: list[MatrixProduct]


@dataclass(frozen=True, eq=False)
class Program:
    """Buffers hold one instance per column and are numbered: the inputs, the outputs, then the scratch.

    Attributes:
        shares: If not 0, the `starts` of each term cut it into so many shares, each a program of its own.
    """

    inputs: tuple[str, ...]
    output_rows: tuple[int, ...]
    scratch_rows: int
    stages: list[Stage]
    shares: int = 0

    @property
    def scratch(self) -> int:
        return len(self.inputs) + len(self.output_rows)

    @property
    def terms(self) -> list[Term]:
        return [term for stage in self.stages for term in stage.terms]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether it adds into memory, so that one thread must take a column through the terms in order."""
        return any(mode == INTO for term in self.terms for _, mode in term.body.results)

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether a term is, which rules out shares: each would have to run it from its start."""
        return any(term.body.is_recurrent for term in self.terms)

    @cached_property
    def cost(self) -> int:
        """Rough processor cycles for one vector of instances."""
        return sum(term.rows * term.body.cost for term in self.terms)

    @cached_property
    def summed_rows(self) -> int:
        """The rows of the outputs that are added into, and so should stay in cache as scratch does."""
        starts = [t for t in self.terms if t.body.results[0][1] == START and t.buffers[-1] != self.scratch]
        return sum(term.rows for term in starts)

    @cached_property
    def products(self) -> list[MatrixProduct]:
        return [product for stage in self.stages for product in stage.products]

    @cached_property
    def spans(self) -> list[range]:
        """The rows that the terms touch in each input and output."""
        low, high = [2**31] * (self.scratch + 1), [0] * (self.scratch + 1)
        for term in self.terms:
            stops = term.index.max(1) + 1
            for slot, length in term.body.windows:
                stops[slot] += length - 1
            for buffer, least, stop in zip(term.buffers, term.index.min(1), stops, strict=True):
                low[buffer], high[buffer] = min(low[buffer], max(0, least)), max(high[buffer], stop)
        return [range(int(start), int(stop)) for start, stop in zip(low[:-1], high[:-1], strict=True)]

    def source(self) -> str:
        """Each term's arithmetic as a Python function, under a comment on what it reads and writes."""
        names = [*self.inputs, *(f"output{i}" for i in range(len(self.output_rows))), "scratch"]
        blocks = []
        for number, stage in enumerate(self.stages):
            blocks += [f"# stage {number}: matrix product of sizes {p.dims}\n" for p in stage.products]
            for term in stage.terms:
                used = [names[buffer] for buffer in term.buffers]
                stores = [
                    f"{name} ({_MODES[fold]})" if fold else name
                    for name, (_, fold) in zip(used[term.body.loads :], term.body.results, strict=True)
                ]
                loads = ", ".join(used[: term.body.loads]) or "nothing"
                rows = f"{term.rows} rows{' in order' * term.body.is_recurrent}"
                heading = f"# stage {number}, {rows}: reads {loads}; writes {', '.join(stores)}\n"
                blocks.append(heading + term.body.source(f"term{len(blocks)}"))
        return "\n\n".join(blocks)
