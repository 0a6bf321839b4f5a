"""Running one job over many items: in this process, or on the workers of a Dask cluster."""

from batchnlp.cluster.pool import Pool, open_pool

__all__ = ["Pool", "open_pool"]
