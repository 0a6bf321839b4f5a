"""For one instance whose rows lie apart: a program that packs them into the scratch first, or unpacks last.

That pays where terms jump about in a large array, whose gaps would otherwise take up the cache.
"""

import weakref

import numpy as np

from batchnlp.kernels.ir.program import Body, Program, Stage, Term

_COPY = Body(loads=1, data=0, literals=(), instructions=(), results=((0, None),))

_known: weakref.WeakKeyDictionary[Program, dict[tuple[int, ...], Program]] = weakref.WeakKeyDictionary()


def packed(program: Program, buffers: tuple[int, ...]) -> Program:
    """The same program, in which only plain copies touch these inputs and outputs."""
    if not buffers:
        return program
    known = _known.setdefault(program, {})
    return known.get(buffers) or known.setdefault(buffers, _packed(program, buffers))


def _packed(program: Program, buffers: tuple[int, ...]) -> Program:
    first, last, shifts, top = Stage([], []), Stage([], []), {}, program.scratch_rows
    for buffer in buffers:
        span = program.spans[buffer]
        rows, shifts[buffer] = np.arange(span.start, span.stop, dtype=np.int32), top - span.start
        ends, index = (buffer, program.scratch), np.stack([rows, rows + shifts[buffer]])
        stage, order = (first, 1) if buffer < len(program.inputs) else (last, -1)
        stage.terms.append(Term(_COPY, ends[::order], index[::order], np.zeros((0, len(span))), None))
        top += len(span)

    def moved(term: Term) -> Term:
        shift = np.array([shifts.get(buffer, 0) for buffer in term.buffers], np.int32)[:, None]
        new = tuple(program.scratch if buffer in shifts else buffer for buffer in term.buffers)
        return Term(term.body, new, term.index + shift * (term.index >= 0), term.data, term.starts)

    stages = [Stage([*map(moved, stage.terms)], stage.products) for stage in program.stages]
    return Program(program.inputs, program.output_rows, top, [first, *stages, last])
