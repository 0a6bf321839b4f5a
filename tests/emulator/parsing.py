"""PTX text to variables and functions. It knows the syntax, and no instruction."""

import re
from typing import NamedTuple

from tests.emulator.fault import Fault

_VARIABLE = re.compile(
    r"(?P<linkage>(?:\.(?:visible|weak|common|extern) )*)\.(?P<space>global|const|shared|local|param) "
    r"(?:\.align (?P<alignment>\d+) )?\.(?P<type>[busf]\d+) (?:\.ptr (?:\.[a-z]+ )?\.align \d+ )?"
    r"(?P<name>[\w$]+)(?:\[(?P<length>\d*)\])?(?: = \{?(?P<values>[^}]*)\}?)?"
)
_HEADER = re.compile(
    r"\.(?P<kind>entry|func) (?:\((?P<results>[^)]*)\) ?)?(?P<name>[\w$]+) ?(?:\((?P<parameters>[^)]*)\))?"
    r"(?P<directives>.*)"
)
# At the top level, a declaration up to its semicolon or a header up to its brace.
_DECLARATION = re.compile(r"\s*([^;{=]+(?:=[^;]+)?)([;{])")
# In a body, a brace of a scope, a label, or a statement, which may have braces of its own.
_ITEM = re.compile(r"\s*([{}]|[\w$]+:(?!:)|[^;]+;)")
_INSTRUCTION = re.compile(r"(?:@(\S+) )?([\w.:]+) ?(.*)")


class Variable(NamedTuple):
    name: str
    space: str
    type: str
    size: int  # in bytes; 0 for dynamic shared memory
    alignment: int
    values: list[str]


class Function(NamedTuple):
    name: str
    is_entry: bool
    parameters: list[Variable]  # a device function's results come first
    directives: str
    body: list[str]  # braces, labels with their colon, and statements without their semicolon


class Statement(NamedTuple):
    guard: str | None
    mnemonic: str
    operands: list[str]  # the members of a vector and both halves of `d|p` are listed one by one
    text: str


def parse_module(ptx: str) -> tuple[list[Variable], dict[str, Function]]:
    text = re.sub(r"(?m)//.*|/\*(?s:.*?)\*/|^\s*\.(?:version|target|address_size|file|loc)\b.*", "", ptx)
    text, position = " ".join(text.replace("\0", "").split()), 0
    variables, functions = [], {}
    while found := _DECLARATION.match(text, position):
        position, header = found.end(), _HEADER.search(found[1])
        if header is None:
            variables.append(parse_variable(found[1]))
        elif found[2] == "{":  # and not a prototype
            body, position = _body(text, position)
            declared = f"{header['results'] or ''},{header['parameters'] or ''}".split(",")
            parameters = [parse_variable(each) for each in declared if each.strip()]
            is_entry = header["kind"] == "entry"
            functions[header["name"]] = Function(
                header["name"], is_entry, parameters, header["directives"], body
            )
    return variables, functions


def parse_variable(text: str) -> Variable:
    found = _VARIABLE.fullmatch(text.strip())
    if found is None:
        raise Fault(f"unknown declaration: {text}")
    width, values = int(found["type"][1:]) // 8, re.findall(r"[^,\s]+", found["values"] or "")
    length = 1 if found["length"] is None else int(found["length"] or len(values))
    alignment = int(found["alignment"] or width)
    return Variable(found["name"], found["space"], found["type"], width * length, alignment, values)


def parse_statement(text: str) -> Statement:
    found = _INSTRUCTION.fullmatch(text)
    if found is None:
        raise Fault(f"unknown instruction: {text}")
    guard, mnemonic, operands = found.groups()
    return Statement(guard, mnemonic, re.findall(r"\[[^]]*\]|[^\s,|{}()]+", operands), text)


def parse_literal(text: str) -> int:
    """The bits of an integer, or of a real in the hexadecimal form that compilers write."""
    return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0)


def _body(text: str, position: int) -> tuple[list[str], int]:
    items, depth = ["{"], 1
    while depth:
        found = _ITEM.match(text, position)
        if found is None:
            raise Fault("the PTX ends inside a function")
        position, depth = found.end(), depth + (found[1] == "{") - (found[1] == "}")
        items.append(found[1].rstrip("; "))
    return items, position
