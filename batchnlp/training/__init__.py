"""Variables that all columns share: a parameter server, its optimisers, and training over scenarios."""

from batchnlp.training.loop import Training, train
from batchnlp.training.optimizers import SGD, Adam
from batchnlp.training.server import ParameterServer

__all__ = ["SGD", "Adam", "ParameterServer", "Training", "train"]
