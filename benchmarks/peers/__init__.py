"""The other tools, each set up to evaluate a workload as fast as it can. Only `casadi_*` need CasADi."""

from pathlib import Path

CACHE = Path.home() / ".cache" / "batchnlp-benchmarks"
