"""Presolve: a smaller model with the same optima, found once from the graph, and the way back from it."""
