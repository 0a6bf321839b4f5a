"""Graphs of named inputs whose derivatives, of any order, are again such graphs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from batchnlp.compiler.fusion import fuse
from batchnlp.derivatives.matrix_free import forward, reverse
from batchnlp.graph import build
from batchnlp.graph.nodes import Node
from batchnlp.modelling.symbolic import Shape

Positions = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Function:
    """Outputs `nodes`, of `shapes`, from the named `inputs`.

    Attributes:
        unknowns: Further names that the graphs read, each with the residual R that it makes zero. A residual
            reads no later unknown, and all have the same symmetric ∂R/∂u = K. By the implicit function
            theorem, a derivative adds one unknown for each: a tangent with Ṙ = 0, or an adjoint ū that
            makes the weighted outputs plus Σ ūᵀR stationary in u. Those residuals are K u − b.
        stationary: The outputs whose slope in the unknowns is zero, and which therefore add none.
    """

    inputs: Mapping[str, Shape]
    nodes: Sequence[Node]
    shapes: Sequence[Shape]
    unknowns: Mapping[str, Node] = field(default_factory=dict)
    stationary: Positions = ()

    def pushforward(self, moving: Positions) -> "Function":
        """From the inputs and the tangents of the `moving` ones to the tangent of each output."""
        names, shapes = self._chosen(moving)
        inputs, given = self._extended(shapes)
        tangents, unknowns = dict(zip(names, given, strict=True)), dict(self.unknowns)

        def tangent(root: Node, is_stationary: bool = False) -> Node:
            terms = [forward(root, name, tangents[name]) for name in (names if is_stationary else tangents)]
            return build.scatter(root.size, [(term, np.arange(root.size)) for term in terms])

        for name, residual in self._moved_by(names).items():
            added = f"unknown{len(unknowns)}"
            tangents[name] = build.read(added, 0, residual.size)
            unknowns[added] = tangent(residual)
        nodes = [tangent(root, i in self.stationary) for i, root in enumerate(fuse(list(self.nodes)))]
        return Function(inputs, nodes, self.shapes, unknowns)

    def pullback(self, wanted: Positions, weighted: Positions) -> "Function":
        """From the inputs and the weights of the `weighted` outputs to the `wanted` inputs' gradients."""
        names, shapes = self._chosen(wanted)
        inputs, weights = self._extended([self.shapes[i] for i in weighted])
        terms = dict(
            zip(weighted, zip(fuse([self.nodes[i] for i in weighted]), weights, strict=True), strict=True)
        )
        pairs = [pair for i, pair in terms.items() if i not in self.stationary]
        unknowns = dict(self.unknowns)
        for name, residual in reversed(self._moved_by(names).items()):
            if any(name in root.slopes for root, _ in pairs):
                added = f"unknown{len(unknowns)}"
                pairs.append((residual, build.read(added, 0, residual.size)))
                unknowns[added] = reverse(pairs, name, residual.size)
        pairs += [pair for i, pair in terms.items() if i in self.stationary]
        nodes = [reverse(pairs, name, math.prod(self.inputs[name])) for name in names]
        return Function(inputs, nodes, shapes, unknowns)

    def needed_unknowns(self) -> list[str]:
        """Those that the outputs depend on, in order."""
        read = set[str]().union(*(node.reads for node in self.nodes))
        for name, residual in reversed(list(self.unknowns.items())):
            if name in read:
                read |= residual.reads
        return [name for name in self.unknowns if name in read]

    def _moved_by(self, names: Sequence[str]) -> dict[str, Node]:
        """The unknowns that move with these inputs, and their fused residuals."""
        moved: dict[str, Node] = {}
        for name in self.needed_unknowns():
            if not self.unknowns[name].slopes.isdisjoint([*names, *moved]):
                moved[name] = fuse([self.unknowns[name]])[0]
        return moved

    def _chosen(self, positions: Positions) -> tuple[list[str], list[Shape]]:
        names = [list(self.inputs)[i] for i in positions]
        return names, [self.inputs[name] for name in names]

    def _extended(self, shapes: Sequence[Shape]) -> tuple[dict[str, Shape], list[Node]]:
        """The inputs with new ones of `shapes` after them, and the nodes that read those."""
        added = {f"input{i}": shape for i, shape in enumerate(shapes, len(self.inputs))}
        nodes = [build.read(name, 0, math.prod(shape)) for name, shape in added.items()]
        return {**self.inputs, **added}, nodes
