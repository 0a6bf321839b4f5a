"""What the intrinsics become on each kind of processor."""

import platform

import numba
import pytest
from llvmlite import binding, ir

from batchnlp.kernels.cpu.words import emit_pause, pause


@pytest.mark.parametrize(
    ("triple", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "pause"),
        ("aarch64-unknown-linux-gnu", "isb"),
        ("arm64-apple-darwin", "isb"),
    ],
)
def test_a_waiting_loop_idles_the_processor(triple, instruction):
    module = ir.Module()
    module.triple = triple
    builder = ir.IRBuilder(
        ir.Function(module, ir.FunctionType(ir.VoidType(), []), "wait").append_basic_block()
    )
    emit_pause(builder)
    builder.ret_void()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine()
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(module))).split()


def test_numba_emits_it_for_this_processor():
    wait = numba.njit("void()")(lambda: pause())
    assert ("isb" if platform.machine() in ("aarch64", "arm64") else "pause") in wait.inspect_asm(()).split()
