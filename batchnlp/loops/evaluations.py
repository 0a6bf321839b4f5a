"""Compile one block's assignments into a program over the rows of the state."""

import dataclasses

import numpy as np

from batchnlp.compiler.pipeline import BUILDING, Compilation
from batchnlp.compiler.terms import join_alike
from batchnlp.graph import build
from batchnlp.graph.nodes import Gather, Node
from batchnlp.kernels.ir.commands import DIRECT, SCRATCH, STATE, Copy, Evaluation
from batchnlp.kernels.ir.program import Program, Stage, Term

_LEAST_MOVED = 8


def compile_evaluation(
    loads: dict[Node, range], stores: list[tuple[Node, range, bool]], may_be_ordered: bool
) -> Evaluation:
    """Each of the `stores` is a node, its rows, and whether the block also reads those."""
    size, moved = max(rows.stop for _, rows, _ in stores), _moves(loads, stores) if may_be_ordered else {}
    stores = [store for store in stores if store[1] not in moved]
    with BUILDING:
        replacements = {node: build.read("state", rows.start, rows.stop) for node, rows in loads.items()}
        nodes = build.substitute([node for node, _, _ in stores], replacements)
        # A library's product would need Python, and could not skip lanes.
        program = Compilation(nodes, has_libraries=False).program(may_be_ordered)
    moves, direct, deferred, scratch_rows = [(STATE, 0)] * len(program.inputs), [], [], program.scratch_rows
    for _, rows, is_read in stores:
        if is_read:
            moves.append((SCRATCH, scratch_rows))
            deferred.append(Copy(scratch_rows, rows.start, len(rows)))
            scratch_rows += len(rows)
        else:
            moves.append((DIRECT, rows.start))
            direct.append(rows)
    buffers, offsets = np.array([*moves, (SCRATCH, 0)], np.int32).T

    def placed(term: Term) -> Term:
        index = np.where(term.index >= 0, term.index + offsets[list(term.buffers), None], term.index)
        return dataclasses.replace(term, buffers=tuple(buffers[list(term.buffers)].tolist()), index=index)

    stages = [Stage(join_alike([*map(placed, stage.terms)]), []) for stage in program.stages]
    return Evaluation(Program(("state",), (size,), scratch_rows, stages), direct, deferred, [*moved.values()])


def _moves(loads: dict[Node, range], stores: list[tuple[Node, range, bool]]) -> dict[range, Copy]:
    """The stores that only copy, by their rows. A program would need a second pass to spare other lanes."""
    found, read = {}, set()
    for node, rows, _ in stores:
        source, offset = node, 0
        if node not in loads and isinstance(node, Gather) and (np.diff(node.index.array) == 1).all():
            source, offset = node.source, int(node.index.array[0])
        if source in loads and len(rows) >= _LEAST_MOVED:
            found[rows] = Copy(loads[source].start + offset, rows.start, len(rows))
            read.add(loads[source])
    return {rows: copy for rows, copy in found.items() if rows not in read}
