"""A model from a user's own Python file."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import batchnlp as bn


def read_python(path: Path, **options: Any) -> bn.Model:
    """Run the file and take `model`, `model(**options)`, or the only `Model` that it defines."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # as when it runs as a script, the file can import its neighbours
    try:
        names = runpy.run_path(str(path))
        if callable(names.get("model")):
            names, options = {"model": names["model"](**options)}, {}
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        if folder in sys.path:
            sys.path.remove(folder)

    if options:
        raise TypeError(f"{path} defines no function `model` to take the options {', '.join(options)}")
    if "model" in names:
        if not isinstance(names["model"], bn.Model):
            raise ValueError(f"{path}: `model` must give a Model, got {type(names['model']).__name__}")
        return names["model"]
    found = {id(value): name for name, value in names.items() if isinstance(value, bn.Model)}
    if not found:
        raise ValueError(f"{path} defines no Model; give it a variable or a function called `model`")
    if len(found) > 1:
        raise ValueError(
            f"{path} defines several models ({', '.join(found.values())}); call one of them `model`"
        )
    return names[found.popitem()[1]]
