"""The dual active-set method of `kernels.active_set`, as one step of a traced method."""

from typing import Any, NamedTuple

from batchnlp.kernels.active_set.tables import Tables
from batchnlp.kernels.ir.commands import Pivot
from batchnlp.loops.trace import Operation, Variable, current_trace, own_expression
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr


class Operands(NamedTuple):
    """One instance.

    Attributes:
        guess: Multipliers whose rows are the first working set, if `has_guess`.
        size: The magnitude of what was subtracted from the bounds, whose rounding they hold.
    """

    lower: Any
    upper: Any
    guess: Any
    slope: Any
    centre: Any
    has_guess: Any
    most_passes: Any
    size: Any


class Pivoted(NamedTuple):
    """Multipliers are negative at a lower bound. For an infeasible instance they are a ray of the dual.

    `held` counts the rows of the last working set.
    """

    multipliers: Expr
    primal: Expr
    dual: Expr
    outcome: Expr
    passes: Expr
    held: Expr


def pivot(tables: Tables, given: Operands) -> Pivoted:
    sizes, operands = tables.sizes, [*given[:5], fn.stack(given[5:])]
    counts = {"multipliers": sizes.rows, "primal": sizes.primal, "dual": sizes.dual, "figures": 3}
    results = [Variable(name, (count,), is_result=True) for name, count in counts.items()]
    operation = Operation(
        lambda *spans: Pivot(tables, spans),
        [own_expression(operand, "an operand").node for operand in operands],
        results,
        optional=results[1],
    )
    multipliers, primal, dual, figures = current_trace("pivot").perform(operation)
    return Pivoted(multipliers, primal, dual, figures[0], figures[1], figures[2])
