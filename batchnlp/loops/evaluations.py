"""Compile one block's assignments into a program over the rows of the state."""

import dataclasses

import numpy as np

from batchnlp.compiler.pipeline import BUILDING, Compilation
from batchnlp.compiler.terms import join_alike
from batchnlp.graph import build
from batchnlp.graph.nodes import Node
from batchnlp.kernels.ir.commands import DIRECT, SCRATCH, STATE, Copy, Evaluation
from batchnlp.kernels.ir.program import Program, Stage, Term


def compile_evaluation(
    loads: dict[Node, range], stores: list[tuple[Node, range, bool]], may_be_ordered: bool
) -> Evaluation:
    """Each of the `stores` is a node, its rows, and whether the block also reads those."""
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

    def moved(term: Term) -> Term:
        index = np.where(term.index >= 0, term.index + offsets[list(term.buffers), None], term.index)
        return dataclasses.replace(term, buffers=tuple(buffers[list(term.buffers)].tolist()), index=index)

    stages = [Stage(join_alike([*map(moved, stage.terms)]), []) for stage in program.stages]
    return Evaluation(
        Program(("state",), (max(rows.stop for _, rows, _ in stores),), scratch_rows, stages),
        direct,
        deferred,
    )
