"""Operations on one instance's arrays. The CPU runs along them in SIMD vectors, and a CUDA thread singly.

A single number is a vector with it in every element. Past its count an array may hold anything.

Besides the lane operations, a device has `store_one`, `load_number` and `store_number` for single reals and
integers; `total` and `greatest` of a vector's elements; `elements()`, which is 0, 1, …; `whole(real)`,
`real_of(integer)` and `one_if(mask)`.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

Real = Any
TILE = 4  # the vectors that a weighted sum of lines keeps in registers


class Line(NamedTuple):
    """An array from `data[first]` on. To hold vectors on the CPU, its stride must be 1."""

    data: Any
    first: int
    stride: int


def make_vectors(ops: SimpleNamespace) -> SimpleNamespace:
    width, splat, where, load, store = ops.width, ops.splat, ops.where, ops.load, ops.store
    load_splat, load_first, store_one = ops.load_splat, ops.load_first, ops.store_one
    load_number, store_number = ops.load_number, ops.store_number
    total, greatest, elements, whole = ops.total, ops.greatest, ops.elements, ops.whole

    @ops.function
    def tail(line: Line, start: int) -> Line:
        return Line(line.data, line.first + start * line.stride, line.stride)

    @ops.function
    def get(line: Line, i: int) -> Real:
        return load_splat(line.data, line.first + i * line.stride)

    @ops.function
    def put(line: Line, i: int, value: Real) -> None:
        store_one(line.data, line.first + i * line.stride, value)

    @ops.function
    def number(line: Line, i: int) -> int:
        return load_number(line.data, line.first + i * line.stride)

    @ops.function
    def put_number(line: Line, i: int, value: int) -> None:
        store_number(line.data, line.first + i * line.stride, value)

    @ops.function
    def read(line: Line, i: int) -> Real:
        return load(line.data, line.first + i * line.stride)

    @ops.function
    def read_below(line: Line, i: int, count: int) -> Real:
        """With zeros from entry `count` on."""
        return load_first(line.data, line.first + i * line.stride, count - i)

    @ops.function
    def write(line: Line, i: int, values: Real) -> None:
        store(line.data, line.first + i * line.stride, values)

    @ops.function
    def larger(a: Real, b: Real) -> Real:
        return where(a > b, a, b)

    @ops.function
    def copy(source: Line, target: Line, count: int) -> None:
        for i in range(0, count, width):
            write(target, i, read(source, i))

    @ops.function
    def clear(line: Line, count: int) -> None:
        for i in range(0, count, width):
            write(line, i, splat(0.0))

    @ops.function
    def add_multiple(target: Line, factor: Real, source: Line, count: int) -> None:
        for i in range(0, count, width):
            write(target, i, read(target, i) + factor * read(source, i))

    @ops.function
    def dot(a: Line, b: Line, count: int) -> Real:
        sums = splat(0.0)
        for i in range(0, count, width):
            sums += read_below(a, i, count) * read_below(b, i, count)
        return total(sums)

    @ops.function
    def norm(line: Line, count: int) -> Real:
        """The largest magnitude, whatever is NaN aside."""
        most = splat(0.0)
        for i in range(0, count, width):
            most = larger(abs(read_below(line, i, count)), most)
        return greatest(most)

    @ops.function
    def highest(line: Line, count: int) -> int:
        """The place of the largest entry that is positive, or −1."""
        most, best, places = splat(0.0), splat(-1.0), elements()
        for i in range(0, count, width):
            values = read_below(line, i, count)
            best = where(values > most, places, best)
            most, places = larger(values, most), places + width
        return whole(greatest(where(most == greatest(most), best, splat(-1.0))))

    def combination(line_number: Any, is_triangle: bool) -> Any:
        @ops.function
        def combine(
            target: Line, length: int, matrix: Line, pitch: int, lines: Any, weights: Line, count: int
        ) -> None:
            for i in range(0, length, TILE * width):
                a = b = c = d = splat(0.0)
                for j in range(i if is_triangle else 0, count):
                    line, weight = tail(matrix, line_number(lines, j) * pitch + i), get(weights, j)
                    a += weight * read(line, 0)
                    b += weight * read(line, width)
                    c += weight * read(line, 2 * width)
                    d += weight * read(line, 3 * width)
                if not is_triangle:
                    a, b = read(target, i) - a, read(target, i + width) - b
                    c, d = read(target, i + 2 * width) - c, read(target, i + 3 * width) - d
                write(target, i, a)
                write(target, i + width, b)
                write(target, i + 2 * width, c)
                write(target, i + 3 * width, d)

        return combine

    @ops.function
    def counted_from(first: int, j: int) -> int:
        return first + j

    return SimpleNamespace(
        tail=tail,
        get=get,
        put=put,
        number=number,
        put_number=put_number,
        read=read,
        read_below=read_below,
        write=write,
        larger=larger,
        copy=copy,
        clear=clear,
        add_multiple=add_multiple,
        dot=dot,
        norm=norm,
        highest=highest,
        # Weighted sums of a matrix's lines: adjacent ones from the number `lines` on, or those that it lists.
        sum_triangle=combination(counted_from, True),
        subtract_range=combination(counted_from, False),
        subtract_listed=combination(number, False),
    )
