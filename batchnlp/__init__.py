"""Values and exact sparse derivatives for batches of nonlinear programs."""

import lazy_loader

# The public names are those of __init__.pyi. Each loads on first use, so that the command starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
