"""Named blocks of variables and parameters, and the check that expressions belong to one model."""

from dataclasses import dataclass
from operator import attrgetter

_position = attrgetter("position")


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """A declared range of the input "x" or "theta".

    Attributes:
        history: The declarations of its model, where it stands at `position`. A copy of a model has a
            copy of the list, so the two share what was declared before they parted.
    """

    name: str
    input: str
    span: slice
    shape: tuple[int, ...]
    history: list["Block"]
    position: int

    def is_in(self, history: list["Block"]) -> bool:
        return self.position < len(history) and history[self.position] is self

    def __repr__(self) -> str:
        return f"{'variable' if self.input == 'x' else 'parameter'} {self.name!r}"


def newest(*blocks: Block | None) -> Block | None:
    """The block declared last. It vouches for all earlier ones, so an expression keeps only that."""
    known = [block for block in blocks if block is not None]
    if not known:
        return None
    last = max(known, key=_position)
    for block in known:
        if block is not last and not block.is_in(last.history):
            raise ValueError(f"{block!r} belongs to another model than {last!r}; they cannot be combined")
    return last
