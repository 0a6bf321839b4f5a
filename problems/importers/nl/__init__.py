"""AMPL `.nl` files: bytes → records → a tape of scalar tokens → groups of like terms → a model."""

from batchnlp.problems.importers.nl.model import read_nl

__all__ = ["read_nl"]
