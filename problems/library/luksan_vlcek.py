"""Lukšan and Vlček's chained Rosenbrock function with trigonometric-exponential constraints."""

import numpy as np

import batchnlp as bn


def luksan_vlcek(size: int = 1000) -> bn.Model:
    """`size` variables and `size - 2` equalities; θ is the coefficients, `a` and `b`."""
    model = bn.Model()
    x = model.variable("x", size, start=np.resize([-1.2, 1.0], size))
    a = model.parameter("a", default=np.array([100.0, 1.0]))
    b = model.parameter("b", default=np.array([3.0, 2.0, 5.0, 4.0, 3.0]))
    model.minimize(bn.sum(a[0] * (x[:-1] ** 2 - x[1:]) ** 2 + (x[:-1] - a[1]) ** 2))
    u, v, w = x[:-2], x[1:-1], x[2:]
    chain = (
        b[0] * v**3 + b[1] * w - b[2] + bn.sin(v - w) * bn.sin(v + w) + b[3] * v - u * bn.exp(u - v) - b[4]
    )
    model.constraint("chain", chain, lower=0, upper=0)
    return model
