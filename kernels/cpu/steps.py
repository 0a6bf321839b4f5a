"""A program's terms as native step records, each interpreted until compiling it pays."""

import math
import os
import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cpu import interpreter
from batchnlp.kernels.cpu.across_columns import AcrossColumns
from batchnlp.kernels.cpu.across_rows import AcrossRows
from batchnlp.kernels.cpu.native import is_compiled, lane_count, native
from batchnlp.kernels.cpu.records import new_step
from batchnlp.kernels.cpu.tracing import Access, Variant, Wrapper, make_term_kernel
from batchnlp.kernels.ir.program import INTO, START, Body, Program, Term

# What compiling costs, in units of `Body.cost` interpreted. Being right within a small factor will do.
_PRICE, _PRICE_PER_COST = 2e7, 2.5e5
_LARGEST_COMPILED_COST = 6000
# The first two seconds of compiling are spent readily, after a few milliseconds of interpreting.
_READY_PRICE, _READINESS = 1e9, 400
_SOONEST = 3  # vectors, so that the first call for one instance, which counts twice, does not wait for that
_MOST_LOOKED_UP = 64

Recipe = tuple[type[Wrapper], Variant]  # with the dtype, the arguments of `make_term_kernel`


def compile_thresholds(works: dict[Recipe, int], dtype: np.dtype) -> dict[Recipe, float]:
    """After how many vectors of columns to compile each kernel, given its work for one vector.

    That is when interpreting it has cost as much as compiling would. Those that do most of the work are
    compiled much sooner, and those in the disk cache are loaded at once.
    """
    costs = {(wrapper, variant): variant.body.cost for wrapper, variant in works}
    prices = {
        r: _PRICE + _PRICE_PER_COST * cost for r, cost in costs.items() if cost <= _LARGEST_COMPILED_COST
    }
    thresholds = dict.fromkeys(works, math.inf) | {r: price / works[r] for r, price in prices.items()}
    ready: list[Recipe] = []
    spent, all_work = 0.0, sum(works.values())
    for recipe in sorted(prices, key=thresholds.__getitem__):
        if works[recipe] * 1000 >= all_work and (spent + prices[recipe] <= _READY_PRICE or not ready):
            ready.append(recipe)
            spent += prices[recipe]
    if ready:  # together, so that a program pauses for its compiler only once
        even = spent / sum(works[recipe] for recipe in ready)  # the vectors after which it has paid
        thresholds |= dict.fromkeys(ready, max(even / _READINESS, min(even, _SOONEST)))
    if len(works) <= _MOST_LOOKED_UP:
        thresholds |= {recipe: 0 for recipe in works if is_compiled(make_term_kernel, *recipe, dtype)}
    return thresholds


@dataclass
class _Kernel:
    """The records that one compiled kernel would serve, and their work for a vector of columns."""

    records: list[np.ndarray] = field(default_factory=list)
    work: int = 0
    threshold: float = math.inf  # in vectors of columns evaluated


class Steps:
    """The records of each stage's terms, with all the arrays that they point to."""

    def __init__(self, program: Program, dtype: np.dtype, access: tuple[Access, ...]) -> None:
        """`access` says how each buffer is reached."""
        self.dtype, self._access = dtype, access
        self._alive: list[NDArray[np.generic]] = []
        self._tables: dict[bytes, int] = {}
        self._waiting: dict[Recipe, _Kernel] = defaultdict(_Kernel)
        self._choosing: dict[int, threading.Lock] = {}  # by process, as a fork may find it held
        self.stages = [
            [self._record(term, program.shares > 0) for term in stage.terms] for stage in program.stages
        ]
        self.register_bytes = 0
        self._vectors = 0.0  # of columns, evaluated so far
        self._next_choice = 0.0
        works = {recipe: kernel.work for recipe, kernel in self._waiting.items()}
        for recipe, threshold in compile_thresholds(works, dtype).items():
            self._waiting[recipe].threshold = threshold

    def _keep(self, array: NDArray[np.generic]) -> int:
        self._alive.append(array)
        return array.ctypes.data

    def _table(self, entries: bytes) -> int:
        if entries not in self._tables:
            with np.errstate(over="ignore"):
                self._tables[entries] = self._keep(np.frombuffer(entries).astype(self.dtype, copy=False))
        return self._tables[entries]

    def _record(self, term: Term, is_shared_out: bool) -> np.ndarray:
        record = new_step(term.buffers)
        record["rows"] = record["chunks"] = term.rows
        record["index"] = self._keep(np.ascontiguousarray(term.index))
        with np.errstate(over="ignore"):
            record["data"] = self._keep(np.ascontiguousarray(term.data, self.dtype))
        body = term.body
        if body.tables:
            record["tables"] = self._keep(np.array([*map(self._table, body.tables.values())], np.int64))
            # A kernel serves any tables, and its cache must not keep these alive.
            body = replace(body, literals=tuple(b"" if isinstance(x, bytes) else x for x in body.literals))
        if term.starts is not None:
            record["chunks"], record["starts"] = len(term.starts) - 1, self._keep(term.starts)
        if not is_shared_out and any(mode in (START, INTO) for _, mode in term.body.results):
            record["chunks"] = 0
        access = tuple(self._access[buffer] for buffer in term.buffers)
        is_single = self._access[-1] is Access.COUNTING
        is_across_rows = is_single and term.rows >= lane_count(self.dtype) and not term.body.is_recurrent
        if is_across_rows:
            access = tuple(map(_along_rows, access, term.index, term.jumps))
        elif is_single:
            access = (Access.SINGLE,) * len(access)
        variant = Variant(body, access, tuple((term.index[term.body.loads :].min(1) < 0).tolist()))
        kernel = self._waiting[AcrossRows if is_across_rows else AcrossColumns, variant]
        kernel.records.append(record)
        kernel.work += -(-term.rows * term.body.cost // (2 if is_across_rows else 1))
        return record

    @property
    def vectors_to_next_choice(self) -> float:
        return self._next_choice - self._vectors

    def count(self, vectors: float) -> None:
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
            for key, kernel in list(self._waiting.items()):
                if self._vectors >= kernel.threshold:
                    recipe: Any = (make_term_kernel, *key, self.dtype)
                    address = native(*recipe)
                    for record in kernel.records:
                        record["kernel"] = address
                    del self._waiting[key]  # last, so that an interrupt leaves no record without a kernel
                elif is_first:
                    self._interpret(key[1].body, kernel)
            thresholds = [kernel.threshold for kernel in self._waiting.values()]
            self._next_choice = min(thresholds, default=math.inf)
        finally:
            lock.release()

    def _interpret(self, body: Body, kernel: _Kernel) -> None:
        words, register_bytes = interpreter.encode(body)
        self.register_bytes = max(self.register_bytes, register_bytes)
        code, address = self._keep(words), native(interpreter.make_interpreter, self.dtype)
        for record in kernel.records:
            record["code"], record["kernel"] = code, address


def _along_rows(best: Access, index: NDArray[np.int32], jumps: int) -> Access:
    """How a slot's rows are reached in a single column. `best` applies if they are consecutive."""
    if jumps or index[0] < 0:
        return Access.SINGLE
    return Access.FIXED if index[0] == index[-1] else best
