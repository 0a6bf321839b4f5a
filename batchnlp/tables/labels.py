"""The block and the entry that a column's label names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from batchnlp.modelling.subscripts import Subscript, natural_order, split_name
from batchnlp.tables.layout import Layout, grid_of, is_laid_out_as, listing

_LONGEST_SUBSCRIPT = 40
_NUMBERS = re.compile(r"[\[(][\d,; \[\]]+[\])]|[-_. ]\d[\d_.]*|\d+")
_WRITTEN = re.compile(r"(.*)\[(\d{1,18})\]")


class Label(NamedTuple):
    """A column's text, what it names, and whether it is spelt as in our own files, which count from 0."""

    text: str
    name: str
    subscript: Subscript
    is_ours: bool = False


def readings(label: str) -> Iterator[tuple[str, Subscript]]:
    """Each way to cut a label into a stem and numbers, with the longest stem first."""
    for end in range(len(label), max(0, len(label) - _LONGEST_SUBSCRIPT), -1):
        if end == len(label) or _NUMBERS.fullmatch(label, end):
            yield label[:end].rstrip(), tuple(map(int, re.findall(r"\d+", label[end:])))


def parse_label(label: str, layout: Layout) -> Label | None:
    """What a label such as `pg`, `pg[3]`, `PG_3`, `pg3`, `x.pg[3]`, `u[2,0]` or `flow[north]` names."""
    if (ours := _WRITTEN.fullmatch(label)) and ours[1] in layout.written:
        return Label(label, layout.written[ours[1]], (int(ours[2]),), is_ours=True)
    if layout.subscripts and label not in layout.blocks:
        stem, subscript = split_name(label)
        if (name := layout.resolve(stem.rstrip())) is not None and name in layout.subscripts:
            return Label(label, name, subscript)
    for stem, subscript in readings(label):
        if name := layout.resolve(stem) or layout.resolve(stem.removeprefix(layout.name + ".")):
            return Label(label, name, subscript)
        if stem in layout.others:
            break
    return None


def counts(subscripts: list[Subscript]) -> bool:
    """Whether the numbers on every axis run from 0 or 1 without a gap."""
    if len(set(map(len, subscripts))) != 1 or not subscripts[0]:
        return False
    for axis in map(set, zip(*subscripts, strict=True)):
        if axis != set(range(len(axis))) and axis != set(range(1, len(axis) + 1)):
            return False
    return len(subscripts[0]) == 1 or grid_of(subscripts) is not None


def in_order(labels: list[Label], block: str | None, layout: Layout) -> list[int]:
    """The places in `labels` of the entries of a block or, for None, of the whole vector."""
    subscripts = [label.subscript for label in labels]
    as_given = list(range(len(labels)))
    if not any(subscripts):
        return as_given
    place = {subscript: position for position, subscript in enumerate(subscripts)}
    for position, label in enumerate(labels):
        if place[label.subscript] != position:
            raise ValueError(f"the header has {listing([label.text])} twice")

    name, members = repr(block or layout.name), None if labels[0].is_ours else layout.members(block)
    if members and place.keys() == set(members):
        if counts(subscripts) and members not in (subscripts, sorted(members)):
            raise ValueError(
                f"the numbers in {listing([labels[0].text])} may be places in {name} or ids, "
                f"which the problem lists in another order: count from {int((0,) in place)}, or use its order"
            )
        return [place[member] for member in members]

    grid = grid_of(subscripts)
    if grid and not is_laid_out_as(grid, layout.shape(block)):
        raise ValueError(f"{name} has shape {layout.shape(block)}, but the header's subscripts span {grid}")
    if counts(subscripts):
        return sorted(as_given, key=subscripts.__getitem__)
    if members and () not in place:  # pandas numbers repeated labels as pd, pd.1, pd.2
        known = set(members)
        unknown = next(label for label in labels if label.subscript not in known)
        examples = listing(",".join(map(str, member)) for member in members[:3])
        raise ValueError(
            f"{listing([unknown.text])} is no entry of {name}, whose subscripts begin {examples}"
        )
    if subscripts != sorted(subscripts, key=natural_order):
        raise ValueError(
            f"the columns {listing((label.text for label in labels), 3)} neither count from 0 or 1 nor rise, "
            f"so their order in {name} is unknown: number them from 0"
        )
    return as_given
