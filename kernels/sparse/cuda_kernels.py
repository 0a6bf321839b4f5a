"""CUDA kernels of the sparse product, on ordinary and on tensor cores, and of the sampled dense product."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from batchnlp.kernels.cuda.adapter import Kernel
from batchnlp.kernels.cuda.grids import BLOCK
from batchnlp.kernels.sparse import mma
from batchnlp.kernels.sparse.segments import GROUP

WARP_FEATURES = 32  # four blocks of eight share each load of a tile

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def segment_kernel(dtype: np.dtype, vector: int, repeats: int) -> Kernel:
    """Runs an `aligned` pass. A block's y runs down segments, and its x `repeats` times across the features.

    A thread takes `vector` adjacent features at once, which must divide the width and the arrays' addresses.
    """
    signature = (_INT64, _INT32, _INT32, int, dtype, dtype, dtype, dtype, dtype, int, float)
    return Kernel(_make_segments, dtype, signature, (vector, repeats))


def window_kernel(dtype: np.dtype, precision: str) -> Kernel:
    """Runs `Windows`. Each warp computes `WARP_FEATURES` features of one window."""
    return Kernel(
        _make_windows, dtype, (_INT64, _INT32, _INT32, int, dtype, dtype, dtype, int, float), (precision,)
    )


def sampling_kernel(dtype: np.dtype) -> Kernel:
    """A block's x runs across features and its y down entries."""
    return Kernel(_make_sampler, dtype, (_INT32, _INT32, int, dtype, dtype, dtype, int))


def _finisher(o: SimpleNamespace) -> Any:
    real = o.real

    def finish(result: Any, x: Any, position: int, total: Any, shift: Any) -> None:
        result[position] = total + real(shift) * x[position] if shift != real(0) else total

    return o.function(finish)


def _place(i: int, thread: int, first: int) -> tuple[int, int]:
    """The line of the window and the feature that the i-th sum of a warp's thread belongs to."""
    return (thread >> 2) + 4 * (i & 2), first + 8 * (i >> 2) + 2 * (thread & 3) + (i & 1)


def _make_segments(o: SimpleNamespace, vector: int, repeats: int) -> Callable[..., None]:
    cuda, real, restrict, where, row_at = o.cuda, o.real, o.restrict, o.where, o.row_at
    load, store, load_group = (
        getattr(o, name) for name in (f"load_{vector}", f"store_{vector}", f"load_{GROUP}")
    )
    per_thread = vector * repeats

    @o.function
    def add_row(
        sums: Any, weight: Any, source: Any, row: int, width: int, places: Any, is_wanted: bool
    ) -> None:
        for r in range(repeats):
            items = load(row_at(source, places[r], row, width), 0)
            for i in range(vector):
                before = sums[r * vector + i]  # with a branch here, the loads would wait for each other
                sums[r * vector + i] = where(is_wanted, before + weight * items[i], before)

    def kernel(
        starts: Any,
        targets: Any,
        columns: Any,
        count: int,
        values: Any,
        source: Any,
        partials: Any,
        x: Any,
        result: Any,
        width: int,
        shift: Any,
    ) -> None:
        restrict()
        segment, across = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y, cuda.blockDim.x * vector
        if segment >= count:
            return
        sums, places = cuda.local.array(per_thread, real), cuda.local.array(repeats, np.int64)
        begin, end, row = (starts[segment] + GROUP - 1) & -GROUP, starts[segment + 1], targets[segment]
        first = cuda.blockIdx.y * across * repeats + cuda.threadIdx.x * vector
        while first < width:
            for r in range(repeats):  # past the end, reading the last features again saves a branch
                places[r] = min(first + r * across, width - vector) if r else first
            for i in range(per_thread):
                sums[i] = real(0)
            entry = begin
            while entry + GROUP <= end:
                weights, rows = load_group(values, entry), load_group(columns, entry)
                for k in range(GROUP):
                    add_row(sums, weights[k], source, rows[k], width, places, True)
                entry += GROUP
            if entry < end:  # the padding is not added, as zero times infinity is NaN
                weights, rows = load_group(values, entry), load_group(columns, entry)
                for k in range(GROUP - 1):
                    add_row(sums, weights[k], source, rows[k], width, places, entry + k < end)
            if row >= 0 and shift != real(0):
                add_row(sums, real(shift), x, row, width, places, True)
            for r in range(repeats):
                if first + r * across < width and row < 0:
                    store(partials, ~row * width + places[r], sums, r * vector)
                elif first + r * across < width:
                    store(result, row * width + places[r], sums, r * vector)
            first += cuda.gridDim.y * across * repeats

    return kernel


def _make_windows(o: SimpleNamespace, precision: str) -> Callable[..., None]:
    cuda, real, tile_product = o.cuda, o.real, mma.tile_product(o, precision)
    finish, place = _finisher(o), o.function(_place)

    def kernel(
        starts: Any,
        rows: Any,
        columns: Any,
        count: int,
        values: Any,
        x: Any,
        result: Any,
        width: int,
        shift: Any,
    ) -> None:
        window, thread = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y, cuda.threadIdx.x
        if window >= count:
            return
        sums, group, member = cuda.local.array(16, real), thread >> 2, thread & 3
        for first in range(cuda.blockIdx.y * WARP_FEATURES, width, cuda.gridDim.y * WARP_FEATURES):
            for i in range(16):
                sums[i] = real(0)
            for tile in range(starts[window], starts[window + 1]):
                upper, lower = values[64 * tile + thread], values[64 * tile + 32 + thread]
                start = columns[4 * tile + member] * width
                for block in range(4):
                    if first + 8 * block < width:
                        parts = tile_product(
                            upper, lower, x[start + min(first + 8 * block + group, width - 1)]
                        )
                        for i in range(4):
                            sums[4 * block + i] += parts[i]
            check = real(0)
            for i in range(16):
                line, feature = place(i, thread, first)
                row = rows[16 * window + line]
                check += sums[i] - sums[i]
                if row >= 0 and feature < width:
                    finish(result, x, row * width + feature, sums[i], shift)
            if check == real(0):  # all sums are finite
                continue
            # A tile's padding times infinity is NaN, so such sums are taken again without the padding.
            for i in range(16):
                line, feature = place(i, thread, first)
                row, total = rows[16 * window + line], real(0)
                if row >= 0 and feature < width:
                    for slot in range(4 * starts[window], 4 * starts[window + 1]):
                        weight = values[64 * (slot >> 2) + 4 * line + (slot & 3)]
                        if weight != real(0):
                            total += weight * x[columns[slot] * width + feature]
                    finish(result, x, row * width + feature, total, shift)

    return kernel


def _make_sampler(o: SimpleNamespace) -> Callable[..., None]:
    cuda, real = o.cuda, o.real

    def kernel(rows: Any, columns: Any, count: int, left: Any, right: Any, result: Any, width: int) -> None:
        entry, across = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y, cuda.blockDim.x
        shares = cuda.shared.array(BLOCK, real)
        seat, dot = cuda.threadIdx.y * across + cuda.threadIdx.x, real(0)
        if entry < count:
            a, b = rows[entry] * width, columns[entry] * width
            for feature in range(cuda.threadIdx.x, width, across):
                dot += left[a + feature] * right[b + feature]
        shares[seat] = dot
        cuda.syncthreads()
        if entry < count and cuda.threadIdx.x == 0:
            for other in range(1, across):
                dot += shares[seat + other]
            result[entry] = dot

    return kernel
