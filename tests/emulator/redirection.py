"""Points the functions of a Cython module at Python ones.

CuPy's modules call each other through the function pointers in `__pyx_capi__`, which they read when they
are imported. A ctypes callback would do there, but it swallows exceptions. These stubs let them through.
"""

import ctypes
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from llvmlite import ir

from tests.emulator.machine_code import address_of

_WORD, _INT, _POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()


class _CType(NamedTuple):
    llvm: ir.Type
    format: str  # for `PyObject_CallFunction`
    failure: int | None  # what CuPy's functions return with an exception


_OBJECT = _CType(_POINTER, "O", None)  # also any pointer to an extension type
_C_TYPES = {
    "int": _CType(_INT, "i", -1),
    "unsigned int": _CType(_INT, "I", 0),
    "intptr_t": _CType(_WORD, "n", 0),
    "size_t": _CType(_WORD, "n", 0),
    "float": _CType(ir.FloatType(), "", 0),
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def redirect(module: ModuleType, name: str, target: Callable[..., object]) -> None:
    """Make `module.name` call `target`, from Python and from Cython modules that are yet to be imported."""
    capsule = module.__pyx_capi__[name]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(target))  # the stub holds it for ever
    stub = _stub(f"{module.__name__}.{name}", _capsule_name(capsule).decode(), target)
    _set_pointer(capsule, address_of(stub))
    setattr(module, name, target)


def _stub(name: str, signature: str, target: Callable[..., object]) -> ir.Function:
    """A function of the C `signature`. It leaves out Cython's own last arguments, and optional ones."""
    returned, _, listed = signature.removesuffix(")").partition("(")
    result = _C_TYPES.get(returned.strip(), _OBJECT)
    if name.endswith("funcGetAttribute"):  # -1 is one of its answers
        result = result._replace(failure=-2)
    declared = [each for each in listed.split(", ") if "__pyx_skip" not in each and "__pyx_opt" not in each]
    parameters = [_C_TYPES.get(each, _OBJECT) for each in declared if each != "void"]
    module = ir.Module()
    stub = ir.Function(module, ir.FunctionType(result.llvm, [each.llvm for each in parameters]), name)
    builder = ir.IRBuilder(stub.append_basic_block())

    def python(function: str, kind: ir.Type, *args: ir.Value, fixed: int = 1) -> ir.Value:
        declaration = ir.FunctionType(kind, [_POINTER] * fixed, var_arg=fixed > 1)
        return builder.call(ir.Function(module, declaration, function), args)

    text = bytearray(f"({''.join(each.format for each in parameters)})\0".encode())
    formats = builder.alloca(ir.ArrayType(ir.IntType(8), len(text)))
    builder.store(formats.allocated_type(text), formats)
    fixed = builder.inttoptr(_WORD(id(target)), _POINTER), builder.bitcast(formats, _POINTER)
    value = python("PyObject_CallFunction", _POINTER, *fixed, *stub.args, fixed=2)
    if result is not _OBJECT:
        with builder.if_then(builder.icmp_unsigned("==", value, _POINTER(None))):
            builder.ret(result.llvm(result.failure))
        if isinstance(result.llvm, ir.FloatType):
            number = builder.fptrunc(python("PyFloat_AsDouble", ir.DoubleType(), value), result.llvm)
        else:
            number = builder.trunc(python("PyLong_AsLongLong", _WORD, value), result.llvm)
        python("Py_DecRef", ir.VoidType(), value)
        value = number
    builder.ret(value)
    return stub
