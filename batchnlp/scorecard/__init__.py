"""Scoring a batch of points: objective, feasibility block by block, gap to a reference, and NaNs."""

from batchnlp.moments import Statistics
from batchnlp.scorecard.findings import BlockViolations, Gap
from batchnlp.scorecard.report import Report
from batchnlp.scorecard.scoring import score

__all__ = ["BlockViolations", "Gap", "Report", "Statistics", "score"]
