"""Ipopt and Fatrop through CasADi, on derivatives that are compiled to machine code."""

import os
from collections.abc import Callable
from typing import Any

import casadi as ca

from benchmarks.peers.casadi_c import library_of

_OPTIONS = {"print_time": False, "calc_lam_p": False, "no_nlp_grad": True}


def compiled_solvers(plugin: str, problem: dict[str, ca.SX], **options: Any) -> Callable[..., ca.Function]:
    """A maker of one-thread solvers for the problem, whose keywords are the plugin's own settings."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read as the plugin loads
    options = _OPTIONS | options
    symbolic = ca.nlpsol("nlp", plugin, problem, options | {"oracle_options": {"cse": True}})
    functions = {
        name: ca.external(name, str(library_of(symbolic.get_function(name), allows_null=True)))
        for name in symbolic.get_function()
    }
    return lambda **settings: ca.nlpsol(
        "nlp", plugin, problem, options | {"cache": functions, plugin: settings}
    )
