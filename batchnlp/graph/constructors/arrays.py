"""Constants, ranges of the inputs, and gathers."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.graph.nodes import (
    Constant,
    Data,
    Gather,
    Input,
    Integers,
    Node,
)

MOST_ELEMENTS = 2**28


def check_size(size: int) -> None:
    """Refuse an array before its indices are allocated."""
    if size > MOST_ELEMENTS:
        raise ValueError(
            f"this needs an array of {size:,} elements ({size * 8 / 1e9:,.1f} GB for each instance), and the "
            f"limit is {MOST_ELEMENTS:,}; check the shapes for a broadcast that you did not mean"
        )


def constant(values: ArrayLike) -> Constant:
    array = np.asarray(values, np.float64)
    return Constant(array.size, (), Data(array, np.float64))


def filled(number: float, size: int) -> Constant:
    return Constant(size, (), _single(float(number).hex()))


@functools.lru_cache(maxsize=256)
def _single(hexadecimal: str) -> Data:
    return Data([float.fromhex(hexadecimal)], np.float64)


def read(name: str, start: int, stop: int) -> Node:
    """A range of the input called `name`."""
    return gather(Input(0, (), name), np.arange(start, stop))


def gather(source: Node, index: Integers | Data) -> Node:
    """`source[index]`, flattened."""
    check_size(len(index) if isinstance(index, Data) else index.size)
    array = index.array if isinstance(index, Data) else index.ravel()
    if len(array) == 0:
        return filled(0, 0)
    if isinstance(source, Constant):
        return constant(source.values[array]) if source.number is None else filled(source.number, len(array))
    if isinstance(source, Gather):
        index, source = source.index.array[array], source.source
    data = index if isinstance(index, Data) else Data(index)
    return source if data.is_range(source.size) else Gather(len(data), (source,), data)


def transpose(node: Node, rows: int, columns: int) -> Node:
    return gather(node, np.arange(rows * columns).reshape(rows, columns).T)
