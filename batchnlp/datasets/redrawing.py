"""Whether saved samples are those that the present sampler draws.

No description of a user's code can tell, since it may call or read anything. So each is drawn again.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from batchnlp.datasets.blueprint import Blueprint
from batchnlp.datasets.folder import Journal, another_dataset
from batchnlp.datasets.layout import SPLITS
from batchnlp.datasets.reading import Split

_PIECE_VALUES = 2**20
_SLACK = 1e-12  # processors differ in the last digits of a sine or a matrix product


def journal_theta(journal: Journal) -> Iterator[np.ndarray]:
    """The rows of θ of an unfinished dataset, in order and in pieces."""
    return (records["theta"] for records in journal.read())


def finished_theta(folder: Path) -> Iterator[np.ndarray]:
    """The same for a finished one."""
    splits = [(split, split.index) for split in (Split(folder, name) for name in SPLITS)]
    recipe = splits[0][0].recipe
    step = max(1, _PIECE_VALUES // sum(recipe["blocks"]["parameters"].values()))
    for start in range(0, recipe["samples"], step):
        ranges = [slice(*np.searchsorted(index, [start, start + step])) for _, index in splits]
        pieces = [
            (s.read("theta", rows), index[rows]) for (s, index), rows in zip(splits, ranges, strict=True)
        ]
        theta, index = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        yield theta[np.argsort(index)]


def require_same_samples(
    folder: Path, blueprint: Blueprint, saved: Iterable[np.ndarray], advance: Callable[[int], None]
) -> None:
    """Refuse the folder unless the blueprint draws these rows of θ again."""
    start = 0
    for theirs in saved:
        ours = blueprint.sampling.draw(blueprint.chunk(start, len(theirs), nominal=False))[0]
        scale = np.abs(ours, where=np.isfinite(ours), out=np.zeros_like(ours)).max(axis=0)
        rounding = np.finfo(theirs.dtype)
        near = np.isclose(theirs, ours, 2 * rounding.eps, _SLACK * scale + rounding.tiny, equal_nan=True)
        if not near.all():
            row, entry = np.argwhere(~near)[0]
            label, old, new = blueprint.model.label("theta", entry), theirs[row, entry], ours[row, entry]
            found = (
                f"the sampler has changed: in sample {start + row:,}, {label} is {old} there and {new} here"
            )
            raise another_dataset(folder, [found])
        start += len(theirs)
        advance(len(theirs))
