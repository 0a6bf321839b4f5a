"""Flying a planar quadrotor towards a target, by trapezoidal collocation."""

import numpy as np

import batchnlp as bn

DURATION = 3.0  # s
GRAVITY = 9.81  # m/s²
MASS = 0.5  # kg
INERTIA = 0.01  # kg·m²
ARM = 0.15  # m
DRAG = 0.1  # 1/s
HOVER = MASS * GRAVITY / 2  # N, from each rotor
STATE_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.1, 0.1, 0.1])
TERMINAL_WEIGHT = 50.0


def optimal_control(steps: int = 100) -> bn.Model:
    """θ is the `initial` and the `target` state, each (x, z, tilt, x speed, z speed, tilt rate).

    The target enters the objective only, so every θ is feasible.
    """
    step = DURATION / steps
    departure = np.array([-2.0, 1.0, 0.2, 0.5, -0.5, 0.1])
    model = bn.Model()
    state = model.variable("state", (steps + 1, 6), start=np.tile(departure, (steps + 1, 1)))
    thrust = model.variable("thrust", (steps, 2), lower=0, upper=2 * HOVER, start=HOVER)
    initial = model.parameter("initial", default=departure)
    target = model.parameter("target", default=np.array([1.0, 2.0, 0.0, 0.0, 0.0, 0.0]))

    now, later = state[:-1], state[1:]
    change, mean = later - now, (later + now) / 2
    lift = (thrust[:, 0] + thrust[:, 1]) / MASS
    x_acceleration = -lift * (bn.sin(now[:, 2]) + bn.sin(later[:, 2])) / 2 - DRAG * mean[:, 3]
    z_acceleration = lift * (bn.cos(now[:, 2]) + bn.cos(later[:, 2])) / 2 - DRAG * mean[:, 4] - GRAVITY
    tilt_acceleration = ARM / INERTIA * (thrust[:, 1] - thrust[:, 0])
    for name, defect in [
        ("initial_state", state[0] - initial),
        ("kinematics", change[:, :3] - step * mean[:, 3:]),
        ("x_dynamics", change[:, 3] - step * x_acceleration),
        ("z_dynamics", change[:, 4] - step * z_acceleration),
        ("tilt_dynamics", change[:, 5] - step * tilt_acceleration),
    ]:
        model.constraint(name, defect, lower=0, upper=0)

    model.minimize(step * (bn.sum(STATE_WEIGHTS * (later - target) ** 2) + bn.sum((thrust - HOVER) ** 2)))
    model.minimize(TERMINAL_WEIGHT * bn.sum(STATE_WEIGHTS * (state[-1] - target) ** 2))
    return model
