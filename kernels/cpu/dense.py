"""Dense products: BLAS multiplies blocks of them, on the thread pool.

BLAS's own threads spin for a tenth of a second after each product, and would take the cores from the kernels
that follow.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import get_cython_function_address

from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.words import call, pointer, stack_words
from batchnlp.kernels.runtime.host_arrays import address_of, aligned_empty
from batchnlp.kernels.runtime.launch import job_reader, job_struct

_THREAD_WORK = 1 << 18  # the multiply-adds that repay a thread, by OpenBLAS's reckoning too
_LARGEST_INTEGER = 2**31 - 1  # of SciPy's BLAS
_BLOCK = 16  # pieces are whole multiples of this, as BLAS's kernels are slower on their edges
_ROWS, _COLUMNS, _INNER = range(3)


class _Matrix(NamedTuple):
    """Steps are in elements, and one of them is 1."""

    address: int
    row_step: int
    column_step: int


class _Product(NamedTuple):
    """result = left·right, (m, k) by (k, n), in `pieces` along one axis. Along k, each has its own result."""

    gemm: int
    left: _Matrix
    right: _Matrix
    result: _Matrix
    m: int
    n: int
    k: int
    axis: int
    pieces: int


def matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`np.matmul` of two matrices of one dtype, into another that is apart from them and has dense rows."""
    (m, k), n = left.shape, right.shape[1]
    left, right = _for_blas(left), _for_blas(right)
    if m * n * k < 2 * _THREAD_WORK or min(m, n, k) == 1 or max(m, n, k) > _LARGEST_INTEGER:
        return np.matmul(left, right, out=out)
    # A long sum into a small result is cut along the sum, or every thread would read both factors whole.
    length, axis = max((m, _ROWS), (n, _COLUMNS), (k // 4, _INNER))
    pieces = max(1, min(thread_budget(), m * n * k // _THREAD_WORK, length // _BLOCK))
    results = aligned_empty((pieces, m, n), out.dtype) if axis == _INNER else out[None]
    gemm, libraries = _blas(out.dtype)
    job = job_struct(_Product).pack(
        gemm, *_described(left), *_described(right), *_described(results[0]), m, n, k, axis, pieces
    )
    # With no lock, a caller beside us may find the limit lifted early. That costs it only time.
    threaded = [(library, count) for library in libraries if (count := library.num_threads) > 1]
    try:
        for library, _ in threaded:
            library.set_num_threads(1)
        run_tasks(native(_make_task, out.dtype), job, pieces, pieces)
    finally:
        for library, count in threaded:
            library.set_num_threads(count)
    return np.sum(results, axis=0, out=out) if axis == _INNER else out


@functools.cache
def _blas(dtype: np.dtype) -> tuple[int, list[Any]]:
    """The address of gemm, and the loaded libraries, one of which holds it."""
    from threadpoolctl import ThreadpoolController

    gemm = get_cython_function_address(
        "scipy.linalg.cython_blas", "sgemm" if dtype.itemsize == 4 else "dgemm"
    )
    return gemm, ThreadpoolController().select(user_api="blas").lib_controllers


def _for_blas(matrix: np.ndarray) -> np.ndarray:
    """BLAS takes dense rows or dense columns, which follow each other without overlap."""
    if matrix.flags.forc:
        return matrix
    size = matrix.itemsize
    for (between, within), length in ((matrix.strides, matrix.shape[1]), (matrix.strides[::-1], len(matrix))):
        if within == size and between % size == 0 and length <= between // size <= _LARGEST_INTEGER:
            return matrix
    return matrix.copy()


def _described(matrix: np.ndarray) -> tuple[int, int, int]:
    rows, columns = matrix.strides
    return address_of(matrix), rows // matrix.itemsize, columns // matrix.itemsize


def _make_task(dtype: np.dtype) -> Callable[..., None]:
    read_job, size, real = job_reader(_Product), dtype.itemsize, dtype.type
    plain, transposed = b"NT"

    def task(address: int, phase: int, piece: int, worker: int) -> None:
        gemm, left, right, result, m, n, k, axis, pieces = read_job(address)
        length = (m, n, k)[axis]
        blocks = -(-length // _BLOCK)
        first = blocks * piece // pieces * _BLOCK
        count = min(length, blocks * (piece + 1) // pieces * _BLOCK) - first
        if axis == _ROWS:
            m, offsets = count, (first * left.row_step, 0, first * result.row_step)
        elif axis == _COLUMNS:
            n, offsets = count, (0, first * right.column_step, first)
        else:
            k, offsets = count, (first * left.column_step, first * right.row_step, piece * m * n)

        # Fortran's matrices are by columns, so it forms resultᵀ = rightᵀ·leftᵀ. It takes only addresses.
        at = stack_words(8)
        forms, sizes, scales = at, at + 8, at + 48
        for i, factor in enumerate((right, left)):
            pointer(forms, np.uint8)[i] = plain if factor.column_step == 1 else transposed
        leading = max(right.row_step, right.column_step), max(left.row_step, left.column_step)
        for i, number in enumerate((n, m, k, leading[0], leading[1], result.row_step)):
            pointer(sizes, np.int32)[i] = number
        pointer(scales, real)[0], pointer(scales, real)[1] = 1, 0
        a, b = right.address + offsets[1] * size, left.address + offsets[0] * size
        c = result.address + offsets[2] * size
        shape = forms, forms + 1, sizes, sizes + 4, sizes + 8
        call(gemm, shape + (scales, a, sizes + 12, b, sizes + 16, scales + size, c, sizes + 20))  # noqa: RUF005

    return task
