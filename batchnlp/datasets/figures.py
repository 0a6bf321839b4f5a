"""The file of a plot. It replaces only an earlier plot, and never one of a dataset's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchnlp.datasets.ownership import refuse_dataset_file
from batchnlp.files.drafts import replacing

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plots need matplotlib; install batchnlp with its `plot` extra") from error

_MARK = "batchnlp plot, drawn by Matplotlib"  # all three formats keep their creator as plain text
_FORMATS = (".png", ".svg", ".pdf")


@contextmanager
def open_figure(path: str | os.PathLike[str]) -> Iterator[Figure]:
    """A figure that is saved when the block ends without an error. A bad path fails before it starts."""
    path = Path(path)
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot plot to {path}: the name must end in one of {', '.join(_FORMATS)}")
    refuse_dataset_file(path)
    # A block's name is not a formula, whatever dollar signs it has.
    with (
        replacing(path) as draft,
        rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}),
    ):
        _require_earlier(path)
        figure = Figure(layout="constrained")
        yield figure
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=150, metadata={"Creator": _MARK})
        _require_earlier(path)  # a file may have come during a long run


def _require_earlier(path: Path) -> None:
    if path.exists() and path.stat().st_size and _MARK.encode() not in path.read_bytes():
        raise ValueError(
            f"{path} is not an earlier plot (it lacks batchnlp's mark, as those of 0.1.0 do): "
            "choose another file, or delete it"
        )
