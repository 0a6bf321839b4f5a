"""CasADi's `Opti` and `nlpsol` dicts, through their scalar (SX) form. Importing this imports CasADi."""

from batchnlp.problems.importers.casadi.model import read_nlp, read_opti

__all__ = ["read_nlp", "read_opti"]
