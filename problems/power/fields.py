"""The numbers that a formulation reads from a grid, each as a constant or as a block of θ."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import batchnlp as bn
from batchnlp.problems.power.grid import Grid

Term = Any  # an expression of the model, or plain numbers
Periods = int | ArrayLike | None

MOST_PERIODS = 100_000


def _cost(grid: Grid) -> np.ndarray:
    """A row for each generator. Column k holds the coefficient of pgᵏ, in $/h with pg in per unit."""
    polynomial = grid.generators.p_cost.polynomial
    return polynomial if polynomial.size else np.zeros((len(grid.generators.bus), 2))


def _impedance(grid: Grid) -> np.ndarray:
    """A row (r, x) for each branch."""
    return np.column_stack([grid.branches.impedance.real, grid.branches.impedance.imag])


# What `parameters=` can name. The blocks follow the loads and the statuses in θ, in the order given.
FIELDS: dict[str, Callable[[Grid], np.ndarray]] = {
    "cost": _cost,
    **{name: attrgetter(f"generators.{name}") for name in ("pmin", "pmax", "qmin", "qmax")},
    **{name: attrgetter(f"buses.{name}") for name in ("vmin", "vmax", "gs", "bs")},
    "impedance": _impedance,
    **{
        name: attrgetter(f"branches.{name}")
        for name in ("charging", "tap", "shift", "rate", "angle_min", "angle_max")
    },
}


def is_constant(*terms: Term) -> bool:
    return not any(isinstance(term, bn.Expr) for term in terms)


def switched(status: Term, value: Term) -> Term:
    """`status * value`, at no cost in a model without outages."""
    return value if is_constant(status) else status * value


def field_names(parameters: str | Iterable[str], usable: Sequence[str]) -> tuple[str, ...]:
    """The names in the option `parameters`, which a command line gives as one text with commas."""
    if isinstance(parameters, str):
        parameters = parameters.replace(",", " ").split()
    if not isinstance(parameters, Iterable):
        raise TypeError(f"parameters must be a list of names such as ['rate', 'cost'], got {parameters!r}")
    names = tuple(parameters)
    for name in names:
        if name not in usable:
            raise ValueError(
                f"parameters cannot name {name!r}: besides the loads, which always are in θ, "
                f"this formulation can vary {', '.join(usable)}"
            )
    return tuple(dict.fromkeys(names))


def load_profile(periods: Periods) -> np.ndarray:
    """The factor on the grid's loads in each period, or one scalar in a model without periods."""
    if periods is None:
        return np.ones(())
    given = np.asarray(periods)
    if given.ndim == 0 and given.dtype.kind in "iu" and 1 <= given <= MOST_PERIODS:
        return np.ones(int(given))
    is_list = given.ndim == 1 and given.dtype.kind in "iuf" and 1 <= given.size <= MOST_PERIODS
    if is_list and np.isfinite(given).all():
        return given.astype(float)
    raise ValueError(
        f"periods must be a count from 1 to {MOST_PERIODS:,}, or a finite load factor for each period, "
        f"got {str(periods)[:60]}"
    )


class Fields:
    """Declares θ. `fields[name]` is then the parameter if there is one, and else the grid's constant.

    Attributes:
        periods: The leading axes of every block that changes with time: () or (T,).
        closed, running: 1 for each branch and each generator in service.
    """

    def __init__(
        self,
        model: bn.Model,
        grid: Grid,
        loads: Sequence[str],
        outages: Sequence[str],
        names: Sequence[str],
        profile: np.ndarray,
    ) -> None:
        if "cost" in names and grid.generators.p_cost.segment_owner.size:
            raise ValueError(f"'cost' holds polynomials, but {grid.name} has piecewise-linear costs")
        self.grid, self.periods = grid, profile.shape
        statuses = {
            "branch_status": np.ones(len(grid.branches.rate)),
            "gen_status": np.ones(len(grid.generators.bus)),
        }
        defaults = {name: np.multiply.outer(profile, getattr(grid.buses, name)) for name in loads}
        defaults |= {name: statuses[name] for name in outages} | {name: self.nominal(name) for name in names}
        self._parameters = {name: model.parameter(name, default) for name, default in defaults.items()}
        self.closed, self.running = (self._parameters.get(name, ones) for name, ones in statuses.items())

    def __getitem__(self, name: str) -> Term:
        return self._parameters[name] if name in self._parameters else self.nominal(name)

    def nominal(self, name: str) -> np.ndarray:
        return FIELDS[name](self.grid)
