"""Linear rows that repeat a variable or another row, and so only tighten its bounds."""

from typing import NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.nodes import Integers, Node
from batchnlp.loops.inputs import vector
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.instance import Guess
from batchnlp.solver.polynomials import degrees
from batchnlp.solver.presolve.form import Entries, Form
from batchnlp.solver.presolve.rewriting import at, places_of, replace_variables, select_rows
from batchnlp.solver.units import Bounds

_SAME_DIGITS = 44  # bits in which the slopes of parallel rows agree


class Repeats(NamedTuple):
    """Row `rows[i]` is `factors[i]` times the variable or row `targets[i]`, plus a function of θ."""

    rows: Integers
    targets: Integers
    factors: np.ndarray


def find_repeats(constraints: Node, entries: Entries, has_slack: np.ndarray) -> tuple[Repeats, Repeats]:
    """The rows that repeat a variable, and those that repeat a row, which is an equality if any is."""
    rows, columns, slopes = entries
    lengths = np.bincount(rows, minlength=len(has_slack))
    firsts = np.cumsum(lengths) - lengths
    is_linear = np.bincount(rows, ~np.isfinite(slopes), len(has_slack)) == 0
    if is_linear.any():
        is_linear &= degrees(constraints, {"x"}) == 1  # a step function has no slope
    single = np.flatnonzero(is_linear & (lengths == 1))
    copies, originals = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for length in np.unique(lengths[is_linear & (lengths > 1)]):
        group = np.flatnonzero(is_linear & (lengths == length))
        group = group[np.argsort(has_slack[group], kind="stable")]
        places = firsts[group, None] + np.arange(length)
        fractions, exponents = np.frexp(slopes[places] / slopes[places[:, :1]])
        keys = np.hstack([columns[places], np.round(np.ldexp(fractions, _SAME_DIGITS)), exponents])
        _, first, kind = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), True, True)
        is_copy = group[first[kind]] != group
        copies.append(group[is_copy])
        originals.append(group[first[kind]][is_copy])
    copy, original = np.concatenate(copies), np.concatenate(originals)
    return (
        Repeats(single, columns[firsts[single]], slopes[firsts[single]]),
        Repeats(copy, original, slopes[firsts[copy]] / slopes[firsts[original]]),
    )


class Merging:
    """Drops those rows. Bounds that contradict each other meet at one value, which the final test refuses."""

    def __init__(self, form: Form, singles: Repeats, copies: Repeats) -> None:
        self._ncon = len(form.has_slack)
        self.kept = kept = np.setdiff1d(np.arange(self._ncon), np.concatenate([singles.rows, copies.rows]))

        def offsets(rows: Integers) -> Expr:
            node = select_rows(form.constraints, np.unique(rows))
            at_zero = replace_variables([node], lambda index: build.filled(0, len(index)))[0]
            return vector(at_zero)[np.unique(rows, return_inverse=True)[1]]

        def limits(repeats: Repeats) -> Bounds:
            lower, upper = (
                (b[repeats.rows] - offsets(repeats.rows)) / repeats.factors for b in form.c_bounds
            )
            is_flipped = repeats.factors < 0
            return Bounds(fn.where(is_flipped, upper, lower), fn.where(is_flipped, lower, upper))

        self._x = _Intersection(form.x_bounds, singles, limits(singles))
        self._c = _Intersection(
            Bounds(*(bound[kept] for bound in form.c_bounds)),
            copies._replace(targets=places_of(kept, self._ncon)[copies.targets]),
            Bounds(*(bound + offsets(copies.targets) for bound in limits(copies))),
        )
        self.form = form._replace(
            constraints=select_rows(form.constraints, kept),
            x_bounds=self._x.bounds,
            c_bounds=self._c.bounds,
            has_slack=form.has_slack[kept],
        )

    def reduce(self, guess: Guess) -> Guess:
        y = guess.y[self.kept] + self._c.collect(guess.y)
        # If no bound has a multiplier, the method derives them all from y.
        pushes = fn.where(largest(guess.z_lower, guess.z_upper) > 0, self._x.collect(guess.y), 0)
        return Guess(guess.x, y, guess.z_lower + fn.relu(-pushes), guess.z_upper + fn.relu(pushes))

    def expand(self, found: Guess, theta: Expr) -> Guess:
        z_lower, z_upper, of_singles = self._x.share(found.z_lower, found.z_upper, theta)
        below, above, of_copies = self._c.share(fn.relu(-found.y), fn.relu(found.y), theta)
        y = fn.concatenate([above - below if of_copies.size else found.y, of_singles, of_copies])
        rows = np.concatenate([self.kept, self._x.repeats.rows, self._c.repeats.rows])
        return Guess(found.x, fn.segment_sum(y, rows, self._ncon), z_lower, z_upper)


class _Intersection:
    """The targets' `own` bounds, tightened by the `limits` that the repeating rows put on them."""

    def __init__(self, own: Bounds, repeats: Repeats, limits: Bounds) -> None:
        self.repeats, self._size = repeats, own.lower.size
        self._below = self._tightest(own.lower, limits.lower)
        self._above = self._tightest(-own.upper, -limits.upper)
        upper = clip(-self._above[0], *own)
        self.bounds = Bounds(fn.minimum(self._below[0], upper), upper) if len(repeats.rows) else own

    def collect(self, y: Expr) -> Expr:
        """The rows' multipliers as their targets'."""
        return fn.segment_sum(self.repeats.factors * y[self.repeats.rows], self.repeats.targets, self._size)

    def share(self, below: Expr, above: Expr, theta: Expr) -> tuple[Expr, Expr, Expr]:
        """What the targets keep of their bounds' multipliers, and the rows' multipliers."""
        (own_below, of_below), (own_above, of_above) = (
            [at(share.node, theta=theta) for share in side[1:]] for side in (self._below, self._above)
        )
        _, targets, factors = self.repeats
        y = (of_above * above[targets] - of_below * below[targets]) / factors
        return own_below * below, own_above * above, y

    def _tightest(self, own: Expr, limits: Expr) -> tuple[Expr, Expr, Expr]:
        """The largest lower bound, and the targets' and rows' shares of its multiplier, equal in a tie."""
        targets = self.repeats.targets
        if not len(targets):
            return own, vector(build.filled(1, self._size)), limits
        parts = [(own.node, np.arange(self._size)), (limits.node, targets)]
        bound = vector(build.scatter(self._size, parts, "maximum"))
        is_own, is_row = fn.where(own == bound, 1, 0), fn.where(limits == bound[targets], 1, 0)
        count = fn.maximum(is_own + fn.segment_sum(is_row, targets, self._size), 1)
        return bound, is_own / count, is_row / count[targets]
