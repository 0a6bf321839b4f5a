"""Convex quadratic and linear programs whose matrices do not depend on θ.

`program` reads the matrices from the graph, and `reduction` factorises them once for all instances. `method`
takes an instance through `kernels.active_set` and back, and `certificate` proves it infeasible if it is.
"""
