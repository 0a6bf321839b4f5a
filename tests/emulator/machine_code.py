"""Compiles LLVM modules for this CPU."""

import ctypes
import functools

from llvmlite import binding, ir


def address_of(function: ir.Function) -> int:
    """Compile the function's module. The code stays for the life of the process."""
    module = binding.parse_assembly(str(function.module))
    module.verify()
    _engine().add_module(module)
    _engine().finalize_object()
    return _engine().get_function_address(function.name)


@functools.cache
def _engine() -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # CuPy calls into it while Python shuts down
    return engine
