"""How kernels reach a call's arrays: what fills a vector, what is copied first, what is streamed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu.native import lane_count, vector_bytes
from batchnlp.kernels.cpu.packing import packed
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.ir.program import Program, Term
from batchnlp.kernels.runtime.caches import CACHES, STREAMED_BYTES
from batchnlp.kernels.runtime.device import Strides
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE

_PREFETCHED_BYTES = CACHES.shared
_ALIGNED_COLUMNS = 256
_PACKED_BYTES = 2 * CACHES.private

# Rough cycles, as in `Body.cost`: to transpose a row of one vector, to call a kernel, and for one element
# that is loaded, stored or added to a running sum on its own.
_COPY, _CALL = 4, 100
_LOAD, _STORE, _FOLD = 1.5, 3, 7
_CACHED_ROWS, _UNCACHED_COPY = CACHES.private // CACHE_LINE, 16


class Layout(NamedTuple):
    """What a plan depends on. `offsets` are the arrays' addresses modulo a vector's size, if that matters."""

    columns: int
    strides: list[Strides]
    offsets: tuple[int, ...]
    threads: int


class Route(NamedTuple):
    """A vector holds `width` adjacent columns or, if that is 1, adjacent rows of one column.

    Attributes:
        cost_of: A program's rough cycles for `width` columns.
        packed: The arrays of one column that terms copy; see `packing`.
        staged: The arrays that pass through the scratch, which take `copied` rows of it.
        is_by_rows: Whether most traffic is with arrays that keep each row together.
    """

    width: int
    cost_of: Callable[[Program], float]
    packed: tuple[int, ...] = ()
    staged: tuple[int, ...] = ()
    copied: int = 0
    is_by_rows: bool = False

    def vectors(self, columns: int) -> int:
        return -(-columns // self.width)


def alignment_matters(program: Program, dtype: np.dtype, columns: int) -> bool:
    """Whether to align the vectors. That adds one to each row, which only wide or streamed rows repay."""
    return columns >= _ALIGNED_COLUMNS or is_streamed(program, dtype.itemsize, columns)


def exceeds_caches(program: Program, itemsize: int, columns: int) -> bool:
    """Whether a call's arrays together are too large for the shared cache, and so come from memory."""
    return sum(map(len, program.spans)) * columns * itemsize >= CACHES.shared


def is_streamed(program: Program, itemsize: int, columns: int) -> bool:
    return sum(program.output_rows) * columns * itemsize >= _least_streamed(program, itemsize, columns)


def _least_streamed(program: Program, itemsize: int, columns: int) -> int:
    """The bytes of results. Beside large inputs, even smaller ones would not stay in the cache."""
    return STREAMED_BYTES // 2 if exceeds_caches(program, itemsize, columns) else STREAMED_BYTES


def choose_route(program: Program, dtype: np.dtype, layout: Layout) -> Route:
    if layout.columns == 1:
        return _across_rows(program, dtype, layout)
    route = _across_columns(program, dtype, layout)
    # An array that keeps each instance together need not be transposed, if instances take turns.
    is_by_instance = all(
        len(span) <= 1 or step == 0 or abs(row) < abs(step)
        for span, (row, step) in zip(program.spans, layout.strides, strict=True)
    )
    if not is_by_instance or program.products:
        return route

    def time(way: Route) -> float:
        return way.cost_of(packed(program, way.packed)) * -(-way.vectors(layout.columns) // layout.threads)

    return min(route, _across_rows(program, dtype, layout), key=time)


def _across_columns(program: Program, dtype: np.dtype, layout: Layout) -> Route:
    size, rows = dtype.itemsize, [len(span) for span in program.spans]
    staged = tuple(i for i, (_, step) in enumerate(layout.strides) if step not in (0, size) and rows[i])
    copied = sum(rows[i] for i in staged)
    sign = [0 if step == 0 else 1 if abs(step) < abs(row) else -1 for row, step in layout.strides]
    # Each array votes with its rows: +1 if a row is contiguous, and −1 if a column is.
    votes = np.multiply(rows, sign)
    is_by_rows = votes.sum() + 8 * votes[len(program.inputs) :].clip(0).sum() > 0  # stores weigh more
    copying = copied * (_COPY if copied < _CACHED_ROWS else _UNCACHED_COPY)
    return Route(lane_count(dtype), lambda of: of.cost + copying, (), staged, copied, bool(is_by_rows))


def _across_rows(program: Program, dtype: np.dtype, layout: Layout) -> Route:
    is_dense, lanes = [row == dtype.itemsize for row, _ in layout.strides] + [True], lane_count(dtype)
    apart = tuple(
        i
        for i, (span, (row, _)) in enumerate(zip(program.spans, layout.strides, strict=True))
        if not is_dense[i] and len(span) * abs(row) > _PACKED_BYTES and 4 * _jumps(program, i) > len(span)
    )
    return Route(1, lambda of: sum(_cost_across_rows(term, is_dense, lanes) for term in of.terms), apart)


def _jumps(program: Program, buffer: int) -> int:
    return sum(
        n for term in program.terms for b, n in zip(term.buffers, term.jumps, strict=True) if b == buffer
    )


def _cost_across_rows(term: Term, is_dense: list[bool], lanes: int) -> float:
    if term.rows < lanes or term.body.is_recurrent:
        return _CALL + term.rows * term.body.cost
    cycles: float = _CALL + -(-term.rows // lanes) * term.body.cost
    for slot, (buffer, jumps) in enumerate(zip(term.buffers, term.jumps, strict=True)):
        is_summed = slot >= term.body.loads and term.starts is not None
        scattered = min(term.rows, jumps * lanes) if is_dense[buffer] or is_summed else term.rows
        cycles += scattered * (_FOLD if is_summed else _LOAD if slot < term.body.loads else _STORE)
    return cycles


def choose_access(
    program: Program, dtype: np.dtype, layout: Layout, route: Route
) -> tuple[int, tuple[Access, ...]]:
    """How many columns the first vector starts early, and how kernels reach each buffer."""
    (columns, strides, offsets, _), size, inputs = layout, dtype.itemsize, len(program.inputs)
    if route.width == 1:
        given = [Access.COUNTING if row == size else Access.STRIDED for row, _ in strides]
        return 0, (*given, Access.COUNTING)
    direct = [i for i, (_, step) in enumerate(strides) if step == size]
    touched = {i: len(program.spans[i]) * columns * size for i in direct}
    regular = [
        i for i in direct if offsets and strides[i][0] % vector_bytes() == 0 and offsets[i] % size == 0
    ]
    streams = sum(touched[i] for i in direct if i >= inputs) >= _least_streamed(program, size, columns)
    leader = max(
        regular, key=lambda i: touched[i] * (1 if i < inputs else 64 if streams else 4), default=None
    )
    offset = 0 if leader is None or program.products or columns < route.width else offsets[leader]
    access = [Access.REPEATED if step == 0 else Access.PLAIN for _, step in strides] + [Access.PLAIN]
    for i in direct:
        if i >= inputs and streams and i in regular and offsets[i] == offset:
            access[i] = Access.STREAMED
        elif sum(touched.values()) >= _PREFETCHED_BYTES and touched[i] >= _PREFETCHED_BYTES / 16:
            access[i] = Access.PREFETCHED
    return offset // size, tuple(access)
