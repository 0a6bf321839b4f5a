"""An input. Sweeps start or end here, so it needs no rule of differentiation."""

from batchnlp.graph.kinds.record import Kind, own_fields
from batchnlp.graph.nodes import Input
from batchnlp.graph.spelling import Spelling

INPUT = Kind(Input, spelling=lambda node, printer: Spelling(node.name), fingerprint=own_fields)
