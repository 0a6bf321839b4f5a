"""Datasets of sampled and solved instances: making them, resuming them and reading them."""

from batchnlp.datasets.conventions import Conventions, conventions_of
from batchnlp.datasets.generation import generate_dataset
from batchnlp.datasets.layout import Array, FileLayout
from batchnlp.datasets.reading import Split, load_dataset
from batchnlp.datasets.samplers import Box, Sampler, Scaled
from batchnlp.datasets.summary import Summary

__all__ = [
    "Array",
    "Box",
    "Conventions",
    "FileLayout",
    "Sampler",
    "Scaled",
    "Split",
    "Summary",
    "conventions_of",
    "generate_dataset",
    "load_dataset",
]
