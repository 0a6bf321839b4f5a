"""Constructors that fold constants and simplify as they build. Other packages use `graph.build`.

No rule changes whether a result is NaN or infinite; `x + 0` may keep the sign of a zero.
"""
