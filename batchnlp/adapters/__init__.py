"""One instance of a model, for solvers that already exist: SciPy's and Ipopt."""

import lazy_loader

# Each name loads on first use, since SciPy's optimisers are slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
