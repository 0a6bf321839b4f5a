"""Time methods written with `bn.loops` beside the same algorithms as hand-written Numba loops.

Two are the tutorial's. The Numba loops have derivatives coded by hand, know their problem's structure,
allocate nothing for an instance, and run without the interpreter lock on as many threads as ours.
"""

import argparse
import math
import runpy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

import batchnlp as bn
from batchnlp.loops import Method, State, repeat, stop_if
from benchmarks.report import table
from benchmarks.timing import Cpu, versions

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorials" / "own_solver.py"
TOL, KEPLER_TOL = 1e-6, 1e-12

# LLVM may reorder sums and fuse products, so that it can vectorise.
jit = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})


def kepler(theta: Any) -> Any:
    """Newton's method on E − e·sin E = M."""
    mean, eccentricity = theta
    s = State(anomaly=mean)

    @repeat(most=50)
    def _() -> None:
        step = (s.anomaly - eccentricity * bn.sin(s.anomaly) - mean) / (1 - eccentricity * bn.cos(s.anomaly))
        s.anomaly -= step
        stop_if(abs(step) <= KEPLER_TOL)

    return (s.anomaly,)


@jit
def numba_kepler(thetas, start, out):
    for k in range(len(thetas)):
        anomaly = mean = thetas[k, 0]
        eccentricity = thetas[k, 1]
        for _ in range(50):
            step = (anomaly - eccentricity * math.sin(anomaly) - mean) / (
                1 - eccentricity * math.cos(anomaly)
            )
            anomaly -= step
            if abs(step) <= KEPLER_TOL:
                break
        out[k, 0] = anomaly


@jit
def _denoising(x, noisy, roots):
    """The objective. It leaves its square roots for the gradient."""
    total = 0.0
    for i in range(len(x)):
        total += (x[i] - noisy[i]) ** 2 / 2
    for i in range(len(x) - 1):
        roots[i] = math.sqrt(0.01 + (x[i + 1] - x[i]) ** 2)
        total += 0.1 * roots[i]
    return total


@jit
def numba_projected_gradient(thetas, start, out):
    n = len(start)
    trial, g, roots, pulls = np.empty(n), np.empty(n), np.empty(n), np.zeros(n + 1)
    for k in range(len(thetas)):
        noisy, x, step = thetas[k], out[k], 1.0
        for i in range(n):
            x[i] = min(max(start[i], 0.0), 1.0)
        f = _denoising(x, noisy, roots)
        for _ in range(1000):
            for i in range(n - 1):
                pulls[i + 1] = 0.1 * (x[i + 1] - x[i]) / roots[i]
            unsettled = 0
            for i in range(n):
                g[i] = x[i] - noisy[i] + pulls[i] - pulls[i + 1]
                unsettled += abs(min(max(x[i] - g[i], 0.0), 1.0) - x[i]) > TOL
            if unsettled == 0:
                break
            for _ in range(40):
                bound = f
                for i in range(n):
                    trial[i] = min(max(x[i] - step * g[i], 0.0), 1.0)
                    bound += (trial[i] - x[i]) * (g[i] + (trial[i] - x[i]) / (2 * step))
                value = _denoising(trial, noisy, roots)
                if value <= bound + 1e-14 * abs(f):
                    break
                step /= 2
            for i in range(n):
                x[i] = trial[i]
            f, step = value, 1.25 * step


@jit
def _chain_merit(p, y, rho, c):
    """`p` holds the joints between both posts. It leaves the constraints in `c`."""
    total = -p[1]
    for i in range(len(y)):
        c[i] = (p[2 * i + 2] - p[2 * i]) ** 2 + (p[2 * i + 3] - p[2 * i + 1]) ** 2 - 1
        total += p[2 * i + 1] + c[i] * (y[i] + rho / 2 * c[i])
    return total


@jit
def _chain_step(blocks, delta, g, work, d):
    """Solve the block tridiagonal Newton system, unless it is not positive definite.

    `blocks` has each link's symmetric 2×2 Hessian, and `work` gets the inverse of each pivot block.
    """
    joints = len(blocks) - 1
    p = q = r = u = v = 0.0
    for j in range(joints):
        a, b, c = blocks[j, 0], blocks[j, 1], blocks[j, 2]
        l00, l01, l10, l11 = a * p + b * q, a * q + b * r, b * p + c * q, b * q + c * r
        xx = a + blocks[j + 1, 0] + delta - l00 * a - l01 * b
        xy = b + blocks[j + 1, 1] - l00 * b - l01 * c
        yy = c + blocks[j + 1, 2] + delta - l10 * b - l11 * c
        determinant = xx * yy - xy * xy
        if not (xx > 0 and determinant > 0):
            return False
        p, q, r = yy / determinant, -xy / determinant, xx / determinant
        u, v = l00 * u + l01 * v - g[2 * j], l10 * u + l11 * v - g[2 * j + 1]
        work[j, 0], work[j, 1], work[j, 2], d[2 * j], d[2 * j + 1] = p, q, r, u, v
    u = v = 0.0
    for j in range(joints - 1, -1, -1):
        s = d[2 * j] + blocks[j + 1, 0] * u + blocks[j + 1, 1] * v
        t = d[2 * j + 1] + blocks[j + 1, 1] * u + blocks[j + 1, 2] * v
        u, v = work[j, 0] * s + work[j, 1] * t, work[j, 1] * s + work[j, 2] * t
        d[2 * j], d[2 * j + 1] = u, v
    return True


@jit
def numba_augmented_lagrangian(thetas, start, out):
    n, m = len(start), len(start) // 2 + 1
    p, trial, g, d = np.zeros(n + 4), np.zeros(n + 4), np.empty(n), np.empty(n)
    y, c, blocks, work = np.empty(m), np.empty(m), np.empty((m, 3)), np.empty((m, 3))
    for k in range(len(thetas)):
        for i in range(n):
            p[i + 2] = start[i]
        for i in range(2):
            p[n + 2 + i] = trial[n + 2 + i] = thetas[k, i]
        y[:], rho, delta = 0.0, 1.0, 0.0
        for _ in range(50):
            value = _chain_merit(p, y, rho, c)
            for _ in range(100):
                slope = last_x = last_y = 0.0
                for i in range(m):
                    dx, dy, w = p[2 * i + 2] - p[2 * i], p[2 * i + 3] - p[2 * i + 1], 2 * (y[i] + rho * c[i])
                    blocks[i, 0], blocks[i, 2] = w + 4 * rho * dx * dx, w + 4 * rho * dy * dy
                    blocks[i, 1] = 4 * rho * dx * dy
                    if i:
                        g[2 * i - 2], g[2 * i - 1] = last_x - w * dx, 1 + last_y - w * dy
                        slope = max(slope, abs(g[2 * i - 2]), abs(g[2 * i - 1]))
                    last_x, last_y = w * dx, w * dy
                if slope <= TOL:
                    break
                delta, step, descent = delta / 4 if delta > 0.01 else 0.0, 1.0, 0.0
                for _ in range(40):
                    if _chain_step(blocks, delta, g, work, d):
                        break
                    delta = max(10 * delta, 0.1)
                for i in range(n):
                    descent += 1e-4 * g[i] * d[i]
                for _ in range(40):
                    for i in range(n):
                        trial[i + 2] = p[i + 2] + step * d[i]
                    found = _chain_merit(trial, y, rho, c)
                    if found <= value + step * descent + 1e-13 * abs(value):
                        break
                    step /= 2
                p, trial, value = trial, p, found
            for i in range(m):
                y[i] += rho * c[i]
                slope = max(slope, abs(c[i]))
            if slope <= TOL:
                break
            rho = min(10 * rho, 1e6)
        for i in range(n):
            out[k, i] = p[i + 2]


class Case(NamedTuple):
    name: str
    ours: Method
    peer: Callable[..., None]
    theta: np.ndarray
    start: np.ndarray


def cases(scale: float) -> Iterator[Case]:
    tutorial = runpy.run_path(str(TUTORIAL))
    orbits = np.random.default_rng(0).uniform(0, [2 * np.pi, 0.8], (math.ceil(scale * (1 << 19)), 2)).T
    yield Case("Kepler's equation", Method(kepler, {"theta": 2}), numba_kepler, orbits, np.zeros(1))
    for name, peer, problem, draw, sizes in [
        ("projected_gradient", numba_projected_gradient, "denoising", "signals", {8: 32768, 200: 2048}),
        ("augmented_lagrangian", numba_augmented_lagrangian, "chain", "posts", {4: 16384, 50: 1024}),
    ]:
        for size, batch in sizes.items():
            model, theta = tutorial[problem](size), tutorial[draw](size, math.ceil(scale * batch))
            label = name.replace("_", " ").capitalize().replace("lagr", "Lagr")
            yield Case(label, tutorial[name](model, TOL), peer, theta, bn.BatchModel(model).start)


def measure(case: Case, pool: ThreadPoolExecutor, seconds: float) -> dict[str, str]:
    """One line of the table. Both sides take turns, so that they meet the same load."""
    batch, thetas = case.theta.shape[1], np.ascontiguousarray(case.theta.T)
    size = -(-batch // (4 * bn.get_num_threads()))
    spans = [slice(first, first + size) for first in range(0, batch, size)]

    def ours() -> np.ndarray:
        return case.ours(case.theta)[0].reshape(-1, batch)

    def peer() -> np.ndarray:
        out = np.empty((batch, len(case.start)))
        list(pool.map(lambda span: case.peer(thetas[span], case.start, out[span]), spans))
        return out.T

    np.testing.assert_allclose(ours(), peer(), atol=1e-5, rtol=1e-5, equal_nan=False, err_msg=case.name)
    end = time.perf_counter() + 3 * seconds  # arithmetic is interpreted until it has earned its compilation
    while time.perf_counter() < end:
        ours()
    times: dict[Callable[[], Any], list[float]] = {ours: [], peer: []}
    end = time.perf_counter() + seconds
    while len(times[ours]) < 3 or time.perf_counter() < end:
        for call, found in times.items():
            began = time.perf_counter()
            call()
            found.append((time.perf_counter() - began) / batch * 1e6)
    mine, theirs = map(statistics.median, times.values())
    row = {"method": case.name, "variables": str(len(case.start)), "B": f"{batch:,}"}
    return row | {"ours": f"{mine:.3g}", "Numba": f"{theirs:.3g}", "ours / Numba": f"{mine / theirs:.2f}"}


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_methods", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=1, help="to time each row; it warms up for thrice that"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor on every batch size")
    options = parser.parse_args(arguments)
    if not options.scale > 0:
        parser.error("--scale must be positive")
    with ThreadPoolExecutor(bn.get_num_threads()) as pool:
        rows = [measure(case, pool, options.seconds) for case in cases(options.scale)]
    print(f"float64 on {Cpu().describe()}, with {bn.get_num_threads()} threads each. {versions()}.")
    print(f"Median microseconds for each instance.\n\n{table(rows)}")


if __name__ == "__main__":
    main()
