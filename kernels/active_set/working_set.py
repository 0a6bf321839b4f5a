"""The rows W that are held on their bounds, with the lower triangle F for which FᵀF = (G_W G_Wᵀ)⁻¹.

Unlike its inverse, the Cholesky factor, F is applied by products, which fill vectors and wait for no earlier
entry. A row joins by bordering it, and leaves by Givens rotations.
"""

from types import SimpleNamespace
from typing import NamedTuple

from batchnlp.kernels.active_set.vectors import TILE, Line, Real


class WorkingSet(NamedTuple):
    """The functions take the number of its rows separately, as `count`.

    Attributes:
        sides: −1 at a lower bound and 1 at an upper one, as is the multiplier's sign; 0 where they are equal.
        factor: In lines of `room` numbers, each with zeros from its diagonal to the end of that tile.
        given, half, solved: A vector g, then F g and FᵀF g.
    """

    rows: Line
    sides: Line
    multipliers: Line
    factor: Line
    given: Line
    half: Line
    solved: Line
    room: int


def make_working_set(ops: SimpleNamespace, vectors: SimpleNamespace) -> SimpleNamespace:
    width, splat, where, sqrt, total, elements = (
        ops.width,
        ops.splat,
        ops.where,
        ops.sqrt,
        ops.total,
        ops.elements,
    )
    tail, get, put, read, write = vectors.tail, vectors.get, vectors.put, vectors.read, vectors.write
    number, put_number, read_below, clear = (
        vectors.number,
        vectors.put_number,
        vectors.read_below,
        vectors.clear,
    )
    sum_triangle, tile, real_of = vectors.sum_triangle, TILE * ops.width, ops.real_of

    @ops.function
    def gather(held: WorkingSet, count: int, values: Line) -> None:
        for j in range(count):
            put(held.given, j, get(values, number(held.rows, j)))

    @ops.function
    def solve(held: WorkingSet, count: int) -> None:
        room = held.room
        for j in range(0, count, 4):
            lines = tail(held.factor, j * room)
            a = b = c = d = splat(0.0)
            for i in range(0, min(j + 4, count), width):
                given = read_below(held.given, i, count)
                a += given * read(lines, i)
                b += given * read(lines, room + i)
                c += given * read(lines, 2 * room + i)
                d += given * read(lines, 3 * room + i)
            put(held.half, j, total(a))
            put(held.half, j + 1, total(b))
            put(held.half, j + 2, total(c))
            put(held.half, j + 3, total(d))
        sum_triangle(held.solved, count, held.factor, room, 0, held.half, count)

    @ops.function
    def append(held: WorkingSet, count: int, row: int, side: Real, multiplier: Real, pivot: Real) -> None:
        """After `solve` with the row's products with W. `pivot` is its squared distance from their span."""
        line, scale = tail(held.factor, count * held.room), 1.0 / sqrt(pivot)
        clear(tail(line, count & -tile), tile)
        for i in range(0, count, width):
            write(line, i, -scale * read_below(held.solved, i, count))
        put(line, count, scale)
        put_number(held.rows, count, row)
        put(held.sides, count, side)
        put(held.multipliers, count, multiplier)

    @ops.function
    def read_without(line: Line, i: int, count: int, place: Real) -> Real:
        """As `read_below`, with the entry at `place` left out."""
        is_before = elements() + real_of(i) < place
        return where(is_before, read_below(line, i, count), read_below(line, i + 1, count))

    @ops.function
    def remove(held: WorkingSet, count: int, place: int) -> None:
        """The later rows move up. The other multipliers change so that their rows stay on their bounds."""
        room, carried, gap = held.room, held.half, real_of(place)
        line = tail(held.factor, place * room)
        length = get(line, place)
        for i in range(0, count, width):
            write(carried, i, where(elements() + real_of(i) < gap, read_below(line, i, count), splat(0.0)))
        # Rotate all of F's column `place` into the carried line, which then is a multiple of FᵀF's.
        for j in range(place + 1, count):
            source, target = tail(held.factor, j * room), tail(held.factor, (j - 1) * room)
            entry = get(source, place)
            longer = sqrt(length * length + entry * entry)
            inverse = 1.0 / longer
            cosine, sine, length = length * inverse, entry * inverse, longer
            for i in range(0, j, width):
                a, b = read_without(source, i, j + 1, gap), read(carried, i)
                write(target, i, cosine * a - sine * b)
                write(carried, i, sine * a + cosine * b)
        share = get(held.multipliers, place) / length
        for i in range(0, count - 1, width):
            write(
                held.multipliers, i, read_without(held.multipliers, i, count, gap) - share * read(carried, i)
            )
            write(held.sides, i, read_without(held.sides, i, count, gap))
            write(held.given, i, read_without(held.given, i, count, gap))
        for j in range(place, count - 1):
            put_number(held.rows, j, number(held.rows, j + 1))

    return SimpleNamespace(gather=gather, solve=solve, append=append, remove=remove)
