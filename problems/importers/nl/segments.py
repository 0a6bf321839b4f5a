"""The segments of an `.nl` file, checked against its header."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from batchnlp.problems.importers.nl.expressions import NlTape
from batchnlp.problems.importers.nl.records import Header, Records

_BOUND_FIELDS = {"0": "dd", "1": "d", "2": "d", "3": "", "4": "d"}
_ORDERED_SET_SUFFIXES = ("sos", "sosno")
_REAL_SUFFIX = 4  # a bit of a suffix's kind
_RELAX = "relax_integers=True gives the continuous relaxation"


class Contents:
    """What a file says, with its expressions on a tape.

    Attributes:
        bounds: The lower and upper bounds, (2, count), under "b" for variables and "r" for constraints.
    """

    def __init__(self, header: Header, records: Records, relax_integers: bool) -> None:
        self.header, self._records, self._relax_integers = header, records, relax_integers
        self.tape = NlTape(records, header.variables)
        self.start = np.zeros(header.variables)
        self.bounds: dict[str, NDArray[np.float64]] = {"b": np.zeros((2, 0)), "r": np.zeros((2, 0))}
        self.maximize = False
        self._cells: dict[tuple[str, int], int] = {}
        self._seen: set[tuple[str, int]] = set()
        self._linear_parts: list[tuple[tuple[str, int], list[tuple[int, float]]]] = []
        self._refuse_unsupported()
        self._read_segments()
        self._check_complete()
        for owner, entries in self._linear_parts:
            if owner in self._cells:
                self.tape.add_linear(self._cells[owner], entries)
        self.tape.constraints = [self._cells["C", i] for i in range(header.constraints)]
        self.tape.objective = self._cells.get(("O", 0))

    def _refuse_unsupported(self) -> None:
        header = self.header
        features = [
            (2, header.logical_constraints, "logical constraints"),
            (3, header.complementarities, "complementarity constraints"),
            (6, header.functions, "imported functions"),
            (7, 0 if self._relax_integers else header.integers, f"integer or binary variables; {_RELAX}"),
        ]
        if found := [(line, f"{count:,} {what}") for line, count, what in features if count]:
            listed = ", ".join(what for _, what in found)
            raise ValueError(f"{self._records.source}, line {found[0][0]}: not supported: {listed}")

    def _read_segments(self) -> None:
        readers: dict[str, Callable[[str], None]] = {
            "C": self._read_constraint,
            "O": self._read_objective,
            "V": self._read_defined_variable,
            "J": self._read_linear_part,
            "G": self._read_linear_part,
            "b": self._read_bounds,
            "r": self._read_bounds,
            "x": self._read_start,
            "d": self._skip_duals,
            "k": self._skip_column_counts,
            "S": self._skip_suffix,
        }
        while key := self._records.key():
            if key not in readers:
                raise self._records.error(f"expected a segment ({', '.join(readers)}), got {key!r}")
            readers[key](key)

    def _check_complete(self) -> None:
        header = self.header
        counts = {"C": header.constraints, "O": header.objectives}
        counts |= {"b": min(header.variables, 1), "r": min(header.constraints, 1)}
        for key, count in counts.items():
            for index in range(count):
                if (key, index) not in self._seen:
                    name = f"{key}{index}" if key.isupper() else key
                    raise self._records.error(f"the file ends without segment {name}; is it cut short?")
        entries = sum(len(entries) for _, entries in self._linear_parts)
        if entries < header.linear_entries:
            raise self._records.error(
                f"the file ends after {entries} of the {header.linear_entries} entries that its header "
                "gives the J and G segments; is it cut short?"
            )

    def _begin(self, key: str, index: int, stop: int, start: int = 0) -> None:
        if not start <= index < stop:
            raise self._records.error(f"the header's counts leave no room for segment {key}{index}")
        if (key, index) in self._seen:
            raise self._records.error(f"segment {key}{index if key.isupper() else ''} comes twice")
        self._seen.add((key, index))

    def _rows(self, count: int) -> range:
        if count < 0:
            raise self._records.error(f"a segment cannot have {count} entries")
        return range(count)

    def _entries(self, count: int, with_defined: bool = False) -> list[tuple[int, float]]:
        """Pairs of a variable's cell and a finite number."""
        entries = []
        for _ in self._rows(count):
            index, value = self._records.row("id")
            if not 0 <= index < self.header.variables:
                if not with_defined:
                    raise self._records.error(f"there is no variable {index} among {self.header.variables}")
                index = self.tape.cell(index)
            if math.isinf(value):
                raise self._records.error(f"expected a finite number, got {value}")
            entries.append((index, value))
        return entries

    def _read_constraint(self, key: str) -> None:
        (index,) = self._records.fields("i")
        self._begin(key, index, self.header.constraints)
        self._cells[key, index] = self.tape.read()

    def _read_objective(self, key: str) -> None:
        index, sense = self._records.fields("ii")
        self._begin(key, index, self.header.objectives)
        cell = self.tape.read()
        if index == 0:
            self._cells[key, index], self.maximize = cell, sense != 0
        else:
            self.tape.discard_latest()

    def _read_defined_variable(self, key: str) -> None:
        index, count, _ = self._records.fields("iii")
        self._begin(key, index, self.header.variables + self.header.defined_variables, self.header.variables)
        entries = self._entries(count, with_defined=True)
        self.tape.defined[index] = self.tape.read()
        self.tape.add_linear(self.tape.defined[index], entries)

    def _read_linear_part(self, key: str) -> None:
        index, count = self._records.fields("ii")
        self._begin(key, index, self.header.constraints if key == "J" else self.header.objectives)
        self._linear_parts.append((("C" if key == "J" else "O", index), self._entries(count)))

    def _read_bounds(self, key: str) -> None:
        self._begin(key, 0, 1)
        count = self.header.variables if key == "b" else self.header.constraints
        self.bounds[key] = np.fromiter((self._bound() for _ in range(count)), (np.float64, 2)).T

    def _bound(self) -> tuple[float, float]:
        kind = self._records.key()
        if kind == "5":
            raise self._records.error("complementarity constraints are not supported")
        if kind not in _BOUND_FIELDS:
            raise self._records.error(
                f"expected a kind of bound from 0 to 4, got {kind!r}" if kind else "the file ends too early"
            )
        numbers = self._records.fields(_BOUND_FIELDS[kind])
        lower = numbers[0] if kind in "024" else -math.inf
        upper = numbers[-1] if kind in "014" else math.inf
        if lower > upper:
            raise self._records.error(f"the lower bound {lower} is above the upper bound {upper}")
        return lower, upper

    def _read_start(self, key: str) -> None:
        for index, value in self._entries(*self._records.fields("i")):
            self.start[index] = value

    def _skip(self, count: int, kinds: str) -> None:
        for _ in self._rows(count):
            self._records.row(kinds)

    def _skip_duals(self, key: str) -> None:
        self._skip(self._records.fields("i")[0], "id")

    def _skip_column_counts(self, key: str) -> None:
        self._skip(self._records.fields("i")[0], "i")

    def _skip_suffix(self, key: str) -> None:
        kind, count = self._records.fields("ii")
        name = self._records.word()
        if name in _ORDERED_SET_SUFFIXES and count and not self._relax_integers:
            raise self._records.error(f"special ordered sets (suffix {name}) are not supported; {_RELAX}")
        self._skip(count, "id" if kind & _REAL_SUFFIX else "ii")
