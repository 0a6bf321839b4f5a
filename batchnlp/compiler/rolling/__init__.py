"""Rolling: find the simulation that a Python loop has written out, and make a scan of it again.

Derivatives of the steps as written take Python time for each operation and each direction; those of a scan
take it for one step. `tape` lists the scalar operations in the order in which they were written, `template`
guesses one step from a stretch that repeats, `matching` finds that step's copies, and `replacing` builds the
scan. Each copy is checked operation by operation, so a bad guess can only miss a loop.
"""

from batchnlp.compiler.rolling.matching import match
from batchnlp.compiler.rolling.replacing import replace
from batchnlp.compiler.rolling.tape import Tape, is_taped
from batchnlp.compiler.rolling.template import templates
from batchnlp.graph.nodes import Apply, Node, ordered

_FEWEST_NODES, _MOST_ELEMENTS = 300, 1 << 21
_FEWEST_STEPS, _LEAST_DEPTH = 4, 12
_LEAST_SHARE = 1 / 8  # of all operations. Many short loops are better merged side by side, by `batching`
_MOST_LOOPS = 8


def roll(roots: list[Node]) -> list[Node]:
    """Equal nodes, in which the long nonlinear recurrences are scans."""
    for _ in range(_MOST_LOOPS):
        if (rolled := _with_one_loop(roots)) is None:
            break
        roots = rolled
    return roots


def _with_one_loop(roots: list[Node]) -> list[Node] | None:
    order = ordered(roots)
    sizes = [node.size for node in order if is_taped(node)]
    if len(sizes) < _FEWEST_NODES or sum(sizes) > _MOST_ELEMENTS or _depth(order) < _LEAST_DEPTH:
        return None
    tape = Tape(order, roots)
    for template in templates(tape, longest=len(sizes) // 2):  # a longer step is cheaper as arrays
        loop = match(tape, template)
        if len(loop.steps) >= _FEWEST_STEPS and len(loop.places) >= _LEAST_SHARE * len(tape.operations):
            return replace(roots, tape, template, loop)
    return None


def _depth(order: list[Node]) -> int:
    """The most operations in a row, apart from sums."""
    depths: dict[Node, int] = {}
    for node in order:
        is_counted = isinstance(node, Apply) and node.op not in ("add", "sub")
        depths[node] = max([depths[arg] for arg in node.args], default=0) + is_counted
    return max(depths.values())
