"""Sums of squares within bounds: the Levenberg-Marquardt method, and the covariance of a fit."""
