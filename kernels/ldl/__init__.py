"""LDLᵀ factorisations of many symmetric matrices that share one sparsity pattern.

`pattern` checks the input, `ordering` chooses the pivots and finds the fill, and `tables` turns both into
arrays of indices. For the CPU, `stretches` first reorders the columns; for CUDA, `schedule` adds
tasks in levels. `factorise` and `substitute` walk the tables, as `teams` and `cuda_teams` arrange,
on the arguments that `jobs` declares.
"""
