"""A parsed kernel to the table of instructions that the interpreter runs."""

import itertools
import math
import re
from collections import ChainMap
from typing import NamedTuple

import numpy as np

from tests.emulator import tables
from tests.emulator.arithmetic import compile_instruction
from tests.emulator.fault import Fault
from tests.emulator.flow import arrange
from tests.emulator.parsing import (
    Function,
    Statement,
    Variable,
    parse_literal,
    parse_statement,
    parse_variable,
)
from tests.emulator.tables import Mode, Opcode

# These mostly vanish when ptxas allocates registers, so they are not counted.
_FREE = re.compile(r"(mov|cvta|ld\.param|st\.param)\b")
_ACCESS = re.compile(
    r"(?P<verb>ld|st)(?:\.weak)?(?:\.(?P<space>global|const|shared|local|param)(?:::cta)?)?"
    r"(?:(?P<constant>\.nc)|\.(?:ca|cg|cs|lu|cv|wb|wt|L[12]::(?:evict_\w+|no_allocate|\d+B)))*"
    r"(?:\.v(?P<count>[24]))?\.(?P<kind>[busf])(?P<bits>8|16|32|64)"
)
_SPACES = {None: Mode.GENERIC, "const": Mode.GLOBAL}


class _Form(NamedTuple):
    """An instruction that is neither arithmetic, an access nor a branch."""

    opcode: Opcode
    operands: tuple[int | str, ...] = ()  # the interpreter's, as positions among the statement's or as text
    size: int = 0


_WHOLE_WARP = str(tables.ALL_LANES)
# The keys are patterns. A group names the mode.
_FORMS = {
    r"exit": _Form(Opcode.EXIT),
    r"trap": _Form(Opcode.TRAP),
    r"prefetchu?(?:\.global|\.local)?\.L[12](?:::evict_\w+)?": _Form(Opcode.NOTHING),
    r"activemask\.b32": _Form(Opcode.ACTIVE_MASK, (0,)),
    r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?": _Form(Opcode.BARRIER, (0,)),
    r"bar(?:rier)?(?:\.cta)?\.red\.(and|or|popc)(?:\.aligned)?\.\w+": _Form(Opcode.BARRIER, (1, 2, 0)),
    r"bar\.warp\.sync": _Form(Opcode.WARP_BARRIER, (0,)),
    r"shfl\.sync\.(up|down|bfly|idx)\.b32": _Form(Opcode.SHUFFLE, (5, 2, 3, 4, 0, 1)),
    r"vote\.sync\.(all|any|uni|ballot)\.\w+": _Form(Opcode.VOTE, (2, 1, 0)),
    r"mma\.sync\.aligned\.m8n8k4\.row\.col\.f64\.f64\.f64\.f64": _Form(
        Opcode.MMA, (_WHOLE_WARP, 2, "0", 3, 4, 5, "0", "0", 0, 1, "_", "_"), size=8
    ),
    r"mma\.sync\.aligned\.m16n8k4\.row\.col\.f32\.tf32\.tf32\.f32": _Form(
        Opcode.MMA, (_WHOLE_WARP, 4, 5, 6, 7, 8, 9, 10, 0, 1, 2, 3), size=4
    ),
}
_MODES = {"and": Mode.ALL, "or": Mode.ANY} | {mode.name.lower(): mode for mode in Mode}


class Kernel(NamedTuple):
    name: str
    code: np.ndarray
    texts: list[str]  # of each instruction
    parameters: list[tuple[Variable, int]]  # with its offset
    parameter_bytes: int
    constants: np.ndarray  # the values of the registers that follow the special ones
    registers: int
    shared: list[tuple[int, int]]  # each variable's address and bytes; the first is the dynamic memory
    local_bytes: int
    most_threads: int


class _Row(NamedTuple):
    """An instruction whose registers have no numbers yet. An integer among them is a constant."""

    opcode: Opcode
    text: str = ""
    operands: tuple[str | int, ...] = ()
    guard: str | None = None
    is_negated: bool = False
    mode: Mode = Mode.PLAIN
    cost: int = 0
    size: int = 0
    count: int = 0
    is_signed: bool = False
    is_constant: bool = False
    immediate: int | str = 0  # or a label


class _Symbol(NamedTuple):
    space: Mode
    address: int


def decode(
    entry: Function, functions: dict[str, Function], shared: list[Variable], addresses: dict[str, int]
) -> Kernel:
    """`shared` are the module's variables of that space, and `addresses` say where its others are."""
    decoder, parameters, end = _Decoder(functions), [], 0
    names = {name: _Symbol(Mode.GLOBAL, address) for name, address in addresses.items()}
    names |= {variable.name: decoder.place(variable) for variable in shared}
    names |= {name: name for name in (*tables.SPECIAL_REGISTERS, "_")} | {"WARP_SZ": tables.WARP}
    for parameter in entry.parameters:
        offset = _aligned(end, parameter.alignment)
        parameters.append((parameter, offset))
        names[parameter.name], end = _Symbol(Mode.PARAM, offset), offset + parameter.size
    decoder.inline(entry, ChainMap(names))
    rows = _ordered([*decoder.rows, _Row(Opcode.EXIT)])
    code, constants, registers = _numbered(rows)
    bounds = re.search(r"\.(?:max|req)ntid ([\d, ]+)", entry.directives)
    most_threads = math.prod(map(int, bounds[1].split(","))) if bounds else 1024
    return Kernel(
        name=entry.name,
        code=code,
        texts=[row.text for row in rows],
        parameters=parameters,
        parameter_bytes=end,
        constants=constants,
        registers=registers,
        shared=decoder.shared,
        local_bytes=_aligned(decoder.local_bytes, 16),
        most_threads=most_threads,
    )


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class _Decoder:
    """Turns statements into rows and labels. Calls are inlined, with their parameters in local memory."""

    def __init__(self, functions: dict[str, Function]) -> None:
        self.functions, self.scopes = functions, itertools.count()
        self.rows: list[_Row | str] = []
        self.shared, self.local_bytes = [(1 << (tables.SHARED_SLOT_BITS - 1), 0)], 0

    def place(self, variable: Variable) -> _Symbol:
        if variable.space != "shared":
            address = _aligned(self.local_bytes, variable.alignment)
            self.local_bytes = address + variable.size
            return _Symbol(Mode.LOCAL, address)
        address = self.shared[0][0]
        if variable.size:
            address += len(self.shared) << tables.SHARED_SLOT_BITS
            # CuPy relies on a lone array being well aligned. The others get no more than they ask for.
            address += variable.alignment if len(self.shared) > 1 else 0
            self.shared.append((address, variable.size))
        return _Symbol(Mode.SHARED, address)

    def inline(self, function: Function, names: ChainMap) -> None:
        suffix = f"@{next(self.scopes)}"  # of this copy's labels
        for item in function.body:
            if item in ("{", "}"):
                names = names.new_child() if item == "{" else names.parents
            elif item.endswith(":"):
                self.rows.append(item[:-1] + suffix)
            elif item.startswith(".reg"):
                scope = next(self.scopes)
                for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", item.split(" ", 2)[2]):
                    for each in [f"{name}{i}" for i in range(int(count))] if count else [name]:
                        names[each] = f"{each}@{scope}"
            elif item.startswith((".local", ".shared", ".param")):
                variable = parse_variable(item)
                names[variable.name] = self.place(variable)
            elif not item.startswith(".pragma"):
                self._statement(parse_statement(item), names, suffix, function.is_entry)
        self.rows.append("return" + suffix)

    def _statement(self, statement: Statement, names: ChainMap, suffix: str, is_entry: bool) -> None:
        verb, guard = statement.mnemonic.split(".")[0], statement.guard
        if verb == "call" and not guard:
            return self._call(statement, names)
        if verb == "ret" and is_entry:
            row = _Row(Opcode.EXIT, cost=1)
        elif verb in ("bra", "ret"):
            label = statement.operands[0] if verb == "bra" else "return"
            row = _Row(Opcode.BRANCH, cost=int(bool(guard)), immediate=label + suffix)
        else:
            row = _access(statement, names) or _arithmetic(statement) or _other(statement)
            operands = tuple(self._operand(operand, names, statement) for operand in row.operands)
            row = row._replace(operands=operands, cost=int(not _FREE.match(statement.mnemonic)))
        if guard:
            predicate = self._operand(guard.lstrip("!"), names, statement)
            row = row._replace(guard=predicate, is_negated=guard[0] == "!")
        self.rows.append(row._replace(text=statement.text))

    def _call(self, statement: Statement, names: ChainMap) -> None:
        callee = next((self.functions[name] for name in statement.operands if name in self.functions), None)
        if callee is None:
            raise Fault(f"call of a function that the module lacks: {statement.text}")
        actual = [names[name] for name in statement.operands if name != callee.name]
        bound = {formal.name: symbol for formal, symbol in zip(callee.parameters, actual, strict=True)}
        self.inline(callee, ChainMap(bound, names.maps[-1]))

    def _operand(self, text: str, names: ChainMap, statement: Statement) -> str | int:
        if text[0] == "!":
            operands = self._operand(text[1:], names, statement), "negated"
            self.rows.append(_Row(Opcode.COMPUTE, "", operands, immediate=compile_instruction("not.pred")[0]))
            return "negated"
        if text[0] in "-0123456789":
            return (parse_literal(text) + (1 << 63)) % (1 << 64) - (1 << 63)
        found = text if text == "carry flag" else names.get(text)
        if found is None:
            raise Fault(f"unknown name {text} in: {statement.text}")
        return found.address if isinstance(found, _Symbol) else found


def _access(statement: Statement, names: ChainMap) -> _Row | None:
    found, operands = _ACCESS.fullmatch(statement.mnemonic), statement.operands
    if found is None or len(operands) != 1 + int(found["count"] or 1):
        return None
    if int(found["bits"]) * int(found["count"] or 1) > 128:  # only later cards have those
        return None
    is_load = found["verb"] == "ld"
    address, values = (operands[-1], operands[:-1]) if is_load else (operands[0], operands[1:])
    base, _, offset = address.strip("[]").replace(" ", "").partition("+")
    symbol = names.get(base)
    space = _SPACES.get(found["space"]) or _MODES[found["space"]]
    return _Row(
        Opcode.LOAD if is_load else Opcode.STORE,
        operands=(base, *values),
        mode=symbol.space if isinstance(symbol, _Symbol) else space,
        size=int(found["bits"]) // 8,
        count=len(values),
        is_signed=found["kind"] == "s",
        is_constant=bool(found["constant"]),
        immediate=int(offset or "0", 0),
    )


def _arithmetic(statement: Statement) -> _Row | None:
    mnemonic, operands = statement.mnemonic, statement.operands
    if mnemonic.startswith("mov.b") and len(operands) == 3:
        mnemonic = mnemonic.replace("mov", "mov.join" if statement.text.endswith("}") else "mov.split")
    compiled = compile_instruction(mnemonic)
    if compiled is None:
        return None
    written = compiled.outputs - compiled.writes_carry
    inputs = operands[written:] + ["carry flag"] * compiled.reads_carry
    outputs = operands[:written] + ["carry flag"] * compiled.writes_carry
    if len(inputs) != compiled.inputs:
        return None
    return _Row(Opcode.COMPUTE, operands=(*inputs, *outputs), immediate=compiled.address)


def _other(statement: Statement) -> _Row:
    given = statement.operands
    for pattern, form in _FORMS.items():
        if found := re.fullmatch(pattern, statement.mnemonic):
            if form.opcode == Opcode.SHUFFLE and len(given) == 5:
                given = [given[0], "_", *given[1:]]  # its predicate is optional
            # This refuses a barrier for some of the threads, which has an operand more.
            if form.operands and len(given) != sum(isinstance(each, int) for each in form.operands):
                break
            operands = tuple(given[each] if isinstance(each, int) else each for each in form.operands)
            mode = _MODES[found[1]] if found.groups() else Mode.PLAIN
            return _Row(form.opcode, operands=operands, mode=mode, size=form.size)
    raise Fault(f"unknown instruction: {statement.text}")


def _ordered(rows: list[_Row | str]) -> list[_Row]:
    """The rows in the order of `flow.arrange`, with positions for labels."""
    blocks, labels = [[]], {}
    for row in rows:
        if isinstance(row, str):
            blocks += [[]] if blocks[-1] else []
            labels[row] = len(blocks) - 1
        else:
            blocks[-1].append(row)
            blocks += [[]] if row.opcode in (Opcode.BRANCH, Opcode.EXIT) else []
    blocks.pop()  # what follows the last exit

    successors = []  # a branch's target comes first
    for number, block in enumerate(blocks):
        last = block[-1]
        falls_through = last.guard or last.opcode not in (Opcode.BRANCH, Opcode.EXIT)
        targets = [labels[last.immediate]] if last.opcode == Opcode.BRANCH else []
        successors.append(targets + [number + 1] * bool(falls_through))
    order = arrange(successors)

    placed, starts = [], {}
    for number, following in itertools.pairwise([*order, None]):
        starts[number], targets = len(placed), list(successors[number])
        block = blocks[number] if number < len(blocks) else []
        placed += block
        if block and block[-1].opcode == Opcode.BRANCH:
            placed[-1] = block[-1]._replace(immediate=targets.pop(0))
        placed += [_Row(Opcode.BRANCH, immediate=target) for target in targets if target != following]
    return [
        row._replace(immediate=starts[row.immediate]) if row.opcode == Opcode.BRANCH else row
        for row in placed
    ]


def _numbered(rows: list[_Row]) -> tuple[np.ndarray, np.ndarray, int]:
    """The code, the constants and the number of registers."""
    used = dict.fromkeys(each for row in rows for each in (*row.operands, row.guard) if each is not None)
    constants = [each for each in used if isinstance(each, int)]
    numbers = {
        name: i for i, name in enumerate(dict.fromkeys([*tables.SPECIAL_REGISTERS, *constants, *used]))
    }
    code = np.zeros(len(rows), tables.INSTRUCTION)
    for field in set(code.dtype.names) - {"guard", "operands"}:
        code[field] = [getattr(row, field) for row in rows]
    code["guard"] = [numbers.get(row.guard, -1) for row in rows]
    for operands, row in zip(code["operands"], rows, strict=True):
        operands[: len(row.operands)] = [numbers[each] for each in row.operands]
    return code, np.array(constants, np.int64), len(numbers)
