"""Pyomo models: components → blocks, and expressions → a graph of scalars. Importing this imports Pyomo."""

from batchnlp.problems.importers.pyomo.model import read_pyomo

__all__ = ["read_pyomo"]
