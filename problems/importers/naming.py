"""Names for blocks whose owner allows one name to be used twice."""

from collections import Counter
from collections.abc import Iterable


def unique(names: Iterable[str]) -> list[str]:
    """The names, with repeats as `x#2`, `x#3` and so on."""
    found: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for stem in names:
        name = stem
        while name in found:
            repeats[stem] += 1
            name = f"{stem}#{repeats[stem] + 1}"
        found[name] = None
    return list(found)
