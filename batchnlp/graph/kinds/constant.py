"""A constant. It has no arguments, so no sweep reaches it."""

from batchnlp.graph.kinds.record import Kind, own_fields
from batchnlp.graph.nodes import Constant
from batchnlp.graph.spelling import ATOM, NEGATE, Printer, Spelling, listed


def _spelling(node: Constant, printer: Printer) -> Spelling:
    if node.number is None or node.size == 0:
        return Spelling(listed(node.values))
    return Spelling(f"{node.number:.6g}", NEGATE if node.number < 0 else ATOM)


CONSTANT = Kind(
    Constant,
    spelling=_spelling,
    sources=lambda node, position, values: [],
    fingerprint=own_fields,
    keeps_zeros=lambda node: True,
    support=lambda node, masks: None if node.number else node.values != 0,
)
