"""PyTorch modules that differentiate through a model, its optimum and the primitives. Batch first."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "batchnlp.torch needs PyTorch; install batchnlp with its `torch` extra", name="torch"
    )

from batchnlp.bridges.optimum import UnsolvedError
from batchnlp.torch.convolutions import GCNConv, GINConv, spmm
from batchnlp.torch.evaluator import Evaluator
from batchnlp.torch.margin import LSoftmaxLinear, lsoftmax
from batchnlp.torch.relu import sparse_relu
from batchnlp.torch.solver import Solver

__all__ = [
    "Evaluator",
    "GCNConv",
    "GINConv",
    "LSoftmaxLinear",
    "Solver",
    "UnsolvedError",
    "lsoftmax",
    "sparse_relu",
    "spmm",
]
