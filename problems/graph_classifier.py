"""Node classification on a generated community graph: two GCN layers and a large-margin softmax."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import batchnlp as bn

CLASSES, FEATURES, HIDDEN, EMBEDDING = 4, 16, 16, 8
LINKS_PER_NODE = 4
INSIDE_SHARE = 0.8  # of links are drawn within a community, and the others among all nodes
SIGNAL = 0.3  # the spread of the communities' mean features, beside noise of spread 1
WEIGHT_DECAY = 1e-3


@dataclass(frozen=True)
class CommunityGraph:
    """A normalised matrix `adjacency[target, source]`, with each node's features, class and split."""

    adjacency: Any
    features: np.ndarray
    labels: np.ndarray
    is_training: np.ndarray

    def embeddings(self, first: Any, second: Any) -> bn.Expr:
        """Each node's output from the two layers with these weights."""
        return bn.gcn(self.adjacency, bn.relu(bn.gcn(self.adjacency, self.features, first)), second)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Each node's class, for one point of `graph_classifier`. Prediction uses no margin."""
        logits = bn.BatchFunction(lambda w1, w2, head: self.embeddings(w1, w2) @ head.T, _SHAPES)
        ends = np.cumsum([np.prod(shape) for shape in _SHAPES.values()])
        return logits(*np.split(np.asarray(x), ends[:-1])).reshape(-1, CLASSES).argmax(axis=1)


_SHAPES = {"w1": (FEATURES, HIDDEN), "w2": (HIDDEN, EMBEDDING), "head": (CLASSES, EMBEDDING)}


def community_graph(nodes: int = 400, *, seed: int = 0) -> CommunityGraph:
    """The data of `graph_classifier`. The first half of the nodes is for training, and the rest held out."""
    from scipy import sparse  # slow to import

    from batchnlp.kernels import normalize_adjacency

    if nodes < 2 * CLASSES:
        raise ValueError(f"the graph needs at least {2 * CLASSES} nodes, got {nodes}")
    random = np.random.default_rng(seed)
    labels, sources = np.arange(nodes) % CLASSES, np.repeat(np.arange(nodes), LINKS_PER_NODE)
    inside = random.integers(nodes // CLASSES, size=len(sources)) * CLASSES + labels[sources]
    anywhere = random.integers(nodes, size=len(sources))
    targets = np.where(random.random(len(sources)) < INSIDE_SHARE, inside, anywhere)
    links = sparse.csr_array((np.ones(len(sources)), (targets, sources)), shape=(nodes, nodes))
    features = random.normal(0, SIGNAL, (CLASSES, FEATURES))[labels] + random.normal(size=(nodes, FEATURES))
    adjacency = normalize_adjacency((links + links.T).sign())
    return CommunityGraph(adjacency, features, labels, np.arange(nodes) < nodes // 2)


def graph_classifier(nodes: int = 400, *, margin: int = 2, seed: int = 0) -> bn.Model:
    """Minimise the training nodes' margin loss. θ is each one's share of it, `weights`, and `beta`."""
    graph, random = community_graph(nodes, seed=seed), np.random.default_rng([seed, 1])
    labels = graph.labels[graph.is_training]
    model = bn.Model()
    w1, w2, head = (
        model.variable(name, shape, start=random.normal(0, np.sqrt(2 / sum(shape)), shape))
        for name, shape in _SHAPES.items()
    )
    weights = model.parameter("weights", default=np.full(len(labels), 1 / len(labels)))
    beta = model.parameter("beta", default=2.0)

    logits = bn.lsoftmax(graph.embeddings(w1, w2)[graph.is_training], head, labels, margin, beta)
    model.minimize(bn.sum(weights * bn.cross_entropy(logits, labels, "none")))
    model.minimize(WEIGHT_DECAY * bn.sum(bn.sum(layer**2) for layer in (w1, w2, head)))
    return model
