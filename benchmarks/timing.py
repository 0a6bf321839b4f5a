"""The package's own clocks, which every benchmark uses, and the versions that a run records."""

import platform
from importlib.metadata import PackageNotFoundError, version

from batchnlp.timing import CORES, DEVICES, Cpu, Cuda

__all__ = ["CORES", "DEVICES", "Cpu", "Cuda", "versions"]


def versions(*packages: str) -> str:
    """The versions of Python, of batchnlp and what it runs on, and of `packages`."""
    names = ("batchnlp", "numpy", "numba", *packages)
    return ", ".join([f"Python {platform.python_version()}", *(f"{name} {_version(name)}" for name in names)])


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # batchnlp itself also runs from a bare checkout
        return "not installed"
