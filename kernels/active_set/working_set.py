"""The rows W that are held on their bounds, with a square F for which FᵀF is the inverse of G_W G_Wᵀ.

Unlike a Cholesky factor, F is applied by products, which fill vectors and wait for no earlier entry. A row
joins by bordering it, and leaves by one Householder reflection.
"""

from types import SimpleNamespace
from typing import NamedTuple

from batchnlp.kernels.active_set.vectors import Line, Real


class WorkingSet(NamedTuple):
    """Its count is kept apart. Matrices have lines of `room` numbers.

    Attributes:
        sides: −1 at a lower bound and 1 at an upper one, as is the multiplier's sign; 0 where they are equal.
        given, half, solved: A vector g, then F g and FᵀF g.
    """

    rows: Line
    sides: Line
    multipliers: Line
    factor: Line
    transposed: Line
    given: Line
    half: Line
    solved: Line
    room: int


def make_working_set(ops: SimpleNamespace, vectors: SimpleNamespace) -> SimpleNamespace:
    width, splat, where, sqrt = ops.width, ops.splat, ops.where, ops.sqrt
    tail, get, put, read, write = vectors.tail, vectors.get, vectors.put, vectors.read, vectors.write
    number, put_number, dot, copy = vectors.number, vectors.put_number, vectors.dot, vectors.copy
    add_multiple, sum_range = vectors.add_multiple, vectors.sum_range

    @ops.function
    def gather(held: WorkingSet, count: int, values: Line) -> None:
        for j in range(count):
            put(held.given, j, get(values, number(held.rows, j)))

    @ops.function
    def solve(held: WorkingSet, count: int) -> None:
        sum_range(held.half, count, held.transposed, held.room, 0, held.given, count)
        sum_range(held.solved, count, held.factor, held.room, 0, held.half, count)

    @ops.function
    def append(held: WorkingSet, count: int, row: int, side: Real, multiplier: Real, pivot: Real) -> None:
        """After `solve` with the row's products with W. `pivot` is its squared distance from their span."""
        room, scale = held.room, 1.0 / sqrt(pivot)
        line, column = tail(held.factor, count * room), tail(held.transposed, count * room)
        for i in range(0, count, width):
            write(line, i, -scale * read(held.solved, i))
            write(column, i, splat(0.0))
        for j in range(count):
            put(held.factor, j * room + count, splat(0.0))
            put(held.transposed, j * room + count, get(line, j))
        put(line, count, scale)
        put(column, count, scale)
        put_number(held.rows, count, row)
        put(held.sides, count, side)
        put(held.multipliers, count, multiplier)

    @ops.function
    def remove(held: WorkingSet, count: int, place: int) -> None:
        """The last row takes its place. The others take up its multiplier, and stay on their bounds."""
        room, last, normal, image = held.room, count - 1, held.half, held.solved
        copy(tail(held.transposed, place * room), normal, count)
        length, end = sqrt(dot(normal, normal, count)), get(normal, last)
        put(normal, last, end + where(end < 0.0, -length, length))
        scale = -1.0 / (length * (length + abs(end)))
        sum_range(image, count, held.factor, room, 0, normal, count)
        for j in range(count):
            line, down = tail(held.factor, j * room), scale * get(normal, j)
            column, across = tail(held.transposed, j * room), scale * get(image, j)
            for i in range(0, count, width):
                write(line, i, read(line, i) + down * read(image, i))
                write(column, i, read(column, i) + across * read(normal, i))

        # Only F's last line now has an entry at `place`, so it is a multiple of that column of FᵀF.
        line = tail(held.factor, last * room)
        add_multiple(held.multipliers, -get(held.multipliers, place) / get(line, place), line, count)
        for j in range(last):
            put(held.factor, j * room + place, get(held.factor, j * room + last))
        copy(tail(held.transposed, last * room), tail(held.transposed, place * room), last)
        put_number(held.rows, place, number(held.rows, last))
        put(held.sides, place, get(held.sides, last))
        put(held.multipliers, place, get(held.multipliers, last))

    return SimpleNamespace(gather=gather, solve=solve, append=append, remove=remove)
