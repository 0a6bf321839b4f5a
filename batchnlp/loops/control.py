"""State, loops and branches of a traced method.

A body is a function, so that Python itself keeps it from rebinding the names around it. Such a change would
happen once while tracing, and not in each pass of each instance.
"""

import dis
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchnlp.graph.nodes import Gather
from batchnlp.kernels.ir.commands import CallHost
from batchnlp.loops.trace import Exit, Operation, Trace, Variable, current_trace, own_expression
from batchnlp.modelling import functions as fn
from batchnlp.modelling.arguments import as_shape
from batchnlp.modelling.expression import Expr
from batchnlp.modelling.symbolic import Shape

_KEEP_IT = (
    "What a loop or a branch changes must be a field of a State: s = State(step=1.0), and then s.step /= 2."
)


class State:
    """The values that loops and branches change, as attributes. Each keeps the shape that it starts with."""

    _trace: Trace
    _variables: dict[str, Variable]

    def __init__(self, **initial: Any) -> None:
        trace = current_trace("State")
        variables = {
            name: Variable(name, own_expression(v, f"`{name}`").shape) for name, v in initial.items()
        }
        if taken := [name for name in initial if name.startswith("_") or hasattr(type(self), name)]:
            raise ValueError(f"a State cannot have a field called {taken[0]!r}; choose another name")
        vars(self).update(_trace=trace, _variables=variables)
        for name, value in initial.items():
            trace.assign(variables[name], value)

    def __getattr__(self, name: str) -> Expr:
        return self._trace.read(self._variable(name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._trace.assign(self._variable(name), value)

    def set_where(self, condition: Any, **values: Any) -> None:
        """Assign only where the condition holds. For a few numbers, that is quicker than `when`."""
        for name, value in values.items():
            setattr(self, name, fn.where(condition, value, getattr(self, name)))

    def _variable(self, name: str) -> Variable:
        if name not in vars(self).get("_variables", ()):
            raise AttributeError(
                f"this State has no field {name!r}; give it a first value, as State({name}=0.0)"
            )
        if current_trace("A State") is not self._trace:
            raise RuntimeError("this State belongs to another Method; make each method its own")
        return self._variables[name]


def repeat(body: Callable[[], Any] | None = None, *, most: Any = None, ends_when_late: bool = True) -> Any:
    """Decorate a function to run it again and again, until a `stop_if` in it holds.

    The function's name then stands for what it returns, which it must compute before its first `stop_if`.

    Args:
        most: The most passes, a number or an expression. With an expression there may be no pass, so the loop
            can hand on values only through a `State`.
        ends_when_late: Whether the loop ends after any pass once the call's `time_limit` has passed.
    """
    if body is None:
        return functools.partial(repeat, most=most, ends_when_late=ends_when_late)
    if not callable(body):
        raise TypeError(f"repeat decorates a function; for at most {body} passes, write @repeat(most={body})")
    trace, exits = current_trace("repeat"), []
    passes = None if most is None else State(left=most)
    if passes and (isinstance(most, Expr) or not most >= 1):
        skip, entrance = trace.branch(~(passes.left >= 1), "most")  # also if it is NaN
        exits.append(skip)
    else:
        entrance = trace.jump()
    trace.loops.append(exits)
    head = trace.begin([entrance])
    result = _run(body)
    if passes is None and not exits:
        raise ValueError(
            f"the loop `{_name(body)}` never ends; call stop_if(condition) in it, or give repeat most="
        )
    ends = [is_late()] if ends_when_late else []
    if passes:
        passes.left -= 1
        ends.append(passes.left < 1)
    if ends:
        end, (last, back) = trace.branch(functools.reduce(operator.or_, ends), "most")
        exits.append(end)
    else:
        last, back = trace.jump()
    last.successors[back] = head
    trace.begin(trace.loops.pop())
    return result


def stop_if(condition: Any) -> None:
    """Leave the innermost `repeat` at once, in the instances where the condition holds."""
    trace = current_trace("stop_if")
    if not trace.loops:
        raise RuntimeError("stop_if ends a loop, so it must stand inside a function under @repeat")
    leave, stay = trace.branch(condition, "the condition of stop_if")
    trace.loops[-1].append(leave)
    trace.begin([stay])


def when(condition: Any, *, rarely: bool = False) -> Callable[[Callable[[], Any]], None]:
    """Decorate a function to run it only in the instances where the condition holds.

    Args:
        rarely: Few instances go this way. A GPU then leaves it out while none does, and the CPU gathers those
            that loop in it into vectors of their own.
    """
    trace = current_trace("when")

    def decorate(body: Callable[[], Any]) -> None:
        enter, skip = trace.branch(condition, "the condition of when")
        if _arm(trace, enter, body, rarely) is not None:
            raise TypeError(
                f"`{_name(body)}` returns a value, which the other instances would lack; "
                "assign it to a field of a State, or use choose()"
            )
        trace.begin([trace.jump(), skip])

    return decorate


def choose(
    condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], *, rarely: bool = False
) -> Any:
    """`then()` where the condition holds and else `otherwise()`, of which an instance computes only its own.

    Both return an expression or a tuple of them, of equal shapes. `rarely` is as in `when`, of `then`.
    """
    trace = current_trace("choose")
    entrances = trace.branch(condition, "the condition of choose")
    exits: list[Exit] = []
    merged: list[Variable] = []
    for entrance, body, is_rare in zip(entrances, (then, otherwise), (rarely, False), strict=True):
        first = len(trace.blocks)
        returned = _arm(trace, entrance, body, is_rare)
        values = [
            own_expression(v, "a result of choose")
            for v in (returned if isinstance(returned, tuple) else [returned])
        ]
        if not exits:
            merged = [Variable("choice", value.shape, is_result=True) for value in values]
        elif (shapes := [v.shape for v in values]) != (wanted := [v.shape for v in merged]):
            raise ValueError(f"both ways of choose must give equal shapes, got {wanted} and {shapes}")
        for variable, value in zip(merged, values, strict=True):
            if source := _result_within(trace, value, first):
                source.alias = variable  # which saves a copy
            else:
                trace.assign(variable, value)
        exits.append(trace.jump())
    trace.begin(exits)
    results = [trace.read(variable) for variable in merged]
    return getattr(returned, "_make", tuple)(results) if isinstance(returned, tuple) else results[0]


def is_late() -> Expr:
    """Whether the call's `time_limit` has passed."""
    trace = current_trace("is_late")
    return trace.read(trace.late)


def on_host(
    function: Callable[..., Any], *arguments: Any, shapes: Sequence[int | Shape] = ()
) -> tuple[Expr, ...]:
    """Call Python on one instance's `arguments`, as NumPy arrays, for a result of each of the `shapes`.

    That is slow, and so for logs and rare cases. On the CPU, several threads may call `function` at once.
    """
    given = [own_expression(argument, "an argument of on_host") for argument in arguments]
    argument_shapes = [a.shape for a in given]
    results = [Variable("result", as_shape(s, "shapes"), is_result=True) for s in shapes]

    def flat(*arrays: np.ndarray) -> list[np.ndarray]:
        returned = function(*(a.reshape(shape)[()] for a, shape in zip(arrays, argument_shapes, strict=True)))
        values = [np.asarray(value, float) for value in returned] if results and np.iterable(returned) else []
        if (found := [value.shape for value in values]) != (wanted := [result.shape for result in results]):
            raise ValueError(
                f"`{_name(function)}` must return a sequence of arrays of shapes {wanted}, "
                f"got {found or repr(returned)}"
            )
        return [value.ravel() for value in values]

    def lower(*rows: range) -> CallHost:
        return CallHost(flat, list(rows[: len(argument_shapes)]), list(rows[len(argument_shapes) :]))

    return tuple(current_trace("on_host").perform(Operation(lower, [a.node for a in given], results)))


def _arm(trace: Trace, entrance: Exit, body: Callable[[], Any], is_rare: bool) -> Any:
    was_rare, trace.is_rare = trace.is_rare, trace.is_rare or is_rare
    trace.begin([entrance])
    result = _run(body)
    trace.is_rare = was_rare
    return result


def _result_within(trace: Trace, value: Expr, first: int) -> Variable | None:
    """The variable that `value` is all of, if only an operation or choice from block `first` on wrote it."""
    read = trace.reads.get(value.node.source) if isinstance(value.node, Gather) else None
    if not read or read.block.number <= first or read.variable.alias or read.variable.shape != value.shape:
        return None
    is_whole = isinstance(value.node, Gather) and value.node.index.is_range(read.variable.size)
    return read.variable if is_whole and read.variable.is_result else None


def _run(body: Callable[[], Any]) -> Any:
    if inspect.isfunction(body):
        for instruction in dis.get_instructions(body):
            if instruction.opname == "STORE_GLOBAL" or (
                instruction.opname == "STORE_DEREF" and instruction.argval in body.__code__.co_freevars
            ):
                raise TypeError(f"`{_name(body)}` rebinds `{instruction.argval}`. {_KEEP_IT}")
    try:
        return body()
    except UnboundLocalError as error:
        error.add_note(_KEEP_IT)
        raise


def _name(function: Any) -> str:
    return getattr(function, "__name__", "function")
