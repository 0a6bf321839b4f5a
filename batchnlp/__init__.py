"""Values and exact sparse derivatives for batches of nonlinear programs."""

import importlib

import lazy_loader

# The public names are those of __init__.pyi. Each loads on first use, so that the command starts at once.
_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # The bridges stay out of the stub, or `from batchnlp import *` and `help` would need their extras.
    if name in ("torch", "jax"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    return _public_name(name)
