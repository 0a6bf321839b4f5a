"""Write an iterative method for one instance, and run it natively on a batch."""

from batchnlp.loops.control import State, choose, is_late, on_host, repeat, stop_if, when
from batchnlp.loops.factors import Factor, Inertia
from batchnlp.loops.lu import LU, LUFactors, SingularError
from batchnlp.loops.method import Method
from batchnlp.loops.problem import Problem

__all__ = [
    "LU",
    "Factor",
    "Inertia",
    "LUFactors",
    "Method",
    "Problem",
    "SingularError",
    "State",
    "choose",
    "is_late",
    "on_host",
    "repeat",
    "stop_if",
    "when",
]
