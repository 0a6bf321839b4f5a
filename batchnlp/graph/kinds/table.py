"""The table of the kinds of node. A new kind is one file beside this one, and one line here."""

from typing import Any

from batchnlp.graph.kinds.apply import APPLY
from batchnlp.graph.kinds.constant import CONSTANT
from batchnlp.graph.kinds.gather import GATHER
from batchnlp.graph.kinds.input import INPUT
from batchnlp.graph.kinds.matrix_function import MATRIX_FUNCTION
from batchnlp.graph.kinds.product import PRODUCT
from batchnlp.graph.kinds.record import Kind
from batchnlp.graph.kinds.scan.rules import SCAN
from batchnlp.graph.kinds.scatter import SCATTER
from batchnlp.graph.kinds.sparse_product import SPARSE_PRODUCT
from batchnlp.graph.kinds.take import TAKE
from batchnlp.graph.nodes import Node


class _Table(dict[type[Node], Kind[Any]]):
    """Keyed by a node's exact class, so that a subclass never takes its parent's rules unnoticed."""

    def __missing__(self, of: type[Node]) -> Kind[Any]:
        return Kind(of)  # with no rules, so that the error names the one that is asked for


_RECORDS: list[Kind[Any]] = [
    INPUT,
    CONSTANT,
    APPLY,
    GATHER,
    SCATTER,
    PRODUCT,
    SPARSE_PRODUCT,
    SCAN,
    MATRIX_FUNCTION,
    TAKE,
]
KINDS = _Table((kind.of, kind) for kind in _RECORDS)
