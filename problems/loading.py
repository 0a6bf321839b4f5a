"""From what a user types to a model: a file, a PGLib case, a built-in name or another library's object."""

import difflib
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import batchnlp as bn
from batchnlp.problems.importers.nl import read_nl
from batchnlp.problems.importers.python_file import run_python, takes_option
from batchnlp.problems.library.table import LIBRARY
from batchnlp.problems.power.formulations import formulate
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.pglib import pglib_path
from batchnlp.problems.power.sources import CASE_READERS, is_grid, read_grid

_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True)
_SWITCHES |= dict.fromkeys(("false", "no", "off", "0", "none"), False)


class _Importer(NamedTuple):
    """For a kind of object: what messages call it, the test for it, and `read(object, **options)`.

    A reader whose module imports the object's library is given by its name, and loads on first use.
    """

    name: str
    accepts: Callable[[Any], bool]
    read: Callable[..., bn.Model] | str

    def bound_to(self, source: Any) -> Callable[..., bn.Model]:
        return partial(pkgutil.resolve_name(self.read) if isinstance(self.read, str) else self.read, source)


def _instance_of(module: str, name: str) -> Callable[[Any], bool]:
    """A test that imports nothing: if the library is not loaded, no object is of its class."""
    return lambda value: isinstance(value, getattr(sys.modules.get(module), name, ()))


@wraps(formulate)  # whose options it takes
def _read_case(source: Any, **options: Any) -> bn.Model:
    return formulate(read_grid(source, str(options.get("formulation")).lower() == "pf"), **options)


def _is_nlp(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() & {"f", "g"} or "x" not in value:
        return False
    return type(value["x"]).__module__.partition(".")[0] == "casadi"


_FOLDER = "batchnlp.problems.importers"
# The first that accepts an object reads it.
_IMPORTERS = [
    _Importer("a Model", _instance_of("batchnlp.modelling.model", "Model"), lambda model: model),
    _Importer("a grid of PYPOWER, pandapower or load_grid", is_grid, _read_case),
    _Importer("a Pyomo model", _instance_of("pyomo.core", "Model"), f"{_FOLDER}.pyomo:read_pyomo"),
    _Importer("a CasADi Opti", _instance_of("casadi", "Opti"), f"{_FOLDER}.casadi:read_opti"),
    _Importer("an nlpsol dict", _is_nlp, f"{_FOLDER}.casadi:read_nlp"),
    _Importer("a CVXPY problem", _instance_of("cvxpy", "Problem"), f"{_FOLDER}.cvxpy:read_cvxpy"),
]


def load(spec: Any, **options: Any) -> bn.Model:
    """The model of a `.m`, `.nl` or `.py` file, of `pglib:CASE`, or of a built-in `name[:size]`.

    It also takes a Pyomo model, a CasADi `Opti` or `nlpsol` dict, and a CVXPY problem.

    The options go to the file's reader or the problem's builder. Grids take
    `formulation`, `outages`, `parameters` and `periods`. An unreadable file raises `ValueError`.
    """
    if importer := _importer(spec):
        return _build(importer.name, importer.bound_to(spec), options)
    if not isinstance(spec, str | os.PathLike):
        kinds = ", ".join(importer.name for importer in _IMPORTERS)
        raise TypeError(f"a problem is given by {kinds}, a name or a path, got {type(spec).__name__}")
    path = _file(spec)
    build = partial(_READERS[path.suffix.lower()], path) if path else _built_in(os.fspath(spec))
    return _build(os.fspath(spec), build, options)


def load_grid(spec: Any, *, costs: bool = True) -> Grid:
    """The data of a `.m` or `.mat` file, of `pglib:CASE`, of a PYPOWER dict or of a pandapower net.

    With `costs=False` it reads just what a power flow needs.
    """
    if is_grid(spec):
        return read_grid(spec, not costs)
    path = _file(spec) if isinstance(spec, str | os.PathLike) else None
    if path is None or path.suffix.lower() not in CASE_READERS:
        raise ValueError(
            "a grid comes from a .m file or a .mat file, from pglib:CASE, or from a PYPOWER dict or a "
            f"pandapower net, got {str(spec)[:60]!r}"
        )
    return read_grid(path, not costs)


def _importer(value: Any) -> _Importer | None:
    return next((importer for importer in _IMPORTERS if importer.accepts(value)), None)


def _build(source: str, build: Callable[..., bn.Model], options: dict[str, Any]) -> bn.Model:
    """Call `build` once the options are checked against its signature."""
    known = inspect.signature(build).parameters
    if unknown := [name for name in options if not takes_option(build, name)]:
        valid = f"its options are {', '.join(known)}" if known else "it takes none"
        raise TypeError(f"{source} has no option {unknown[0]!r}; {valid}")
    for name in options.keys() & known:
        if isinstance(known[name].default, bool):
            options[name] = _switch(name, options[name])
    return build(**options)


def _switch(name: str, value: Any) -> bool:
    """The truth value of an option. To Python, the word "no" would be true."""
    if (word := str(value).lower()) not in _SWITCHES:
        raise ValueError(f"{name} must be true or false, got {value!r}")
    return _SWITCHES[word]


def _read_python(path: Path, **options: Any) -> bn.Model:
    source, options, names = run_python(path, options, lambda value: _importer(value) is not None)
    importer = _importer(source)
    assert importer is not None
    read = importer.bound_to(source)
    if "names" in inspect.signature(read).parameters:
        options = {"names": names} | options
    return _build(f"{path}, which gives {importer.name},", read, options)


_READERS: dict[str, Callable[..., bn.Model]] = {
    **dict.fromkeys(CASE_READERS, _read_case),
    ".nl": read_nl,
    ".py": _read_python,
}


def _file(spec: str | os.PathLike[str]) -> Path | None:
    """The existing file that `spec` stands for, or None if it does not look like a model file."""
    if not isinstance(spec, str | os.PathLike):
        raise TypeError(f"a problem is given by a name or a path, got {type(spec).__name__}")
    text = os.fspath(spec)
    scheme, _, case = text.partition(":")
    if scheme.lower() == "pglib":
        return pglib_path(case)
    path = Path(os.path.expanduser(text))
    if path.suffix.lower() not in _READERS:
        return None
    if not os.path.isfile(path):
        raise ValueError(f"cannot read {path}: {'not a file' if os.path.exists(path) else 'no such file'}")
    return path


def _built_in(spec: str) -> Callable[..., bn.Model]:
    name, colon, size = spec.strip().partition(":")
    problem = LIBRARY.get(name.lower().replace("_", "-"))
    if problem is None:
        close = difflib.get_close_matches(name.lower(), LIBRARY, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise ValueError(
            f"unknown problem {spec!r}{hint}; give a file ending in {', '.join(_READERS)}, "
            f"or pglib:CASE, or one of {', '.join(LIBRARY)}"
        )
    if not colon:
        return problem.build
    if not re.fullmatch(r"\s*[0-9]{1,18}", size) or not problem.smallest <= int(size) <= problem.largest:
        raise ValueError(
            f"the size in {problem.usage} must be a whole number "
            f"from {problem.smallest} to {problem.largest}, got {size[:30]!r}"
        )
    return partial(problem.build, int(size))
