"""A primal-dual filter line-search interior-point method for batches, after Wächter and Biegler (2006)."""

from batchnlp.solver.batches import solve
from batchnlp.solver.least_squares.covariance import covariance
from batchnlp.solver.sensitivity import Sensitivity
from batchnlp.solver.solution import Solution, Status
from batchnlp.solver.starts import Start

__all__ = ["Sensitivity", "Solution", "Start", "Status", "covariance", "solve"]
