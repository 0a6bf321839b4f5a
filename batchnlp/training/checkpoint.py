"""A run's whole state in one `.npz` file, which is replaced atomically and holds no pickles."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchnlp.datasets.differences import UNNAMED, joined, problem_differences
from batchnlp.datasets.fingerprints import block_sizes, part_hashes
from batchnlp.datasets.ownership import refuse_dataset_file
from batchnlp.files.claims import claimed
from batchnlp.files.drafts import draft_folder, followed, naming, replacing
from batchnlp.modelling.model import Model

FORMAT, VERSION = "batchnlp-checkpoint", 1
MODEL_HASH = "model's hash"
_STATE = "optimizer."
_UNREADABLE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile)


class Checkpoint(NamedTuple):
    """The point, the optimiser's state, each scenario's multipliers as a row, and each step's objective."""

    x: np.ndarray
    state: dict[str, np.ndarray]
    y: np.ndarray
    history: np.ndarray


@contextmanager
def opened(path: Path, settings: dict[str, Any], model: Model) -> Iterator[Callable[[Checkpoint], None]]:
    """Be the file's only user. The result saves a state, with the `settings` that a run needs to go on."""
    problem = {"blocks": block_sizes(model), "problem_parts": part_hashes(model)}
    header = json.dumps({"format": FORMAT, "version": VERSION, "settings": settings, **problem})
    refuse_dataset_file(path)
    file = followed(path)
    with ExitStack() as stack:
        folder = stack.enter_context(draft_folder(path))
        with naming(path):
            confirm = stack.enter_context(claimed(file.with_name(f".{file.name}.lease"), path))

        def save(checkpoint: Checkpoint) -> None:
            arrays: dict[str, Any] = {_STATE + name: part for name, part in checkpoint.state.items()}
            if objects := [name for name, part in arrays.items() if part.dtype.hasobject]:
                raise TypeError(f"a checkpoint holds only arrays and numbers, and {objects[0]} is neither")
            with replacing(path, folder) as draft:
                np.savez(
                    draft, header=header, x=checkpoint.x, y=checkpoint.y, history=checkpoint.history, **arrays
                )
                confirm()

        yield save


def problem_hash(path: str | os.PathLike[str] | None) -> str | None:
    """The hash of the model that a file was saved for. Whatever is wrong with the file is left to `load`."""
    with suppress(*_UNREADABLE):
        if path is not None:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return str(json.loads(str(arrays["header"]))["settings"][MODEL_HASH])
    return None


def load(path: Path, settings: dict[str, Any], model: Model) -> Checkpoint:
    """Read the state of a run with these `settings`. Any other file is a ValueError."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            if (header["format"], header["version"]) != (FORMAT, VERSION):
                raise ValueError(
                    f"its format is {header['format']} {header['version']}, not {FORMAT} {VERSION}"
                )
            saved = dict(header["settings"])
            state = {name.removeprefix(_STATE): arrays[name] for name in arrays if name.startswith(_STATE)}
            checkpoint = Checkpoint(arrays["x"], state, arrays["y"], arrays["history"])
    except _UNREADABLE as error:
        raise ValueError(f"{path} is not a checkpoint that can be read: {error}") from error
    if saved.get(MODEL_HASH) != settings[MODEL_HASH]:
        found = problem_differences(model, header.get("blocks"), header.get("problem_parts"))
        sizes = {
            "variables": (checkpoint.x.size, model.nvar),
            "constraints": (checkpoint.y.shape[1], model.ncon),
        }
        found = found or [f"{a:,} {kind} there and {b:,} here" for kind, (a, b) in sizes.items() if a != b]
        raise ValueError(
            f"{path} belongs to another problem, by its {MODEL_HASH} ({joined(found or [UNNAMED])}); "
            "use the same problem and options, or another file"
        )
    for name, value in settings.items():
        if saved.get(name) != value:
            raise ValueError(
                f"{path} belongs to another run: its {name} is {saved.get(name)}, and this one's is {value}; "
                "use the same settings, or another file"
            )
    return checkpoint
