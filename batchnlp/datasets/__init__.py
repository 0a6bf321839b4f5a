"""Datasets of sampled and solved instances: making them, resuming them and reading them."""

import lazy_loader

# Each name loads on first use, so that reading a dataset or a grid does not load the solver.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
