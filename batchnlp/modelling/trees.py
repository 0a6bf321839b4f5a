"""Tuples, lists and dicts of arrays, nested at will, as JAX's pytrees are. None holds no array."""

from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(function: Callable[[Any, str], Any], tree: Any, path: str) -> Any:
    """The same tree with `function(leaf, its path)` in place of each leaf. `path` names the whole tree."""
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value, f"{path}[{key!r}]") for key, value in tree.items()}
    if not isinstance(tree, tuple | list):
        return function(tree, path)
    items = [map_leaves(function, item, f"{path}[{i}]") for i, item in enumerate(tree)]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def leaves(tree: Any, path: str) -> dict[str, Any]:
    """Each leaf under its path."""
    found: dict[str, Any] = {}
    map_leaves(lambda leaf, where: found.setdefault(where, leaf), tree, path)
    return found
