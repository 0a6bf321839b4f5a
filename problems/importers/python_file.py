"""A model from a user's own Python file."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Found(NamedTuple):
    """A file's model, the options that no function of the file took, and the file's variables."""

    source: Any
    options: dict[str, Any]
    names: dict[str, Any]


def run_python(path: Path, options: dict[str, Any], is_model: Callable[[Any], bool]) -> Found:
    """Run the file and take `model`, `model(**options)`, or the only model that it defines."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # as when it runs as a script, the file can import its neighbours
    try:
        names = runpy.run_path(str(path))
        if callable(function := names.get("model")) and not is_model(function):
            taken = {name: options[name] for name in options if takes_option(function, name)}
            names["model"] = function(**taken)
            options = {name: options[name] for name in options if name not in taken}
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        if folder in sys.path:
            sys.path.remove(folder)

    if "model" in names:
        if not is_model(names["model"]):
            raise ValueError(f"{path}: `model` must give a Model, got {type(names['model']).__name__}")
        return Found(names["model"], options, names)
    found = {id(value): name for name, value in names.items() if is_model(value)}
    if not found:
        raise ValueError(f"{path} defines no Model; give it a variable or a function called `model`")
    if len(found) > 1:
        raise ValueError(
            f"{path} defines several models ({', '.join(found.values())}); call one of them `model`"
        )
    return Found(names[found.popitem()[1]], options, names)


def takes_option(function: Callable[..., Any], name: str) -> bool:
    known = inspect.signature(function).parameters
    return name in known or any(option.kind is option.VAR_KEYWORD for option in known.values())
