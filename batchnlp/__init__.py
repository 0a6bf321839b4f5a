"""Values and exact sparse derivatives for batches of nonlinear programs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchnlp.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The public names load on first use, so that the command starts without NumPy.
    if name == "__all__" or not name.startswith("_"):
        api = importlib.import_module("batchnlp.api")
        if name == "__all__" or name in getattr(api, "__all__", ()):
            globals()[name] = getattr(api, name)
            return globals()[name]
    raise AttributeError(f"module 'batchnlp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
