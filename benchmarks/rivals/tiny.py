"""Very many problems of a few unknowns, beside Optimistix under JAX's `jit` and `vmap`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from benchmarks.rivals.race import TOL, Peer, Race, Solver, batched
from benchmarks.timing import CORES


def spot_fit(width: int, count: int) -> Race:
    """Least squares for a Gaussian's height, centre, deviation and background, as in Gpufit's benchmark."""
    random, (row, column) = np.random.default_rng(0), np.divmod(np.arange(width**2.0), width)

    def spot(lib: Any, p: Any) -> Any:
        return p[0] * lib.exp(-((column - p[1]) ** 2 + (row - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]

    centre, deviation = (width - 1) / 2, width / 5
    spread = random.uniform(-1, 1, (count, 5)) * [1, 0.5, 0.5, 0.2 * deviation, 0.2]
    truth = np.array([5, centre, centre, deviation, 1]) + spread
    data = spot(np, truth.T[:, :, None]) + random.normal(0, 0.1, (count, width**2))
    start = truth * random.uniform(0.9, 1.1, truth.shape)

    m = bn.Model()
    m.minimize(bn.sum((spot(bn, m.variable("p", 5, start=1.0)) - m.parameter("data", default=data[0])) ** 2))

    def gauss_newton() -> Solver:
        import jax.numpy as jnp
        import lineax
        import optimistix

        method = optimistix.GaussNewton(TOL, TOL, linear_solver=lineax.Normal(lineax.Cholesky()))
        fit = partial(
            optimistix.least_squares, lambda p, y: spot(jnp, p) - y, method, max_steps=50, throw=False
        )
        return _on_all_cores(fit, 512, start, data)

    ours = partial(bn.solve, bn.BatchModel(m), data.T.copy(), start.T.copy())
    return Race(ours, lambda found: (found, found.x.T), 1e-5, [Peer("Optimistix", gauss_newton)])


def kepler(count: int) -> Race:
    """The root of E − e·sin(E) = M from E = M, with e up to 0.8."""
    theta = np.random.default_rng(0).uniform([0, 0], [0.8, np.pi], (count, 2)).T.copy()
    m = bn.Model()
    E, p = m.variable("E", 1), m.parameter("p", default=[0.5, 1.0])
    m.constraint("kepler", E - p[0] * bn.sin(E) - p[1], lower=0, upper=0)

    def newton() -> Solver:
        import jax.numpy as jnp
        import optimistix

        def root(e: Any, M: Any) -> Any:
            method = optimistix.Newton(TOL, TOL)
            return optimistix.root_find(lambda E, _: E - e * jnp.sin(E) - M, method, M, throw=False)

        return _on_all_cores(root, 8192, *theta)

    ours = partial(bn.solve, bn.BatchModel(m), theta, theta[1:])
    return Race(ours, lambda found: (found, found.x.T), 1e-5, [Peer("Optimistix", newton)])


def _on_all_cores(solve: Callable[..., Any], chunk: int, *arrays: np.ndarray) -> Solver:
    """Maps a solve of one instance over chunks that fit the cache, with a thread for each core."""
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    @jax.jit
    @jax.vmap
    def outcomes(*arguments: Any) -> tuple[Any, Any, Any]:
        found = solve(*arguments)
        return found.value, found.result == optimistix.RESULTS.successful, found.stats["num_steps"]

    def solve_chunk(first: int) -> Any:
        return jax.device_get(outcomes(*(array[first : first + chunk] for array in arrays)))

    pool = ThreadPoolExecutor(CORES)

    def run() -> list[np.ndarray]:
        chunks = pool.map(solve_chunk, range(0, len(arrays[0]), chunk))
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    return batched(run, lambda found: found)
