"""Derivatives as graph transforms: each takes nodes and gives nodes."""
