"""For each element of a node, the set of a Jacobian's rows that depend on it, held as bits.

Rows may share a bit, so the bits that are set never outnumber the entries.
"""

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.grouping import run_ends
from batchnlp.graph.nodes import Integers

Bits = NDArray[np.uint64]  # (elements, words); the words are a power of two

_WORDS_AT_ONCE = 2**18


def folded(bits: Bits, words: int) -> Bits:
    """`bits` in at most so many words."""
    while (half := bits.shape[1] // 2) >= words:
        bits = bits[:, :half] | bits[:, half:]
    return bits


def merged(bits: Bits, sources: Integers, targets: Integers, size: int) -> Bits:
    """`size` elements, of which `targets[i]` gets the bits of `sources[i]`."""
    result = np.zeros((size, bits.shape[1]), np.uint64)
    order, step = np.argsort(targets, kind="stable"), max(1, _WORDS_AT_ONCE // bits.shape[1])
    for first in range(0, len(order), step):
        chosen = order[first : first + step]
        part, ends = bits.take(sources[chosen], axis=0), run_ends(targets[chosen])
        if len(ends) < len(chosen):
            part = np.bitwise_or.reduceat(part, np.append(0, ends[:-1] + 1))
        result[targets[chosen[ends]]] |= part
    return result
