"""y = f(a, b, …), element by element: ẏ = Σ ∂f/∂a · ȧ, and ā += ∂f/∂a · ȳ.

The partial derivatives come from the table of operators. A sparse Jacobian takes a whole elementwise
expression in one step, down to its leaves, so that its entries are multiplied only once.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from batchnlp.graph.constructors.elementwise import apply, expanded
from batchnlp.graph.entries import Entries, Mask
from batchnlp.graph.kinds.record import (
    Contribution,
    Element,
    ForecastSweep,
    Kind,
    SparseSweep,
    Values,
    own_fields,
)
from batchnlp.graph.nodes import DROPPED, Apply, Constant, Data, Node
from batchnlp.graph.row_sets import Bits
from batchnlp.graph.slopes import Slope, local_slopes
from batchnlp.graph.spelling import ADD, COMPARE, MULTIPLY, POWER, Printer, Spelling, listed

_KEEP_ZEROS = ("add", "sub", "mul", "div", "neg", "where")
_INFIX = {
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "both": ("&", ADD),
    "either": ("|", ADD),
    "add": ("+", ADD),
    "sub": ("-", ADD),
    "mul": ("*", MULTIPLY),
    "div": ("/", MULTIPLY),
    "remainder": ("%", MULTIPLY),
    "pow": ("**", POWER),
    "root": ("**", POWER),
}


def _tangent(node: Apply, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    return [partial.times(tangents[arg]) for arg, partial in local_slopes(node, wrt) if arg in tangents]


def _adjoint(node: Apply, adjoint: Slope, wrt: str) -> list[Contribution]:
    return [Contribution(arg, partial.times(adjoint)) for arg, partial in local_slopes(node, wrt)]


def _sparsity(node: Apply, blocks: list[Entries], sweep: SparseSweep) -> Iterator[tuple[Node, Entries]]:
    for leaf, partial, nonzero in sweep.leaves(node):
        for rows, places, slope in blocks:
            sweep.check(len(rows))
            kept = rows if nonzero is None else np.where(nonzero[places], rows, DROPPED)
            yield leaf, Entries(kept, places, partial.gather(places).times(slope))


def _forecast(node: Apply, bits: Bits, sweep: ForecastSweep) -> Iterator[tuple[Node, Bits]]:
    for leaf, _, nonzero in sweep.leaves(node):
        yield leaf, bits if nonzero is None else bits * nonzero[:, None]


def _support(node: Apply, masks: list[Mask]) -> Mask:
    if all(mask is None for mask in masks):
        return None
    first, *rest = (np.ones(node.size, bool) if mask is None else mask for mask in masks)
    match node.op:
        case "add" | "sub":
            return first | rest[0]
        case "mul":
            return first & rest[0]
        case "where":
            may_be_false = ~first if isinstance(node.args[0], Constant) else True
            return (first & rest[0]) | (may_be_false & rest[1])
    return first


def _spelling(node: Apply, printer: Printer) -> Spelling:
    if isinstance(node.op, Data):  # without its position, whose search would fill the whole formula
        return Spelling(listed(node.op.array) + "[…]")
    if node.op in ("with_slope", "detach", "stored"):  # these have their first argument's value
        return printer.spell(node.args[0], printer)
    if node.op == "neg":
        return Spelling("-" + printer.text(node.args[0], MULTIPLY), MULTIPLY)
    if node.op not in _INFIX:
        return printer.call(node.op, node)
    sign, precedence = _INFIX[node.op]
    left = printer.text(node.args[0], precedence + (precedence == POWER))
    return Spelling(f"{left} {sign} {printer.text(node.args[1], precedence + 1)}", precedence)


def _sources(node: Apply, position: int, values: Values) -> list[Element]:
    if node.op == "where":
        condition, if_true, if_false = node.args
        return [Element(if_true if values(condition)[position] != 0 else if_false, position)]
    return [Element(arg, position) for arg in node.args]


APPLY = Kind(
    Apply,
    rebuild=lambda node, args: apply(node.op, *args),
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=_sparsity,
    forecast=_forecast,
    spelling=_spelling,
    sources=_sources,
    fingerprint=own_fields,
    expand=lambda node, args: expanded(node.op, args),
    keeps_zeros=lambda node: node.op in _KEEP_ZEROS,
    support=_support,
)
