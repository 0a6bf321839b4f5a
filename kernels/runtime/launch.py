"""The arguments of a launch, declared once for both devices.

A *job* is a `NamedTuple` whose fields are `int`, `float` (a real of the launch's dtype), one of the pointer
types below, or another job. The caller fills it with addresses and numbers. A CPU task gets the same tuple
from `job_reader`, with typed pointers; a CUDA kernel whose signature names the class gets it as a parameter.
"""

import functools
import operator
import struct
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

# Pointers: an address in Python, and something to index in a kernel.
Elements = Annotated[Any, None]  # of the launch's dtype
Int32s = Annotated[Any, np.dtype(np.int32)]
Int64s = Annotated[Any, np.dtype(np.int64)]

Kind = np.dtype | type  # a pointer to such values, `int`, `float`, or a job's class
WORD_BYTES = 8  # of each field on the CPU

_SCALARS = (int, float)


@functools.cache
def _fields(job: type, dtype: np.dtype | None) -> list[Any]:
    hints = typing.get_type_hints(job, include_extras=True).values()
    return [hint if isinstance(hint, type) else _pointee(hint, dtype) for hint in hints]


def _pointee(hint: Any, dtype: np.dtype | None) -> np.dtype:
    return np.dtype(dtype) if hint.__metadata__[0] is None else hint.__metadata__[0]


def _is_job(kind: Kind) -> bool:
    return isinstance(kind, type) and kind not in _SCALARS


def flat_kinds(kinds: Iterable[Kind], dtype: np.dtype | None = None) -> list[Kind]:
    """`kinds`, with the fields of each job in its place."""
    parts = (flat_kinds(_fields(kind, dtype), dtype) if _is_job(kind) else [kind] for kind in kinds)
    return [kind for part in parts for kind in part]


def _paths(job: Any) -> Iterator[str]:
    for name, kind in zip(job._fields, _fields(job, None), strict=True):
        yield from (f"{name}.{path}" for path in _paths(kind)) if _is_job(kind) else [name]


@functools.cache
def _flattener(job: type) -> Callable[[Any], tuple[Any, ...]]:
    return operator.attrgetter(*_paths(job)) if any(map(_is_job, _fields(job, None))) else lambda flat: flat


def flattened(job: tuple[Any, ...]) -> tuple[Any, ...]:
    """The job's addresses and numbers, which is what a CUDA launcher takes."""
    return _flattener(type(job))(job)


def rebuilt(kind: Any, dtype: np.dtype, next_field: Callable[[Kind], Any]) -> Any:
    """The value of this kind, whose plain fields `next_field` gives in order."""
    if _is_job(kind):
        return kind(*(rebuilt(field, dtype, next_field) for field in _fields(kind, dtype)))
    return next_field(kind)


def numba_type(kind: Any, dtype: np.dtype) -> types.Type:
    if _is_job(kind):
        return types.BaseTuple.from_types([numba_type(field, dtype) for field in _fields(kind, dtype)], kind)
    if isinstance(kind, np.dtype):
        return types.CPointer(numba.from_dtype(kind))
    return types.int64 if kind is int else numba.from_dtype(dtype)


@functools.cache
def job_struct(job: type, trailing: int = 0) -> struct.Struct:
    """A job's layout on the CPU, with so many integers after it. Every real takes a float64."""
    codes = "".join("d" if kind is float else "q" for kind in flat_kinds([job]))
    return struct.Struct(f"{codes}{trailing}q")


def packed_job(job: tuple[Any, ...]) -> bytes:
    """The bytes that a CPU task reads."""
    return job_struct(type(job)).pack(*flattened(job))


@functools.cache
def job_reader(job: type, dtype: np.dtype | None = None) -> Any:
    """The intrinsic that gives a CPU task the job at an address."""
    result = numba_type(job, np.dtype(dtype))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        offsets = iter(range(0, job_struct(job).size, WORD_BYTES))

        def read(kind: types.Type) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(field) for field in kind])
            stored = types.float64 if isinstance(kind, types.Float) else kind
            address = builder.add(args[0], args[0].type(next(offsets)))
            value = builder.load(builder.inttoptr(address, context.get_value_type(stored).as_pointer()))
            return context.cast(builder, value, stored, kind)

        return read(result)

    return intrinsic(lambda _, address: (result(types.int64), emit))
