"""Rebalancing a long-only portfolio, with factor risk and market impact."""

import numpy as np

import batchnlp as bn

FACTORS = 10
IMPACT = 0.02  # the cost of trading an amount d is IMPACT·|d|^1.5 ...
SMOOTHING = 1e-3  # ... rounded off below this amount, so that it has second derivatives


def portfolio(assets: int = 100, *, seed: int = 0) -> bn.Model:
    """Maximise return less risk and trading cost. θ is `returns`, `holdings` and `risk_aversion`."""
    random = np.random.default_rng(seed)
    loadings = random.normal(0, 0.06, (FACTORS, assets))
    own_variance = random.uniform(0.1, 0.3, assets) ** 2
    model = bn.Model()
    weights = model.variable("weights", assets, lower=0, upper=min(1, 10 / assets), start=1 / assets)
    exposure = model.variable("exposure", FACTORS, start=loadings.mean(axis=1))
    returns = model.parameter("returns", default=random.normal(0.06, 0.03, assets))
    holdings = model.parameter("holdings", default=np.full(assets, 1 / assets))
    risk_aversion = model.parameter("risk_aversion", default=2.0)

    trading_cost = IMPACT * ((weights - holdings) ** 2 + SMOOTHING**2) ** 0.75
    gain = returns * weights - trading_cost - risk_aversion * own_variance * weights**2
    model.maximize(bn.sum(gain) - bn.sum(risk_aversion * exposure**2))
    model.constraint("budget", bn.sum(weights), lower=1, upper=1)
    model.constraint("factors", loadings @ weights - exposure, lower=0, upper=0)
    return model
