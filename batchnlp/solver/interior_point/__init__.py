"""A primal-dual interior-point method with a filter line search, written for one instance.

Names and sections are those of Wächter and Biegler (2006). Start reading at `method`.
"""
