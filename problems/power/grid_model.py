"""The model of a grid, which can be extended, and tells datasets how to sample and store it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import batchnlp as bn
from batchnlp.datasets import Conventions
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.problems.power.conventions import grid_conventions
from batchnlp.problems.power.fields import FIELDS, Fields, Periods, Term, field_names, load_profile
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.network import Complex, at_buses


def _kirchhoff(surplus: Complex) -> dict[str, Term]:
    return {name: part for name, part in zip(("kcl_p", "kcl_q"), surplus, strict=True) if part is not None}


class GridModel(bn.Model):
    """A model that remembers its `grid`, and that it began as `formulation(grid, **options)`."""

    # The defaults are for models that an earlier release pickled.
    formulation: Callable[..., bn.Model] | None = None
    options: Mapping[str, Any] = MappingProxyType({})
    _surplus: Complex
    _balance_rows: Callable[[Complex], Mapping[str, Term]]

    def __init__(self, grid: Grid, formulation: Callable[..., bn.Model] | None) -> None:
        super().__init__()
        self.grid, self.formulation = grid, formulation

    def copy(self) -> "GridModel":
        twin = GridModel(self.grid, self.formulation)
        vars(twin).update(vars(self) | vars(super().copy()))
        return twin

    __copy__ = copy

    def inject(self, bus_ids: ArrayLike, p: Term = None, q: Term = None) -> None:
        """Add active and reactive power, in per unit, to the balance of the buses with these numbers.

        `p` and `q` are numbers or expressions of this model, with an entry for each of `bus_ids`, after the
        axis of periods if they change with time. Negative values draw power.
        """
        ids, known = np.atleast_1d(bus_ids), self.grid.buses.id
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise TypeError(f"bus_ids must be one whole number or a list of them, got {str(bus_ids)[:60]}")
        if (missing := ids[~np.isin(ids, known)]).size:
            raise ValueError(f"{self.grid.name} has no bus {missing[0]} in service; see grid.buses.id")
        if q is not None and self._surplus.imag is None:
            raise ValueError("this formulation has no reactive power; leave q out")
        order = np.argsort(known)
        buses = order[np.searchsorted(known, ids, sorter=order)]
        shape = (*self["pd"].shape[:-1], *np.shape(bus_ids))

        def added(total: Term, power: Term, name: str) -> Term:
            if power is None:
                return total
            values = Expr(self._fit(power, shape, f"the injection {name}"), shape, as_expr(power).block)
            return total + at_buses(self.grid, values.reshape(*total.shape[:-1], len(buses)), buses)

        self._surplus = Complex(added(self._surplus.real, p, "p"), added(self._surplus.imag, q, "q"))
        for name, value in self._balance_rows(self._surplus).items():
            self._stacks["constraints"][list(self.constraints).index(name)] = value.node

    def declare(
        self,
        outages: bool,
        parameters: Iterable[str],
        periods: Periods,
        *,
        loads: Sequence[str] = ("pd", "qd"),
        parts: Sequence[str] = ("branch_status", "gen_status"),
        usable: Sequence[str] = tuple(FIELDS),
    ) -> Fields:
        """For formulations: θ is the `loads`, with `outages` the statuses in `parts`, then `parameters`."""
        names = field_names(parameters, usable)
        self.options = {"outages": outages, "parameters": names}
        if periods is not None:
            self.options["periods"] = periods
        return Fields(self, self.grid, loads, parts if outages else (), names, load_profile(periods))

    def balance(self, surplus: Complex, rows: Callable[[Complex], Mapping[str, Term]] = _kirchhoff) -> None:
        """For formulations: require `rows(surplus) = 0`. `inject` adds to the surplus of each bus."""
        self._surplus, self._balance_rows = surplus, rows
        for name, value in rows(surplus).items():
            self.constraint(name, value, lower=0, upper=0)

    def name_buses(self) -> None:
        """For formulations: let a table's header call the buses of each block by their numbers."""
        ids = self.grid.buses.id.tolist()
        for kind, names in (("x", ("va", "vm", "w")), ("theta", ("pd", "qd", "vmin", "vmax", "gs", "bs"))):
            shapes = self.shapes(kind)
            self.name_entries(kind, {name: ids for name in names if shapes.get(name) == (len(ids),)})

    def dataset_conventions(self) -> Conventions:
        return grid_conventions(self)
