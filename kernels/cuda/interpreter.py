"""One kernel that runs any terms from their bytecode, for models with too many unlike ones to compile."""

import numpy as np

from batchnlp.kernels.cuda.term_kernel import (
    Launch,
    chunk_count,
    constant_tables,
    global_place,
    indented,
    kernel_source,
)
from batchnlp.kernels.ir.bytecode import (
    DATUM,
    FOLD_ADD,
    FOLD_MAXIMUM,
    INSTRUCTION_WORDS,
    LITERAL,
    LOAD,
    PRIMITIVES,
    STORE,
    TAKE_CONSTANT,
    TAKE_ROW,
    assemble,
)
from batchnlp.kernels.ir.program import CARRY, Term

_FEWEST_REGISTERS = 64
_FIELDS = ("first", "chunks", "rows", "index_start", "data_start", "starts", "code", "code_end", "literals")


def interpreted_launch(terms: list[Term], buffers: int, is_guarded: bool = False) -> Launch:
    """One launch for all `terms`, of a program that has this many buffers."""
    counts = [chunk_count(term) for term in terms]
    index: list[np.ndarray] = [np.repeat(np.arange(len(terms)), counts)]  # first, each chunk's term
    data: list[np.ndarray] = [np.zeros(1)]
    layout, first, index_size, data_size, registers = [sum(counts)], 0, sum(counts), 1, _FEWEST_REGISTERS
    constants = {}
    for table in constant_tables(terms):
        data.append(np.frombuffer(table))
        constants[table], data_size = data_size, data_size + len(data[-1])
    for term, count in zip(terms, counts, strict=True):
        bytecode = assemble(term.body)
        code = bytecode.instructions
        is_sum, is_constant = np.isin(code[:, 0], (FOLD_ADD, FOLD_MAXIMUM)), code[:, 0] == TAKE_CONSTANT
        reaches_buffer = is_sum | np.isin(code[:, 0], (LOAD, TAKE_ROW, STORE))
        table_starts = np.array([constants[table] for table in term.body.tables.values()], np.int32)
        code[is_constant, 2] = table_starts[code[is_constant, 2]]
        code[reaches_buffer, 4] = np.take(term.buffers, code[reaches_buffer, 2])
        code[is_sum, 3] += bytecode.registers  # the running sums come after the registers
        registers = max(registers, bytecode.registers + bytecode.sums)
        index += [term.index.ravel(), code.ravel(), np.zeros(0, int) if term.starts is None else term.starts]
        data += [term.data.ravel(), np.array(bytecode.literals)]
        code_start, literals = index_size + term.index.size, data_size + term.data.size
        code_end = code_start + code.size
        starts = -1 if term.starts is None else code_end
        layout += [first, count, term.rows, index_size, data_size, starts, code_start, code_end, literals]
        first, index_size, data_size = first + count, code_end + len(index[-1]), literals + len(data[-1])
    source = kernel_source(buffers, _lines(buffers, 1 << (registers - 1).bit_length()), is_guarded)
    tables = np.array(layout, np.int64), np.concatenate(index, dtype=np.int32), np.concatenate(data)
    return Launch(source, list(range(buffers)), first, *tables)


def _lines(buffers: int, registers: int) -> list[str]:
    def for_each_buffer(statement: str) -> list[str]:
        places = [global_place(b).format("i") for b in range(buffers)]
        return [f"if c == {b}: {statement.format(place)}" for b, place in enumerate(places)]

    operators = [
        f"if opcode == {opcode}: r[target] = " + str(row.code).format("r[a]", "r[b]", "r[c]")
        for opcode, row in enumerate(PRIMITIVES)
    ]
    store = [
        "value = r[target]",
        f"if opcode != {STORE}:",
        "    if row > begin:",
        f"        if index[slot - 1] == {CARRY}:",
        f"            value = where(opcode == {FOLD_ADD}, r[b] + value, maximum(r[b], value))",
        "    r[b] = value",
        "if i >= 0:",
        *indented(for_each_buffer("{} = value")),
    ]
    access = [
        "slot = index_start + a * rows + row",
        "i = index[slot]",
        f"if opcode == {TAKE_ROW}: i += uint32(r[b])",
        f"if (opcode == {LOAD}) | (opcode == {TAKE_ROW}):",
        *indented(for_each_buffer("r[target] = {}")),
        "else:",
        *indented(store),
    ]
    instruction = [
        *(f"{name} = index[at + {i}]" for i, name in enumerate(("opcode", "target", "a", "b", "c"))),
        f"at += {INSTRUCTION_WORDS}",
        "if opcode >= 0:",
        *indented(operators),
        f"elif opcode == {DATUM}: r[target] = data[data_start + a * rows + row]",
        f"elif opcode == {LITERAL}: r[target] = data[literals + a]",
        f"elif opcode == {TAKE_CONSTANT}: r[target] = data[a + uint32(r[b])]",
        "else:",
        *indented(access),
    ]
    return [
        "if chunk >= layout[0]:",
        "    return",
        *(f"{name} = layout[index[chunk] * {len(_FIELDS)} + {i}]" for i, name in enumerate(_FIELDS, 1)),
        f"r = cuda.local.array({registers}, real)",
        "begin, end, stride = chunk - first, rows, chunks",
        "if starts >= 0:",
        "    end = index[starts + begin + 1]",
        "    begin = index[starts + begin]",
        "    stride = 1",
        "row = begin",
        "while row < end:",
        *indented(["at = code", "while at < code_end:", *indented(instruction), "row += stride"]),
    ]
