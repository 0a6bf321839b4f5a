"""The built-in functions that read NumPy's own fields."""

import gc
import sys
import weakref

import numpy as np

from batchnlp.kernels.cpu import array_fields


def test_signatures_tell_layouts_apart_and_addresses_are_numpys():
    signature, addresses = array_fields.signature_reader(), array_fields.address_reader()
    square = np.zeros((3, 3))
    arrays = [square, square.T, square[::-1], square[1], square[1, 1, ...], square.view(np.int64)]
    items = [*arrays, np.broadcast_to(square, (3, 3)), square.view(np.ma.MaskedArray), None, 1.0]
    assert len({signature(item) for item in items}) == len(items)
    assert signature(square, None) == signature(square.copy(), None)
    references = sys.getrefcount(square)
    assert addresses(*arrays) == tuple(array.ctypes.data for array in arrays)
    assert sys.getrefcount(square) == references


def test_a_definition_outlives_its_module():
    """CPython reads it when it frees the function, which at exit may be after the module's variables."""
    definition = weakref.ref(array_fields._definition(array_fields._make_addresses))
    array_fields._definition.cache_clear()
    gc.collect()
    assert definition() is not None
