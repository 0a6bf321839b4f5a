"""Built-in functions that read the fields of many NumPy arrays at once, ten times as fast as Python."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.words import pointer, python_function, stack_words

# Words of CPython's object header, whose last is the type, and then of NumPy's PyArrayObject.
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(
    object.__basicsize__ // 8, object.__basicsize__ // 8 + 7
)
_TYPE = _DATA - 1
_WRITEABLE = 0x400
_WORDS_PER_ITEM = 6
_METH_FASTCALL, _NAME = 0x80, ctypes.create_string_buffer(b"read_fields")

_new_bytes, _new_integer = map(python_function, ("PyBytes_FromStringAndSize", "PyLong_FromSize_t"))
_new_tuple, _set_item = map(python_function, ("PyTuple_New", "PyTuple_SetItem"))


@helper
def _c_int(item: int, field: int) -> int:
    return pointer(item + 8 * field, np.int32)[0]


def _make_signature() -> Callable[..., int]:
    def signature(ndarray: int, items: int, count: int) -> int:
        start = stack_words(_WORDS_PER_ITEM * count)
        for i in range(count):
            item, words = pointer(items, np.int64)[i], pointer(start + 8 * _WORDS_PER_ITEM * i, np.int64)
            fields = pointer(item, np.int64)
            words[0] = fields[_TYPE]
            for word in range(1, _WORDS_PER_ITEM):
                words[word] = 0
            if fields[_TYPE] == ndarray:
                words[0], words[1] = fields[_DTYPE], _c_int(item, _FLAGS) & _WRITEABLE | _c_int(item, _NDIM)
                for axis in range(min(2, _c_int(item, _NDIM))):
                    words[2 + axis] = pointer(fields[_SHAPE], np.int64)[axis]
                    words[4 + axis] = pointer(fields[_STRIDES], np.int64)[axis]
        return _new_bytes((start, 8 * _WORDS_PER_ITEM * count))

    return signature


def _make_addresses() -> Callable[..., int]:
    def addresses(ndarray: int, arrays: int, count: int) -> int:
        found = _new_tuple((count,))
        for i in range(count if found else 0):
            address = _new_integer((pointer(pointer(arrays, np.int64)[i], np.int64)[_DATA],))
            if not address:
                return 0  # out of memory, and the exception is set
            _set_item((found, i, address))
        return found

    return addresses


@functools.cache
def _definition(make: Callable[..., Any]) -> ctypes.Array[ctypes.c_void_p]:
    """A PyMethodDef: the name, the code, the flags and no docstring."""
    definition = (ctypes.c_void_p * 4)(ctypes.addressof(_NAME), native(make), _METH_FASTCALL, None)
    # Never freed: CPython reads it when it frees a function, which at exit may outlast this module.
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))((definition, _NAME))
    return definition


def _built_in(make: Callable[..., Any]) -> Callable[..., Any]:
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(_definition(make), np.ndarray, None)


def signature_reader() -> Callable[..., bytes]:
    """A function of any objects. Its bytes tell apart their types and, of plain arrays, the dtype's identity,
    the number of axes, the first two lengths and strides, and whether they can be written to."""
    return _built_in(_make_signature)


def address_reader() -> Callable[..., tuple[int, ...]]:
    """A function that takes arrays, and nothing else, and gives their addresses."""
    return _built_in(_make_addresses)
