"""The method, from one lane's operands to its results.

A *pass* computes all rows' values once. Then it puts the working set back on its bounds if rounding or a new
centre has moved it; or else brings in violated rows, the worst first; or else moves the centre.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from batchnlp.kernels.active_set.tables import Job, Outcome, Sizes
from batchnlp.kernels.active_set.vectors import TILE, Line, Real, make_vectors
from batchnlp.kernels.active_set.working_set import WorkingSet, make_working_set

OPTIMAL, INFEASIBLE, AT_LIMIT, ADRIFT = map(int, Outcome)
_RUNNING = -1

# How far a row may be off its bound, relative to the terms of its value:
_HELD = 2e-14  # if it is in the working set,
_FREE = 2e-13  # if it is not,
_IMPLIED = 1e-10  # and if it depends on those that are
_DEPENDENT = 5e-14  # a pivot, relative to the terms whose rounding it holds
_BLOCKING = 1e-10  # the least rate at which a multiplier counts as falling
_AT_REST = 1e-11  # a step of the centre, relative to the slope, that counts as none
_FARTHEST = 1e4  # after a longer relative step, rounding would hide that the objective is unbounded
_TINY = 1e-250
_ROWS_OF_A_PASS = 12  # after these, the order of the violations is out of date
_MOST_CORRECTIONS, _MOST_CENTRES = 3, 60


class Columns(NamedTuple):
    """One lane's long operands and results, which can be read and written in vectors."""

    lower: Line
    upper: Line
    multipliers: Line
    primal: Line
    dual: Line


class Work(NamedTuple):
    """One instance's arrays. `base` and `values` have the rows and then the flat coordinates.

    Attributes:
        base: The values without multipliers.
        pull: The slope minus the centre, which acts as the flat coordinates' multipliers.
        violated, excesses: The rows that a pass found outside their bounds, and by how much.
    """

    table: Line
    sizes: Sizes
    held: WorkingSet
    lower: Line
    upper: Line
    base: Line
    values: Line
    slope: Line
    pull: Line
    rates: Line
    violated: Line
    excesses: Line


def make_pivoting(ops: SimpleNamespace) -> Callable[..., None]:
    """The function of the job, and of one lane's state, `Columns` and scratch of reals and of integers."""
    vectors = make_vectors(ops)
    linear = make_working_set(ops, vectors)
    width, splat, where, holds, one_if = ops.width, ops.splat, ops.where, ops.any_lane, ops.one_if
    tail, get, put, read, write = vectors.tail, vectors.get, vectors.put, vectors.read, vectors.write
    number, put_number, read_below = vectors.number, vectors.put_number, vectors.read_below
    copy, clear, add_multiple = vectors.copy, vectors.clear, vectors.add_multiple
    dot, norm, highest, larger = vectors.dot, vectors.norm, vectors.highest, vectors.larger
    subtract_range, subtract_listed = vectors.subtract_range, vectors.subtract_listed
    tile, real_of = TILE * width, ops.real_of
    gather, solve, append, remove = linear.gather, linear.solve, linear.append, linear.remove

    @ops.function
    def laid_out(job: Job, reals: Line, numbers: Line) -> Work:
        """Cuts the scratch into the arrays, which must fit `Tables.scratch_sizes`."""
        sizes = job.sizes
        room, length, square = sizes.room, sizes.primal_at, (sizes.rank + 4) * sizes.room
        short, long = tail(reals, square), tail(reals, square + 6 * room)
        held = WorkingSet(
            numbers,
            short,
            tail(short, room),
            reals,
            tail(short, 2 * room),
            tail(short, 3 * room),
            tail(short, 4 * room),
            room,
        )
        return Work(
            Line(job.reals, 0, 1),
            sizes,
            held,
            long,
            tail(long, length),
            tail(long, 2 * length),
            tail(long, 6 * length),  # last, as it later takes the outputs
            tail(long, 3 * length),
            tail(long, 4 * length),
            tail(short, 5 * room),
            tail(numbers, room),
            tail(long, 5 * length),
        )

    @ops.function
    def side_at(work: Work, row: int, sign: Real) -> Real:
        return where(get(work.lower, row) == get(work.upper, row), splat(0.0), sign)

    @ops.function
    def bound_at(work: Work, row: int, sign: Real) -> Real:
        return where(sign > 0.0, get(work.upper, row), get(work.lower, row))

    @ops.function
    def pivot_of(work: Work, count: int) -> Real:
        """The squared distance of the gathered row from the working set's span, or 0 if that is rounding."""
        held = work.held
        solve(held, count)
        pivot = 1.0 - dot(held.half, held.half, count)
        is_clear = pivot > _DEPENDENT * (1.0 + dot(held.solved, held.solved, count))
        if count == work.sizes.rank:
            pivot = splat(0.0)
        return where(is_clear, pivot, splat(0.0))

    @ops.function
    def start_shared(work: Work, first_rows: Line) -> int:
        held, count, room = work.held, work.sizes.first_count, work.sizes.room
        sides = tail(work.table, work.sizes.first_at)
        for j in range(count):
            copy(tail(sides, (1 + j) * room), tail(held.factor, j * room), (j & -tile) + tile)
            put_number(held.rows, j, number(first_rows, j))
            put(held.sides, j, side_at(work, number(first_rows, j), get(sides, j)))
            put(held.multipliers, j, splat(0.0))
        for j in range(count - 1, -1, -1):
            if not holds(abs(bound_at(work, number(held.rows, j), get(held.sides, j))) < 1.0 / _TINY):
                remove(held, count, j)
                count -= 1
        return count

    @ops.function
    def start_guessed(work: Work, guess: Line) -> int:
        """With the rows of the guess's largest multipliers, as far as they are independent."""
        count = found = 0
        for row in range(work.sizes.rows):
            multiplier = get(guess, row)
            put_number(work.violated, found, row)
            put(work.excesses, found, abs(multiplier))
            found += one_if((multiplier != 0.0) & (abs(bound_at(work, row, multiplier)) < 1.0 / _TINY))
        place = highest(work.excesses, found)
        while (place >= 0) & (count < work.sizes.rank):
            row = number(work.violated, place)
            put(work.excesses, place, splat(0.0))
            gather(work.held, count, tail(work.table, row * work.sizes.pitch))
            pivot, sign = pivot_of(work, count), where(get(guess, row) > 0.0, splat(1.0), splat(-1.0))
            if holds(pivot > 0.0):
                append(work.held, count, row, side_at(work, row, sign), splat(0.0), pivot)
                count += 1
            place = highest(work.excesses, found)
        return count

    @ops.function
    def residual(work: Work, count: int) -> Real:
        """Puts the held rows' distances from their bounds in `given`, and returns the largest."""
        held = work.held
        for j in range(count):
            row = number(held.rows, j)
            put(held.given, j, get(work.values, row) - bound_at(work, row, get(held.sides, j)))
        return norm(held.given, count)

    @ops.function
    def correct(work: Work, count: int) -> int:
        """Remove the gathered residual, and then the rows whose multipliers have the wrong sign."""
        held, place = work.held, 0
        solve(held, count)
        add_multiple(held.multipliers, splat(1.0), held.solved, count)
        while place >= 0:
            for i in range(0, count, width):
                write(
                    work.rates, i, -read_below(held.sides, i, count) * read_below(held.multipliers, i, count)
                )
            place = highest(work.rates, count)
            if place >= 0:
                remove(held, count, place)
                count -= 1
        return count

    @ops.function
    def find_violated(work: Work, count: int, tolerance: Real) -> int:
        rows, found = work.sizes.rows, 0
        for j in range(count):
            row = number(work.held.rows, j)
            put(work.values, row, bound_at(work, row, get(work.held.sides, j)))
        for i in range(0, rows, width):
            values = read_below(work.values, i, rows)
            excess = larger(
                values - read_below(work.upper, i, rows), read_below(work.lower, i, rows) - values
            )
            if holds(excess > tolerance):
                write(work.values, i, excess)
                for k in range(width):
                    put_number(work.violated, found, i + k)
                    put(work.excesses, found, get(work.values, i + k))
                    found += one_if(get(work.values, i + k) > tolerance)
        return found

    @ops.function
    def first_to_fall(work: Work, count: int, sign: Real) -> int:
        """The ratio test: whose multiplier reaches zero first as the new row's grows, or −1."""
        held = work.held
        for i in range(0, count, width):
            sides = read_below(held.sides, i, count)
            rate = sign * sides * read_below(held.solved, i, count)
            left = larger(sides * read_below(held.multipliers, i, count), splat(_TINY))
            write(work.rates, i, where(rate > _BLOCKING, rate / left, splat(0.0)))
        return highest(work.rates, count)

    @ops.function
    def bring_in(work: Work, count: int, row: int, size: Real) -> tuple[int, Real]:
        """Hold the row, if it is still violated.

        Returns the new count, and the row's side if it contradicts the working set, or else 0.
        """
        held, products = work.held, tail(work.table, row * work.sizes.pitch)
        gather(held, count, products)
        value = get(work.base, row) - dot(held.given, held.multipliers, count)
        above, below = value - get(work.upper, row), get(work.lower, row) - value
        sign, excess = where(above > below, splat(1.0), splat(-1.0)), larger(above, below)
        multiplier = blocked = splat(0.0)
        while holds((excess > _FREE * size) | (multiplier != 0.0)):
            pivot = pivot_of(work, count)
            if holds((pivot == 0.0) & (multiplier == 0.0) & (excess < _IMPLIED * size)):
                put(work.lower, row, get(work.lower, row) - 2.0 * excess)
                put(work.upper, row, get(work.upper, row) + 2.0 * excess)
                break
            place, step = first_to_fall(work, count, sign), excess / pivot
            if place >= 0:
                partial = abs(get(held.multipliers, place) / get(held.solved, place))
                if holds(step <= partial):
                    place = -1
                else:
                    step = partial
            elif not holds(pivot > 0.0):
                blocked = sign
                break
            add_multiple(held.multipliers, -sign * step, held.solved, count)
            multiplier, excess = multiplier + sign * step, excess - step * pivot
            if place < 0:
                append(held, count, row, side_at(work, row, sign), multiplier, pivot)
                count += 1
                break
            remove(held, count, place)
            count -= 1
        return count, blocked

    @ops.function
    def set_base(work: Work) -> None:
        """The values without multipliers. That of a flat coordinate is its step from the centre."""
        sizes = work.sizes
        clear(work.base, sizes.flat_at)
        subtract_range(work.base, sizes.rows, work.table, sizes.pitch, sizes.rows, work.pull, sizes.flat)
        for i in range(0, sizes.flat, width):
            write(work.base, sizes.flat_at + i, -read(work.slope, i))

    @ops.function
    def subtract_held(work: Work, count: int, at: int, length: int, weights: Line) -> None:
        subtract_listed(
            work.values, length, tail(work.table, at), work.sizes.pitch, work.held.rows, weights, count
        )

    @ops.function
    def iterate(
        work: Work, count: int, most_passes: Real, given_size: Real
    ) -> tuple[int, int, Real, int, Real]:
        """Returns the count, the outcome, the passes that changed the set, and a blocked row and its side."""
        sizes, held, steps = work.sizes, work.held, tail(work.values, work.sizes.flat_at)
        passes = blocked = last_step = splat(0.0)
        outcome, corrections, centres, row, reach, left = _RUNNING, 0, 0, 0, splat(1.0), 200 + 8 * sizes.rows
        allowed = splat(0.0)  # the first multipliers are always computed
        set_base(work)
        copy(work.base, work.values, sizes.primal_at)
        is_stale = 0
        while outcome == _RUNNING:
            if is_stale != 0:
                copy(work.base, work.values, sizes.primal_at)
                subtract_held(work, count, 0, sizes.primal_at, held.multipliers)
            is_stale = 1
            force = norm(held.multipliers, count)
            size, left = given_size + force + norm(work.pull, sizes.flat), left - 1
            if (left < 0) | (centres > _MOST_CENTRES):
                outcome = ADRIFT
            elif holds(residual(work, count) > allowed * size) & (corrections < _MOST_CORRECTIONS):
                before, allowed = count, splat(_HELD)
                count, corrections = correct(work, count), corrections + 1
                if count < before:
                    corrections, last_step = 0, splat(0.0)
            else:
                found, corrections = find_violated(work, count, 2.0 * _FREE * size), 0
                step, allowed = norm(steps, sizes.flat), splat(_HELD)
                if (found == 0) & holds(step <= _AT_REST * norm(work.slope, sizes.flat) + _FREE * size):
                    outcome = OPTIMAL
                elif found == 0:
                    # Along an edge the steps are all alike, and ever longer ones get to its end sooner.
                    reach = where(abs(step - last_step) < 1e-3 * step, 4.0 * reach, splat(1.0))
                    add_multiple(work.pull, -reach, steps, sizes.flat)
                    add_multiple(work.values, splat(-1.0), work.base, sizes.rows)
                    set_base(work)
                    add_multiple(work.values, splat(1.0), work.base, sizes.rows)
                    last_step, centres, is_stale = step, centres + 1, 0
                    if holds(reach * step > _FARTHEST * (given_size + force + norm(work.slope, sizes.flat))):
                        outcome = ADRIFT
                elif holds(passes >= most_passes):
                    outcome = AT_LIMIT
                else:
                    passes, last_step = passes + 1.0, splat(0.0)
                    for _ in range(min(found, _ROWS_OF_A_PASS)):
                        place = highest(work.excesses, found)
                        put(work.excesses, place, splat(0.0))
                        row = number(work.violated, place)
                        count, blocked = bring_in(work, count, row, size)
                        if holds(blocked != 0.0):
                            outcome = INFEASIBLE
                            break
        return count, outcome, passes, row, blocked

    @ops.function
    def run(job: Job, state: Line, columns: Columns, reals: Line, numbers: Line) -> None:
        work, at, sizes = laid_out(job, reals, numbers), job.rows, job.sizes
        held, settings, multipliers = work.held, tail(state, at.settings), columns.multipliers
        copy(columns.lower, work.lower, sizes.rows)
        copy(columns.upper, work.upper, sizes.rows)
        clear(multipliers, sizes.rows)
        for i in range(sizes.flat):
            put(work.slope, i, get(state, at.slope + i))
            put(work.pull, i, get(state, at.slope + i) - get(state, at.centre + i))
        count = 0
        if holds(get(settings, 0) != 0.0):
            count = start_guessed(work, tail(state, at.guess))
        else:
            count = start_shared(work, Line(job.first_rows, 0, 1))
        count, outcome, passes, last, blocked = iterate(work, count, get(settings, 1), get(settings, 2))

        clear(work.values, sizes.primal)
        subtract_held(work, count, sizes.primal_at, sizes.primal, held.multipliers)
        outputs = tail(work.table, sizes.primal_at)
        subtract_range(work.values, sizes.primal, outputs, sizes.pitch, sizes.rows, work.pull, sizes.flat)
        copy(work.values, columns.primal, sizes.primal)
        if outcome == INFEASIBLE:  # the multipliers become the ray along which they would grow for ever
            for j in range(count):
                put(held.multipliers, j, -blocked * get(held.solved, j))
            put_number(held.rows, count, last)
            put(held.multipliers, count, blocked)
            count += 1
        clear(work.values, sizes.dual)
        subtract_held(work, count, sizes.dual_at, sizes.dual, held.multipliers)
        copy(work.values, columns.dual, sizes.dual)
        for j in range(count):
            put(multipliers, number(held.rows, j), get(held.multipliers, j))
        put(state, at.figures, real_of(outcome))
        put(state, at.figures + 1, passes)
        put(state, at.figures + 2, real_of(count))

    return run
