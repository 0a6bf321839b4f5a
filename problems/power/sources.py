"""Where a grid can come from."""

import sys
from pathlib import Path
from typing import Any

from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.matpower import build_grid
from batchnlp.problems.power.pandapower_net import read_pandapower
from batchnlp.problems.power.structs import is_case, read_mat, read_struct
from batchnlp.problems.power.tables import read_case_file

CASE_READERS = {".m": read_case_file, ".mat": read_mat}


def _is_net(value: Any) -> bool:
    """If pandapower is not loaded, no object is its net."""
    return isinstance(value, getattr(sys.modules.get("pandapower"), "pandapowerNet", ()))


def is_grid(value: Any) -> bool:
    """Whether an object is a `Grid`, a pandapower net or a PYPOWER dict."""
    return isinstance(value, Grid) or _is_net(value) or is_case(value)


def read_grid(source: Any, is_for_power_flow: bool = False) -> Grid:
    """The grid of a case's `Path`, or of an object that `is_grid`. A power flow needs no costs."""
    if isinstance(source, Grid):
        return source
    if _is_net(source):
        return read_pandapower(source, is_for_power_flow)
    case = CASE_READERS[source.suffix.lower()](source) if isinstance(source, Path) else read_struct(source)
    return build_grid(case, is_for_power_flow)
