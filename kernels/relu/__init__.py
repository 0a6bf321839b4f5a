"""ReLU on the stored values of a sparse matrix."""
