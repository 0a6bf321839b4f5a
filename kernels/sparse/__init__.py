"""Products of a sparse and a dense matrix, and the graph layers that are made of them."""
