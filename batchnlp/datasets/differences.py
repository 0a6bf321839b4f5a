"""What differs between a stored problem or recipe and the present one, in words for a refusal."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchnlp.datasets.fingerprints import block_sizes, part_hashes
from batchnlp.tables.layout import listing

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

UNNAMED = "the sizes are the same, so a formula, a bound, a start or a default differs"
_MOST_SHOWN = 4
_LONGEST_VALUE = 40


def joined(differences: Sequence[str]) -> str:
    """The first few, as one phrase."""
    more = len(differences) - _MOST_SHOWN
    return "; ".join(differences[:_MOST_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")


def _block_differences(kind: str, theirs: Mapping[str, int], ours: Mapping[str, int]) -> Iterator[str]:
    for place, one, other in (("there", theirs, ours), ("here", ours, theirs)):
        if names := [name for name in one if name not in other]:
            yield f"the {kind} include {listing(names)} only {place}"
    for name, size in ours.items():
        if theirs.get(name, size) != size:
            yield f"{listing([name])} has {theirs[name]:,} entries there and {size:,} here"
    if theirs == ours and list(theirs) != list(ours):
        yield f"the {kind} are in another order"


def size_differences(model: Model, blocks: Mapping[str, Mapping[str, int]]) -> list[str]:
    """How the model differs from one with these `block_sizes`."""
    sizes = block_sizes(model).items()
    return [text for kind, ours in sizes for text in _block_differences(kind, blocks[kind], ours)]


def problem_differences(
    model: Model, blocks: Mapping[str, Mapping[str, int]] | None, parts: Mapping[str, str] | None
) -> list[str]:
    """How the model differs from one with these `block_sizes` and `part_hashes`, as far as they are known."""
    if parts is None and model.departure:  # only the first release stored no parts
        return [model.departure]
    if blocks is not None and (found := size_differences(model, blocks)):
        return found  # every later entry has moved, so the parts would tell nothing
    if parts is None:
        return []
    return [f"{name} differs" for name, digest in part_hashes(model).items() if parts.get(name) != digest]


def describe_changes(model: Model, original: Model) -> str:
    """How a model differs from the one that it was made from, as one phrase; empty if it does not."""
    return joined(problem_differences(model, block_sizes(original), part_hashes(original)))


def setting_differences(theirs: Any, ours: Any, name: str = "") -> Iterator[str]:
    """Where two JSON values differ, such as "sampler[0].noise is 0.1 there and 0.2 here"."""
    if theirs == ours:
        return
    if isinstance(theirs, dict) and isinstance(ours, dict) and theirs.get("kind") == ours.get("kind"):
        for key in ours | theirs:
            yield from setting_differences(theirs.get(key), ours.get(key), f"{name}.{key}" if name else key)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for position, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from setting_differences(*pair, f"{name}[{position}]")
    elif name.endswith("hash"):
        yield f"{name} differs"
    else:
        yield f"{name} is {_brief(theirs)} there and {_brief(ours)} here"


def _brief(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return " then ".join(map(_brief, value))
    if isinstance(value, dict) and "kind" in value:
        return str(value["kind"])
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
