"""Immutable, interned graphs of flat arrays: the form that models, derivatives and the compiler share.

`nodes` holds the classes, `constructors` makes and simplifies nodes, and `kinds` has each class's rules.
The rules compute with `slopes`, `entries`, `row_sets` and `spelling`.
"""
