"""LDLᵀ factorisations of many symmetric matrices that share one sparsity pattern.

`pattern` checks the input, `ordering` chooses the pivots and finds the fill, and `plan` turns both into
tables of indices. For CUDA, `schedule` adds tasks in levels. `factorise` and `substitute` walk the tables,
as `teams` and `cuda_teams` arrange.
"""
