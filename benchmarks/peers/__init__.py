"""The other tools, each set up to evaluate a workload as fast as it can. Only `casadi_*` need CasADi."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("RIVALS_CACHE", Path.home() / ".cache" / "batchnlp-benchmarks"))
