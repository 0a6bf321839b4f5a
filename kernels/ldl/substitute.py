"""Triangular solves and iterative refinement for one block of lanes, for both devices."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.ldl import tables as layout
from batchnlp.kernels.ldl.access import Block, Lanes, Pointer, Seat, make_access, make_sweep
from batchnlp.kernels.ldl.jobs import SolveJob, View
from batchnlp.kernels.ldl.schedule import DETAIL, FINAL, KIND, PRODUCTS, SUBSTITUTION_WORDS, TARGET

PROGRESS = 0.9  # refinement stops once a step leaves more than this share of the error


def _make_by_columns(team: SimpleNamespace) -> Any:
    """For one worker, who reads the factor in the order in which it is stored, and then backwards."""
    access, splat = make_access(team), team.splat
    get, put = access.get, access.put

    @team.function
    def substitute(tables: Pointer, factor: Block, work: Block, x: Block, seat: Seat) -> None:
        """Solve L D Lᵀ w = `work` in place, and add w to `x`."""
        starts, rows = tables[layout.STARTS], tables[layout.ROWS]
        for column in range(tables[layout.SIZE]):
            start = tables[starts + column]
            value = get(work, column) * get(factor, start)
            put(work, column, value)
            for entry in range(start + 1, tables[starts + column + 1]):
                row = tables[rows + entry]
                put(work, row, get(work, row) - get(factor, entry) * value)
        for column in range(tables[layout.SIZE] - 1, -1, -1):
            start, total, other = tables[starts + column], splat(0.0), splat(0.0)
            # The nearest row was finished last, so it comes last. Two sums hide each other's latency.
            entry = tables[starts + column + 1] - 1
            while entry > start + 1:
                other += get(factor, entry) * get(work, tables[rows + entry])
                total += get(factor, entry - 1) * get(work, tables[rows + entry - 1])
                entry -= 2
            if entry > start:
                other += get(factor, entry) * get(work, tables[rows + entry])
            value = get(work, column) - (total + other) * get(factor, start)
            put(work, column, value)
            put(x, column, get(x, column) + value)

    return substitute


def _make_by_levels(team: SimpleNamespace) -> Any:
    """The same by the tasks of `schedule`, for several workers."""
    access, splat, where, load_4 = make_access(team), team.splat, team.where, team.load_4
    get, put = access.get, access.put

    @team.function
    def products(tables: Pointer, task: int, factor: Block, work: Block) -> Lanes:
        entries, sources, total = load_4(tables, task + 4), load_4(tables, task + 8), splat(0.0)
        for k in range(PRODUCTS):
            total += get(factor, entries[k]) * get(work, sources[k])
        return total

    @team.function
    def run_forward(tables: Pointer, task: int, blocks: Any) -> None:
        head, (factor, work, _) = load_4(tables, task), blocks
        value = get(work, head[TARGET]) - products(tables, task, factor, work)
        put(work, head[TARGET], value * where(head[KIND] == FINAL, get(factor, head[DETAIL]), splat(1.0)))

    @team.function
    def run_backward(tables: Pointer, task: int, blocks: Any) -> None:
        head, (factor, work, x) = load_4(tables, task), blocks
        before = get(x, head[TARGET])
        value = get(work, head[TARGET]) - products(tables, task, factor, work) * get(factor, head[DETAIL])
        put(work, head[TARGET], value)
        put(x, head[TARGET], before + where(head[KIND] == FINAL, value, splat(0.0)))

    forward = make_sweep(team, run_forward, layout.FORWARD, SUBSTITUTION_WORDS)
    backward = make_sweep(team, run_backward, layout.BACKWARD, SUBSTITUTION_WORDS)

    @team.function
    def substitute(tables: Pointer, factor: Block, work: Block, x: Block, seat: Seat) -> None:
        forward(tables, seat, (factor, work, x))
        backward(tables, seat, (factor, work, x))

    return substitute


def _make_residual(team: SimpleNamespace) -> Any:
    access, splat, where, maximum = make_access(team), team.splat, team.where, team.maximum
    get, put, team_max = access.get, access.put, access.team_max

    @team.function
    def residual(
        tables: Pointer, matrix: Block, b: Block, x: Block, work: Block, exchange: Block, seat: Seat
    ) -> Lanes:
        """Put b − A x in `work`, and return the backward error."""
        starts, products = tables[layout.PRODUCT_STARTS], tables[layout.PRODUCTS]
        diagonals = tables[layout.MATRIX_STARTS]
        worst = scale = splat(0.0)
        for row in range(seat.worker, tables[layout.SIZE], seat.workers):
            term = get(matrix, tables[diagonals + row]) * get(x, row)
            value, magnitude = get(b, row) - term, abs(get(b, row)) + abs(term)
            for link in range(tables[starts + row], tables[starts + row + 1]):
                term = get(matrix, tables[products + 2 * link]) * get(x, tables[products + 2 * link + 1])
                value -= term
                magnitude += abs(term)
            put(work, row, value)
            worst, scale = maximum(worst, abs(value)), maximum(scale, magnitude)
        worst, scale = team_max(exchange, seat, worst), team_max(exchange, seat, scale)
        return where(scale < math.inf, where(worst > 0.0, worst / scale, worst), splat(math.inf))

    return residual


def make_solve(team: SimpleNamespace) -> Callable[..., None]:
    access, residual = make_access(team), _make_residual(team)
    substitute = (_make_by_levels if team.is_shared else _make_by_columns)(team)
    negated = team.negated
    get, put, part, read, write = access.get, access.put, access.part, access.read, access.write
    assemble, splat, wait, any_lane = access.assemble, team.splat, team.wait, team.any_lane

    @team.function
    def solve(job: SolveJob, factor: Block, scratch: Block, seat: Seat) -> None:
        """Each lane's result is its best step; what a lane computes after it has stopped is dropped."""
        tables, active = job.blocks.tables, View(job.blocks.active, 0, 1)
        running = read(active, 0, seat) != 0.0
        if not any_lane(running):
            return
        size, order = tables[layout.SIZE], tables[layout.ORDER]
        b, x, work = (
            part(scratch, seat.workers),
            part(scratch, seat.workers + size),
            part(scratch, seat.workers + 2 * size),
        )
        matrix = part(factor, tables[layout.NNZ])
        if job.has_values:
            matrix = part(work, size)
            assemble(
                tables, job.values, matrix, seat, 0, tables[layout.MATRIX_NNZ], read(active, 0, seat) == 0.0
            )
        for row in range(seat.worker, size, seat.workers):
            value = read(job.rhs, tables[order + row], seat)
            put(b, row, value)
            put(work, row, value)
            put(x, row, splat(0.0))
        wait()
        previous = splat(math.inf)
        for _ in range(job.refine + 1):
            substitute(tables, factor, work, x, seat)
            error = splat(0.0)
            if job.has_errors:
                error = residual(tables, matrix, b, x, work, scratch, seat)
            kept = negated(running & (error <= previous))
            for row in range(seat.worker, size, seat.workers):
                write(job.out, tables[order + row], seat, kept, get(x, row))
            if seat.worker < job.has_errors:  # the first, or none
                write(job.errors, 0, seat, kept, error)
            running = running & (error > job.tol) & (error < previous * PROGRESS)
            previous = error
            if not any_lane(running):
                break

    return solve
