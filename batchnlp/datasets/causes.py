"""Whether the parts that were switched off, such as a grid's outages, are why samples failed."""

from collections.abc import Callable

import numpy as np

from batchnlp.datasets.blueprint import Blueprint
from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.folder import Journal
from batchnlp.datasets.writing import SOLVED

_MOST_RETRIED, _MOST_NAMED = 32, 5


def outages_to_blame(
    journal: Journal, blueprint: Blueprint, are_solved: Callable[[np.ndarray], np.ndarray]
) -> str | None:
    """A sentence that names them, if most failed samples are solved once everything is in service.

    `are_solved` solves the columns of a θ.
    """
    model = blueprint.model
    switches = conventions_of(model).switches
    if not switches:
        return None
    entries = np.r_[tuple(model.parameters[name] for name in switches)]
    drawn, failed = np.zeros((2, len(entries)), int)
    retried = np.zeros((0, model.npar))
    for records in journal.read():
        is_off, has_failed = records["theta"][:, entries] == 0, records["status"] != SOLVED.encode()
        drawn += is_off.sum(axis=0)
        failed += is_off[has_failed].sum(axis=0)
        retried = np.vstack([retried, records["theta"][has_failed][: _MOST_RETRIED - len(retried)]])
    if not failed.any():
        return None

    retried[:, entries] = 1
    mended = int(are_solved(retried.T).sum())
    if 2 * mended <= len(retried):
        return None
    parts = [(name, number) for name in switches for number in range(model[name].size)]
    # By failures times their share, or an outage that is merely frequent would come first.
    worst = np.argsort(-(failed**2) / np.maximum(drawn, 1), kind="stable")[: np.count_nonzero(failed)]
    named = [
        f"{switches[parts[i][0]](parts[i][1])} ({failed[i]:,} of {drawn[i]:,} samples fail)"
        for i in worst[:_MOST_NAMED]
    ]
    more = f", and {len(worst) - _MOST_NAMED:,} more" if len(worst) > _MOST_NAMED else ""
    return (
        f"The outages are the cause: of {len(retried)} such samples, {mended} are solved with everything in "
        f"service. The worst are {', '.join(named)}{more}."
    )
