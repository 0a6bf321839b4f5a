"""Checks that users run on their own model: derivatives against differences, and the origin of a NaN."""

from batchnlp.checking.differences import DerivativeCheck, Mismatch, check_derivatives
from batchnlp.checking.nan_origin import NanOrigin

__all__ = ["DerivativeCheck", "Mismatch", "NanOrigin", "check_derivatives"]
