"""`Kind`: all that the passes need to know about one class of node."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.entries import Entries, Leaf, Mask, SizeCheck
from batchnlp.graph.nodes import (
    Apply,
    Integers,
    Node,
)
from batchnlp.graph.row_sets import Bits
from batchnlp.graph.slopes import Slope
from batchnlp.graph.spelling import (
    Printer,
    Spelling,
)
from batchnlp.kernels.ir.program import MatrixProduct

N = TypeVar("N", bound=Node)
Values = Callable[[Node], NDArray[np.float64]]

_MISSING: Any = None


class MissingRuleError(NotImplementedError):
    """A pass met a kind of node that has no rule for it."""


class Contribution(NamedTuple):
    """A term of the adjoint of `node`. With a `target`, element i of `slope` adds to element `target[i]`."""

    node: Node
    slope: Slope
    target: Integers | None = None


class Element(NamedTuple):
    """One element of a node."""

    node: Node
    position: int


class SparseSweep(NamedTuple):
    """What a sparse Jacobian by the input `wrt` lends to the rules.

    Attributes:
        leaves: Differentiates the whole elementwise expression that a node heads.
        check: Must be told the number of entries before they are formed.
        entries: Sweeps from other roots, whose rows follow each other, and gives the blocks at the input.
        derivatives: The same for single nodes, where a rule has kept them for the rest of the sweep.
    """

    wrt: str
    leaves: Callable[[Apply], list[Leaf]]
    check: SizeCheck
    entries: Callable[[Sequence[Node]], list[Entries]]
    derivatives: dict[Node, list[Entries]]


class ForecastSweep(NamedTuple):
    """The same for the forecast of its size.

    Attributes:
        narrowed: Folds row sets to as few words as this node may have for each element.
    """

    wrt: str
    leaves: Callable[[Apply], list[Leaf]]
    narrowed: Callable[[Bits, Node], Bits]


class Scratch(NamedTuple):
    """Where a call finds its arrays.

    Attributes:
        offsets: The first scratch row of the node and of each argument that is not a constant.
        inputs: The names of the program's inputs, in the order of their buffers.
        in_place: Whether the arguments were left where they are, as `reads_in_place` allows.
    """

    offsets: Mapping[Node, int]
    inputs: tuple[str, ...]
    in_place: bool


def own_fields(node: Node) -> tuple[Any, ...]:
    """The `fingerprint` of a kind whose fields are strings, numbers, `Data` and tuples of those."""
    return node.fields


@dataclass(frozen=True)
class Kind(Generic[N]):
    """The rules for nodes of the class `of`. One that is left out raises `MissingRuleError` when needed.

    The four rules of differentiation are asked only where the input `wrt` is among the node's `slopes`.
    Those that go in reverse hand on only to the arguments of which that is true too.

    Attributes:
        rebuild: The node on other arguments, simplified. On constants it must give a constant.
        tangent: Forward mode: the terms of ẏ, from the tangents known so far. A missing tangent is zero.
        adjoint: Reverse mode: what ȳ contributes to the adjoints of the arguments.
        sparsity: The same for all rows of a sparse Jacobian at once: from the node's blocks of entries to
            those of the arguments. This decides the pattern as well as the values.
        forecast: The same on sets of rows, with no values. It may miss entries, but must not invent any.
        lowering: The call that computes the node between two stages of a program. The kinds that terms are
            made of, `TERM_KINDS` and `Scan`, need none, and nor does a kind that always `expand`s.
        spelling: The node as a formula, for messages.
        sources: The elements that one element is computed from, given all values; a NaN is traced by it.
        fingerprint: What a model's hash holds of the node, besides its class's name, size and arguments.

    The remaining rules are optimisations, whose defaults are right for any kind.

    Attributes:
        expand: The node, on these arguments, in simpler kinds or operators; None if it stays.
        reads_in_place: Whether its call on the host can read the arguments without a copy in the scratch.
        keeps_zeros: Whether `support` may know of elements that are always zero.
        support: Which elements may be nonzero, from the same for the arguments.
    """

    of: type[N]
    rebuild: Callable[[N, Sequence[Node]], Node] = _MISSING
    tangent: Callable[[N, Mapping[Node, Slope], str], list[Slope]] = _MISSING
    adjoint: Callable[[N, Slope, str], Iterable[Contribution]] = _MISSING
    sparsity: Callable[[N, list[Entries], SparseSweep], Iterable[tuple[Node, Entries]]] = _MISSING
    forecast: Callable[[N, Bits, ForecastSweep], Iterable[tuple[Node, Bits]]] = _MISSING
    lowering: Callable[[N, Scratch], MatrixProduct] = _MISSING
    spelling: Callable[[N, Printer], Spelling] = _MISSING
    sources: Callable[[N, int, Values], list[Element]] = _MISSING
    fingerprint: Callable[[N], tuple[Any, ...]] = _MISSING

    expand: Callable[[N, Sequence[Node]], Node | None] = lambda node, args: None
    reads_in_place: Callable[[N], bool] = lambda node: False
    keeps_zeros: Callable[[N], bool] = lambda node: False
    support: Callable[[N, list[Mask]], Mask] = lambda node, masks: None

    def __post_init__(self) -> None:
        for rule in fields(self):
            if getattr(self, rule.name) is _MISSING:
                object.__setattr__(self, rule.name, functools.partial(self._refuse, rule.name))

    def _refuse(self, rule: str, *_: Any) -> NoReturn:
        raise MissingRuleError(
            f"nodes of the kind {self.of.__name__} have no {rule} rule; "
            "it belongs in the kind's record, which graph/kinds/table.py must list"
        )
