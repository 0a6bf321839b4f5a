"""Fusion: rewrite a graph so that as much as possible is one elementwise expression of the inputs.

Each gather or scatter between two computations costs a store and a load. `regrouping` moves the scatters
up, towards the outputs. `views` then moves the gathers down to the inputs, by f(a, b)[i] = f(a[i], b[i]), and
on the way replaces the short sums that `unrolling` accepts by gathers.
"""

from batchnlp.compiler.fusion.regrouping import regroup
from batchnlp.compiler.fusion.views import push_gathers_down
from batchnlp.graph.nodes import Node


def fuse(roots: list[Node]) -> list[Node]:
    """Equal nodes in which slices, broadcasts and short sums no longer divide the arithmetic."""
    return push_gathers_down(regroup(roots))
