"""`bn.solve` beside the solver that an expert would pick for each class of batch."""
