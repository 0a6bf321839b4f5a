"""Scoring a batch of points: objective, feasibility block by block, gap to a reference, and NaNs."""

from batchnlp.scorecard.report import BlockViolations, Gap, Report, Statistics
from batchnlp.scorecard.scoring import score

__all__ = ["BlockViolations", "Gap", "Report", "Statistics", "score"]
