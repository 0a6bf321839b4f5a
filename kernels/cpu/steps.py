"""A program's terms as native step records, each interpreted until compiling it pays."""

import threading
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.bytecode import assemble
from batchnlp.kernels.cpu import interpreter
from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.native import is_compiled, native
from batchnlp.kernels.cpu.term_kernel import make_term_kernel
from batchnlp.kernels.program import Body, Program, Term

# Estimates, in cycles, that decide when to compile. They need only be right within a small factor.
_CYCLES_PER_INTERPRETED_COST = 6
_COMPILE_CYCLES, _COMPILE_CYCLES_PER_COST = 1e8, 1.5e6
# The first two seconds of compiling are spent readily, after a few milliseconds of interpreting.
_READY_CYCLES, _READINESS = 6e9, 400
_LARGEST_COMPILED_COST = 6000

# For tests: "interpret" or "compile" overrides the choice.
forced: str | None = None


class Steps:
    """The records of each stage's terms, with all the arrays that they point to."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.dtype = dtype
        self._alive: list[NDArray[np.generic]] = []
        self._waiting: dict[Body, list[NDArray[np.int64]]] = defaultdict(list)
        self._work: dict[Body, int] = defaultdict(int)
        self._choosing = threading.Lock()
        self._vectors = 0
        self.stages = [[self._record(term) for term in stage.terms] for stage in program.stages]
        self.register_bytes = 0
        self.work = sum(self._work.values())
        self.due = 0.0  # vectors of columns until `choose_kernels` must run again

    def _keep(self, array: NDArray[np.generic]) -> int:
        self._alive.append(array)
        return array.ctypes.data

    def _record(self, term: Term) -> NDArray[np.int64]:
        record = np.array([0] * at.STEP_BUFFERS + list(term.buffers), np.int64)
        record[at.ROWS] = record[at.CHUNKS] = term.rows
        record[at.INDEX] = self._keep(np.ascontiguousarray(term.index))
        with np.errstate(over="ignore"):
            record[at.DATA] = self._keep(np.ascontiguousarray(term.data, self.dtype))
        if term.starts is not None:
            record[at.CHUNKS], record[at.STARTS] = len(term.starts) - 1, self._keep(term.starts)
        self._waiting[term.body].append(record)
        self._work[term.body] += term.rows * term.body.cost
        return record

    def choose_kernels(self, vectors: int) -> None:
        """Give every record a kernel, now that `vectors` more vectors of columns are to be evaluated."""
        # Once all records have one, a second thread need not wait for better ones.
        if not self._choosing.acquire(blocking=self._vectors == 0):
            return
        try:
            total = max(
                self._vectors + vectors, min(self._break_even().values(), default=0) * bool(self._vectors)
            )
            for body, threshold in self._break_even().items():
                is_due = total >= threshold or (not self._vectors and self._is_at_hand(body))
                if forced == "compile" or (is_due and forced is None):
                    kernel = native(make_term_kernel, body, self.dtype)
                    for record in self._waiting.pop(body):
                        record[at.KERNEL] = kernel
                elif not self._vectors:
                    self._interpret(body)
            self._vectors = max(1, int(total))
            upcoming = self._break_even().values() if forced is None else ()
            self.due = min(upcoming, default=np.inf) - total
        finally:
            self._choosing.release()

    def _is_at_hand(self, body: Body) -> bool:
        return len(self._work) <= 64 and is_compiled(make_term_kernel, body, self.dtype)

    def _interpret(self, body: Body) -> None:
        words, register_bytes = interpreter.encode(assemble(body))
        self.register_bytes = max(self.register_bytes, register_bytes)
        address, kernel = self._keep(words), _interpreter(self.dtype)
        for record in self._waiting[body]:
            record[at.CODE], record[at.KERNEL] = address, kernel

    def _break_even(self) -> dict[Body, float]:
        """For each body still interpreted, the vectors of columns from which it is compiled."""
        price = {body: _COMPILE_CYCLES + _COMPILE_CYCLES_PER_COST * body.cost for body in self._work}
        ready, spent = [], 0.0
        for body in sorted(self._work, key=lambda body: price[body] / self._work[body]):
            if spent + price[body] <= _READY_CYCLES and self._work[body] * 1000 >= self.work:
                ready.append(body)
                spent += price[body]
        # These go together, so that a program slows down for its compiler only once.
        ready_work = sum(self._work[body] for body in ready) or 1
        thresholds = {body: price[body] / self._work[body] for body in self._waiting}
        thresholds |= {body: spent / _READINESS / ready_work for body in ready if body in self._waiting}
        return {
            body: threshold / _CYCLES_PER_INTERPRETED_COST if body.cost <= _LARGEST_COMPILED_COST else np.inf
            for body, threshold in thresholds.items()
        }


def _interpreter(dtype: np.dtype) -> int:
    return native(interpreter.make_interpreter, dtype)
