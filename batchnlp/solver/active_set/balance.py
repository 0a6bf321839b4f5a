"""Sizes for the variables that do not depend on their units, so that ranks and lengths mean something."""

import numpy as np

_FITS = 4
_TRUST = 1e-2  # the weight of the first guess, beside 1 for an entry


def balanced_sizes(rows: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Sizes at which the terms of each row are alike, by least squares on logarithms (Curtis and Reid, 1972).

    The last column of `rows` holds their constant terms. What is zero or not finite counts for nothing.
    """
    is_present = np.isfinite(rows) & (rows != 0)
    rows, is_present = (part[is_present.sum(axis=1) > 1] for part in (rows, is_present))
    logs, weights = np.log(abs(np.where(is_present, rows, 1))), is_present.astype(float)
    for _ in range(_FITS):
        shares = weights / weights.sum(axis=1, keepdims=True)

        def centred(terms: np.ndarray, shares: np.ndarray = shares) -> np.ndarray:
            return terms - (shares * terms).sum(axis=1, keepdims=True)

        normal = np.diag(weights.sum(axis=0) + _TRUST) - weights.T @ shares
        rhs = _TRUST * np.log(guess) - (weights * centred(logs)).sum(axis=0)[:-1]
        found = np.linalg.solve(normal[:-1, :-1], rhs)
        # Negligible entries and huge bounds have pulled the fit their way, and count less in the next.
        weights = is_present / np.maximum(1, centred(logs + np.append(found, 0)) ** 2)
    return np.exp(found)
