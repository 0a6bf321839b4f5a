"""Machine-level building blocks for the CPU and CUDA. Nothing here knows about models."""

import lazy_loader

# The public names are those of __init__.pyi. Each loads on first use, as importing Numba takes a while.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
