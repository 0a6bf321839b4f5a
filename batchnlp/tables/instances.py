"""The rows of a table as raw numbers in a temporary file, without the totals that spreadsheets add."""

import re
import tempfile
from array import array
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np

from batchnlp.tables.binary import StoredArray
from batchnlp.tables.layout import listing

_SUMS = r"(grand |sub-? ?)?total(s|e|es)?|sums?|(zwischen)?summe|gesamt\w*|somme|suma|soma|totaal|Σ|∑|合计"
TOTAL = re.compile(rf"\W*({_SUMS})\W*", re.IGNORECASE)
_STATISTIC = re.compile(
    r"\W*((?P<mean>mean|average|avg|mittelwert|durchschnitt|moyenne|promedio)|(?P<min>min(imum)?)"
    r"|(?P<max>max(imum)?)|median|count|std|stde?v|std\.? dev|standard deviation|variance)\W*",
    re.IGNORECASE,
)
# It finds "Total 2024", but also "total outage".
_SUMMARY = re.compile(rf"(?<!\w)({_SUMS})(?!\w)|^{_STATISTIC.pattern}$", re.IGNORECASE)
_BUFFERED_VALUES = 2**16
_FOOTER_ROWS = 3  # a sum may have a mean and a maximum below it
# A row may be the sum of those above it by chance, if they are so few, and so few digits have to agree.
_MOST_CHANCE_TERMS, _MOST_CHANCE_DIGITS = 3, 4.5
_LOOSEST = 5e-3  # of a total, however few digits it shows


def summary_label(cells: Iterable[str]) -> str | None:
    """The first of a row's labels that may mark it as a total, a mean or the like."""
    return next(filter(_SUMMARY.search, cells), None)


def _shows(shown: np.ndarray, exact: np.ndarray, terms: int) -> np.ndarray:
    """Which of these are the exact values, given that they and their terms were rounded for display."""
    unit = next((10.0**-digits for digits in range(12) if (shown.round(digits) == shown).all()), 0)
    rounding = unit * min((1 + terms) / 2, 1.5 * terms**0.5)
    allowed = np.minimum(rounding, _LOOSEST * abs(exact)) + 1e-9 * abs(exact) + 1e-12
    return (abs(shown - exact) <= allowed) & np.isfinite(exact)


def _may_be_chance(rows: np.ndarray, has_header: bool) -> bool:
    """Whether the last of a few rows may just happen to be their sum: in a series, or in small numbers."""
    if np.allclose(np.diff(rows, 2, axis=0), 0):
        return True
    if has_header or not (abs(rows) < 1e9).all():  # whoever adds a total also names the columns
        return False
    units = np.rint(abs(rows) * 1e6).astype(np.int64)
    digits = np.log10(1 + units[-1] / max(1, np.gcd.reduce(units, axis=None))).sum()
    return bool(digits * (len(rows) - 2) <= _MOST_CHANCE_DIGITS)


class Instances:
    """Collects rows of `width` numbers."""

    def __init__(self, stack: ExitStack, width: int) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._width, self._count, self._pending = width, 0, array("d")
        self._sum, self._at_subtotal, self._terms = np.zeros((3, width))
        self._min, self._max = np.full(width, np.inf), np.full(width, -np.inf)
        self._ends_in_total = False
        self._names_of_instances: set[str] = set()

    def append(self, values: list[float]) -> None:
        """Add one instance."""
        self._pending.extend(values)
        if len(self._pending) >= _BUFFERED_VALUES:
            self._flush()

    @np.errstate(all="ignore")
    def extend(self, rows: np.ndarray) -> None:
        """Add many instances."""
        if rows.size:
            self._file.write(np.ascontiguousarray(rows, np.float64).data)
            self._count, self._ends_in_total = self._count + len(rows), False
            self._sum = self._sum + np.nansum(rows, axis=0)
            self._terms += (abs(rows) > 0).sum(axis=0)
            self._min, self._max = np.fmin(self._min, rows.min(axis=0)), np.fmax(self._max, rows.max(axis=0))

    @np.errstate(all="ignore")
    def append_labelled(self, values: list[float], label: str, place: str) -> None:
        """Skip a total, refuse what may sum up the rows above it, and add any other row."""
        if label in self._names_of_instances:
            return self.append(values)
        self._flush()
        row, count = np.array(values), self._count
        if statistic := _STATISTIC.fullmatch(label):
            exact = {"mean": self._sum / count, "min": self._min, "max": self._max}
            kind = next((name for name in exact if statistic[name]), None)
            is_doubtful = count > 1 and (kind is None or _shows(row, exact[kind], 1).all())
            found = "may sum up the other rows"
        else:
            adds_up = _shows(row, self._sum, count)
            if count and (adds_up.all() or _shows(row, self._sum - self._at_subtotal, count).all()):
                self._at_subtotal, self._ends_in_total = self._sum, True
                return None
            is_doubtful = bool(TOTAL.fullmatch(label) or (adds_up & (self._terms > 1)).any())
            found = "is not the sum of the rows above it"
        if not is_doubtful:  # a scenario may well be called "max"
            self._names_of_instances.add(label)
            return self.append(values)
        raise ValueError(
            f"{place} is called {listing([label])} and {found}: delete it, or rename it if it is an instance"
        )

    @np.errstate(all="ignore")
    def finish(self, has_header: bool = True) -> StoredArray:
        """All the instances. A row near the end that is the sum of those above it is refused."""
        self._flush()
        stored = StoredArray(self._file, 0, (self._count, self._width), np.dtype(np.float64))
        if self._ends_in_total:
            return stored
        total, terms = self._sum, self._terms
        for index in reversed(range(max(2, self._count - _FOOTER_ROWS), self._count)):
            row = stored[index : index + 1][0]
            total, terms = total - np.nan_to_num(row), terms - (abs(row) > 0)
            if terms[terms > 1].sum() <= 2 or not _shows(row, total, index).all():
                continue
            if index > _MOST_CHANCE_TERMS or not _may_be_chance(stored[0 : index + 1], has_header):
                raise ValueError(
                    f"row {index + 1} of its {self._count} rows of numbers is the sum of those above it: "
                    "delete it or, if it is an instance, move it to the top"
                )
        return stored

    def _flush(self) -> None:
        rows, self._pending = np.frombuffer(self._pending), array("d")
        self.extend(rows.reshape(-1, self._width))
