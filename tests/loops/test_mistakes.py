"""A mistake in tracing gets an error that says what to write."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.loops import Factor, Method, Problem, State, choose, is_late, on_host, repeat, stop_if, when
from tests.solver.models import hs071

MISTAKES = []


def fails_with(error, message):
    return lambda function: MISTAKES.append(pytest.param(function, error, message, id=function.__name__))


@fails_with(TypeError, r"write @when\(condition\) for `if`")
def python_if(x):
    return x if x[0] > 0 else -x


@fails_with(TypeError, r"@repeat with stop_if\(condition\) for `while`")
def python_while(x):
    while x[0] > 0:
        x = x - 1


@fails_with(TypeError, "`halve` rebinds `x`.*field of a State")
def nonlocal_name(x):
    @repeat(most=3)
    def halve():
        nonlocal x
        x = x / 2


@fails_with(UnboundLocalError, "field of a State")
def outer_name(x):
    @when(x[0] > 0)
    def _():
        x /= 2  # noqa: F823, F841


@fails_with(ValueError, r"`best` has shape \(\) and keeps it.*numpy.zeros\(\(4,\)\)")
def change_of_shape(x):
    State(best=0.0).best = x


@fails_with(AttributeError, r"no field 'step'.*State\(step=0.0\)")
def unknown_field(x):
    State(x=x).step = 1


@fails_with(ValueError, "cannot have a field called 'set_where'")
def reserved_field(x):
    State(set_where=x)


@fails_with(ValueError, "computed from `x` is used where some instances have not.*field of a State")
def value_from_a_branch(x):
    s, found = State(x=x), []
    when(x[0] > 0)(lambda: found.append(s.x + 1))
    return found[0]


@fails_with(ValueError, "behind a stop_if")
def value_from_behind_a_stop(x):
    s = State(x=x)

    @repeat
    def last():
        stop_if(s.x[0] < 0)
        s.x -= 1
        return s.x

    return last


@fails_with(ValueError, "`most` may be 0")
def value_from_a_loop_that_may_not_run(x):
    s = State(x=x)
    return repeat(lambda: s.x + 1, most=x[0])


@fails_with(ValueError, "`y` may be read before it has a value")
def state_from_a_branch(x):
    found = []
    when(x[0] > 0)(lambda: found.append(State(y=x)))
    return found[0].y


@fails_with(TypeError, r"returns a value.*choose\(\)")
def when_that_returns(x):
    when(x[0] > 0)(lambda: x)


@fails_with(ValueError, "equal shapes")
def unequal_choices(x):
    return choose(x[0] > 0, lambda: x, lambda: x[0])


@fails_with(ValueError, "`forever` never ends; call stop_if")
def no_exit(x):
    @repeat
    def forever():
        repeat(lambda: stop_if(x[0] > 0))


@fails_with(TypeError, r"write @repeat\(most=5\)")
def most_by_position(x):
    repeat(5)


@fails_with(RuntimeError, "inside a function under @repeat")
def stop_outside_a_loop(x):
    stop_if(x[0] > 0)


@fails_with(ValueError, r"one number for each instance, got shape \(4,\); reduce it")
def array_as_condition(x):
    repeat(lambda: stop_if(x > 0))


@fails_with(TypeError, r"call loops.Problem\(model, theta\)")
def batch_model_on_an_expression(x):
    return bn.BatchModel(hs071()).objective(x)


@fails_with(ValueError, "a Model's own variable")
def variable_of_a_model(x):
    return x + bn.Model().variable("y", 4)


@fails_with(ValueError, r"x must have shape \(4,\), for one instance")
def point_of_another_size(x):
    return Problem(hs071()).objective(x[:3])


@fails_with(ValueError, "factorise on every way to it")
def solve_first(x):
    return Factor(4).solve(x)


@fails_with(ValueError, "factorise on every way to it")
def factorise_in_a_branch(x):
    factor = Factor(4)

    @when(x[0] > 0)
    def _():
        factor.factorise(np.eye(4))

    return factor.solve(x)


@fails_with(ValueError, r"values must have shape \(4, 4\)")
def vector_for_a_dense_factor(x):
    Factor(4).factorise(x)


@fails_with(TypeError, "must return its results")
def no_result(x):
    State(x=x)


def _left_over(make):
    found = []
    Method(lambda y: found.append(make(y)) or y, {"y": 4})
    return found[0]


@fails_with(ValueError, "comes from another Method")
def expression_of_another_method(x):
    return x + _left_over(lambda y: 2 * y)


@fails_with(RuntimeError, "State belongs to another Method")
def state_of_another_method(x):
    return _left_over(lambda y: State(y=y)).y


@fails_with(RuntimeError, "Factor belongs to another Method")
def factor_of_another_method(x):
    return _left_over(lambda _: Factor(4)).factorise(np.eye(4))


@pytest.mark.parametrize(("function", "error", "message"), MISTAKES)
def test_a_mistake_says_what_to_write(function, error, message):
    with pytest.raises(error, match=message):
        Method(function, {"x": 4})


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (State, ()),
        (Factor, (2,)),
        (repeat, (print,)),
        (stop_if, (True,)),
        (when, (True,)),
        (choose, (True, print, print)),
        (is_late, ()),
        (on_host, (print,)),
    ],
)
def test_the_words_work_only_inside_a_method(function, arguments):
    with pytest.raises(RuntimeError, match=f"{function.__name__} works only inside"):
        function(*arguments)
