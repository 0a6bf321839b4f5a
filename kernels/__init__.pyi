from .ldl.batched import SparseLDL as SparseLDL
from .ldl.pivoted import PivotedFactor as PivotedFactor
from .margin.arrays import (
    cross_entropy as cross_entropy,
    cross_entropy_backward as cross_entropy_backward,
    lsoftmax as lsoftmax,
    lsoftmax_backward as lsoftmax_backward,
)
from .relu.matrices import sparse_relu as sparse_relu, sparse_relu_backward as sparse_relu_backward
from .sparse.adjacency import normalize_adjacency as normalize_adjacency
from .sparse.layers import gcn as gcn, gcn_backward as gcn_backward, gin as gin, gin_backward as gin_backward
from .sparse.matrix import SparseMatrix as SparseMatrix
from .sparse.products import sddmm as sddmm, spmm as spmm
