"""Look-up tables, splines and small dense algebra, beside compiled CasADi and JAX.

python -m benchmarks.tables [--batch 4096] [--cpu-time] [WORD ...]

Each case is one scalar function of x and θ. Its value and its gradient by x are compared with both peers'.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np
from scipy import interpolate

import batchnlp as bn
from benchmarks.calls import Contestant
from benchmarks.peers.casadi_c import library_of
from benchmarks.peers.casadi_peer import mapped
from benchmarks.report import milliseconds, table
from benchmarks.timing import CORES, Cpu, CpuTime, settled_time, versions

POINTS = 24  # looked up by each instance
WINDOW = 0.03  # seconds
_FEW_KNOTS = 32  # up to here, comparing with every knot may beat a binary search


class Case(NamedTuple):
    """The same function of (x, θ) for each library. JAX has several spellings, of which the best counts."""

    name: str
    variables: int
    parameters: int
    ours: Callable[..., Any]
    casadi: Callable[..., Any]
    jax: list[Callable[..., Any]]
    symbol: Any = ca.MX


def uneven(count: int) -> np.ndarray:
    """Knots from 0 to 1 whose gaps are random, and grow tenfold from the first to the last."""
    gaps = np.random.default_rng(count).uniform(0.1, 1, count - 1) * np.geomspace(1, 10, count - 1)
    return np.append(0, np.cumsum(gaps) / gaps.sum())


def located(knots: np.ndarray, x: Any, method: str) -> tuple[Any, Any]:
    """Each point's piece and its offset in that, in JAX."""
    piece = jnp.searchsorted(knots[1:-1], x, side="right", method=method)
    return piece, x - jnp.asarray(knots)[piece]


def by_each_search(function: Callable[..., Any], count: int) -> list[Callable[..., Any]]:
    methods = ["scan_unrolled", "compare_all"][: 1 + (count <= _FEW_KNOTS)]
    return [functools.partial(function, method=method) for method in methods]


def linear(count: int, is_parametric: bool) -> Case:
    knots = uneven(count)
    values, options = np.sin(7 * knots), {"lookup_mode": ["linear" if count <= _FEW_KNOTS else "binary"]}

    def in_casadi(x: Any, theta: Any) -> Any:
        line = ca.interpolant("line", "linear", [knots], 1 if is_parametric else values, options)
        return sum(line(point, *[theta] * is_parametric) for point in ca.vertsplit(x))

    def in_jax(x: Any, theta: Any, method: str) -> Any:
        (i, offset), fp = located(knots, x, method), theta if is_parametric else jnp.asarray(values)
        return (fp[i] + (fp[i + 1] - fp[i]) * offset * jnp.asarray(1 / np.diff(knots))[i]).sum()

    return Case(
        f"interp{' of parameters' * is_parametric}, {count:,} knots",
        POINTS,
        count if is_parametric else 1,
        lambda x, theta: np.interp(x, knots, theta if is_parametric else values).sum(),
        in_casadi,
        by_each_search(in_jax, count),
    )


def cubic(count: int, dimensions: int) -> Case:
    """JAX has no splines, so it gets the power form, in which it is fastest."""
    knots = uneven(count)
    vectors = [interpolate.make_interp_spline(knots, knots).t] * dimensions
    weights = np.sin(functools.reduce(np.add.outer, [7 * knots] * dimensions))
    spline, powers = interpolate.NdBSpline(tuple(vectors), weights, 3), weights
    for axis in range(dimensions):
        along = interpolate.BSpline(vectors[axis], powers, 3, axis=axis)
        powers = np.stack([along(knots[:-1], p) / (1, 1, 2, 6)[p] for p in range(4)], dimensions + axis)

    def in_casadi(x: Any, theta: Any) -> Any:
        options = {"lookup_mode": ["binary"] * dimensions}
        tensor = ca.Function.bspline(
            "s", [*map(list, vectors)], weights.ravel("F"), [3] * dimensions, 1, options
        )
        return sum(tensor(point) for point in ca.vertsplit(x, dimensions))

    def in_jax(x: Any, theta: Any, method: str) -> Any:
        pieces, offsets = located(knots, x.reshape(-1, dimensions).T, method)
        terms = jnp.moveaxis(jnp.asarray(powers)[tuple(pieces)], 0, -1)
        for offset in offsets:
            terms = ((terms[3] * offset + terms[2]) * offset + terms[1]) * offset + terms[0]
        return terms.sum()

    return Case(
        f"cubic spline, {' × '.join([f'{count:,}'] * dimensions)} knots",
        POINTS * dimensions,
        1,
        lambda x, theta: bn.spline(spline, *x.reshape(-1, dimensions).T).sum(),
        in_casadi,
        by_each_search(in_jax, count),
    )


def dense(name: str, n: int) -> Case:
    """CasADi's scalar graphs do not pivot, so the matrices have a strong diagonal."""

    def on_arrays(linalg: Any, x: Any, theta: Any) -> Any:
        a = x.reshape(n, n) + n * np.eye(n)
        if name == "cholesky":
            return linalg.cholesky(a + a.T).sum()
        return getattr(linalg, name)(a, *[theta] * (name == "solve")).sum()

    def in_casadi(x: Any, theta: Any) -> Any:
        a = x.reshape((n, n)).T + n * ca.DM.eye(n)
        if name == "det":  # its own `det` expands by minors, in factorial time
            return functools.reduce(lambda p, q: p * q, ca.vertsplit(ca.diag(ca.qr(a)[1])))
        return ca.sum1(ca.solve(a, theta)) if name == "solve" else ca.sum1(ca.sum2(ca.chol(a + a.T)))

    ours, in_jax = (functools.partial(on_arrays, module) for module in (np.linalg, jnp.linalg))
    return Case(f"{name}, {n} × {n}", n * n, n, ours, in_casadi, [in_jax], ca.SX)


def cases() -> Iterator[Case]:
    yield from (linear(count, False) for count in (6, 50, 20_000))
    yield from (linear(count, True) for count in (6, 500))
    yield from (cubic(count, dimensions) for count, dimensions in ((8, 1), (20_000, 1), (8, 2), (200, 2)))
    yield from (dense(name, n) for name in ("solve", "det", "cholesky") for n in (3, 10))


def our_contestant(case: Case, call: str, x: np.ndarray, theta: np.ndarray) -> Contestant:
    m = bn.Model()
    m.minimize(case.ours(m.variable("x", case.variables), m.parameter("theta", np.zeros(case.parameters))))
    method = getattr(bn.BatchModel(m), "objective" if call == "value" else "objective_gradient")
    x, theta = np.ascontiguousarray(x.T), np.ascontiguousarray(theta.T)
    out = method(x, theta)
    return Contestant("ours", lambda: method(x, theta, out=out), lambda: out)


def casadi_contestants(case: Case, call: str, x: np.ndarray, theta: np.ndarray) -> Iterator[Contestant]:
    symbols = [case.symbol.sym("x", case.variables), case.symbol.sym("theta", case.parameters)]
    value = case.casadi(*symbols)
    function = ca.Function(
        "objective", symbols, [value if call == "value" else ca.gradient(value, symbols[0])]
    )
    compiled = ca.external(function.name(), str(library_of(function, allows_null=True)))
    for threads in {1, bn.get_num_threads()}:
        yield mapped("CasADi", compiled, [x, theta, np.empty((len(x), function.nnz_out()))], threads)


def jax_contestants(case: Case, call: str, x: np.ndarray, theta: np.ndarray) -> Iterator[Contestant]:
    arrays = jnp.asarray(x), jnp.asarray(theta)
    for function in case.jax:
        run = functools.partial(
            jax.jit(jax.vmap(function if call == "value" else jax.grad(function))), *arrays
        )
        yield Contestant(
            "JAX", lambda run=run: run().block_until_ready(), lambda run=run: np.asarray(run()).T
        )


def race(case: Case, call: str, batch: int, clock: Cpu) -> dict[str, str]:
    rng = np.random.default_rng(0)
    inputs = rng.random((batch, case.variables)), rng.random((batch, case.parameters))
    ours, peers = our_contestant(case, call, *inputs), {}
    seconds = settled_time(clock, ours.run, WINDOW)
    for peer in [*casadi_contestants(case, call, *inputs), *jax_contestants(case, call, *inputs)]:
        peer.run()
        np.testing.assert_allclose(
            peer.result().ravel(), ours.result().ravel(), 1e-7, 1e-7, err_msg=peer.name
        )
        peers[peer.name] = min(peers.get(peer.name, np.inf), settled_time(clock, peer.run, WINDOW))
    times = {name: milliseconds(time) for name, time in {"ours": seconds, **peers}.items()}
    return {"case": case.name, "call": call, **times, "ratio": f"{min(peers.values()) / seconds:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--cpu-time", action="store_true", help="one thread, and CPU time for a busy machine")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    bn.set_num_threads(1 if options.cpu_time else CORES)
    clock = CpuTime() if options.cpu_time else Cpu()
    chosen = [case for case in cases() if any(word in case.name for word in options.words or [""])]
    rows = [race(case, call, options.batch, clock) for case in chosen for call in ("value", "gradient")]
    print(f"{clock.describe()}. Milliseconds for {options.batch:,} instances,", end=" ")
    print(f"of {POINTS} look-ups or one matrix each.")
    print(f"The ratio is the faster peer's time over ours. {versions('casadi', 'jax')}.\n")
    print(table(rows))


if __name__ == "__main__":
    main()
