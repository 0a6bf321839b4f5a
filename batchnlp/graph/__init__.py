"""Immutable, interned graphs of flat arrays: the form that models, derivatives and the compiler share."""
