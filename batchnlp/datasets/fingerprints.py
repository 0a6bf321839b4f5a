"""Hashes that tell whether a folder's samples belong to the same problem and sampler."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Data, Node, ordered

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

_STACKS = ("objective", "constraints", "x_lower", "x_upper", "c_lower", "c_upper", "start", "theta")
_DROPPED_BITS = 20  # of 52: processors differ in the last digits of a sine or a matrix product


def _rounded(array: np.ndarray) -> bytes:
    if array.dtype != np.float64:
        return array.tobytes()
    return ((array.view(np.uint64) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS).tobytes()


def numbers_hash(arrays: Iterable[np.ndarray]) -> str:
    """SHA-256 of the arrays' values, with real numbers rounded to about ten digits."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(_rounded(array))
    return digest.hexdigest()


def _spelled(field: Any) -> Any:
    if isinstance(field, Data):
        return numbers_hash([field.array])
    return [_spelled(item) for item in field] if isinstance(field, tuple) else str(field)


def _row(node: Node, names: Mapping[Node, Any]) -> list[Any]:
    fields = KINDS[type(node)].fingerprint(node)
    return [type(node).__name__, int(node.size), [names[arg] for arg in node.args], _spelled(fields)]


def model_hash(model: Model) -> str:
    """SHA-256 of a model's blocks, expressions, bounds and defaults."""
    roots = [model.graph(stack) for stack in _STACKS]
    number = {node: position for position, node in enumerate(ordered(roots))}
    outline = [model.sense, block_sizes(model), [number[root] for root in roots]]
    digest = hashlib.sha256(repr(outline).encode())
    for node in number:
        digest.update(repr(_row(node, number)).encode())
    return digest.hexdigest()


def part_hashes(model: Model) -> dict[str, str]:
    """A short hash for each part that a user writes, under the words that name it in a message."""
    parts = {"the objective": [model.graph("objective")]}
    for words, names, stacks in (
        ("the constraint", model.constraints, ["constraints"]),
        ("a bound of the constraint", model.constraints, ["c_lower", "c_upper"]),
        ("a bound of", model.variables, ["x_lower", "x_upper"]),
        ("the default of", model.parameters, ["theta"]),
        ("the start of", model.variables, ["start"]),
    ):
        for name, *nodes in zip(names, *map(model.parts, stacks), strict=True):
            parts[f"{words} {name!r}"] = nodes

    # Each node is hashed once, however many parts share it.
    digests: dict[Node, str] = {}
    for node in ordered([node for nodes in parts.values() for node in nodes]):
        digests[node] = _short_hash(_row(node, digests))
    hashes = {name: _short_hash([digests[node] for node in nodes]) for name, nodes in parts.items()}
    return {"the direction of optimisation": str(model.sense), **hashes}


def _short_hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def block_sizes(model: Model) -> dict[str, dict[str, int]]:
    """The names and sizes of the variables, parameters and constraints, in order."""
    return {
        kind: {name: int(span.stop - span.start) for name, span in getattr(model, kind).items()}
        for kind in ("variables", "parameters", "constraints")
    }
