"""One batch solved by batchnlp and by its peers: who takes part, whose answers match, and how fast."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import batchnlp as bn
from benchmarks.timing import CORES, Cpu, CpuTime, settled_time

TOL = 1e-6  # `bn.solve`'s default, which the peers are given
LEAST_MATCHING = 0.9  # of a peer's instances


class Outcome(NamedTuple):
    """A row for each instance. The iterations are NaN where a solver does not report them."""

    answers: Any
    solved: Any
    iterations: Any


class Solver(NamedTuple):
    """A peer that is set up. `run` is timed, and `check` solves the same instances for their outcome.

    A serial one uses one thread, and may take just the batch's first instances.
    """

    run: Callable[[], object]
    check: Callable[[], Outcome]
    is_serial: bool


class Peer(NamedTuple):
    """`prepare` imports the peer's package. One that `is_far_behind` at every size runs only on request."""

    name: str
    prepare: Callable[[], Solver]
    is_far_behind: bool = False


class Race(NamedTuple):
    """`ours` is timed, and `read` gives the `Solution` and the answers in its result.

    An answer matches if it is within `limit` of ours, relative to our largest entry or to 1.
    """

    ours: Callable[[], Any]
    read: Callable[[Any], tuple[bn.Solution, np.ndarray]]
    limit: float
    peers: Sequence[Peer]


class Score(NamedTuple):
    """`rate` is in solved instances a second on all cores. A `fault` says why it does not count."""

    name: str
    rate: float = 0.0
    iterations: float = np.nan
    fault: str = ""


class Result(NamedTuple):
    solution: bn.Solution
    ours: Score
    peers: list[Score]

    @property
    def best(self) -> Score | None:
        return max((peer for peer in self.peers if not peer.fault), key=lambda peer: peer.rate, default=None)


def batched(run: Callable[[], Any], read: Callable[[Any], Iterable[Any]], is_serial: bool = False) -> Solver:
    """A peer whose result holds all the fields of its outcome, which `read` finds."""
    return Solver(run, lambda: Outcome(*read(run())), is_serial)


def run_race(race: Race, clock: Cpu, window: float, has_every_peer: bool) -> Result:
    """Time batchnlp, after warming it up in spells of `window` seconds, and then each peer."""
    solution, answers = race.read(race.ours())
    rate = _credit(solution.solved, clock, is_serial=False) / settled_time(clock, race.ours, window)
    reference = np.where(solution.solved[:, None], answers.reshape(len(answers), -1), np.nan)
    result = Result(solution, Score(solution.method, rate, solution.iterations.mean()), [])
    for peer in race.peers:
        if has_every_peer or not peer.is_far_behind:
            result.peers.append(_score(peer, reference, race.limit, clock, result.best))
    return result


def _score(peer: Peer, reference: np.ndarray, limit: float, clock: Cpu, best: Score | None) -> Score:
    try:
        solver = peer.prepare()
    except ModuleNotFoundError as error:
        return Score(peer.name, fault=f"the package {error.name} is missing")
    with threadpool_limits(1, "blas"):  # a threaded peer has threads of its own
        answers, solved, iterations = map(np.asarray, solver.check())
        credit = _credit(solved, clock, solver.is_serial)
        seconds = clock.median(solver.run, credit / best.rate if best else np.inf)
    ours = reference[: len(solved)]
    gaps = abs(answers.reshape(ours.shape) - ours).max(axis=1) / np.maximum(1, abs(ours).max(axis=1))
    matching = np.count_nonzero(solved & (gaps <= limit))
    fault = f"it solves {solved.sum()} of {len(solved)}, and {matching} are within {limit:g} of ours"
    is_counted = matching >= LEAST_MATCHING * len(solved)
    return Score(peer.name, credit / seconds, iterations.mean(), "" if is_counted else fault)


def _credit(solved: np.ndarray, clock: Cpu, is_serial: bool) -> int:
    """The instances that all cores solve in the time that the clock shows for one run."""
    return np.count_nonzero(solved) * (CORES if is_serial or isinstance(clock, CpuTime) else 1)
