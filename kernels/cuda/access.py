"""A thread's loads and stores, under the names that they have for a vector of lanes on the CPU."""

from types import SimpleNamespace
from typing import Any


def with_access(operations: dict[str, Any]) -> SimpleNamespace:
    """The operations and these. It takes `function` and `real` from them."""
    function, real = operations["function"], operations["real"]

    @function
    def load(values: Any, position: int) -> Any:
        return values[position]

    @function
    def store(values: Any, position: int, value: Any) -> None:
        values[position] = value

    @function
    def load_first(values: Any, position: int, count: int) -> Any:
        value = real(0)
        if count > 0:
            value = values[position]
        return value

    @function
    def store_first(values: Any, position: int, value: Any, count: int) -> None:
        if count > 0:
            values[position] = value

    access = {"load": load, "store": store, "load_first": load_first, "store_first": store_first}
    return SimpleNamespace(**operations, **access, width=1, splat=real)
