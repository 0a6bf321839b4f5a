"""CVXPY problems. They are made of arrays already, so they need no tape. Importing this imports CVXPY."""

from batchnlp.problems.importers.cvxpy.model import read_cvxpy

__all__ = ["read_cvxpy"]
