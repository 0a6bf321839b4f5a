"""The compiler's passes, in order."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

from batchnlp.compiler.fusion import fuse
from batchnlp.compiler.schedule import schedule
from batchnlp.compiler.small_products import unroll_products
from batchnlp.compiler.sums import order_sums
from batchnlp.graph import build
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Node, ordered
from batchnlp.kernels.ir.program import Program

# Held while graphs are derived and compiled: threads then share one result, and a fork finds none half built.
BUILDING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=BUILDING.acquire, after_in_parent=BUILDING.release, after_in_child=BUILDING.release
    )


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Hold `BUILDING` for long work. The cycle collector rests: it would search large graphs in vain."""
    with BUILDING:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()


class Compilation:
    """The programs that compute `outputs` in one pass, sharing what they have in common."""

    def __init__(self, outputs: list[Node], is_host: bool = False, has_libraries: bool = True) -> None:
        self._is_host = is_host
        self._nodes = fuse(expand(outputs))  # primitive operators only, with gathers pushed to the inputs
        if is_host or not has_libraries:
            self._nodes = unroll_products(self._nodes, all_of_them=not has_libraries)
        self.inputs = tuple(sorted({name for node in self._nodes for name in node.reads}))
        self._programs: dict[bool, Program] = {}

    def program(self, may_be_ordered: bool = False) -> Program:
        if may_be_ordered not in self._programs:
            with building():
                nodes = order_sums(self._nodes, may_be_ordered)  # no scatter is left that needs atomics
                program = schedule(nodes, self.inputs, self._is_host)  # loops in stages, and scratch rows
                self._programs.setdefault(may_be_ordered, program)
        return self._programs[may_be_ordered]


def expand(roots: list[Node]) -> list[Node]:
    """Replace composite operators and kinds of node by primitive ones, until none is left."""
    while True:
        new: dict[Node, Node] = {}
        for node in ordered(roots):
            args = [new[arg] for arg in node.args]
            new[node] = KINDS[type(node)].expand(node, args) or build.rebuild(node, args)
        if all(new[root] is root for root in roots):
            return roots
        roots = [new[root] for root in roots]
