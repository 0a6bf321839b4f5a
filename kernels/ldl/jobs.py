"""The arguments of a factorisation and of a solve, on either device."""

from typing import NamedTuple

from batchnlp.kernels.runtime.launch import Elements, Int32s


class View(NamedTuple):
    """A caller's array, with a column for each instance. Strides count elements."""

    data: Elements
    row_stride: int
    column_stride: int  # 1, or 0 if one column serves all


class Blocks(NamedTuple):
    """A batch of factors, cut into blocks of adjacent lanes. Sizes count the numbers of one lane."""

    tables: Int32s
    storage: Elements  # (blocks, stored, lanes), and zero before the first factorisation
    stored: int
    batch: int
    active: Elements  # (batch,): zero in the lanes to leave as they are
    scratch: Elements  # (the CPU's threads or CUDA's blocks, room, lanes)
    room: int  # one for each worker of a block, and for a solve also `PackedTables.solve_scratch`


class FactorJob(NamedTuple):
    """L D Lᵀ = A + diag(shift)."""

    blocks: Blocks
    values: View  # of A, with a row for each entry of the pattern
    shift: View
    inertia: View  # two rows, for the counts of positive and of negative pivots


class SolveJob(NamedTuple):
    """A out = rhs, with at most `refine` steps of refinement towards a backward error of `tol`."""

    blocks: Blocks
    rhs: View
    out: View
    errors: View  # one row, if `has_errors`, which refinement needs
    values: View  # if `has_values`, the matrix to take for A instead of the factorised one
    has_values: int
    has_errors: int
    refine: int
    tol: float


Job = FactorJob | SolveJob


def with_scratch(job: Job, scratch: int, room: int) -> Job:
    """The job with these last two fields of its `Blocks`. `_replace` would take microseconds."""
    return tuple.__new__(type(job), (Blocks(*job.blocks[:-2], scratch, room), *job[1:]))
