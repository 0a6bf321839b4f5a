"""Sparse LU with pivots that all instances share.

`pivots` chooses them on a typical matrix. The elimination is then straight-line arithmetic, which `sweeps`
writes as a program with a stage for each level of its dependencies. `factors` is the interface.
"""

from batchnlp.loops.lu.factors import LU, LUFactors
from batchnlp.loops.lu.pivots import SingularError

__all__ = ["LU", "LUFactors", "SingularError"]
