"""What Numba's pointers lack: aliasing promises, loads of several elements, and cheap row addresses.

Each is an intrinsic, with a plain twin for Numba's simulator.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

_VECTORS = (1, 2, 4)  # elements
WIDEST_LOAD = 16  # bytes

_I32, _I64, _BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def compiled_operations(intrinsic: Callable[..., Any]) -> dict[str, Any]:
    """These, made with numba-cuda's `intrinsic`:

    - `restrict()` is C's `__restrict__` on every pointer of the calling kernel, and `restrict_first()` on its
      first. Loads may then pass stores and barriers, so it is not for memory through which threads talk.
    - `row_at(pointer, start, row, pitch)` points to element `start + row * pitch`, for 0 ≤ row < 2³².
    - `pointer_to(array, position)` points into a shared array.
    - `load_N(pointer, position)` gives a tuple of N elements, and `store_N(pointer, position, array, first)`
      stores as many of a local array. The address must be a multiple of their bytes, or of `WIDEST_LOAD`.
    """
    typers = {
        "restrict": _restriction(None),
        "restrict_first": _restriction(1),
        "row_at": _row_at,
        "pointer_to": _pointer_to,
    }
    for count in _VECTORS:
        typers |= {f"load_{count}": _vector_load(count), f"store_{count}": _vector_store(count)}
    return {name: intrinsic(typer) for name, typer in typers.items()}


def simulated_operations() -> dict[str, Any]:
    def load(count: int, values: Any, position: int) -> tuple[Any, ...]:
        return tuple(values[position + i] for i in range(count))

    def store(count: int, values: Any, position: int, items: Any, first: int) -> None:
        for i in range(count):
            values[position + i] = items[first + i]

    names: dict[str, Any] = dict.fromkeys(("restrict", "restrict_first"), lambda: None)
    for count in _VECTORS:
        names |= {
            f"load_{count}": functools.partial(load, count),
            f"store_{count}": functools.partial(store, count),
        }
    names["pointer_to"] = lambda array, position: array[position:]
    return names | {"row_at": lambda values, start, row, pitch: values.shifted(start + int(row) * pitch)}


def _restriction(count: int | None) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> None:
        # Numba's calling convention puts a pointer to the result first.
        pointers = [argument for argument in builder.function.args if argument.type.is_pointer][1:]
        for argument in pointers[:count]:
            argument.add_attribute("noalias")

    return lambda _: (numba.void(), emit)


def _row_at(_: Any, values: Any, start: Any, row: Any, pitch: Any) -> Any:
    """In bytes and with an unsigned row, the address takes two instructions and not six."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        pitch_bytes = builder.mul(args[3], _I64(values.dtype.bitwidth // 8))
        first = builder.bitcast(builder.gep(args[0], [args[1]]), _BYTES)
        return builder.bitcast(
            builder.gep(first, [builder.mul(builder.zext(args[2], _I64), pitch_bytes)]), args[0].type
        )

    return values(values, numba.int64, numba.uint32, numba.int64), emit


def _pointer_to(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

    return numba.types.CPointer(array.dtype)(array, numba.int64), emit


def _vector_at(builder: ir.IRBuilder, signature: Any, args: Any, count: int) -> tuple[ir.Value, int]:
    """The address of `count` elements as one vector, and its alignment."""
    kind = ir.VectorType(args[0].type.pointee, count)
    alignment = min(WIDEST_LOAD, count * signature.args[0].dtype.bitwidth // 8)
    return builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer()), alignment


def _vector_load(count: int) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        address, alignment = _vector_at(builder, signature, args, count)
        vector = builder.load(address, align=alignment)
        items = [builder.extract_element(vector, _I32(i)) for i in range(count)]
        return context.make_tuple(builder, signature.return_type, items)

    return lambda _, values, position: (numba.types.UniTuple(values.dtype, count)(values, numba.int64), emit)


def _vector_store(count: int) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        address, alignment = _vector_at(builder, signature, args, count)
        items = context.make_array(signature.args[2])(context, builder, args[2]).data
        vector = ir.Constant(address.type.pointee, None)
        for i in range(count):
            item = builder.load(builder.gep(items, [builder.add(args[3], _I64(i))]))
            vector = builder.insert_element(vector, item, _I32(i))
        builder.store(vector, address, align=alignment)

    return lambda _, values, position, items, first: (
        numba.void(values, numba.int64, items, numba.int64),
        emit,
    )
