"""Trace a Python function with its loops and branches into LLVM, in a twentieth of the time that Numba takes.

Python itself evaluates each expression, on `scalars` or a device's own values, and so emits it. Only the
statements that direct control are translated here.

A function may use `if`, `if not`, `while`, `for` over a `range`, `break`, `continue`, and `return`, with a
value only at its end. A test or a range of plain Python values is decided or unrolled while tracing. A step
that is not a plain number must be positive. A variable keeps its type, and one that is first set inside a
traced loop or branch ends with it.
"""

import ast
import functools
import inspect
import textwrap
import threading
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.tracing.scalars import WORD, Flag, Word, larger, smaller, word

_PARSING = threading.Lock()  # some releases of Python 3.11 count the parser's depth for all threads at once


def inlined(builder: ir.IRBuilder, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which emits its body wherever it is called."""

    def call(*arguments: Any) -> Any:
        code = function.__code__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        names = dict(zip(code.co_freevars, cells, strict=True))
        names.update(zip(code.co_varnames[: code.co_argcount], arguments, strict=True))
        return _Call(builder, code.co_filename, function.__globals__, names).run(_statements(code))

    return call


def inlined_source(builder: ir.IRBuilder, source: str, known: dict[str, Any]) -> Callable[..., Any]:
    """The same for the generated text of one function, with `known` as its globals."""
    definition = _definition(source)

    def call(*arguments: Any) -> Any:
        names = dict(zip([parameter.arg for parameter in definition.args.args], arguments, strict=True))
        return _Call(builder, "<generated>", known, names).run(definition.body)

    return call


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same for a function of a module, whose first argument knows the builder."""
    return functools.wraps(function)(lambda first, *others: inlined(first.builder, function)(first, *others))


def word_function(body: Callable[..., Word | None], arity: int) -> ir.Function:
    """A function for `native` to compile, which gives `body` its words and returns its word, or 0."""
    function = ir.Function(ir.Module(), ir.FunctionType(WORD, [WORD] * arity), body.__name__)
    builder = ir.IRBuilder(function.append_basic_block())
    result = body(*(Word(builder, argument) for argument in function.args))
    builder.ret(word(0 if result is None else result))
    return function


@functools.cache
def _statements(code: CodeType) -> list[ast.stmt]:
    lines, first = inspect.getsourcelines(code)
    return ast.increment_lineno(_definition(textwrap.dedent("".join(lines))), first - 1).body


def _definition(source: str) -> Any:
    with _PARSING:
        return ast.parse(source).body[0]


@functools.lru_cache(4096)
def _compiled(node: ast.expr | ast.stmt, file: str) -> CodeType:
    if isinstance(node, ast.expr):
        return compile(ast.Expression(node), file, "eval")
    return compile(ast.Module([node], []), file, "exec")


def _leaves(value: Any) -> Iterator[ir.Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield word(value) if isinstance(value, int) else value.value


def _with_leaves(builder: ir.IRBuilder, like: Any, leaves: Iterator[ir.Value]) -> Any:
    if isinstance(like, tuple):
        return tuple.__new__(type(like), [_with_leaves(builder, item, leaves) for item in like])
    return (Word if isinstance(like, int) else type(like))(builder, next(leaves))


class _Carried:
    """The variables that a loop or a branch changes. They cross its jumps on the stack, which LLVM undoes."""

    def __init__(self, builder: ir.IRBuilder, names: dict[str, Any], statements: list[ast.stmt]) -> None:
        nodes = [node for statement in statements for node in ast.walk(statement)]
        changed = {
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self._builder, self._names, self._before = builder, names, dict(names)
        self._changed = sorted(changed & names.keys())
        self._like = self._values()
        self._slots = [cgutils.alloca_once(builder, leaf.type) for leaf in _leaves(self._like)]
        self.save()

    def _values(self) -> tuple[Any, ...]:
        return tuple(self._names[name] for name in self._changed)

    def save(self) -> None:
        for leaf, slot in zip(_leaves(self._values()), self._slots, strict=True):
            self._builder.store(leaf, slot)

    def jump(self, block: ir.Block) -> ir.Instruction | None:
        if self._builder.block.is_terminated:
            return None
        self.save()
        return self._builder.branch(block)

    def enter(self, block: ir.Block) -> None:
        self._builder.position_at_end(block)
        values = _with_leaves(self._builder, self._like, map(self._builder.load, self._slots))
        self._names.clear()
        self._names.update(self._before | dict(zip(self._changed, values, strict=True)))


class _Loop(NamedTuple):
    carried: _Carried
    head: ir.Block
    end: ir.Block


class _Call:
    def __init__(
        self, builder: ir.IRBuilder, file: str, known: dict[str, Any], names: dict[str, Any]
    ) -> None:
        self._builder, self._file, self._names = builder, file, names
        self._globals = known | {"min": smaller, "max": larger}
        self._loops: list[_Loop] = []
        self._end: ir.Block | None = None

    def run(self, body: list[ast.stmt]) -> Any:
        *statements, last = body
        if isinstance(last, ast.Return) and last.value:
            self._emit(statements)
            return self._evaluate(last.value)
        self._emit([*statements, last])
        if self._end:
            if not self._builder.block.is_terminated:
                self._builder.branch(self._end)
            self._builder.position_at_end(self._end)
        return None

    def _evaluate(self, node: ast.expr | ast.stmt) -> Any:
        return eval(_compiled(node, self._file), self._globals, self._names)

    def _emit(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self._builder.block.is_terminated:
                break
            match statement:
                case ast.If(ast.UnaryOp(ast.Not(), test), body, otherwise):
                    self._branch(self._evaluate(test), otherwise, body)
                case ast.If(test, body, otherwise):
                    self._branch(self._evaluate(test), body, otherwise)
                case ast.While(test, body, []):
                    self._loop(body, functools.partial(self._evaluate, test))
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                    self._count(name, [*map(self._evaluate, bounds)], body)
                case ast.Break():
                    self._loops[-1].carried.jump(self._loops[-1].end)
                case ast.Continue():
                    self._loops[-1].carried.jump(self._loops[-1].head)
                case ast.Return(None):
                    self._end = self._end or self._builder.append_basic_block()
                    self._builder.branch(self._end)
                case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr() | ast.Pass():
                    self._evaluate(statement)
                case _:
                    raise SyntaxError(f"{self._file}:{statement.lineno} cannot be traced")

    def _branch(self, test: Any, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        if not isinstance(test, Flag | Word):
            self._emit(body if test else otherwise)
            return
        carried = _Carried(self._builder, self._names, body + otherwise)
        taken, skipped, end = (self._builder.append_basic_block() for _ in range(3))
        self._builder.cbranch(_truth(test), taken, skipped)
        for block, statements in ((taken, body), (skipped, otherwise)):
            carried.enter(block)
            self._emit(statements)
            carried.jump(end)
        carried.enter(end)

    def _count(self, name: str, bounds: list[Any], body: list[ast.stmt]) -> None:
        nodes = [node for statement in body for node in ast.walk(statement)]
        leaves_early = any(isinstance(node, ast.Break | ast.Continue) for node in nodes)
        if all(isinstance(bound, int) for bound in bounds) and not leaves_early:
            for self._names[name] in range(*bounds):
                self._emit(body)
            return
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        builder, is_down = self._builder, isinstance(step, int) and step < 0
        counter = cgutils.alloca_once(builder, word(start).type)
        builder.store(word(start), counter)

        def advance() -> Flag:
            self._names[name] = value = Word(builder, builder.load(counter))
            builder.store(word(value + step), counter)
            return value > stop if is_down else value < stop

        self._loop(body, advance)
        self._names.pop(name, None)

    def _loop(self, body: list[ast.stmt], goes_on: Callable[[], Flag | Word]) -> None:
        builder = self._builder
        carried = _Carried(builder, self._names, body)
        head, inside, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        carried.enter(head)
        builder.cbranch(_truth(goes_on()), inside, end)
        builder.position_at_end(inside)
        self._loops.append(_Loop(carried, head, end))
        self._emit(body)
        self._loops.pop()
        if back := carried.jump(head):
            back.set_metadata("llvm.loop", _left_as_written(builder.module))
        carried.enter(end)


def _truth(test: Flag | Word) -> ir.Value:
    return (test if isinstance(test, Flag) else test != 0).value


def _left_as_written(module: ir.Module) -> ir.MDValue:
    """Loops over sparse rows are short, so unrolling them only adds branches to mispredict."""
    hint = ir.MDValue(module, [], name=str(len(module.metadata)))
    hint.operands = hint, module.add_metadata(["llvm.loop.disable_nonforced"])  # LLVM wants it to name itself
    return hint
