"""A graph in any of its forms, as a `SparseMatrix` that is planned again only when the graph changes."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from batchnlp.kernels.sparse.adjacency import Csr, canonical_csr, normalize_adjacency
from batchnlp.kernels.sparse.matrix import SparseMatrix
from batchnlp.torch.tensors import DTYPES, current_stream, refuse_graph_of_sparse_gradient


class Planner:
    """Remembers the last graph by its contents, so that one changed in place is noticed."""

    def __init__(self, normalises_edges: bool = False) -> None:
        self.normalises_edges = normalises_edges
        self._last: tuple[tuple[Any, ...], list[Tensor], SparseMatrix] | None = None

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return Planner, (self.normalises_edges,)

    def __call__(self, graph: Any, X: Tensor) -> tuple[SparseMatrix, Tensor | None]:
        """The matrix for X's device and dtype, and the tensor of its values if they are to be learned."""
        device, dtype = str(X.device), DTYPES[X.dtype]
        if isinstance(graph, SparseMatrix):
            if (graph.device, graph.dtype) != (device, dtype):
                raise TypeError(
                    f"the matrix is {graph.dtype} on {graph.device}, but X is {dtype} on {device}"
                )
            return graph, None
        shape, parts, learned = _contents(graph, len(X))
        key, last = (device, dtype, shape, [(part.dtype, part.device) for part in parts]), self._last
        if last is None or last[0] != key or not all(map(torch.equal, last[1], parts)):
            with current_stream(X):
                matrix = SparseMatrix(self._assemble(shape, *parts), device, dtype)
            last = self._last = key, [part.clone() for part in parts], matrix
        return last[2], learned

    def _assemble(self, shape: tuple[int, ...], *parts: Tensor) -> Csr:
        arrays = [part.numpy(force=True) for part in parts]
        if len(arrays) == 3:
            return scipy.sparse.coo_array((arrays[2], arrays[:2]), shape)
        (edges,) = arrays
        if len(outside := edges[(edges < 0) | (edges >= shape[0])]):
            raise IndexError(f"edge_index names node {outside[0]}, but X has {shape[0]} rows")
        # Normalising gives every node exactly one loop, however many it had.
        sources, targets = edges[:, edges[0] != edges[1]] if self.normalises_edges else edges
        matrix = scipy.sparse.coo_array((np.ones(len(sources)), (targets, sources)), shape)
        return normalize_adjacency(matrix) if self.normalises_edges else matrix


class _SparseValues(torch.autograd.Function):
    """Marks the values as a sparse tensor's."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        refuse_graph_of_sparse_gradient()
        return grad


def _contents(graph: Any, nodes: int) -> tuple[tuple[int, ...], list[Tensor], Tensor | None]:
    """The shape; an `edge_index`, or else rows, columns and values; and the values to be learned."""
    if hasattr(graph, "tocsr"):
        entries = canonical_csr(graph).tocoo()
        return entries.shape, [torch.from_numpy(part) for part in (*entries.coords, entries.data)], None
    if not isinstance(graph, Tensor):
        raise TypeError(f"a graph is a sparse matrix or an edge_index tensor, got {type(graph).__name__}")
    if graph.layout == torch.strided:
        if graph.ndim != 2 or len(graph) != 2 or graph.dtype not in (torch.int64, torch.int32):
            raise ValueError(
                f"an edge_index must be integers of shape (2, edges), got {graph.dtype} of shape "
                f"{tuple(graph.shape)}; for a dense matrix, pass matrix.to_sparse()"
            )
        return (nodes, nodes), [graph], None
    if graph.ndim != 2 or graph.dense_dim():
        raise ValueError(f"a sparse tensor must have two axes, both sparse, got shape {tuple(graph.shape)}")
    entries = graph.to_sparse_coo().coalesce()  # which sorts them into canonical CSR order
    learned = _SparseValues.apply(entries.values()) if entries.requires_grad else None
    values = entries.values() if learned is None else torch.ones_like(learned)
    return tuple(graph.shape), [*entries.indices(), values], learned
