"""The tables of a MATPOWER case, with named columns and the place of every row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchnlp.problems.power.matlab import Variable, run_matlab
from batchnlp.problems.power.scanner import error_at

MAX_FILE_BYTES = 500 * 2**20  # the largest PGLib case has 27 MB
HUGE = 1e30  # larger entries count as infinite and those below 1/HUGE as zero, so no conversion overflows
NO_LINE = 0  # of what is not text

# MATPOWER's names for the columns of each table, in order. Those after the bar may be left out.
_LAYOUTS = {
    "bus": "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN | LAM_P LAM_Q MU_VMAX MU_VMIN",
    "gen": "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN | PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX "
    "RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF MU_PMAX MU_PMIN MU_QMAX MU_QMIN",
    "branch": "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS | ANGMIN ANGMAX "
    "PF QF PT QT MU_SF MU_ST MU_ANGMIN MU_ANGMAX",
    "dcline": "F_BUS T_BUS BR_STATUS PF PT QF QT VF VT PMIN PMAX QMINF QMAXF QMINT QMAXT LOSS0 LOSS1 |",
    "gencost": "MODEL STARTUP SHUTDOWN NCOST | COST",
    "dclinecost": "MODEL STARTUP SHUTDOWN NCOST | COST",
    "branch_g": "BR_G |",  # pandapower's conductance to ground, mostly transformers' iron losses
}
_COLUMNS = {table: layout.replace("|", "").split() for table, layout in _LAYOUTS.items()}

# Version 1 tables of these widths hold the results of a solve where version 2 has further limits.
_SOLVED_VERSION_1 = {"gen": (14,), "branch": (15, 17)}

# Fields that would change the problem and have no counterpart in the model.
_UNSUPPORTED = {
    "user-defined constraints": ("A", "zl", "zu", "user_constraints", "userfcn"),
    "user-defined costs": ("N", "Cw", "H"),
    "DC grids": ("busdc", "convdc", "branchdc", "dcbus", "dcconv", "dcbranch", "bus_dc", "vsc"),
    "FACTS devices": ("svc", "tcsc", "ssc"),
    "asymmetric branches": ("branch_r_asym", "branch_x_asym", "branch_g_asym", "branch_b_asym"),
    "reserve requirements": ("reserves.req",),
    "interface limits": ("if",),
    "soft limits": ("softlims",),
    "storage units": ("storage",),
    "switches": ("switch",),
    "three-phase parts": ("bus3p",),
}


def _numbered(table: str, *spans: slice) -> dict[str, int]:
    columns = [(name, number) for number, name in enumerate(_COLUMNS[table], 1)]
    return {name: number for span in spans for name, number in columns[span]}


# These functions return the columns of version 2 after the result columns of version 1.
_INDEX_FUNCTIONS = {
    "idx_bus": {"PQ": 1, "PV": 2, "REF": 3, "NONE": 4} | _numbered("bus", np.s_[:]),
    "idx_gen": _numbered("gen", np.s_[:10], np.s_[21:], np.s_[10:21]),
    "idx_brch": _numbered("branch", np.s_[:11], np.s_[13:19], np.s_[11:13], np.s_[19:]),
    "idx_cost": {"PW_LINEAR": 1, "POLYNOMIAL": 2} | _numbered("gencost", np.s_[:]),
}


@dataclass(frozen=True)
class Table:
    """Rows of numbers that can say where they came from."""

    path: str
    name: str
    line: int
    values: np.ndarray
    row_lines: np.ndarray
    row: np.ndarray  # in the whole table

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> np.ndarray:
        """A column of finite numbers."""
        values = self.limit(name)
        self.require(np.isfinite(values), f"{name} is {{}}, but must be finite", values)
        return values

    def limit(self, name: str) -> np.ndarray:
        """A column that may hold infinities."""
        values = self.unchecked(name)
        self.require(~np.isnan(values), f"{name} is NaN")
        return values

    def unchecked(self, name: str) -> np.ndarray:
        """A column as it is. One that the file leaves out is zero."""
        number = _COLUMNS[self.name].index(name)
        return self.values[:, number].copy() if number < self.values.shape[1] else np.zeros(len(self))

    def interval(self, lower: str, upper: str) -> tuple[np.ndarray, np.ndarray]:
        """Two columns of limits that leave room for a number."""
        low, high = self.limit(lower), self.limit(upper)
        room = (low <= high) & (low < np.inf) & (high > -np.inf)
        self.require(room, f"no value lies between {lower} = {{}} and {upper} = {{}}", low, high)
        return low, high

    def rows(self, which: np.ndarray) -> "Table":
        """Some of the rows."""
        return replace(self, values=self.values[which], row_lines=self.row_lines[which], row=self.row[which])

    def require(self, holds: np.ndarray, message: str, *columns: np.ndarray) -> None:
        """Refuse the first row that fails a test. Its entries in `columns` fill the message's `{}`."""
        if not holds.all():
            row = np.argmin(holds)
            raise self.row_error(message.format(*(f"{column[row]:.12g}" for column in columns)), int(row))

    def row_error(self, message: str, row: int = 0) -> ValueError:
        """The error for a fault of one row."""
        place = "" if self.row_lines[row] else f"row {self.row[row] + 1} of "
        return error_at(self.path, self.row_lines[row], f"in {place}the {self.name} table, {message}")

    def error(self, message: str) -> ValueError:
        """The error for a fault of the whole table."""
        return error_at(self.path, self.line, f"the {self.name} table {message}")


class Case(NamedTuple):
    """`source` is what messages call it, and `tables` holds those that have rows."""

    name: str
    source: str
    base_mva: float
    tables: dict[str, Table]
    has_dispatchable_loads: bool


def has_dispatchable_loads(name: str) -> bool:
    """PGLib's model has none, though some of its generators have the limits of one."""
    return not name.startswith("pglib_")


def read_case_file(path: Path) -> Case:
    """A `.m` file of version 1 or 2."""
    file = str(path)
    workspace = run_matlab(_read_text(path), file, _INDEX_FUNCTIONS)
    # Version 1 has plain variables where version 2 has the fields of one struct.
    struct = (workspace.outputs[0] if len(workspace.outputs) == 1 else "mpc") + "."
    in_struct = {n.removeprefix(struct): v for n, v in workspace.variables.items() if n.startswith(struct)}
    refuse_unsupported(file, in_struct, struct)
    fields = {name.lower(): variable for name, variable in (in_struct or workspace.variables).items()}

    for name in ("baseMVA", "bus", "gen", "branch"):
        if name.lower() not in fields:
            message = f"the file ends without {struct}{name}: it is truncated, or not a MATPOWER case"
            raise error_at(file, workspace.last_line, message)
    version = fields["version"].value if "version" in fields else "2" if in_struct else "1"
    base, tables = tabulate(file, fields, str(version))
    return Case(path.stem, file, base, tables, has_dispatchable_loads(workspace.function))


def refuse_unsupported(source: str, fields: Mapping[str, Variable], prefix: str) -> None:
    for name, (value, line, _) in fields.items():
        for feature, names in _UNSUPPORTED.items():
            if (name in names or name.partition(".")[0] in names) and np.size(value):
                raise error_at(source, line, f"{feature} ({prefix}{name[:40]}) are not supported")


def tabulate(source: str, fields: Mapping[str, Variable], version: str) -> tuple[float, dict[str, Table]]:
    """The MVA base and the tables among a case's fields, whose names are in lower case."""
    base, line, _ = fields["basemva"]
    if isinstance(base, str) or base.size != 1 or not 1e-9 <= base.item() <= 1e9:
        raise error_at(source, line, "baseMVA must be one number from 1e-9 to 1e9")
    tables = {name: _table(source, name, fields[name], version) for name in _LAYOUTS if name in fields}
    return base.item(), {name: table for name, table in tables.items() if table.values.size}


def _table(file: str, name: str, variable: Variable, version: str) -> Table:
    values, line, row_lines = variable
    if isinstance(values, str):
        raise error_at(file, line, f"the {name} table must hold only numbers")
    values = np.where(abs(values) > HUGE, np.copysign(np.inf, values), values)
    table = Table(
        file, name, line, np.where(abs(values) < 1 / HUGE, 0, values), row_lines, np.arange(len(values))
    )
    width, needed = values.shape[1], _LAYOUTS[name].split().index("|")
    if not values.size and name in ("bus", "gen", "branch"):
        raise table.error("is empty")
    if values.size and width < needed:
        raise table.error(f"has {width} columns, but needs at least {needed}")
    if version == "1" and width in _SOLVED_VERSION_1.get(name, ()):
        return replace(table, values=table.values[:, :needed])
    return table


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path}: a case file may have at most {MAX_FILE_BYTES // 2**20} MB")


def _read_text(path: Path) -> str:
    try:
        check_size(path)
        text = path.read_text(encoding="utf-8-sig", errors="replace")  # only comments and names leave ASCII
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(str(path), line, "this is binary data or UTF-16; save the case as UTF-8 text")
    return text
