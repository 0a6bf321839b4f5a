"""Reference objectives, of which an instance that was left unsolved has none."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.progress import Progress

from batchnlp.kernels.devices import device_of
from batchnlp.tables import Layout, Source, Table, locate, open_source
from batchnlp.tables.layout import Part
from batchnlp.tables.reading import group_of

if TYPE_CHECKING:
    from batchnlp.solver import Solution

OBJECTIVE, _SOLVED = Layout("objective", 1, {}), Layout("solved", 1, {})


@dataclass(frozen=True)
class _WhereSolved:
    objective: Table
    solved: Table
    shape: tuple[int, ...]
    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        span = (rows.start, rows.stop) if isinstance(rows, slice) else (0, 1)
        return np.where(self.solved.read(*span) == 1, self.objective.read(*span), np.nan)


def as_source(reference: Source | Solution | None) -> Source | None:
    """A solution's objectives, with NaN where it is unsolved. Anything else stays as it is."""
    given: Any = reference
    if not hasattr(given, "solved"):  # isinstance would load the solver
        return given
    return np.where(given.solved, device_of(given.objective).to_host(given.objective), np.nan)


def open_reference(stack: ExitStack, source: Source, progress: Progress | None) -> Table:
    """The objectives of an array or a file, with NaN where the file says that they are not `solved`."""
    table = open_source(stack, source, OBJECTIVE, progress)
    names = {label.rpartition("/")[2].casefold() for label in table.labels}
    if not (isinstance(source, str | os.PathLike) and "solved" in names):
        return table
    file, member = locate(source)
    solved = open_source(stack, file / group_of(member, OBJECTIVE), _SOLVED, progress)
    if solved.count != table.count:
        raise ValueError(f"{source} has {table.count:,} objectives, but 'solved' has {solved.count:,} values")
    return replace(
        table, parts=[Part(_WhereSolved(table, solved, (table.count, 1)), table.count, slice(0, 1))]
    )
