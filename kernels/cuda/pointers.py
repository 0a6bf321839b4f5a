"""What Numba's pointers lack: aliasing promises, loads of several elements, and cheap row addresses.

Each is an intrinsic, with a plain twin for Numba's simulator. Traced kernels emit the same instructions.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir

VECTORS = (1, 2, 4)  # elements
WIDEST_LOAD = 16  # bytes

_I32, _I64, _BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def compiled_operations(intrinsic: Callable[..., Any]) -> dict[str, Any]:
    """These, made with numba-cuda's `intrinsic`:

    - `restrict()` is C's `__restrict__` on every pointer of the calling kernel.
    - `row_at(pointer, start, row, pitch)` points to element `start + row * pitch`, for 0 ≤ row < 2³².
    - `load_N(pointer, position)` gives a tuple of N elements, and `store_N(pointer, position, array, first)`
      stores as many of a local array. The address must be a multiple of their bytes, or of `WIDEST_LOAD`.
    """
    typers: dict[str, Callable[..., Any]] = {"restrict": _restrict, "row_at": _row_at}
    for count in VECTORS:
        typers |= {f"load_{count}": _vector_load(count), f"store_{count}": _vector_store(count)}
    return {name: intrinsic(typer) for name, typer in typers.items()}


def simulated_operations() -> dict[str, Any]:
    def load(count: int, values: Any, position: int) -> tuple[Any, ...]:
        return tuple(values[position + i] for i in range(count))

    def store(count: int, values: Any, position: int, items: Any, first: int) -> None:
        for i in range(count):
            values[position + i] = items[first + i]

    names: dict[str, Any] = dict.fromkeys(("restrict", "restrict_first"), lambda: None)
    for count in VECTORS:
        names |= {
            f"load_{count}": functools.partial(load, count),
            f"store_{count}": functools.partial(store, count),
        }
    names["pointer_to"] = lambda array, position: array[position:]
    return names | {"row_at": lambda values, start, row, pitch: values.shifted(start + int(row) * pitch)}


def promise_apart(arguments: Sequence[ir.Argument], count: int | None = None) -> None:
    """Restrict the first so many pointers, or all.

    Loads may then pass stores and barriers, so it is not for memory through which threads talk.
    """
    for argument in [argument for argument in arguments if argument.type.is_pointer][:count]:
        argument.add_attribute("noalias")


def _restrict(_: Any) -> Any:
    # Numba's calling convention puts a pointer to the result first.
    return numba.void(), lambda context, builder, *_: promise_apart(builder.function.args[1:])


def emit_row_at(
    builder: ir.IRBuilder, values: ir.Value, start: ir.Value, row: ir.Value, pitch: ir.Value, size: int
) -> ir.Value:
    """In bytes and with an unsigned row of 32 bits, the address takes two instructions and not six."""
    first = builder.bitcast(builder.gep(values, [start]), _BYTES)
    offset = builder.mul(builder.zext(row, _I64), builder.mul(pitch, _I64(size)))
    return builder.bitcast(builder.gep(first, [offset]), values.type)


def _row_at(_: Any, values: Any, start: Any, row: Any, pitch: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return emit_row_at(builder, args[0], args[1], args[2], args[3], values.dtype.bitwidth // 8)

    return values(values, numba.int64, numba.uint32, numba.int64), emit


def _vector_at(
    builder: ir.IRBuilder, values: ir.Value, position: ir.Value, count: int, size: int
) -> tuple[ir.Value, int]:
    """The address of `count` elements of `size` bytes as one vector, and its alignment."""
    kind = ir.VectorType(values.type.pointee, count)
    return builder.bitcast(builder.gep(values, [position]), kind.as_pointer()), min(WIDEST_LOAD, count * size)


def emit_load(
    builder: ir.IRBuilder, values: ir.Value, position: ir.Value, count: int, size: int
) -> list[ir.Value]:
    address, alignment = _vector_at(builder, values, position, count, size)
    vector = builder.load(address, align=alignment)
    return [builder.extract_element(vector, _I32(i)) for i in range(count)]


def _vector_load(count: int) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        items = emit_load(builder, args[0], args[1], count, signature.args[0].dtype.bitwidth // 8)
        return context.make_tuple(builder, signature.return_type, items)

    return lambda _, values, position: (numba.types.UniTuple(values.dtype, count)(values, numba.int64), emit)


def _vector_store(count: int) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        size = signature.args[0].dtype.bitwidth // 8
        address, alignment = _vector_at(builder, args[0], args[1], count, size)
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
