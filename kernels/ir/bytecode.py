"""A body as register code, for the interpreters that run a term without compiling it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.ir.operators import OPERATORS, TAKE, Operator
from batchnlp.kernels.ir.program import INTO, START, Body

# An instruction is (opcode, register, a, b, c). Opcodes from 0 up number the primitive operators, whose
# operands are the registers a, b, c. For the others a is a slot, a row of data or a literal's number,
# and b of a sum numbers a register of its own. An indexed load has its position in register b, and a is the
# slot of its window or its place among the body's constant tables.
TAKE_ROW, TAKE_CONSTANT, LOAD, DATUM, LITERAL, STORE, ADD_INTO, FOLD_ADD, FOLD_MAXIMUM = range(-9, 0)
INSTRUCTION_WORDS = 5

PRIMITIVES: list[Operator] = [row for row in OPERATORS.values() if row.code is not None and row.name != TAKE]
_OPCODES = {row.name: opcode for opcode, row in enumerate(PRIMITIVES)}
_STORES = {None: STORE, START: STORE, INTO: ADD_INTO, "add": FOLD_ADD, "maximum": FOLD_MAXIMUM}
FOLD_OPCODES = _OPCODES["add"], _OPCODES["maximum"]


class Bytecode(NamedTuple):
    instructions: NDArray[np.int32]
    literals: list[float]
    registers: int
    sums: int


def assemble(body: Body) -> Bytecode:
    """Operands are fetched at first use and results stored at once, so that few registers are live."""
    fetches = [(LOAD, i) for i in range(body.loads)] + [(DATUM, i) for i in range(body.data)]
    fetches += [(LITERAL, i) for i in range(len(body.literals))]
    last_use = {arg: i for i, (_, args) in enumerate(body.instructions) for arg in args}
    stores: dict[int, list[tuple[int, int, int]]] = {}
    sums = 0
    for slot, (value, fold) in enumerate(body.results, body.loads):
        stores.setdefault(value, []).append((_STORES[fold], slot, sums))
        sums += fold not in (None, START)

    code: list[tuple[int, ...]] = []
    register: dict[int, int] = {}
    free: list[int] = []
    count = 0

    def define(value: int, opcode: int, a: int, b: int = 0, c: int = 0) -> None:
        nonlocal count
        place = register[value] = free.pop() if free else count
        count = max(count, place + 1)
        code.append((opcode, place, a, b, c))
        code.extend((kind, place, slot, total, 0) for kind, slot, total in stores.pop(value, ()))
        if value not in last_use:
            free.append(place)

    for i, (op, args) in enumerate(body.instructions):
        if op != TAKE:
            opening = [_OPCODES[op]]
        elif args[0] in body.tables:
            opening, args = [TAKE_CONSTANT, list(body.tables).index(args[0])], args[1:]
        else:
            opening, args = [TAKE_ROW, args[0]], args[1:]
        for arg in args:
            if arg not in register:
                define(arg, *fetches[arg])
        free += {register[arg] for arg in args if last_use[arg] == i}
        define(len(fetches) + i, *opening, *(register[arg] for arg in args))
    for value in list(stores):
        define(value, *fetches[value])
    literals = [0.0 if isinstance(literal, bytes) else float(literal) for literal in body.literals]
    return Bytecode(np.array(code, np.int32), literals, count, sums)
