"""The CUDA wrapper of bodies: one kernel for several terms, one thread for a column of a few rows."""

import textwrap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cuda.adapter import Kernel, from_source
from batchnlp.kernels.operators import OPERATORS
from batchnlp.kernels.program import CARRY, FOLD_START, Term

# A kernel's terms share a launch, but also its register count and its compile time.
_MOST_TERMS, _MOST_COST = 16, 4000
_LAYOUT_WORDS = 6


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel with its tables. The grid covers `chunks` by the columns.

    The kernel takes a pointer for each of `buffers`; each one's row and column strides in elements; the
    three tables; and the number of columns. Its source depends on the terms' bodies, never on sizes.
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
        return Kernel(from_source, dtype, signature, (self.source,))


def plan_launches(terms: list[Term]) -> list[Launch]:
    """Launches for the terms of one stage."""
    groups: list[list[Term]] = []
    for term in terms:
        last = groups[-1] if groups else []
        if 0 < len(last) < _MOST_TERMS and sum(t.body.cost for t in last) + term.body.cost <= _MOST_COST:
            last.append(term)
        else:
            groups.append([term])
    return [_launch(group) for group in groups]


def chunk_count(term: Term) -> int:
    if term.starts is not None:
        return len(term.starts) - 1
    return -(-term.rows // (4 if term.body.cost < 24 else 1))  # light rows alone would not hide latency


def _launch(terms: list[Term]) -> Launch:
    buffers = list(dict.fromkeys(buffer for term in terms for buffer in term.buffers))
    layout, indices = [], []
    first_chunk = index_size = data_size = 0
    for term in terms:
        chunks = chunk_count(term)
        starts = index_size + term.index.size
        layout.append([first_chunk + chunks, chunks, term.rows, index_size, data_size, starts])
        indices += [term.index.ravel(), np.zeros(0, np.int32) if term.starts is None else term.starts]
        first_chunk, data_size = first_chunk + chunks, data_size + term.data.size
        index_size = starts + len(indices[-1])

    lines = []
    for number, term in enumerate(terms):
        code = _term_lines(term, number * _LAYOUT_WORDS, [buffers.index(buffer) for buffer in term.buffers])
        lines += [f"if chunk < layout[{number * _LAYOUT_WORDS}]:", *indented([*code, "return"])]
    data = np.concatenate([*(term.data.ravel() for term in terms), [0.0]])  # never empty
    source = kernel_source(len(buffers), lines)
    return Launch(source, buffers, first_chunk, np.array(layout, np.int64), np.concatenate(indices), data)


def kernel_source(buffers: int, lines: list[str]) -> str:
    """A kernel that finds its thread's `column` and `chunk`, and then runs `lines`."""
    parameters = [f"buffer{i}" for i in range(buffers)] + [f"pitch{i}, step{i}" for i in range(buffers)]
    header = f"def kernel({', '.join(parameters)}, layout, index, data, columns):"
    opening = [
        "restrict()",  # no output of a call overlaps another of its buffers
        "column = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x",
        "chunk = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y",
        "if column >= columns:",
        "    return",
        *(f"at{i} = column * step{i}" for i in range(buffers)),
    ]
    return "\n".join([header, *indented(opening + lines), ""])


def indented(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _term_lines(term: Term, word: int, buffers: list[int]) -> list[str]:
    body = term.body

    def place(slot: int) -> str:
        return f"buffer{buffers[slot]}[at{buffers[slot]} + i{slot} * pitch{buffers[slot]}]"

    def indices(slots: range) -> list[str]:
        return [f"i{slot} = index[index_start + {slot} * rows + row]" for slot in slots]

    loop = indices(range(body.loads))
    loop += [f"a{slot} = {place(slot)}" for slot in range(body.loads)]
    loop += [f"d{slot} = data[data_start + {slot} * rows + row]" for slot in range(body.data)]
    # All indices come before the first branch, so that they are fetched together.
    loop += body.lines() + indices(range(body.loads, len(buffers)))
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
    lines = [f"{name} = layout[{word + i}]" for i, name in enumerate(fields, 1)]
    lines.append(f"own = chunk - layout[{word}] + chunks")
    # A `while` spares the 64-bit division that Numba's `range` makes for its length.
    if term.starts is None:
        lines += ["row = own", "end = rows", "stride = chunks"]
    else:
        lines += ["row = index[starts + own] + 0", "end = index[starts + own + 1] + 0", "stride = 1"]
    return [*lines, *restarts, "while row < end:", *indented([*loop, "row += stride"])]
