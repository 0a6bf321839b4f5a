"""Running totals over chunks of instances, in memory that does not grow with their number."""

import math
from collections.abc import Mapping

import numpy as np

from batchnlp.moments import Moments
from batchnlp.scorecard.findings import (
    HISTOGRAM_DECADES,
    MOST_LISTED_INSTANCES,
    BlockViolations,
    Gap,
)

_EDGES = np.array([float(f"1e{decade}") for decade in HISTOGRAM_DECADES])


class InstanceList:
    """A count of instances, and the first of their numbers."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[int] = []

    def add(self, instances: np.ndarray) -> None:
        """Count these instances in."""
        self.count += len(instances)
        self.first += instances[: MOST_LISTED_INSTANCES - len(self.first)].tolist()


class _BlockTally:
    def __init__(self, rows: int, tol: float) -> None:
        self._rows, self._tol = rows, tol
        self._total = self._worst = 0.0
        self._violated = 0
        self._worst_at: tuple[int, int] | tuple[None, None] = (None, None)
        self._histogram = np.zeros(len(_EDGES) + 1, np.int64)

    def add(self, violations: np.ndarray, instances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        worst = violations.max(axis=0, initial=0).astype(np.float64)
        self._total += float(violations.sum(dtype=np.float64))
        self._histogram += np.bincount(np.searchsorted(_EDGES, worst), minlength=len(self._histogram))
        if worst.max(initial=0) > self._worst:
            column = worst.argmax()
            self._worst = float(worst[column])
            self._worst_at = int(instances[column]), int(violations[:, column].argmax())
        violated = (worst if allowed is None else (violations - allowed).max(axis=0)) > self._tol
        self._violated += int(violated.sum())
        return violated

    def result(self) -> BlockViolations:
        entries = int(self._histogram.sum()) * self._rows
        mean, worst = (self._total / entries, self._worst) if entries else (math.nan, math.nan)
        instance, row = self._worst_at
        return BlockViolations(
            self._rows, mean, worst, instance, row, self._violated, self._histogram.tolist()
        )


class ViolationTally:
    """The violations of every block of a vector."""

    def __init__(self, blocks: Mapping[str, slice], tol: float) -> None:
        self._blocks = {name: rows for name, rows in blocks.items() if rows.stop > rows.start}
        self._tallies = {
            name: _BlockTally(rows.stop - rows.start, tol) for name, rows in self._blocks.items()
        }

    def add(self, violations: np.ndarray, instances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """Count in one column for each instance, and return which exceed the tolerance plus `allowed`."""
        violated = np.zeros(len(instances), bool)
        for name, rows in self._blocks.items():
            violated |= self._tallies[name].add(
                violations[rows], instances, None if allowed is None else allowed[rows]
            )
        return violated

    def result(self) -> dict[str, BlockViolations]:
        """The findings so far, by block."""
        return {name: tally.result() for name, tally in self._tallies.items()}


class GapTally:
    """The relative gaps to reference objectives."""

    def __init__(self, sense: int) -> None:
        self._sense = sense
        self._all, self._absolute, self._feasible = Moments(), Moments(), Moments()
        self._feasible_absolute = Moments()
        self._best, self._worst = math.inf, -math.inf
        self._best_instance: int | None = None
        self._worst_instance: int | None = None

    def add(
        self, objective: np.ndarray, reference: np.ndarray, feasible: np.ndarray, instances: np.ndarray
    ) -> None:
        """Count in the instances whose reference is finite."""
        known = np.isfinite(reference)
        gaps = (self._sense * (objective - reference) / np.where(reference == 0, 1, abs(reference)))[known]
        self._all.add(gaps)
        self._absolute.add(abs(gaps))
        self._feasible.add(gaps[feasible[known]])
        self._feasible_absolute.add(abs(gaps[feasible[known]]))
        if gaps.min(initial=math.inf) < self._best:
            self._best, self._best_instance = gaps.min(), int(instances[known][gaps.argmin()])
        if gaps.max(initial=-math.inf) > self._worst:
            self._worst, self._worst_instance = gaps.max(), int(instances[known][gaps.argmax()])

    def result(self) -> Gap:
        """The gaps so far."""
        gaps = self._all.result()
        return Gap(
            count=gaps.count,
            mean=gaps.mean,
            mean_absolute=self._absolute.result().mean,
            best=gaps.min,
            worst=gaps.max,
            worst_instance=self._worst_instance,
            feasible_mean=self._feasible.result().mean,
            best_instance=self._best_instance,
            feasible_mean_absolute=self._feasible_absolute.result().mean,
        )
