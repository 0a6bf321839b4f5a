"""Puts the emulated machine under the real CuPy."""

import atexit
import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cupy_backends.cuda.api import driver, runtime

from batchnlp.kernels.runtime.cache import cache_folder
from tests.emulator.fault import Fault
from tests.emulator.launching import Function
from tests.emulator.libraries import Blas, Sparse
from tests.emulator.redirection import redirect
from tests.emulator.runtime import Driver, Machine, Runtime


def plug_in() -> Machine:
    if "cupy" in sys.modules:
        raise RuntimeError("the emulator must be installed before CuPy is imported")
    # CuPy then compiles its own kernels to PTX, and leaves out CUB's, which come as machine code.
    os.environ |= {"CUPY_COMPILE_WITH_PTX": "1", "CUPY_ACCELERATORS": ""}
    os.environ.setdefault("CUPY_CACHE_DIR", f"{cache_folder()}-cupy")
    machine, serial = Machine(), _Serial()
    for module, answers in ((runtime, Runtime(machine)), (driver, Driver(machine))):
        for name in vars(type(answers)).keys() & module.__pyx_capi__.keys():
            redirect(module, name, functools.partial(serial, getattr(answers, name)))

    import cupy

    # The pool rounds sizes up and lends memory again, which would hide an overrun and a use after free.
    cupy.cuda.set_allocator(None)
    cupy.cuda.Module = _checking_module(cupy, machine)
    for library, answers in (("cublas", Blas(machine)), ("cusparse", Sparse())):
        with contextlib.suppress(ImportError):  # its users then fail as they would on such a host
            module = importlib.import_module(f"cupy_backends.cuda.libs.{library}")
            for name in (name for name in vars(type(answers)) if not name.startswith("_")):
                setattr(module, name, functools.partial(serial, getattr(answers, name)))
    return machine


class _Serial:
    """Lets one call in at a time, and none once Python is tearing its modules down."""

    def __init__(self) -> None:
        self._lock, self._is_over = threading.RLock(), False
        atexit.register(setattr, self, "_is_over", True)

    def __call__(self, answer: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if self._is_over:
            return 0
        with self._lock:
            return answer(*args, **options)


def _checking_module(cupy: Any, machine: Machine) -> type:
    """`cupy.cuda.Module`, with a check of each launch's arguments. The driver gets only pointers to them."""

    class CheckedFunction(cupy.cuda.Function):
        def __call__(self, grid, block, args, *others, **options):
            _check_arguments(machine.objects[self.ptr], args)
            return super().__call__(grid, block, args, *others, **options)

    class Module(cupy.cuda.Module):
        def get_function(self, name):
            function = CheckedFunction(self, name)
            machine.objects[function.ptr].is_cupy = False
            return function

    return Module


def _check_arguments(function: Function, args: Any) -> None:
    parameters = [parameter for parameter, _ in function.kernel.parameters]
    if len(args) != len(parameters):
        raise Fault(f"wrong arguments: {len(args)} for the {len(parameters)} parameters of {function.name}")
    for position, (value, parameter) in enumerate(zip(args, parameters, strict=True)):
        is_plain = isinstance(value, int | float | np.generic | np.ndarray)
        dtype = np.asarray(value).dtype if is_plain else np.dtype(np.intp)  # an array's address
        is_other_kind = parameter.type[0] != "b" and (parameter.type[0] == "f") != (dtype.kind == "f")
        if dtype.itemsize != parameter.size or is_other_kind:
            wanted = f"parameter {position} of {function.name}, which is .{parameter.type}"
            raise Fault(f"wrong arguments: CuPy passes {dtype} for {wanted}")
