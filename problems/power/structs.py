"""MATPOWER's case struct as data: in a `.mat` file, or as the dict of PYPOWER."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.problems.power.matlab import Value, Variable
from batchnlp.problems.power.tables import (
    NO_LINE,
    Case,
    check_size,
    has_dispatchable_loads,
    refuse_unsupported,
    tabulate,
)


def is_case(value: Any) -> bool:
    """Whether a dict is meant as a case, even if a table is missing."""
    return isinstance(value, Mapping) and not {"baseMVA", "bus", "branch"}.isdisjoint(value)


def read_struct(struct: Mapping[str, Any], name: str = "case", source: str = "the PYPOWER case") -> Case:
    """`source` is what messages call it."""
    values = {str(key): _value(value) for key, value in struct.items() if not isinstance(value, Mapping)}
    for outer, inner in struct.items():
        if isinstance(inner, Mapping):
            values |= {f"{outer}.{key}": _value(value) for key, value in inner.items()}
    if "branch_g" in values:  # pandapower's, with entries for the branches that it dropped too
        conductance, is_kept = np.ravel(values["branch_g"]), np.ravel(values.get("internal.branch_is", []))
        values["branch_g"] = conductance[is_kept > 0 if len(is_kept) == len(conductance) else ...][:, None]
    fields = {key: Variable(value, NO_LINE, np.full(len(value), NO_LINE)) for key, value in values.items()}
    refuse_unsupported(source, fields, "")
    for needed in ("baseMVA", "bus", "gen", "branch"):
        if needed not in fields:
            raise ValueError(f"{source} has no {needed}, which every MATPOWER case has")
    version = struct.get("version", "2")
    base, tables = tabulate(source, {key.lower(): field for key, field in fields.items()}, str(version))
    return Case(name, source, base, tables, has_dispatchable_loads(name))


def _value(value: Any) -> Value:
    """A matrix of real numbers. Anything else becomes text, as in a case file."""
    try:
        array = np.asarray(value.data if hasattr(value, "nnz") else value)  # sparse: just the nonzeros
    except ValueError:  # rows of different lengths
        return ""
    if value is None or not array.size:
        return np.zeros((0, 0))
    is_real = array.dtype.kind in "biuf" or (array.dtype.kind == "c" and not array.imag.any())
    return np.atleast_2d(array.real.astype(float)) if is_real and array.ndim <= 2 else ""


def read_mat(path: Path) -> Case:
    """The file holds one case struct, or the plain variables of version 1."""
    from scipy.io import loadmat  # slow to import
    from scipy.io.matlab import MatReadError

    check_size(path)
    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise ValueError(f"{path} is of MATLAB's version 7.3; save the case with -v7") from error
    except (MatReadError, ValueError, TypeError, IndexError, EOFError, OSError, zlib.error) as error:
        raise ValueError(
            f"{path} is not a readable MATLAB file ({error}); in Octave, save with -v7"
        ) from error
    structs = {name: value for name, value in variables.items() if is_case(value)}
    if len(structs) > 1 and "mpc" not in structs:
        raise ValueError(f"{path} holds the cases {', '.join(structs)}; save just one, or call it mpc")
    struct = structs.get("mpc") or next(iter(structs.values()), {"version": "1"} | variables)
    return read_struct(struct, path.stem, str(path))
