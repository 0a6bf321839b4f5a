"""One kernel for a whole program: a block takes a share of it through all stages, for a few columns.

The scratch then lives in shared memory. So do the *buffered* outputs, which are the batch-first ones, until
the block writes them out in order.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cuda.grids import LINE, SECTOR, WARP, power_of_two
from batchnlp.kernels.cuda.partition import GRANULE, Share, partition
from batchnlp.kernels.cuda.term_kernel import (
    LAYOUT_WORDS,
    Launch,
    Tables,
    fit_one_kernel,
    global_place,
    indented,
    kernel_opening,
    term_lines,
)
from batchnlp.kernels.ir.program import CARRY, FOLD_START, Program, Term
from batchnlp.kernels.ir.shares import light_results_apart, with_terms

_SHARED_BYTES = 48 << 10  # what every card gives a block, and an H100 to four at once
_THREADS = 256
_TOLERATED_WASTE, _TOLERATED_SCRATCH = 0.03, 0.15  # of the bytes that a call must move anyway
_MOST_REPEATS, _MOST_REPEATS_AT_LAST = 1.3, 3.0
_GRANULE_BITS = GRANULE.bit_length() - 1
_OUTPUT_WORDS = ("slot", "count", "targets")


class _Option(NamedTuple):
    """So many columns in a block, if that multiplies the work by no more than `most_repeats`."""

    columns: int
    most_repeats: float


class BlockLaunch(NamedTuple):
    """A launch whose chunks are the shares. A block has `threads` for `columns`, with `slots` for each."""

    launch: Launch
    columns: int
    threads: int
    slots: int


def plan_blocks(
    program: Program, size: int, is_batch_first: bool, buffered: tuple[int, ...]
) -> BlockLaunch | None:
    """The launch for numbers of `size` bytes, if it touches less memory than a launch for each stage."""

    def parts(term: Term) -> list[Term]:
        targets = term.buffers[term.body.loads :]
        rest, *light = light_results_apart(term, [i for i, b in enumerate(targets) if b == program.scratch])
        return [rest, *(each.only([i]) for each in light for i in range(len(each.body.results)))]

    if program.products or program.is_recurrent or not fit_one_kernel(program.terms):
        return None
    if not (_scatters(program, buffered, SECTOR // size) or _is_heavy_on_scratch(program)):
        return None
    # The more columns, the longer the runs of memory, but the smaller the shares and the more they overlap.
    options = [] if is_batch_first else [_Option(span // size, _MOST_REPEATS) for span in (LINE, LINE // 2)]
    options += [_Option(SECTOR // size, _MOST_REPEATS)] if is_batch_first or buffered else []
    options += [_Option(1, _MOST_REPEATS_AT_LAST)] if is_batch_first and buffered else []
    whole = with_terms(program, parts)
    for columns, most_repeats in options:
        if shares := partition(whole, buffered, _SHARED_BYTES // (size * columns) - 1, most_repeats):
            return _launch(shares, size, columns)
    return None


def _scatters(program: Program, buffered: tuple[int, ...], per_sector: int) -> bool:
    """Whether direct stores would waste sectors of these outputs. Each jump between rows wastes about one."""
    wasted = rows = 0
    for term in program.terms:
        for buffer, targets, jumps in zip(term.buffers, term.index, term.jumps, strict=True):
            if buffer in buffered:
                wasted, rows = wasted + (1 + jumps) * per_sector, rows + int((targets >= 0).sum())
    return wasted > _TOLERATED_WASTE * rows


def _is_heavy_on_scratch(program: Program) -> bool:
    return 2 * program.scratch_rows > _TOLERATED_SCRATCH * sum(map(len, program.spans))


def _launch(shares: list[Share], size: int, columns: int) -> BlockLaunch:
    slots = max(share.slots for share in shares) | 1  # odd, so that columns fall into different banks
    tables, chunks = Tables(shares[0].program.terms), 1
    tables.layout.append(slots)
    for share in shares:
        program, first_slots = _in_shared_memory(share)
        for stage in program.stages:
            chunks = max(chunks, tables.add_terms(stage.terms))
        for buffer, rows in share.rows.items():
            tables.layout += [first_slots[buffer], len(rows), tables.index.add(rows[::GRANULE])]
    # A small share leaves room for more columns, and needs them to give each thread a chunk.
    while columns * chunks < _THREADS and 2 * columns * slots * size <= _SHARED_BYTES:
        columns *= 2
    threads = max(columns, min(_THREADS, max(2 * WARP, power_of_two(columns * chunks))))
    source = _source(program, list(first_slots), tables.constants)  # all shares have the same bodies
    launch = Launch(source, list(range(program.scratch)), len(shares), *tables.arrays())
    return BlockLaunch(launch, columns, threads, slots)


def _in_shared_memory(share: Share) -> tuple[Program, dict[int, int]]:
    """The share's program with slots in place of the rows of buffered outputs, and the first slot of each."""
    firsts = np.cumsum([share.program.scratch_rows, *map(len, share.rows.values())])
    first_slots = dict(zip(share.rows, firsts.tolist(), strict=False))

    def moved(term: Term) -> list[Term]:
        index, starts = term.index.copy(), None
        for buffer, targets in zip(term.buffers, index, strict=True):
            if buffer in first_slots:
                slots = first_slots[buffer] + np.searchsorted(share.rows[buffer], targets)
                targets[:] = np.where(targets >= 0, slots, targets)
        if any(mode in FOLD_START for _, mode in term.body.results):
            starts = np.append(0, 1 + np.flatnonzero((index != CARRY).all(axis=0)))
        return [dataclasses.replace(term, index=index, starts=starts)]

    return with_terms(share.program, moved), first_slots


def _source(program: Program, buffered: list[int], constants: dict[bytes, int]) -> str:
    lines, word = [], 0
    for stage in filter(lambda stage: stage.terms, program.stages):
        loop = ["chunk = following", "following += cuda.blockDim.y"]
        for term in stage.terms:
            places = [
                "own_slots[{}]" if buffer in (*buffered, program.scratch) else global_place(buffer)
                for buffer in term.buffers
            ]
            loop += term_lines(term, f"words + {word}", places, "continue", constants)
            word += LAYOUT_WORDS
        lines += [
            "following = cuda.threadIdx.y",
            f"last = chosen(column < columns, layout[words + {word - LAYOUT_WORDS}], 0)",
            "while following < last:",
            *indented(loop),
            "cuda.syncthreads()",
        ]
    for buffer in buffered:
        lines += [f"{name} = layout[words + {word + i}]" for i, name in enumerate(_OUTPUT_WORDS)]
        lines += _writing_lines(buffer)
        word += len(_OUTPUT_WORDS)
    opening = [
        "shared, slots = cuda.shared.array(0, real), layout[0]",
        "first_slots = pointer_to(shared, 0)",
        f"own_slots, words = pointer_to(shared, cuda.threadIdx.x * slots), 1 + cuda.blockIdx.x * {word}",
        "thread = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x",
        "threads = cuda.blockDim.y * cuda.blockDim.x",
        "first_column = cuda.blockIdx.y * cuda.blockDim.x",
        "width = min(cuda.blockDim.x, columns - first_column)",
    ]
    return "\n".join([*kernel_opening(program.scratch), *indented(opening + lines), ""])


def _writing_lines(buffer: int) -> list[str]:
    """Write out a buffered output, with 2^`bits` threads along its rows, so a warp to a granule."""
    each_column = [
        "value = row_at(first_slots, slot + row, lane, slots)[0]",
        f"row_at(buffer{buffer}, target, lane, step{buffer})[0] = value",
        "lane = uint32(lane + (threads >> bits))",
    ]
    each_row = [
        f"granule = index[targets + (row >> {_GRANULE_BITS})]",
        f"target = first_column * step{buffer} + granule + (row & {GRANULE - 1})",
        "lane = uint32(thread >> bits)",
        "while lane < uint32(width):",
        *indented(each_column),
        "row = uint32(row + (1 << bits))",
    ]
    return [
        "bits = 0",
        "while 1 << bits < min(count, threads):",
        "    bits += 1",
        "row = uint32(thread & (1 << bits) - 1)",
        "while row < uint32(count):",
        *indented(each_row),
    ]
