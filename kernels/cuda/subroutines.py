"""Device functions that Numba compiles on their own, and that only NVVM inlines.

Numba's own inlining takes minutes for deeply nested calls, and its plain device functions compile only where
there is a GPU to ask for its capability.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils


def subroutine(intrinsic: Any, function: Callable[..., Any]) -> Any:
    from numba.cuda.compiler import compile_cuda

    @functools.cache
    def compiled(kinds: tuple[types.Type, ...]) -> Any:
        return compile_cuda(function, None, kinds, forceinline=True, cc=(7, 5))  # the kernel's own prevails

    def call(_: Any, *arguments: Any) -> Any:
        result = compiled(tuple(map(types.unliteral, arguments)))

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            context.active_code_library.add_linking_library(result.library)
            values = cgutils.unpack_tuple(builder, args[0])
            return context.call_internal(builder, result.fndesc, result.signature, values)

        return result.signature.return_type(types.StarArgTuple.from_types(result.signature.args)), emit

    return intrinsic(call)
