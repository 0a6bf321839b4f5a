"""A run's whole state in one `.npz` file, which is replaced atomically and holds no pickles."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchnlp.tables import replacing

FORMAT, VERSION = "batchnlp-checkpoint", 1
_STATE = "optimizer."


class Checkpoint(NamedTuple):
    """The point, the optimiser's state, each scenario's multipliers as a row, and each step's objective."""

    x: np.ndarray
    state: dict[str, np.ndarray]
    y: np.ndarray
    history: np.ndarray


def save(path: Path, settings: dict[str, Any], checkpoint: Checkpoint) -> None:
    """Write the state, with the `settings` that a run must have to go on from it."""
    arrays: dict[str, Any] = {_STATE + name: part for name, part in checkpoint.state.items()}
    if objects := [name for name, part in arrays.items() if part.dtype.hasobject]:
        raise TypeError(f"a checkpoint holds only arrays and numbers, and {objects[0]} is neither")
    header = json.dumps({"format": FORMAT, "version": VERSION, "settings": settings})
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=header, x=checkpoint.x, y=checkpoint.y, history=checkpoint.history, **arrays)


def load(path: Path, settings: dict[str, Any]) -> Checkpoint:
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
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a checkpoint that can be read: {error}") from error
    for name, value in settings.items():
        if saved.get(name) != value:
            raise ValueError(
                f"{path} belongs to another run: its {name} is {saved.get(name)}, and this one's is {value}; "
                "use the same settings, or another file"
            )
    return checkpoint
