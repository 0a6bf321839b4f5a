"""One small problem as a model and, by hand, in any framework's array namespace."""

import numpy as np

import batchnlp as bn

DEFAULT = np.array([0.7, -0.4, 1.3])
OUTPUTS = ("objective", "constraints", "constraint_violations", "bound_violations", "penalty", "x_upper")


def model():
    m = bn.Model()
    a = m.parameter("a", default=DEFAULT)
    x = m.variable("x", 4, lower=-0.5, upper=a[2] ** 2)
    s = m.variable("s")
    m.minimize(bn.sum(a[0] * (x[:-1] ** 2 - x[1:]) ** 2) + bn.exp(s * a[1]))
    m.constraint("wave", x[1:] * bn.sin(x[:-1] * a), lower=a[1], upper=a[1] + 0.5)
    m.constraint("ball", bn.log(1 + bn.sum(x**2)) * s, lower=0.2, upper=0.2)
    return m


def by_hand(xp, point, a):
    """The `OUTPUTS` of one instance."""
    x, s = point[:4], point[4:]
    f = (a[0] * (x[:-1] ** 2 - x[1:]) ** 2).sum() + xp.exp(s[0] * a[1])
    wave, ball = x[1:] * xp.sin(x[:-1] * a), xp.log(1 + (x**2).sum()) * s
    rows = xp.concatenate([xp.abs(wave - xp.clip(wave, a[1], a[1] + 0.5)), xp.abs(ball - 0.2)])
    outside = xp.concatenate([xp.clip(-0.5 - x, 0, None) + xp.clip(x - a[2] ** 2, 0, None), 0 * s])
    upper = xp.concatenate([a[2] ** 2 + xp.zeros_like(x), xp.zeros_like(s) + np.inf])
    return f, xp.concatenate([wave, ball]), rows, outside, (rows**2).sum() + (outside**2).sum(), upper


def points(*batch, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(*batch, 5)), random.normal(size=(*batch, 3))


FIELDS = ("x", "objective", "y", "z_lower", "z_upper")
INSTANCES = np.array([[2, 1, 3, 1, 1], [0.2, -0.3, -7, 2, 1], [-1, 3, -2, 0.5, 0], [0.1, 0.1, 2, 1, -1]])


def projection():
    """The nearest point to `target` in a disc of squared radius `room`, and in an interval up to `cap`."""
    m = bn.Model()
    target, room, cap = (m.parameter(*pair) for pair in [("target", np.ones(3)), ("room", 1), ("cap", 1)])
    x, s = m.variable("x", 2), m.variable("s", lower=-5, upper=cap)
    m.maximize(-bn.sum((x - target[:2]) ** 2) - (s - target[2]) ** 2)
    m.constraint("disc", bn.sum(x**2), upper=room)
    return m


def projected(xp, theta):
    """The `FIELDS` of its solution, in closed form."""
    point, height, room, cap = theta[..., :2], theta[..., 2:3], theta[..., 3:4], theta[..., 4:]
    y = xp.clip(xp.sqrt((point**2).sum(-1)[..., None] / room) - 1, 0, None)
    x = xp.concatenate([point / (1 + y), xp.clip(xp.minimum(height, cap), -5, None)], -1)
    duals = (
        xp.concatenate([0 * point, 2 * xp.clip(gap, 0, None)], -1) for gap in (-5 - height, height - cap)
    )
    return x, -((x - theta[..., :3]) ** 2).sum(-1), y, *duals
