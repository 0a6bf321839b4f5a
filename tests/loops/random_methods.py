"""Random structured methods, which run either traced or as plain Python.

All numbers are small multiples of a half, so the two ways must agree exactly.
"""

import contextlib
import random
from types import SimpleNamespace

import numpy as np

import batchnlp as bn
from batchnlp import loops

SHAPES = {"a": (), "b": (), "u": (3,), "v": (3,)}


class Traced:
    State, Factor = loops.State, loops.Factor
    repeat, stop_if, when, choose, on_host, where = map(
        staticmethod, (loops.repeat, loops.stop_if, loops.when, loops.choose, loops.on_host, bn.where)
    )


class _Stop(Exception):
    pass


class Plain:
    State, where = SimpleNamespace, staticmethod(np.where)

    class Factor:
        def __init__(self, *pattern):
            self._diagonal = None

        def factorise(self, diagonal):
            self._diagonal = diagonal

        def solve(self, rhs):
            return rhs / self._diagonal, 0.0

    def repeat(self, body, most):
        with contextlib.suppress(_Stop):
            for _ in range(1000 if most is None else int(most)):
                body()

    def stop_if(self, condition):
        if condition:
            raise _Stop

    def when(self, condition, rarely):
        return lambda body: body() if condition else None

    def choose(self, condition, then, otherwise, rarely):
        return then() if condition else otherwise()

    def on_host(self, function, *arguments, shapes):
        return function(*arguments)


def _wrapped(value):
    return value - 16 * np.floor(value / 16)


class RandomMethod:
    """Expressions and statements are functions of `run`, which holds the dialect and the values.

    A scope lists the (key, shape) of the held values that every instance has at that point.
    """

    def __init__(self, seed):
        self._random, self._stops = random.Random(seed), 0
        scope = list(SHAPES.items())
        self._body = self._block(scope, 0, in_loop=False, length=6)
        self._results = [self._expression(scope, shape, depth) for shape in [(), (3,)] for depth in (0, 0, 2)]

    def __call__(self, dialect, *inputs):
        held = dict(zip(SHAPES, inputs, strict=True))
        run = SimpleNamespace(do=dialect, held=held, s=dialect.State(**held))
        run.factor = dialect.Factor(3, [0, 1, 2], [0, 1, 2])
        run.factor.factorise(np.ones(3))
        self._body(run)
        return *(result(run) for result in self._results), run.s.a, run.s.u

    def _field(self, shape):
        return self._random.choice([name for name in SHAPES if SHAPES[name] == shape])

    def _expression(self, scope, shape, depth=2):
        pick = self._random.choice
        if depth == 0 or self._random.random() < 0.3:
            name, key = self._field(shape), pick([key for key, found in scope if found == shape][-4:])
            constant = (
                np.array(self._random.choices(range(16), k=3), float) if shape else pick([0.0, 1.0, 9.0])
            )
            return pick(
                [lambda r: getattr(r.s, name)] * 3 + [lambda r: r.held[key]] * 4 + [lambda r: constant]
            )
        x, y, k, w = (self._expression(scope, s, depth - 1) for s in (shape, shape, (), (3,)))
        return pick(
            [
                lambda r: _wrapped(x(r) + 3 * y(r) + 1),
                lambda r: _wrapped(np.floor(x(r) * k(r)) + 5),
                lambda r: r.do.where(k(r) > 7, x(r), y(r)),
                lambda r: w(r)[::-1] if shape else w(r)[1],
                lambda r: np.maximum(x(r), y(r)) if shape else _wrapped(w(r).sum()),
            ]
        )

    def _condition(self, scope):
        x, limit = self._expression(scope, ()), self._random.choice([None, 2, 7, 12])
        return x if limit is None else lambda r: x(r) > limit

    def _block(self, scope, depth, in_loop, length=3, unstopped=None):
        """It adds to `scope`, and to `unstopped` what it holds before any stop_if."""
        kinds = [self._assign] * 3 + [self._hold] * 3 + [self._swap, self._factorise, self._solve, self._host]
        kinds += [self._stop] * 2 * in_loop + [self._when, self._choose, self._repeat] * (3 - depth)
        statements, stops = [], self._stops
        for _ in range(self._random.randint(length // 2, length + 1)):
            statements.append(self._random.choice(kinds)(scope, depth + 1, in_loop))
            if unstopped is not None and self._stops == stops:
                unstopped[:] = scope

        def block(r):
            for statement in statements:
                statement(r)

        return block

    def _shape(self):
        return self._random.choice([(), (3,)])

    def _new(self, scope, shape):
        scope.append((key := object(), shape))
        return key

    def _assign(self, scope, *_):
        name, value = self._field(shape := self._shape()), self._expression(scope, shape)
        return lambda r: setattr(r.s, name, value(r))

    def _hold(self, scope, *_):
        value, key = self._expression(scope, shape := self._shape()), self._new(scope, shape)
        return lambda r: r.held.update({key: value(r)})

    def _swap(self, *_):
        def swap(r):
            r.s.a, r.s.b, r.s.u, r.s.v = r.s.b, r.s.a, r.s.v, r.s.u

        return swap

    def _factorise(self, scope, *_):
        value = self._expression(scope, (3,))
        return lambda r: r.factor.factorise(r.do.where(value(r) > 7, 2.0, 1.0))

    def _solve(self, scope, *_):
        rhs, key = self._expression(scope, (3,)), self._new(scope, (3,))
        return lambda r: r.held.update({key: r.factor.solve(rhs(r))[0]})

    def _host(self, scope, *_):
        value, key = self._expression(scope, shape := self._shape()), self._new(scope, shape)
        return lambda r: r.held.update({key: r.do.on_host(lambda x: [15 - x], value(r), shapes=[shape])[0]})

    def _stop(self, scope, *_):
        condition = self._condition(scope)
        self._stops += 1
        return lambda r: r.do.stop_if(condition(r))

    def _when(self, scope, depth, in_loop):
        condition, body = self._condition(scope), self._block([*scope], depth, in_loop)
        rarely = self._random.random() < 0.4
        return lambda r: r.do.when(condition(r), rarely=rarely)(lambda: body(r))

    def _choose(self, scope, depth, in_loop):
        condition, rarely = self._condition(scope), self._random.random() < 0.4
        shapes = [self._shape(), self._shape()]

        def arm(inner):
            body = self._block(inner, depth, in_loop, length=2)
            values = [self._expression(inner, shape, self._random.choice([0, 0, 1])) for shape in shapes]
            return lambda r: lambda: body(r) or tuple(value(r) for value in values)

        then, otherwise = arm([*scope]), arm([*scope])
        keys = [self._new(scope, shape) for shape in shapes]
        return lambda r: r.held.update(
            zip(keys, r.do.choose(condition(r), then(r), otherwise(r), rarely=rarely), strict=True)
        )

    def _repeat(self, scope, depth, _):
        limit, most = self._expression(scope, ()), self._random.choice([None, None, "traced", 0, 1, 3])
        unstopped, stops = [*scope], self._stops
        body = self._block([*scope], depth, in_loop=True, length=4, unstopped=unstopped)
        self._stops = stops
        if most not in ("traced", 0):
            scope[:] = unstopped

        def loop(r):
            counter = r.do.State(left=limit(r))

            def counted():
                body(r)
                counter.left = counter.left - 4
                r.do.stop_if(counter.left < 0)

            if most is None:
                r.do.repeat(counted, most=None)
            else:
                r.do.repeat(lambda: body(r), most=limit(r) / 4 if most == "traced" else most)

        return loop


def assert_agrees_with_python(seed, runs, device="cpu"):
    """`runs` are pairs of a batch size and the lanes."""
    function, rng = RandomMethod(seed), np.random.default_rng(seed)
    method = loops.Method(lambda *inputs: function(Traced, *inputs), SHAPES, device)
    most = max(count for count, _ in runs)
    inputs = [rng.integers(0, 16, (*shape, most)).astype(float) for shape in SHAPES.values()]
    columns = [function(Plain(), *(array[..., i] for array in inputs)) for i in range(most)]
    expected = [np.stack(values, axis=-1) for values in zip(*columns, strict=True)]
    for count, lanes in runs:
        found = method(*(array[..., :count] for array in inputs), lanes=lanes)
        for number, (result, wanted) in enumerate(zip(found, expected, strict=True)):
            np.testing.assert_array_equal(result, wanted[..., :count], f"result {number}, {lanes=}")
