"""Ready-made models, and readers of model files."""

from batchnlp.problems.library.dc3 import dc3_samples
from batchnlp.problems.library.table import LIBRARY, Problem
from batchnlp.problems.loading import load, load_grid
from batchnlp.problems.power.ac_opf import ac_opf, compact_ac_opf
from batchnlp.problems.power.dc_opf import dc_opf
from batchnlp.problems.power.economic_dispatch import economic_dispatch
from batchnlp.problems.power.generator_samplers import PermutedCosts, Reserves
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.outages import OneOutage, Outages
from batchnlp.problems.power.pglearn_opf import pglearn_opf
from batchnlp.problems.power.power_flow import power_flow
from batchnlp.problems.power.soc_opf import soc_opf
from batchnlp.problems.power.synthetic import generate_grid

__all__ = [
    "LIBRARY",
    "Grid",
    "OneOutage",
    "Outages",
    "PermutedCosts",
    "Problem",
    "Reserves",
    "ac_opf",
    "compact_ac_opf",
    "dc3_samples",
    "dc_opf",
    "economic_dispatch",
    "generate_grid",
    "load",
    "load_grid",
    "pglearn_opf",
    "power_flow",
    "soc_opf",
]
