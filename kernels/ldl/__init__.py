"""LDLᵀ factorisations of many symmetric matrices that share one sparsity pattern.

`pattern` checks the input, `ordering` chooses the pivots and finds the fill, and `plan` turns both into
tables of indices. `factorise` and `substitute` walk those tables, on the CPU or on CUDA as `teams` arranges.
"""
