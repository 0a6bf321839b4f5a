"""A kernel whose Python is traced into LLVM. Numba would take milliseconds for each of its lines."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.cuda import pointers
from batchnlp.kernels.cuda.access import with_access
from batchnlp.kernels.cuda.values import Pointer, Real, wrapped
from batchnlp.kernels.ir.operators import NUMPY_FUNCTIONS
from batchnlp.kernels.runtime.launch import Kind, flat_kinds, rebuilt
from batchnlp.kernels.tracing.scalars import WORD, Flag, Word, chosen, word
from batchnlp.kernels.tracing.statements import inlined, inlined_source

_INT = ir.IntType(32)
_SHARED_SPACE = 3
_IN_C = {"absolute": "fabs", "power": "pow"}


def traced_kernel(
    module: ir.Module, make: Callable[[Any], Callable[..., None]], dtype: np.dtype, signature: Sequence[Kind]
) -> ir.Function:
    """Add the kernel `make(operations)` to the module. See `adapter.Kernel` for its signature."""
    kinds = [_llvm_type(dtype if kind is float else kind, kind) for kind in flat_kinds(signature, dtype)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "batchnlp_kernel")
    builder, arguments = ir.IRBuilder(function.append_basic_block()), iter(function.args)
    values = [rebuilt(kind, dtype, lambda _: wrapped(builder, next(arguments))) for kind in signature]
    make(_operations(builder, _llvm_type(dtype, float)))(*values)
    builder.ret_void()
    return function


def _llvm_type(element: Any, kind: Kind) -> ir.Type:
    """That of a parameter of this kind, whose value or whose pointer's values are of type `element`."""
    dtype = np.dtype(np.int64 if element is int else element)
    reals = {4: ir.FloatType(), 8: ir.DoubleType()}
    value = reals[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return value.as_pointer() if isinstance(kind, np.dtype) else value


def _operations(builder: ir.IRBuilder, element: ir.Type) -> SimpleNamespace:
    """Those of `adapter.thread_operations`, and some more that the simulator has too.

    `chosen` selects an integer, `whole` makes one of a real, and `pointer_to(array, position)` points into an
    array. `restrict_first` restricts only the first pointer, and `from_text` takes generated source.
    """
    real = Real(builder, element(0)).like

    def where(test: Flag, a: Real | float, b: Real | float) -> Real:
        return Real(builder, builder.select(test.value, real(a).value, real(b).value))

    def mathematical(name: str) -> Callable[..., Real]:
        symbol = _IN_C.get(name, name.replace("arc", "a"))
        return lambda a, *others: real(a).through(symbol, *map(real, others))

    def uint32(number: Word | Real | int) -> Word:
        if isinstance(number, Real):
            return Word(builder, builder.zext(builder.fptoui(number.value, _INT), WORD))
        return Word(builder, builder.zext(builder.trunc(word(number), _INT), WORD))

    def row_at(values: Pointer, start: Word | int, row: Word | int, pitch: Word | int) -> Pointer:
        narrow, size = builder.trunc(word(row), _INT), _bytes(values)
        return Pointer(
            builder, pointers.emit_row_at(builder, values.value, word(start), narrow, word(pitch), size)
        )

    def load_several(count: int, values: Pointer, position: Word | int) -> tuple[Any, ...]:
        items = pointers.emit_load(builder, values.value, word(position), count, _bytes(values))
        return tuple(wrapped(builder, item) for item in items)

    names: dict[str, Any] = {name: mathematical(name) for name in (*NUMPY_FUNCTIONS, "erf")}
    names |= {f"load_{count}": functools.partial(load_several, count) for count in pointers.VECTORS}
    names |= {
        "where": where,
        "minimum": lambda a, b: where((a < b) | (a != a), a, b),
        "maximum": lambda a, b: where((a > b) | (a != a), a, b),
    }
    names |= {
        "cuda": _Cuda(builder, element),
        "function": functools.partial(inlined, builder),
        "from_text": functools.partial(inlined_source, builder),
        "real": real,
        "chosen": chosen,
        "whole": lambda number: Word(builder, builder.fptosi(number.value, WORD)),
        "uint32": uint32,
        "row_at": row_at,
        "pointer_to": Pointer.moved,
        "restrict": lambda: pointers.promise_apart(builder.function.args),
        "restrict_first": lambda: pointers.promise_apart(builder.function.args, 1),
    }
    return with_access(names)


def _bytes(values: Pointer) -> int:
    kind = values.value.type.pointee
    return kind.width // 8 if isinstance(kind, ir.IntType) else 4 if isinstance(kind, ir.FloatType) else 8


class _Cuda:
    """The part of `numba.cuda` that traced kernels use. Its arrays hold reals."""

    def __init__(self, builder: ir.IRBuilder, element: ir.Type) -> None:
        self._builder, self._element = builder, element
        self.threadIdx, self.blockIdx, self.blockDim = map(self._register, ("tid", "ctaid", "ntid"))
        self.shared = SimpleNamespace(array=self._dynamic_shared_array)
        self.local = SimpleNamespace(array=self._local_array)

    def syncthreads(self) -> None:
        self._intrinsic("barrier0", ir.VoidType())

    def syncthreads_or(self, test: Flag) -> Word:
        return wrapped(
            self._builder, self._intrinsic("barrier0.or", _INT, self._builder.zext(test.value, _INT))
        )

    def _register(self, name: str) -> SimpleNamespace:
        values = {axis: self._intrinsic(f"read.ptx.sreg.{name}.{axis}", _INT) for axis in "xy"}
        return SimpleNamespace(**{axis: wrapped(self._builder, value) for axis, value in values.items()})

    def _intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, signature, f"llvm.nvvm.{name}")
        return self._builder.call(function, arguments)

    def _dynamic_shared_array(self, *_: Any) -> Pointer:
        kind = ir.ArrayType(self._element, 0)
        array = cgutils.add_global_variable(self._builder.module, kind, "shared_memory", _SHARED_SPACE)
        array.linkage, array.align = "external", pointers.WIDEST_LOAD
        return Pointer(self._builder, self._builder.addrspacecast(array, self._element.as_pointer()))

    def _local_array(self, size: int, _: Any) -> Pointer:
        array = cgutils.alloca_once(self._builder, ir.ArrayType(self._element, size))
        return Pointer(self._builder, self._builder.bitcast(array, self._element.as_pointer()))
