"""Functions of a stack of small square matrices A, differentiated by their formulas and not their pivots.

- Y = A⁻¹·B has Ẏ = A⁻¹·(Ḃ − Ȧ·Y).
- d = det(A) has ḋ = Σ Cᵢⱼ·Ȧᵢⱼ, with the cofactors C.
- Cᵢⱼ is (−1)ⁱ⁺ʲ times the determinant of a minor, so its derivative holds the cofactors of that minor.
  Thus all derivatives of a determinant are right at a singular matrix too.
"""

import numpy as np

from batchnlp.graph.constructors import matrix_functions
from batchnlp.graph.constructors.arrays import constant, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.kinds.chain_rule import ChainRule, LinearMap
from batchnlp.graph.kinds.record import Element, Kind, Values, own_fields
from batchnlp.graph.nodes import MatrixFunction, Node, Pattern
from batchnlp.graph.slopes import Slope


def _factors(node: MatrixFunction, argument: int) -> list[LinearMap]:
    matrices, pattern = node.args[0], node.pattern
    if node.op == "solve":
        return [_times_inverse(node)] if argument else [_times_inverse(node), _times_negated_solution(node)]
    if node.op == "det":
        return [_determinant_slopes(matrices, pattern)]
    count, n, _ = pattern.shape
    minors = matrix_functions.minors(count, n)
    _, rows, columns, values = _determinant_slopes(gather(matrices, minors), pattern.ravel()[minors])
    signs = constant((-1.0) ** (rows // n % n + rows % n))
    return [LinearMap((node.size, node.size), rows, minors.ravel()[columns], Slope(signs).times(values))]


def _times_inverse(node: MatrixFunction) -> LinearMap:
    """R ↦ A⁻¹·R."""
    count, n, _ = node.pattern.shape
    inverse = matrix_functions.inverse(node.args[0], node.pattern)
    places = np.arange(node.size).reshape(count, n, -1)
    s, i, k = np.nonzero(matrix_functions.inverse_pattern(node.pattern))
    values = gather(inverse, ((s * n + i) * n + k).repeat(places.shape[-1]))
    return LinearMap((node.size, node.size), places[s, i].ravel(), places[s, k].ravel(), Slope(values))


def _times_negated_solution(node: MatrixFunction) -> LinearMap:
    """Ȧ ↦ −Ȧ·Y."""
    count, n, _ = node.pattern.shape
    places = np.arange(node.size).reshape(count, n, -1)
    s, i, k, j = np.nonzero(node.pattern[..., None] & node.nonzero[places][:, None])
    values = apply("neg", gather(node, places[s, k, j]))
    return LinearMap((node.size, count * n * n), places[s, i, j], (s * n + i) * n + k, Slope(values))


def _determinant_slopes(matrices: Node, pattern: Pattern) -> LinearMap:
    entries = np.flatnonzero(pattern & matrix_functions.cofactor_pattern(pattern))
    values = gather(matrix_functions.cofactors(matrices, pattern), entries)
    return LinearMap((len(pattern), pattern.size), entries // pattern[0].size, entries, Slope(values))


def _sources(node: MatrixFunction, position: int, values: Values) -> list[Element]:
    count = len(node.pattern)
    matrix = position // (node.size // count)
    return [Element(arg, int(i)) for arg in node.args for i in np.arange(arg.size).reshape(count, -1)[matrix]]


_RULE = ChainRule(_factors)
MATRIX_FUNCTION = Kind(
    MatrixFunction,
    rebuild=lambda node, args: matrix_functions.folded(MatrixFunction(node.size, tuple(args), *node.fields)),
    tangent=_RULE.tangent,
    adjoint=_RULE.adjoint,
    sparsity=_RULE.sparsity,
    forecast=_RULE.forecast,
    spelling=lambda node, printer: printer.call(node.op, node),
    sources=_sources,
    fingerprint=own_fields,
    expand=matrix_functions.eliminated,
    keeps_zeros=lambda node: True,
    support=lambda node, masks: node.nonzero,
)
