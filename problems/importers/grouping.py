"""Recover the repeated structure of a tape: few groups of like terms, each to become one array expression.

Every expression is a weighted sum of numbers, cells and nonlinear *terms*. A long sum inside a term is
*opened*: it becomes a cell, computed in an earlier stage as a defined variable is. If too many shapes remain,
each operator of the rare ones is opened too, so that unlike terms share their like parts.

`compiler.batching` does a like job for models written in Python, but on nodes, one at a time. Here whole
arrays of tokens are grouped before any node exists. A model's hash is of the graph that results, so a change
to the groups would part imported models from their stored datasets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.problems.importers.dependencies import (
    Integers,
    Mask,
    References,
    depths,
    formulas,
    reads_variables,
)
from batchnlp.problems.importers.operators import (
    ADD,
    MULTIPLY,
    NEGATE,
    NUMBER,
    POWER,
    SUBTRACT,
    SUM,
    VARIABLE,
    Operator,
)
from batchnlp.problems.importers.tape import NO_PARENT, Tape

Reals = NDArray[np.float64]

MOST_OPERATIONS = 80_000
_LONGEST_INLINE_SUM = 4
_WHOLE_TOKENS = 300  # the commonest shapes stay whole up to this many tokens in all
_COMMON_ROWS = 256  # and so does any shape with this many terms
_LITERAL_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4)
_FEW_OPERATIONS, _LONG_ARRAYS = 1000, 16  # either justifies a stage for each formula
_GROUP_COST, _STAGE_COST = 2, 4  # array operations besides those of the shapes


class Group(NamedTuple):
    """Terms of one shape and stage. Term i, times `weights[i]`, adds to the cell `owners[i]`.

    The shape is `codes` and `parents`, as on the tape; `values` has a row for each term.
    """

    codes: list[int]
    parents: list[int]
    values: Reals
    owners: Integers
    weights: Reals


class Linear(NamedTuple):
    """Entry i adds `weights[i]` times the cell `cells[i]` to the cell `owners[i]`."""

    owners: Integers
    cells: Integers
    weights: Reals


class Grouping(NamedTuple):
    """How to compute every cell. The last two stages are the constraints and the objective.

    Attributes:
        stages: Each cell's stage: 0 for a variable, and −1 for a token that is no cell of its own.
        offsets: The constant in each cell.
    """

    stages: Integers
    last_stage: int
    offsets: Reals
    linear: Linear
    groups: list[Group]
    operators: list[Operator]


def group_terms(tape: Tape) -> Grouping:
    """A stage for each depth of the cells."""
    return _cheapest(tape, _Sums(tape), None).grouping()


def group_formulas(tape: Tape, variables: int) -> Grouping:
    """A stage for each formula that cells repeat, which gives the arrays that one would write by hand.

    Where few cells repeat, they are grouped as by `group_terms`. Either way, what depends only on parameters,
    the inputs after the first `variables`, stays apart: the solver then sees which factors are constant.
    """
    sums = _Sums(tape)
    split = _Split(tape, sums, np.zeros(len(sums.codes), bool), _Sorting(variables, by_formula=True))
    if split.operations > min(max(_FEW_OPERATIONS, len(sums.codes) // _LONG_ARRAYS), MOST_OPERATIONS):
        split = _cheapest(tape, sums, _Sorting(variables, by_formula=False))
    return split.grouping()


class _Sorting(NamedTuple):
    """What the cells of a stage share, if not just their depth: a formula, or else whether they read x."""

    variables: int
    by_formula: bool


def _cheapest(tape: Tape, sums: "_Sums", sorting: _Sorting | None) -> "_Split":
    """Of whole terms and of rare terms taken apart, the split with fewer array operations."""
    split = _Split(tape, sums, np.zeros(len(sums.codes), bool), sorting)
    if (rare := split.rare_tokens()).any():
        split = min(split, _Split(tape, sums, rare, sorting), key=lambda candidate: candidate.operations)
    if split.operations > MOST_OPERATIONS:
        raise tape.error(
            f"expressions or defined variables are nested too deeply: they need {split.operations:,} "
            f"array operations, and the limit is {MOST_OPERATIONS:,}",
            split.deepest_token(),
        )
    return split


def _climb(links: Integers, factors: Reals | None = None) -> Integers:
    """Follow the links to a token that links to itself, multiplying up `factors` in place on the way.

    By pointer jumping: each round doubles the length of every link.
    """
    while not np.array_equal(further := links[links], links):
        if factors is not None:
            with np.errstate(all="ignore"):
                factors *= factors[links]
        links = further
    return links


class _Sums:
    """The tape's linear operators (+, −, sums, negation, a number times something), nested ones made one sum.

    Attributes:
        tops: For each token, the highest token that it reaches through linear operators alone.
        weights: The factor with which it enters the sum at that top.
        is_operand: Whether its parent is a linear operator.
        is_summand: Whether it is a leaf of its sum: neither a linear operator nor the factor of one.
        lengths: The number of summands of each top.
        is_literal: Whether it is a common exponent, which belongs to a term's shape and not to its data.
    """

    def __init__(self, tape: Tape) -> None:
        self.codes, self.values = np.asarray(tape.codes), np.asarray(tape.values)
        self.tokens = np.arange(len(self.codes))
        self.is_root = np.asarray(tape.parents) == NO_PARENT
        self.parents = np.where(self.is_root, self.tokens, np.asarray(tape.parents))
        above = np.where(self.is_root, NUMBER, self.codes[self.parents])
        is_first, is_number = self.parents == self.tokens - 1, self.codes == NUMBER
        self.is_literal = is_number & (above == POWER) & ~is_first & np.isin(self.values, _LITERAL_EXPONENTS)

        is_factor = is_number & (above == MULTIPLY) & np.isfinite(self.values)
        is_factor &= is_first | ~is_factor[np.minimum(self.parents + 1, len(self.codes) - 1)]  # one of two
        scales = np.where(self.codes == NEGATE, -1.0, 1.0)
        scales[self.parents[is_factor]] = self.values[is_factor]
        self.is_linear = np.isin(self.codes, (ADD, SUBTRACT, SUM, NEGATE))
        self.is_linear[self.parents[is_factor]] = True
        self.is_operand = self.is_linear[self.parents] & ~self.is_root
        self.weights = np.where(self.is_operand, scales[self.parents], 1.0)
        self.weights[(above == SUBTRACT) & ~is_first] = -1
        self.tops = _climb(np.where(self.is_operand, self.parents, self.tokens), self.weights)
        self.is_summand = ~self.is_linear & ~is_factor
        self.lengths = np.bincount(self.tops[self.is_summand], minlength=len(self.codes))


class _Split:
    """The tape as cells and terms, with every operator in `apart` opened."""

    def __init__(self, tape: Tape, sums: _Sums, apart: Mask, sorting: _Sorting | None) -> None:
        self._tape, self._sums, self._first_cell = tape, sums, tape.inputs
        is_operator = sums.codes >= 0
        self._is_open = (
            sums.is_root | (sums.lengths > _LONGEST_INLINE_SUM) | (apart & is_operator & ~sums.is_operand)
        )
        in_open_sum = self._is_open[sums.tops]
        self._is_summand = in_open_sum & sums.is_summand
        self._terms = np.flatnonzero(self._is_summand & is_operator)
        self._owners = self._first_cell + sums.tops[self._terms]
        self._list_members(~sums.is_root & ~(sums.is_operand & in_open_sum))
        self._linear = self._linear_entries()
        self._stages, leaf_kinds = self._find_stages(sorting)
        self._last_stage = int(self._stages.max(initial=0)) + 2
        self._stages[tape.constraints] = self._last_stage - 1
        if tape.objective is not None:
            self._stages[tape.objective] = self._last_stage
        keys = self._stages[self._owners] * len(self._terms) + self._shapes(leaf_kinds)
        _, self._examples, self._group_of, self._rows = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        self.operations = int((self._sizes[self._examples] + _GROUP_COST).sum()) + self._linking_cost()

    def _list_members(self, is_inline: Mask) -> None:
        """List the tokens term by term. An open token is a leaf of one term, and may head another."""
        sums, terms = self._sums, self._terms
        heads = _climb(np.where(is_inline & ~self._is_open, sums.parents, sums.tokens))
        inline = np.flatnonzero(is_inline)
        term_of = np.concatenate([np.arange(len(terms)), np.searchsorted(terms, heads[sums.parents[inline]])])
        order = np.argsort(term_of, kind="stable")
        self._members, self._term_of = np.concatenate([terms, inline])[order], term_of[order]
        self._sizes = np.bincount(term_of, minlength=len(terms))
        self._starts = np.cumsum(self._sizes) - self._sizes
        ranks = np.arange(len(order)) - self._starts[self._term_of]
        is_cell = self._is_open[self._members] & (ranks > 0)
        self._codes = np.where(is_cell, VARIABLE, sums.codes[self._members])
        self._values = np.where(is_cell, self._first_cell + self._members, sums.values[self._members])
        rank_of = np.zeros(len(sums.codes), np.int64)
        rank_of[self._members[~is_cell]] = ranks[~is_cell]
        self._parents = np.where(ranks > 0, rank_of[sums.parents[self._members]], NO_PARENT)

    def _shapes(self, kinds: Integers | None) -> Integers:
        """A number for each term. Terms share it if they differ only in numbers and cells of one kind."""
        is_literal = self._sums.is_literal[self._members]
        literals = np.where(is_literal, np.searchsorted(_LITERAL_EXPONENTS, self._values) + 1, 0)
        if kinds is not None:
            is_leaf = self._codes == VARIABLE
            literals[is_leaf] = kinds[self._values[is_leaf].astype(np.int64)]
        spelling = np.column_stack([self._parents, literals, self._codes]).astype(np.int32)
        text, width = spelling.tobytes(), 3 * spelling.itemsize
        spans = zip((self._starts * width).tolist(), (self._sizes * width).tolist(), strict=True)
        known: dict[bytes, int] = {}
        return np.array([known.setdefault(text[at : at + size], len(known)) for at, size in spans], np.int64)

    def _linear_entries(self) -> Linear:
        sums = self._sums
        tokens = np.flatnonzero(self._is_summand & (sums.codes == VARIABLE))
        found = (
            self._first_cell + sums.tops[tokens],
            sums.values[tokens].astype(np.int64),
            sums.weights[tokens],
        )
        owners, cells, weights = (np.append(*pair) for pair in zip(self._tape.linear, found, strict=True))
        return Linear(owners[weights != 0], cells[weights != 0], weights[weights != 0])

    def _references(self) -> References:
        leaves = np.flatnonzero(self._codes == VARIABLE)
        users = np.concatenate([self._owners[self._term_of[leaves]], self._linear.owners])
        used = np.concatenate([self._values[leaves].astype(np.int64), self._linear.cells])
        return References(users, used, np.append(leaves, np.full(len(self._linear.cells), -1)))

    def _find_stages(self, sorting: _Sorting | None) -> tuple[Integers, Integers | None]:
        """Each cell's stage, which is after all that it needs, and its kind as a leaf of a term."""
        references, first = self._references(), self._first_cell
        # A cell needs only later tokens of its own expression, and earlier expressions.
        expressions = np.cumsum(self._sums.is_root)[references.users - first]
        references = references.at(np.lexsort((-references.users, expressions)))
        is_cell = np.append(np.zeros(first, bool), self._is_open)
        if sorting is None:
            stages, kinds = depths(references, is_cell, first), None
        elif sorting.by_formula:
            # A leaf's role is its place in the first term of its shape.
            _, examples, shapes = np.unique(self._shapes(None), return_index=True, return_inverse=True)
            moves = (self._starts[examples[shapes]] - self._starts)[self._term_of]
            roles = np.append(np.arange(len(moves)) + moves, -1)[references.roles]
            is_cell[self._tape.constraints] = False
            stages = kinds = formulas(references._replace(roles=roles), is_cell, first, sorting.variables)
        else:
            kinds = reads_variables(references, len(is_cell), sorting.variables)
            stages = np.unique(2 * depths(references, is_cell, first) + kinds, return_inverse=True)[1] + 1
        return np.where(is_cell, stages, np.where(np.arange(len(stages)) < first, 0, -1)), kinds

    def _linking_cost(self) -> int:
        """The array operations of the stages, and one gather for each pair of which one reads the other."""
        references = self._references()
        users, used, _ = references.at(references.used >= self._first_cell)
        links = np.unique(self._stages[users] * self._last_stage + self._stages[used])
        return len(links) + _STAGE_COST * self._last_stage

    def rare_tokens(self) -> Mask:
        """The tokens of the terms whose shapes are too many to keep whole."""
        order = np.argsort(-self._rows, kind="stable")
        is_rare = np.empty(len(order), bool)
        is_rare[order] = np.cumsum(self._sizes[self._examples[order]]) > _WHOLE_TOKENS
        is_rare &= self._rows < _COMMON_ROWS
        tokens = np.zeros(len(self._sums.codes), bool)
        tokens[self._members[is_rare[self._group_of[self._term_of]]]] = True
        return tokens

    def deepest_token(self) -> int:
        """A token of the expression that is most to blame for the number of operations."""
        if self._sizes.max(initial=0) > self._last_stage:
            return int(self._terms[self._sizes.argmax()])
        return int(np.where(self._stages < self._last_stage - 1, self._stages, 0).argmax()) - self._first_cell

    def grouping(self) -> Grouping:
        sums = self._sums
        numbers = np.flatnonzero(self._is_summand & (sums.codes == NUMBER))
        with np.errstate(all="ignore"):
            constants = sums.weights[numbers] * sums.values[numbers]
        offsets = np.bincount(self._first_cell + sums.tops[numbers], constants, len(self._stages))
        groups = []
        for terms in np.split(np.argsort(self._group_of, kind="stable"), np.cumsum(self._rows))[:-1]:
            members = self._starts[terms, None] + np.arange(self._sizes[terms[0]])
            shape = self._codes[members[0]].tolist(), self._parents[members[0]].tolist()
            groups.append(
                Group(*shape, self._values[members], self._owners[terms], sums.weights[self._terms[terms]])
            )
        return Grouping(
            self._stages,
            self._last_stage,
            offsets.astype(np.float64),
            self._linear,
            groups,
            self._tape.operators,
        )
