"""Pyomo's components as blocks: their names, shapes and subscripts."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from batchnlp.problems.importers.assembly import Block


class Family(NamedTuple):
    """The members of a component and its namesakes in an indexed block: `unit[i].flow` is `unit.flow`."""

    name: str
    members: list[Any]
    shape: tuple[int, ...]
    subscripts: list[Any] | None


def families(members: Iterable[Any]) -> list[Family]:
    """Group the members of components, which come in Pyomo's order."""
    components: dict[int, list[Any]] = defaultdict(list)
    for member in members:
        components[id(member.parent_component())].append(member)
    namesakes: dict[str, list[_Component]] = defaultdict(list)
    for own in components.values():
        component = _Component.of(own)
        namesakes[component.name].append(component)
    return [_family(name, found) for name, found in namesakes.items()]


def as_blocks(found: Iterable[Family]) -> list[Block]:
    """Number the members of the families, one family after the other."""
    blocks, first = [], 0
    for name, members, shape, subscripts in found:
        blocks.append(Block(name, first + np.arange(len(members)).reshape(shape), subscripts))
        first += len(members)
    return blocks


class _Component(NamedTuple):
    """`outer` is the subscript of the blocks around it; `axes` are their index sets, and then its own."""

    name: str
    members: list[Any]
    outer: tuple[Any, ...]
    axes: list[Any]

    @classmethod
    def of(cls, members: list[Any]) -> "_Component":
        component = members[0].parent_component()
        names, outer, axes = [component.local_name], (), _axes(component)
        block = component.parent_block()
        while block is not None and block.parent_block() is not None:
            names.insert(0, block.parent_component().local_name)
            outer, axes = _subscript(block) + outer, _axes(block.parent_component()) + axes
            block = block.parent_block()
        return cls(".".join(names), members, outer, axes)


def _axes(component: Any) -> list[Any]:
    return (
        list(component.index_set().subsets(expand_all_set_operators=False)) if component.is_indexed() else []
    )


def _subscript(member: Any) -> Any:
    if not member.parent_component().is_indexed():
        return ()
    return index if isinstance(index := member.index(), tuple) else (index,)


def _family(name: str, components: list[_Component]) -> Family:
    members = [member for component in components for member in component.members]
    axes = components[0].axes
    if not axes:
        return Family(name, members, () if len(members) == 1 else (len(members),), None)
    subscripts = [
        component.outer + _subscript(member) for component in components for member in component.members
    ]
    shape = tuple(len(axis) if axis.isfinite() else 0 for axis in axes)
    is_grid = math.prod(shape) == len(members) and all(_are_alike(axes, other.axes) for other in components)
    plain = [subscript[0] if len(subscript) == 1 else subscript for subscript in subscripts]
    return Family(name, members, shape if is_grid else (len(members),), plain)


def _are_alike(axes: list[Any], others: list[Any]) -> bool:
    return len(axes) == len(others) and all(
        axis is other or (other.isfinite() and list(axis) == list(other))
        for axis, other in zip(axes, others, strict=True)
    )
