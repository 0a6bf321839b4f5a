"""The CUDA wrapper of bodies: one kernel for several terms, one thread for a column of a few rows."""

import textwrap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cuda.adapter import Kernel, from_source
from batchnlp.kernels.cuda.grids import power_of_two
from batchnlp.kernels.ir.operators import OPERATORS
from batchnlp.kernels.ir.program import CARRY, FOLD_START, Term

# A kernel's terms share a launch, but also its register count and its compile time.
_MOST_TERMS, _MOST_COST = 16, 4000
LAYOUT_WORDS = 6
_GROUP = 4  # the most indices or data in one load


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel with its tables. The grid covers `chunks` by the columns.

    The kernel takes a pointer for each of `buffers`; each one's row and column strides in elements; the
    three tables; and the number of columns. Its source depends on the terms' bodies, not on their rows.
    """

    source: str
    buffers: list[int]
    chunks: int
    layout: NDArray[np.int64]
    index: NDArray[np.int32]
    data: NDArray[np.float64]

    def kernel(self, dtype: np.dtype) -> Kernel:
        count = len(self.buffers)
        buffers: list[np.dtype | type] = [*[dtype] * count, *[int] * (2 * count)]
        signature = (*buffers, self.layout.dtype, self.index.dtype, dtype, int)
        return Kernel(from_source, dtype, signature, (self.source,), is_traced=True)


def plan_launches(terms: list[Term], is_guarded: bool) -> list[Launch]:
    """Launches for the terms of one stage."""
    groups: list[list[Term]] = []
    for term in terms:
        if groups and fit_one_kernel([*groups[-1], term]):
            groups[-1].append(term)
        else:
            groups.append([term])
    return [_launch(group, is_guarded) for group in groups]


def fit_one_kernel(terms: list[Term]) -> bool:
    return len(terms) <= _MOST_TERMS and sum(term.body.cost for term in terms) <= _MOST_COST


def chunk_count(term: Term) -> int:
    if term.starts is not None:
        return len(term.starts) - 1
    return -(-term.rows // (4 if term.body.cost < 24 else 1))  # light rows alone would not hide latency


class Table:
    """A flat array that grows by parts, each aligned for the widest load."""

    def __init__(self, dtype: type) -> None:
        self._parts: list[np.ndarray] = [np.zeros(_GROUP, dtype)]  # never empty
        self._size = _GROUP

    def add(self, values: np.ndarray) -> int:
        """Returns where they start."""
        start, padding = self._size, np.zeros(-values.size % _GROUP, self._parts[0].dtype)
        self._parts += [values.ravel().astype(padding.dtype, copy=False), padding]
        self._size += values.size + padding.size
        return start

    def add_columns(self, values: np.ndarray) -> int:
        """Add a term's (slots, rows), so that a group of slots is one load, next to that of the next row."""
        slots, rows = values.shape
        group = _group(slots)
        padded = np.concatenate([values, np.zeros((-slots % group, rows), values.dtype)])
        return self.add(padded.reshape(len(padded) // group, group, rows).transpose(0, 2, 1))

    def array(self) -> np.ndarray:
        return np.concatenate(self._parts)


def _group(slots: int) -> int:
    return min(_GROUP, power_of_two(max(1, slots)))


def constant_tables(terms: list[Term]) -> list[bytes]:
    return list(dict.fromkeys(table for term in terms for table in term.body.tables.values()))


class Tables:
    """The `layout`, `index` and `data` of a launch.

    Attributes:
        constants: Where in `data` each constant table of `terms` starts. They come before any term's data.
    """

    def __init__(self, terms: list[Term]) -> None:
        self.layout: list[int] = []
        self.index, self.data = Table(np.int32), Table(np.float64)
        self.constants = {table: self.data.add(np.frombuffer(table)) for table in constant_tables(terms)}

    def add_terms(self, terms: list[Term]) -> int:
        """Add `LAYOUT_WORDS` for each of the terms of one stage, and return the number of their chunks."""
        end = 0
        for term in terms:
            end += (chunks := chunk_count(term))
            self.layout += [end, chunks, term.rows, self.index.add_columns(term.index)]
            self.layout += [
                self.data.add_columns(term.data),
                0 if term.starts is None else self.index.add(term.starts),
            ]
        return end

    def arrays(self) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float64]]:
        return np.array(self.layout, np.int64), self.index.array(), self.data.array()


def _launch(terms: list[Term], is_guarded: bool) -> Launch:
    used = [0] * is_guarded + [buffer for term in terms for buffer in term.buffers]
    buffers, tables = list(dict.fromkeys(used)), Tables(terms)
    chunks, lines = tables.add_terms(terms), []
    for number, term in enumerate(terms):
        places = [global_place(buffers.index(buffer)) for buffer in term.buffers]
        lines += term_lines(term, f"{number * LAYOUT_WORDS}", places, "return", tables.constants)
    return Launch(kernel_source(len(buffers), lines, is_guarded), buffers, chunks, *tables.arrays())


def global_place(buffer: int) -> str:
    """How the source spells a row `{}` of the thread's column."""
    return f"row_at(buffer{buffer}, at{buffer}, {{}}, pitch{buffer})[0]"


def kernel_opening(buffers: int) -> list[str]:
    parameters = [f"buffer{i}" for i in range(buffers)] + [f"pitch{i}, step{i}" for i in range(buffers)]
    body = [
        "restrict()",  # no output of a call overlaps another of its buffers
        "column = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x",
        *(f"at{i} = column * step{i}" for i in range(buffers)),
    ]
    return [f"def kernel({', '.join(parameters)}, layout, index, data, columns):", *indented(body)]


def kernel_source(buffers: int, lines: list[str], is_guarded: bool) -> str:
    """A kernel that finds its thread's `column` and `chunk`, and then runs `lines`."""
    chunk = [
        "chunk = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y",
        "if column >= columns: return",
        *[f"if {global_place(0).format(0)} == 0: return"] * is_guarded,
    ]
    return "\n".join([*kernel_opening(buffers), *indented(chunk + lines), ""])


def indented(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def term_lines(
    term: Term, word: str, places: list[str], leave: str, constants: dict[bytes, int]
) -> list[str]:
    """If the thread's `chunk` is of the term whose layout is at `word`, run it and then `leave`."""
    body = term.body

    def place(slot: int) -> str:
        return places[slot].format(f"i{slot}")

    def take(table: int, position: str) -> str:
        if table in body.tables:
            return f"data[{constants[body.tables[table]]} + uint32({position})]"
        return places[table].format(f"i{table} + uint32({position})")

    def fetched(table: str, letter: str, slots: int) -> list[str]:
        group = _group(slots)
        return [
            "".join(f"{letter}{slot}, " for slot in range(first, first + group))
            + f"= load_{group}({table}, {table}_start + {first} * rows + {group} * row)"
            for first in range(0, slots, group)
        ]

    # All indices come before the first branch, so that they are fetched together.
    indices, early = fetched("index", "i", len(places)), -(-body.loads // _group(len(places)))
    loop = indices[:early] + [
        f"a{slot} = {place(slot)}" for slot in range(body.loads) if slot not in dict(body.windows)
    ]
    loop += fetched("data", "d", body.data) + body.lines(take) + indices[early:]
    restarts = []
    for slot, (value, fold) in enumerate(body.results, body.loads):
        result = body.names[value]
        if fold:
            loop.append(f"sum{slot} = " + str(OPERATORS[fold].code).format(f"sum{slot}", result))
            result = f"sum{slot}"
            restarts.append(f"sum{slot} = real({FOLD_START[fold]})")
        loop += [f"if i{slot} >= 0:", f"    {place(slot)} = {result}"]
        if fold:
            loop += [f"if i{slot} != {CARRY}:", f"    {restarts[-1]}"]

    fields = ["chunks", "rows", "index_start", "data_start", "starts"]
    lines = [f"{name} = layout[{word} + {i}]" for i, name in enumerate(fields, 1)]
    lines.append(f"own = chunk - layout[{word}] + chunks")
    if term.starts is None:
        lines += ["row = own", "end = rows", "stride = chunks"]
    else:
        lines += ["row = index[starts + own]", "end = index[starts + own + 1]", "stride = 1"]
    lines += [*restarts, "while row < end:", *indented([*loop, "row += stride"]), leave]
    return [f"if chunk < layout[{word}]:", *indented(lines)]
