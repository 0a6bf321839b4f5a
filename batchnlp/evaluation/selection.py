"""What `BatchModel.evaluate` is asked for: its `outputs` as requests, and where their inputs come from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from batchnlp.evaluation.outputs import BOUNDS, METHODS, Request, Wrt, checked_wrt
from batchnlp.kernels.runtime.device import Array

Wanted = Iterable[str] | Mapping[Any, Any]
Shared = Mapping[str, Array]  # the arguments of `evaluate` itself, by name

_FOUR_RESULTS = ("bounds", "bounds_jprod")


class Selection:
    """The `requests` of one pass. `bound_sizes` are the rows of each of `BOUNDS`."""

    def __init__(self, outputs: Wanted, wrt: Wrt, bound_sizes: Sequence[int]) -> None:
        self._is_four: dict[Any, bool] = {}
        sources: dict[str, Callable[[Shared], Array]] = {name: itemgetter(name) for name in ("x", "theta")}
        requests: list[Request] = []
        for key, (method, own) in read_outputs(outputs).items():
            inputs = []
            for argument in METHODS[method].arguments:
                is_shared = argument not in own and argument not in BOUNDS
                inputs.append(argument if is_shared else f"{argument}_{len(requests)}")
                sources[inputs[-1]] = (
                    itemgetter(argument) if is_shared else partial(_own_value, argument, own, bound_sizes)
                )
            by = checked_wrt(method, own.get("wrt", wrt)) if METHODS[method].order else "x"
            requests.append(Request(method, by, tuple(inputs)))
            self._is_four[key] = method in _FOUR_RESULTS
        self.requests, self._sources = tuple(requests), list(sources.values())

    def values(self, shared: Shared) -> list[Array]:
        """x, θ, and then each input in the order in which the requests first name it."""
        return [source(shared) for source in self._sources]

    def outs(self, out: Mapping[Any, Array]) -> list[Array]:
        """None or an array for each result."""
        if not (type(out) is dict or isinstance(out, Mapping)) or not out.keys() <= self._is_four.keys():
            raise ValueError(f"out must map some of {list(self._is_four)} to arrays")
        outs: list[Array] = []
        for key, is_four in self._is_four.items():
            outs += four(out.get(key), "out") if is_four else (out.get(key),)
        return outs

    def by_key(self, results: list[Array]) -> dict[Any, Array]:
        if len(results) == len(self._is_four):
            return dict(zip(self._is_four, results, strict=False))
        rest = iter(results)
        return {
            key: tuple(next(rest) for _ in BOUNDS) if is_four else next(rest)
            for key, is_four in self._is_four.items()
        }


def _own_value(argument: str, own: Shared, bound_sizes: Sequence[int], shared: Shared) -> Array:
    if argument in BOUNDS:
        return bound_weights(own.get("v", shared["v"]), bound_sizes)[BOUNDS.index(argument)]
    return own[argument]


def four(items: Sequence[Array] | None, what: str) -> Sequence[Array]:
    """An array or None for each of `BOUNDS`."""
    if items is None:
        return (None,) * 4
    if not isinstance(items, tuple | list) or len(items) != 4:
        raise ValueError(f"{what} must be a tuple of four arrays, for {', '.join(BOUNDS)}")
    return items


def bound_weights(v: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
    return [np.zeros(size) if w is None else w for w, size in zip(four(v, "v"), sizes, strict=True)]


def read_outputs(outputs: Wanted) -> dict[Any, tuple[str, dict[str, Any]]]:
    """Each output's key, method and own arguments."""
    if not isinstance(outputs, Mapping):
        outputs = {str(name): name for name in ([outputs] if isinstance(outputs, str) else outputs)}
    wanted = {}
    for key, entry in outputs.items():
        method, own = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, {})
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(f"unknown output {method!r}; choose from {', '.join(METHODS)}")
        taken = ("v",) if method == "bounds_jtprod" else METHODS[method].arguments
        taken += ("wrt",) * bool(METHODS[method].order)
        if not isinstance(own, Mapping) or not own.keys() <= set(taken):
            got = list(own) if isinstance(own, Mapping) else type(own).__name__
            raise TypeError(
                f"the own arguments of {method} must be a dict with keys among {taken}, got {got}"
            )
        wanted[key] = method, dict(own)
    return wanted
