"""Readable text for a graph, in the names of its model."""

from functools import partial

from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Integers, Node
from batchnlp.graph.spelling import Printer, Spelling, listed, subscript
from batchnlp.modelling.blocks import Block


def describe(node: Node, blocks: list[Block]) -> str:
    """A formula for `node`, cut short with "…" when large. Indices count in flattened arrays."""
    return Printer(_spell, partial(_name, blocks)).text(node)


def _spell(node: Node, printer: Printer) -> Spelling:
    return KINDS[type(node)].spelling(node, printer)


def _name(blocks: list[Block], input_name: str, index: Integers) -> str:
    lowest, highest = index.min(), index.max()
    for block in blocks:
        start, stop = block.span.start, block.span.stop
        if block.input == input_name and start <= lowest and highest < stop:
            picked = subscript(index - start, stop - start)
            return block.name + (".flat" if picked and len(block.shape) > 1 else "") + picked
    return f"{input_name}[{listed(index)}]"
