"""A program's terms as native step records, each interpreted until compiling it pays."""

import math
import os
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cpu import interpreter, records as at
from batchnlp.kernels.cpu.across_columns import AcrossColumns
from batchnlp.kernels.cpu.across_rows import AcrossRows
from batchnlp.kernels.cpu.native import is_compiled, lane_count, native
from batchnlp.kernels.cpu.tracing import Access, Variant, Wrapper, make_term_kernel
from batchnlp.kernels.ir.bytecode import assemble
from batchnlp.kernels.ir.program import INTO, START, Body, Program, Term

# What compiling costs, in units of `Body.cost` interpreted. Being right within a small factor will do.
_PRICE, _PRICE_PER_COST = 2e7, 2.5e5
_LARGEST_COMPILED_COST = 6000
# The first two seconds of compiling are spent readily, after a few milliseconds of interpreting.
_READY_PRICE, _READINESS = 1e9, 400
_MOST_LOOKED_UP = 64

# For tests: "interpret" or "compile" overrides the choice.
forced: str | None = None


@dataclass
class _Kernel:
    """The records that one compiled kernel would serve, and their work for a vector of columns."""

    records: list[NDArray[np.int64]] = field(default_factory=list)
    work: int = 0
    threshold: float = math.inf  # in vectors of columns evaluated


class Steps:
    """The records of each stage's terms, with all the arrays that they point to."""

    def __init__(self, program: Program, dtype: np.dtype, access: tuple[Access, ...]) -> None:
        """`access` says how each buffer is reached."""
        self.dtype, self._access = dtype, access
        self._alive: list[NDArray[np.generic]] = []
        self._waiting: dict[tuple[type[Wrapper], Variant], _Kernel] = defaultdict(_Kernel)
        self._choosing: dict[int, threading.Lock] = {}  # by process, as a fork may find it held
        self.stages = [
            [self._record(term, program.shares > 0) for term in stage.terms] for stage in program.stages
        ]
        self.register_bytes = 0
        self._vectors = 0  # of columns, evaluated so far
        self._next_choice = 0.0
        self._set_thresholds()

    def _keep(self, array: NDArray[np.generic]) -> int:
        self._alive.append(array)
        return array.ctypes.data

    def _record(self, term: Term, is_shared_out: bool) -> NDArray[np.int64]:
        record = np.array([0] * at.STEP_BUFFERS + list(term.buffers), np.int64)
        record[at.ROWS] = record[at.CHUNKS] = term.rows
        record[at.INDEX] = self._keep(np.ascontiguousarray(term.index))
        with np.errstate(over="ignore"):
            record[at.DATA] = self._keep(np.ascontiguousarray(term.data, self.dtype))
        if term.starts is not None:
            record[at.CHUNKS], record[at.STARTS] = len(term.starts) - 1, self._keep(term.starts)
        if not is_shared_out and any(mode in (START, INTO) for _, mode in term.body.results):
            record[at.CHUNKS] = 0
        access = tuple(self._access[buffer] for buffer in term.buffers)
        is_single = self._access[-1] is Access.COUNTING
        is_across_rows = is_single and term.rows >= lane_count(self.dtype)
        if is_across_rows:
            access = tuple(map(_along_rows, access, term.index, term.jumps))
        elif is_single:
            access = (Access.SINGLE,) * len(access)
        variant = Variant(term.body, access, tuple((term.index[term.body.loads :].min(1) < 0).tolist()))
        kernel = self._waiting[AcrossRows if is_across_rows else AcrossColumns, variant]
        kernel.records.append(record)
        kernel.work += -(-term.rows * term.body.cost // (2 if is_across_rows else 1))
        return record

    def _set_thresholds(self) -> None:
        """Each kernel is compiled when interpreting it has cost as much, and the weightiest much sooner."""
        priced = [
            (_PRICE + _PRICE_PER_COST * body.cost, kernel)
            for (_, (body, *_)), kernel in self._waiting.items()
            if body.cost <= _LARGEST_COMPILED_COST
        ]
        ready: list[_Kernel] = []
        spent, all_work = 0.0, sum(kernel.work for kernel in self._waiting.values())
        for price, kernel in sorted(priced, key=lambda pair: pair[0] / pair[1].work):
            kernel.threshold = price / kernel.work
            if kernel.work * 1000 >= all_work and (spent + price <= _READY_PRICE or not ready):
                ready.append(kernel)
                spent += price
        for kernel in ready:  # together, so that a program pauses for its compiler only once
            kernel.threshold = spent / _READINESS / sum(each.work for each in ready)

    def count(self, vectors: int) -> None:
        """Before each call: note its vectors of columns, and give every record the kernel it has earned."""
        self._vectors += vectors
        if self._vectors >= self._next_choice:
            self._choose_kernels()

    def _choose_kernels(self) -> None:
        # Once all records have a kernel, a second thread need not wait for better ones.
        lock = self._choosing.setdefault(os.getpid(), threading.Lock())
        if not lock.acquire(blocking=self._next_choice == 0):
            return
        try:
            is_first = self._next_choice == 0
            looks_up = is_first and len(self._waiting) <= _MOST_LOOKED_UP
            for key, kernel in list(self._waiting.items()):
                recipe: Any = (make_term_kernel, *key, self.dtype)
                is_due = self._vectors >= kernel.threshold or (looks_up and is_compiled(*recipe))
                if forced == "compile" or (is_due and forced is None):
                    address = native(*recipe)
                    for record in kernel.records:
                        record[at.KERNEL] = address
                    del self._waiting[key]  # last, so that an interrupt leaves no record without a kernel
                elif is_first:
                    self._interpret(key[1].body, kernel)
            thresholds = [kernel.threshold for kernel in self._waiting.values() if forced is None]
            self._next_choice = min(thresholds, default=math.inf)
        finally:
            lock.release()

    def _interpret(self, body: Body, kernel: _Kernel) -> None:
        words, register_bytes = interpreter.encode(assemble(body))
        self.register_bytes = max(self.register_bytes, register_bytes)
        code, address = self._keep(words), native(interpreter.make_interpreter, self.dtype)
        for record in kernel.records:
            record[at.CODE], record[at.KERNEL] = code, address


def _along_rows(best: Access, index: NDArray[np.int32], jumps: int) -> Access:
    """How a slot is reached in a single column, whose buffer allows `best` at most."""
    if jumps or index[0] < 0:
        return Access.SINGLE
    return Access.FIXED if index[0] == index[-1] else best
