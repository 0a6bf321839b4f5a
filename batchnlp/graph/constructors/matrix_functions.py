"""Solutions, determinants and cofactors of a stack of small square matrices.

A *pattern* has the shape (matrices, rows, columns), and is False where an entry is zero whatever the inputs.
"""

from collections.abc import Sequence

import numpy as np

from batchnlp.graph.constructors.arrays import check_size, constant, filled, gather
from batchnlp.graph.constructors.elimination import Elimination
from batchnlp.graph.constructors.scatters import scatter
from batchnlp.graph.nodes import DROPPED, Constant, Data, Integers, MatrixFunction, Node, Pattern


def solve(matrices: Node, pattern: Pattern, right: Node, right_pattern: Pattern) -> Node:
    """A⁻¹·B."""
    return _function("solve", (matrices, right), pattern, inverse_pattern(pattern) @ right_pattern)


def inverse(matrices: Node, pattern: Pattern) -> Node:
    identity = _identity(pattern)
    return solve(matrices, pattern, constant(identity), identity)


def determinant(matrices: Node, pattern: Pattern) -> Node:
    return _function("det", (matrices,), pattern, may_be_regular(pattern))


def cofactors(matrices: Node, pattern: Pattern) -> Node:
    """The derivative of the determinant by each entry."""
    if pattern.shape[-1] == 1:
        return filled(1, matrices.size)
    return _function("cofactors", (matrices,), pattern, cofactor_pattern(pattern))


def joined(nodes: Sequence[MatrixFunction], args: Sequence[Node]) -> Node:
    """Nodes that differ only in their stacks as one, given the concatenation of each of their arguments."""
    pattern, nonzero = np.concatenate([n.pattern for n in nodes]), np.concatenate([n.nonzero for n in nodes])
    return _function(nodes[0].op, tuple(args), pattern, nonzero)


def _function(op: str, args: tuple[Node, ...], pattern: Pattern, nonzero: Pattern) -> Node:
    fields = op, pattern.shape[-1], Data(pattern, bool), Data(nonzero, bool)
    return folded(MatrixFunction(nonzero.size, args, *fields))


def folded(node: MatrixFunction) -> Node:
    """`node`, or its value if its arguments are constants."""
    return eliminated(node, node.args) if all(isinstance(arg, Constant) for arg in node.args) else node


def eliminated(node: MatrixFunction, args: Sequence[Node]) -> Node:
    """`node` on `args`, in elementwise operators."""
    pattern = node.pattern
    count, n, _ = pattern.shape
    places: Integers = np.arange(pattern.size).reshape(count, n, n)
    factors = Elimination(
        [
            [
                gather(args[0], places[:, i, j]) if pattern[:, i, j].any() else filled(0, count)
                for j in range(n)
            ]
            for i in range(n)
        ]
    )
    if node.op == "det":
        return factors.determinant()
    places = np.arange(node.size).reshape(count, n, -1)
    if node.op == "solve":
        rows = factors.solve([gather(args[1], places[:, i]) for i in range(n)])
    else:
        rows = factors.times_adjugate([constant(_identity(pattern)[:, i]) for i in range(n)])
        places = places.mT
    targets = np.where(node.nonzero[places], places, DROPPED)  # pivoting may leave rounding errors there
    return scatter(node.size, [(row, targets[:, i]) for i, row in enumerate(rows)])


def minors(count: int, n: int) -> Integers:
    """Where each matrix's n² minors are in the stack: the shape is (count·n², n − 1, n − 1)."""
    check_size(count * n**2 * (n - 1) ** 2)
    others = np.arange(n - 1) + (np.arange(n - 1) >= np.arange(n)[:, None])
    places = np.arange(count * n * n).reshape(count, n, n)
    return places[:, others[:, None, :, None], others[:, None, :]].reshape(count * n * n, n - 1, n - 1)


def cofactor_pattern(pattern: Pattern) -> Pattern:
    if pattern.all() or pattern.shape[-1] == 1:
        return np.ones(pattern.shape, bool)
    unlike, which = np.unique(pattern, axis=0, return_inverse=True)
    return may_be_regular(unlike.ravel()[minors(*unlike.shape[:2])]).reshape(unlike.shape)[which]


def inverse_pattern(pattern: Pattern) -> Pattern:
    return cofactor_pattern(pattern).mT


def may_be_regular(pattern: Pattern) -> Pattern:
    """For each matrix, whether its rows can be matched with distinct columns in which they have entries."""
    count, n, _ = pattern.shape
    if pattern.diagonal(axis1=1, axis2=2).all():
        return np.ones(count, bool)
    from scipy import sparse  # slow to import, and most matrices have a diagonal

    matrix, row, column = np.nonzero(pattern)
    places = (matrix * n + row).astype(np.int32), (matrix * n + column).astype(np.int32)
    graph = sparse.csr_array((np.ones(len(row), bool), places), shape=(count * n, count * n))
    return (sparse.csgraph.maximum_bipartite_matching(graph).reshape(count, n) >= 0).all(axis=1)


def _identity(pattern: Pattern) -> Pattern:
    return np.broadcast_to(np.eye(pattern.shape[-1], dtype=bool), pattern.shape)
