"""The file of `--out`: what it holds, and what it may not replace."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from batchnlp.datasets.ownership import refuse_dataset_file
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.files.drafts import followed
from batchnlp.tables import Field, locate, open_writer
from batchnlp.tables.layout import listing
from batchnlp.tables.marks import Mark, contents_of
from batchnlp.tables.writing import Append

_NAMES = {
    *("x", "y", "theta", "z_lower", "z_upper", "objective", "status", "solved", "iterations"),
    *("objective_gradient", "constraints", "constraints_jacobian", "jacobian_structure"),
    *("constraint_violations", "bound_violations", "primal_residual", "dual_residual", "complementarity"),
}
_DISCRETE = {"status": np.int8, "solved": np.bool_, "iterations": np.int64}


def result_field(bm: BatchModel, name: str, count: int) -> Field:
    """How a file holds a method's results, or a field of a `Solution`, for so many instances."""
    if name == "constraints_jacobian":
        structure = np.array(bm.jacobian_structure())
        return Field((count, structure.shape[1]), bm.dtype, structure=("jacobian_structure", structure))
    if name in ("x", "objective_gradient", "bound_violations", "z_lower", "z_upper"):
        return Field((count, bm.nvar), bm.dtype, bm.model.variables)
    if name in ("constraints", "constraint_violations", "y"):
        return Field((count, bm.ncon), bm.dtype, bm.model.constraints)
    if name == "theta":
        return Field((count, bm.npar), bm.dtype, bm.model.parameters)
    return Field((count,), np.dtype(_DISCRETE.get(name, bm.dtype)))


@contextmanager
def open_results(
    path: Path, bm: BatchModel, fields: Mapping[str, Field], sources: Mapping[str, object]
) -> Iterator[Append]:
    """`open_writer`, unless `path` is one of the run's `sources` or holds anything but an earlier output."""
    for name, source in sources.items():
        if isinstance(source, str | os.PathLike) and _is_same_file(path, locate(source)[0]):
            raise ValueError(f"writing {path} would overwrite what is also the {name} file: choose another")
    refuse_dataset_file(path)
    mark = Mark.BY_SUBSCRIPT if bm.model.order == "subscripts" else Mark.PLAIN
    with open_writer(path, fields, mark) as append:
        _require_earlier(path)
        yield append
        _require_earlier(path)  # a file may have come during a long run


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return followed(first) == followed(second)


def _require_earlier(path: Path) -> None:
    if not (path.exists() and path.stat().st_size):
        return
    found = contents_of(path)
    others = sorted(found.names - _NAMES)
    if others or not found.mark:
        reason = f"it holds {listing(others)}" if others else "it lacks batchnlp's mark, as those of 0.1.0 do"
        raise ValueError(f"{path} is not an earlier output ({reason}): choose another file, or delete it")
