"""CasADi's generated C, compiled within a budget.

The C is one straight-line function, and gcc's time on that grows much faster than its length. A long function
is therefore cut into pieces, which keeps every operation and their order and makes the time linear.
"""

import re
import subprocess
from functools import cache
from pathlib import Path

import casadi as ca

from benchmarks.peers.casadi_graph import cached_file

GCC = ("nice", "-n", "19", "gcc")
# Without the last two, gcc calls CasADi's own `casadi_sq` through the linker and guards every `sqrt`.
FLAGS = ("-O2", "-march=native", "-fPIC", "-shared", "-fno-semantic-interposition", "-fno-math-errno")
BUDGET = 40_000  # instructions of the longest function that is compiled whole
PIECE = 4000  # statements in each piece of a longer one

_BODY = re.compile(
    r"(static int casadi_f0\([^\n]*\{\n)(?:  casadi_real [^;]*;\n)+(.*?)(  return 0;\n\})", re.DOTALL
)
_VARIABLE = re.compile(r"\ba\d+\b")
_NULL_CHECK = re.compile(r"arg\[\d+\]\? | : 0(?=;)|if \(res\[\d+\]!=0\) ")


def compiled(function: ca.Function) -> tuple[ca.Function, str]:
    """The same function as machine code, from the cache if it is there, and the route that made it."""
    route = "C in pieces" if function.n_instructions() > BUDGET else "C"
    return ca.external(function.name(), str(library_of(function))), route


def library_of(function: ca.Function, allows_null: bool = False) -> Path:
    """The shared library that holds the function. A solver passes null for the outputs that it skips."""
    piece = PIECE if function.n_instructions() > BUDGET else None

    def build(library: Path) -> None:
        command = [*GCC, *FLAGS, "-x", "c", "-", "-o", str(library), "-lm"]
        subprocess.run(command, input=c_source(function, piece, allows_null), text=True, check=True)

    key = f"{piece} {allows_null} {FLAGS} {target()} {function.serialize()}"
    return cached_file(key, ".so", build)


def c_source(function: ca.Function, piece: int | None, allows_null: bool = False) -> str:
    """CasADi's C for the function, by default without its test for a null pointer at every read and write."""
    generator = ca.CodeGenerator(function.name())
    generator.add(function)
    source = generator.dump() if allows_null else _NULL_CHECK.sub("", generator.dump())
    if piece is None:
        return source
    body = _BODY.search(source)
    if body is None:
        raise ValueError(f"the C from CasADi {ca.CasadiMeta.version()} is not laid out as expected")
    statements = body[2].splitlines()
    functions = _pieces([statements[at : at + piece] for at in range(0, len(statements), piece)])
    calls = "".join(f"  piece{number}(arg, res, kept);\n" for number in range(len(functions)))
    driver = f"{body[1]}  casadi_real kept[{function.sz_w() + 1}];\n{calls}{body[3]}"
    return source[: body.start()] + "".join(functions) + driver + source[body.end() :]


def _pieces(groups: list[list[str]]) -> list[str]:
    """One C function for each group of statements. Only values that a later one reads go through memory."""
    functions = []
    read_later: set[str] = set()
    for number, statements in reversed(list(enumerate(groups))):
        lines, last_write, local, loaded = [], {}, set(), set()
        for statement in statements:
            written, expression = statement.strip().split("=", 1)
            for name in _VARIABLE.findall(expression):
                if name not in local:
                    lines.append(f"{name}=kept[{int(name[1:])}];")
                    local.add(name)
                    loaded.add(name)
            if _VARIABLE.match(written):
                local.add(written)
                last_write[written] = len(lines)
            lines.append(statement)
        for name in read_later & last_write.keys():
            lines[last_write[name]] += f" kept[{int(name[1:])}]={name};"
        read_later = (read_later - last_write.keys()) | loaded
        head = (
            f"static __attribute__((noinline)) void piece{number}"
            "(const casadi_real** arg, casadi_real** res, casadi_real* restrict kept) {"
        )
        functions.append("\n".join([head, f"casadi_real {', '.join(sorted(local))};", *lines, "}\n"]))
    return functions[::-1]


@cache
def target() -> str:
    """The compiler's version, and what `-march=native` means on this machine."""
    queries = (["gcc", "--version"], ["gcc", "-march=native", "-Q", "--help=target"])
    return "".join(subprocess.check_output(query, text=True) for query in queries)
