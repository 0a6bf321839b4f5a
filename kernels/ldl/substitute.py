"""Triangular solves and iterative refinement for one block of lanes, for both devices."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.ldl import plan as layout
from batchnlp.kernels.ldl.access import Block, Lanes, Pointer, Seat, View, make_access

PROGRESS = 0.9  # refinement stops once a step leaves more than this share of the error
VECTORS = 3  # in scratch: the right-hand side, the solution, and a residual or correction


def _make_sweeps(team: SimpleNamespace) -> tuple[Any, Any]:
    access, splat, wait = make_access(team), team.splat, team.wait
    get, put = access.get, access.put

    @team.function
    def forward_by_columns(plan: Pointer, factor: Block, work: Block, seat: Seat) -> None:
        """Reads the factor in the order in which it is stored."""
        starts, rows = plan[layout.STARTS], plan[layout.ROWS]
        for column in range(plan[layout.SIZE]):
            start = plan[starts + column]
            value = get(work, column) * get(factor, start)
            put(work, column, value)
            for entry in range(start + 1, plan[starts + column + 1]):
                row = plan[rows + entry]
                put(work, row, get(work, row) - get(factor, entry) * value)

    @team.function
    def forward_by_rows(plan: Pointer, factor: Block, work: Block, seat: Seat) -> None:
        """Gives each result one writer, so that workers can share a level."""
        starts, entries = plan[layout.ROW_STARTS], plan[layout.ROW_ENTRIES]
        for level in range(plan[layout.LEVELS]):
            bounds = plan[layout.COLUMN_LEVELS] + level
            for number in range(plan[bounds] + seat[2], plan[bounds + 1], seat[3]):
                row = plan[plan[layout.COLUMNS] + number]
                value = get(work, row)
                for link in range(plan[starts + row], plan[starts + row + 1]):
                    value -= get(factor, plan[entries + 2 * link]) * get(work, plan[entries + 2 * link + 1])
                put(work, row, value * get(factor, plan[plan[layout.STARTS] + row]))
            wait()

    @team.function
    def backward(plan: Pointer, factor: Block, work: Block, x: Block, seat: Seat) -> None:
        """Also adds the result to `x`."""
        starts, rows, columns = plan[layout.STARTS], plan[layout.ROWS], plan[layout.COLUMNS]
        for level in range(plan[layout.LEVELS] - 1, -1, -1):
            bounds = plan[layout.COLUMN_LEVELS] + level
            for number in range(plan[bounds + 1] - 1 - seat[2], plan[bounds] - 1, -seat[3]):
                column = plan[columns + number]
                start, total = plan[starts + column], splat(0.0)
                # The nearest row was finished last, so it comes last.
                for entry in range(plan[starts + column + 1] - 1, start, -1):
                    total += get(factor, entry) * get(work, plan[rows + entry])
                value = get(work, column) - total * get(factor, start)
                put(work, column, value)
                put(x, column, get(x, column) + value)
            wait()

    return forward_by_rows if team.is_shared else forward_by_columns, backward


def _make_residual(team: SimpleNamespace) -> Any:
    access, splat, where, maximum = make_access(team), team.splat, team.where, team.maximum
    get, put, team_max = access.get, access.put, access.team_max

    @team.function
    def residual(
        plan: Pointer, matrix: Block, b: Block, x: Block, work: Block, exchange: Block, seat: Seat
    ) -> Lanes:
        """Put b − A x in `work`, and return the backward error."""
        starts, products = plan[layout.PRODUCT_STARTS], plan[layout.PRODUCTS]
        diagonals = plan[layout.MATRIX_STARTS]
        worst = scale = splat(0.0)
        for row in range(seat[2], plan[layout.SIZE], seat[3]):
            term = get(matrix, plan[diagonals + row]) * get(x, row)
            value, magnitude = get(b, row) - term, abs(get(b, row)) + abs(term)
            for link in range(plan[starts + row], plan[starts + row + 1]):
                term = get(matrix, plan[products + 2 * link]) * get(x, plan[products + 2 * link + 1])
                value -= term
                magnitude += abs(term)
            put(work, row, value)
            worst, scale = maximum(worst, abs(value)), maximum(scale, magnitude)
        worst, scale = team_max(exchange, seat, worst), team_max(exchange, seat, scale)
        return where(scale < math.inf, where(worst > 0.0, worst / scale, worst), splat(math.inf))

    return residual


def make_solve(team: SimpleNamespace) -> Callable[..., None]:
    access, (forward, backward), residual = make_access(team), _make_sweeps(team), _make_residual(team)
    get, put, part, read, write = access.get, access.put, access.part, access.read, access.write
    assemble, splat, wait, any_lane = access.assemble, team.splat, team.wait, team.any_lane

    @team.function
    def solve(
        plan: Pointer, factor: Block, scratch: Block, seat: Seat, active: View, views: Any, options: Any
    ) -> None:
        """Each lane's result is its best step; what a lane computes after it has stopped is dropped."""
        rhs, out, errors, values = views
        steps, has_values, tol = options
        running = read(active, 0, seat) != 0.0
        if not any_lane(running):
            return
        size, order = plan[layout.SIZE], plan[layout.ORDER]
        b, x, work = part(scratch, seat[3]), part(scratch, seat[3] + size), part(scratch, seat[3] + 2 * size)
        matrix = part(factor, plan[layout.NNZ])
        if has_values:
            matrix = part(work, size)
            assemble(plan, values, matrix, seat, 0, plan[layout.MATRIX_NNZ], read(active, 0, seat) == 0.0)
        for row in range(seat[2], size, seat[3]):
            value = read(rhs, plan[order + row], seat)
            put(b, row, value)
            put(work, row, value)
            put(x, row, splat(0.0))
        wait()
        previous = splat(math.inf)
        for _ in range(steps + 1):
            forward(plan, factor, work, seat)
            backward(plan, factor, work, x, seat)
            error = residual(plan, matrix, b, x, work, scratch, seat)
            improved = running & (error <= previous)
            for row in range(seat[2], size, seat[3]):
                write(out, plan[order + row], seat, improved, get(x, row))
            if seat[2] == 0:
                write(errors, 0, seat, improved, error)
            running = running & (error > tol) & (error < previous * PROGRESS)
            previous = error
            if not any_lane(running):
                break

    return solve
