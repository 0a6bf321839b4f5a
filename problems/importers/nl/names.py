"""The names in `.col` and `.row` files, the blocks that they form, and the rows that a user names."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.modelling.subscripts import natural_order, split_name
from batchnlp.problems.importers.grouping import Integers
from batchnlp.problems.importers.naming import unique

MOST_BLOCKS = 2000
_SUBSCRIPT = re.compile(r"\[[^\[\]]*\]")
_LISTED_NAME = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")


def _plain(name: str) -> str:
    """Without what AMPL, Pyomo and users spell differently: quotes and spaces."""
    return re.sub(r"""['"\s]""", "", name)


class Names:
    """The names of `count` rows, from the file beside `path` that has this suffix, if there is one.

    Without it, the rows are one block called `default`. The file may hold up to `spare` further names.
    """

    def __init__(self, path: Path, suffix: str, default: str, count: int, spare: int) -> None:
        self._default, self._count = default, count
        self._names: list[str] = []
        file = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
        if file.is_file():
            lines = file.read_text("utf-8-sig", "replace").split("\n")
            names = [name for line in lines if (name := line.strip())]
            if not count <= len(names) <= count + spare:
                raise ValueError(
                    f"{file}, line {min(len(names), count + spare) + 1}: it has {len(names)} names where "
                    f"{path.name} needs {count}; write the two files again, or remove this one"
                )
            self._names = names[:count]
        parts = [split_name(name) for name in self._names]
        self._stems = [stem or default for stem, _ in parts]
        self._subscripts = [subscript for _, subscript in parts]

    @property
    def are_given(self) -> bool:
        """Whether there is a file of names."""
        return bool(self._names)

    def in_file_order(self) -> "Names":
        """The same names, of which each run of one stem is a block and none is sorted."""
        twin = copy(self)
        vars(twin).pop("_rows", None)
        twin._stems = [_SUBSCRIPT.sub("", name) or self._default for name in self._names]
        twin._subscripts = []
        return twin

    def label(self, row: int) -> str:
        """The name of one row."""
        return self._names[row] if self._names else f"{self._default}[{row}]"

    def subscripts(self, rows: Integers) -> list[Any] | None:
        """Those of a sorted family's rows, as Pyomo has them: a tuple only where there are several."""
        if not self._subscripts or not rows.ndim or len({self._stems[row] for row in rows.tolist()}) != 1:
            return None
        subscripts = (self._subscripts[row] for row in rows.tolist())
        return [subscript[0] if len(subscript) == 1 else subscript for subscript in subscripts]

    def blocks(self, rows: Integers) -> list[tuple[str, Integers]]:
        """`rows` in blocks of one stem, each with its name. A lone row with no subscript is a 0-d array."""
        runs = self._families(rows.tolist()) if self._names else []
        if not 0 < len(runs) <= MOST_BLOCKS:
            return [(self._default, rows)] if len(rows) else []
        stems = [self._stems[run[0]] for run in runs]
        return [
            (name, np.array(run[0] if len(run) == 1 and self._names[run[0]] == stem else run))
            for name, stem, run in zip(unique(stems), stems, runs, strict=True)
        ]

    def _families(self, rows: list[int]) -> list[list[int]]:
        if not self._subscripts:
            return [list(run) for _, run in groupby(rows, self._stems.__getitem__)]
        families = defaultdict(list)
        for row in rows:
            families[self._stems[row]].append(row)
        return [self._sorted(family) for family in families.values()]

    def _sorted(self, rows: list[int]) -> list[int]:
        return (
            sorted(rows, key=lambda row: natural_order(self._subscripts[row])) if self._subscripts else rows
        )

    def find(self, name: str) -> Integers | None:
        """The rows of a stem, or as a 0-d array the row of a full name; None if there are none."""
        name = _plain(name)
        if self._names:
            if name not in self._rows:
                return None
            rows = self._sorted(self._rows[name])
            return np.array(rows[0] if len(rows) == 1 and _plain(self._names[rows[0]]) == name else rows)
        match = re.fullmatch(rf"{self._default}(?:\[([0-9]{{1,18}})(?::([0-9]{{1,18}}))?\])?", name)
        if not match:
            return None
        first = int(match[1] or 0)
        stop = int(match[2]) if match[2] else first + 1 if match[1] else self._count
        if not first < stop <= self._count:
            return None
        return np.array(first) if match[1] and not match[2] else np.arange(first, stop)

    def hint(self, name: str) -> str:
        """For a message: what the user may have meant."""
        if not self._names:
            return f"{self.label(0)} to {self.label(self._count - 1)}" if self._count else "none"
        stems = list(dict.fromkeys(self._stems))[:MOST_BLOCKS]
        close = difflib.get_close_matches(_SUBSCRIPT.sub("", name), stems, n=3, cutoff=0)
        return "such as " + ", ".join(self._names[self._stems.index(stem)] for stem in close)

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, spellings in enumerate(zip(self._names, self._stems, strict=True)):
            for spelling in set(map(_plain, spellings)):
                rows[spelling].append(row)
        return rows


def listed_names(names: str | Iterable[str]) -> list[str]:
    """Names from a list, or from text with commas between them; a comma in a subscript does not count."""
    items = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"parameters must be names of variables or constraints, got {names!r}")
    return [name.strip() for item in items for name in _LISTED_NAME.findall(item) if name.strip()]
