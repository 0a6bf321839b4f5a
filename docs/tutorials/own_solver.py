"""Write projected gradient and an augmented Lagrangian method for one instance, and run them on batches."""

import argparse

import numpy as np

import batchnlp as bn
from batchnlp.loops import Factor, Method, Problem, State, repeat, stop_if


def projected_gradient(model, tol=1e-6):
    """For a minimisation with bounds only. The method takes θ, and gives x and its residual."""

    def one_instance(theta):
        problem = Problem(model, theta)
        lower, upper, _, _ = problem.bounds()
        x = np.clip(problem.start, lower, upper)
        s = State(x=x, f=problem.objective(x), g=problem.objective_gradient(x), step=1.0)

        @repeat(most=1000)
        def residual():
            residual = bn.max(abs(np.clip(s.x - s.g, lower, upper) - s.x))
            stop_if(residual <= tol)

            @repeat(most=40)
            def trial():
                x = np.clip(s.x - s.step * s.g, lower, upper)
                f, g, d = problem.objective(x), problem.objective_gradient(x), x - s.x
                stop_if(f <= s.f + bn.sum(d * (s.g + 0.5 / s.step * d)) + 1e-14 * abs(s.f))
                s.step /= 2
                return x, f, g

            s.x, s.f, s.g = trial
            s.step *= 1.25
            return residual

        return s.x, residual

    return Method(one_instance, {"theta": model.npar})


def augmented_lagrangian(model, tol=1e-6, rho=1.0):
    """For a minimisation with equalities only. The method takes θ, and gives x, y and their residual."""

    def one_instance(theta):
        problem, n, m = Problem(model, theta), model.nvar, model.ncon
        target = problem.bounds()[2]
        (hi, hj), (ji, jj) = problem.hessian_structure(), problem.jacobian_structure()
        a, b = np.nonzero((ji[:, None] == ji) & (jj[:, None] >= jj))  # the pairs of J's entries in JᵀJ
        places, place = np.unique(np.r_[hi, jj[a], :n] * n + np.r_[hj, jj[b], :n], return_inverse=True)
        newton = Factor(n, places // n, places % n)
        s = State(x=problem.start, y=np.zeros(m), rho=rho, delta=0.0, step=1.0)

        def merit(x):
            c = problem.constraints(x) - target
            return problem.objective(x) + bn.sum(c * (s.y + s.rho / 2 * c))

        @repeat(most=50)
        def residual():
            @repeat(most=100)
            def inner():  # Newton's method on the merit function
                c = problem.constraints(s.x) - target
                y = s.y + s.rho * c
                g = problem.lagrangian_gradient(s.x, y=y)
                slope = bn.max(abs(g))
                stop_if(slope <= tol)
                hessian, jacobian = problem.lagrangian_hessian(s.x, y=y), problem.constraints_jacobian(s.x)
                terms = bn.concatenate([hessian, s.rho * jacobian[a] * jacobian[b], np.zeros(n)])
                matrix = bn.segment_sum(terms, place, len(places))
                value, s.step, s.delta = merit(s.x), 1.0, bn.where(s.delta > 0.01, s.delta / 4, 0)

                @repeat(most=40)
                def _():  # raise δ until H + δI + ρJᵀJ is positive definite
                    stop_if(newton.factorise(matrix, s.delta).positive == n)
                    s.delta = bn.maximum(10 * s.delta, 0.1)

                d = newton.solve(-g)[0]
                descent = 1e-4 * bn.sum(g * d)

                @repeat(most=40)
                def _():  # backtrack
                    stop_if(merit(s.x + s.step * d) <= value + s.step * descent + 1e-13 * abs(value))
                    s.step /= 2

                s.x += s.step * d
                return c, y, slope

            c, s.y, slope = inner
            residual = bn.maximum(slope, bn.max(abs(c)))
            stop_if(residual <= tol)
            s.rho = bn.minimum(10 * s.rho, 1e6)
            return residual

        return s.x, s.y, residual

    return Method(one_instance, {"theta": model.npar})


def denoising(size):
    """The signal between 0 and 1 that is near a noisy one, θ, and has little variation."""
    m = bn.Model()
    noisy, x = m.parameter("noisy", default=np.zeros(size)), m.variable("x", size, lower=0, upper=1)
    m.minimize(bn.sum((x - noisy) ** 2) / 2 + 0.1 * bn.sum(bn.sqrt(0.01 + (x[1:] - x[:-1]) ** 2)))
    return m


def chain(joints):
    """Links of length 1 hang from the origin to a post, θ."""
    m, links = bn.Model(), joints + 1
    post, along = m.parameter("post", default=[0.7 * links, 0.0]), np.arange(1, links) / links
    start = links * np.stack([0.7 * along, -1.3 * along * (1 - along)], axis=1)
    inner = m.variable("joints", (joints, 2), start=start)
    points = bn.concatenate([np.zeros((1, 2)), inner, post[None]])
    m.minimize(bn.sum(inner[:, 1]))
    m.constraint("links", bn.sum((points[1:] - points[:-1]) ** 2, axis=1) == 1)
    return m


def signals(size, batch):
    return np.random.default_rng(0).uniform(-0.5, 1.5, (batch, size)).T


def posts(joints, batch):
    return (joints + 1) * np.random.default_rng(0).uniform([0.65, -0.05], [0.75, 0.05], (batch, 2)).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20, help="the samples of a signal, and a chain's joints")
    parser.add_argument("--batch", type=int, default=1000)
    options = parser.parse_args()
    for write, model, theta in [
        (projected_gradient, denoising(options.size), signals(options.size, options.batch)),
        (augmented_lagrangian, chain(options.size), posts(options.size, options.batch)),
    ]:
        x, *_, residual = write(model)(theta)
        distance = abs(x - bn.solve(bn.BatchModel(model), theta, tol=1e-10).x).max()
        print(f"{write.__name__}: {(residual <= 1e-6).sum()} solved, within {distance:.0e} of bn.solve")
        assert residual.max() <= 1e-6 and distance < 1e-4
