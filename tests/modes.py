"""Make the CPU interpret or compile every term, whatever that costs."""

import math


def run_terms(monkeypatch, mode):
    """`mode` is "interpret" or "compile". It holds for the programs that are first called from now on."""
    threshold = {"interpret": math.inf, "compile": 0}[mode]
    monkeypatch.setattr(
        "batchnlp.kernels.cpu.steps.compile_thresholds", lambda works, dtype: dict.fromkeys(works, threshold)
    )
