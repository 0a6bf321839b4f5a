"""NIST's nonlinear regressions, each from its two starts, beside SciPy's Levenberg-Marquardt method.

    python -m benchmarks.nist FOLDER

FOLDER holds the .dat files of NIST's Statistical Reference Datasets. Both solvers have default settings.
Standard error gets the correct digits of each run's worst parameter, and of its worst standard deviation.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
from numpy import arctan, cos, exp, pi, sin

import batchnlp as bn

ENOUGH_DIGITS = 4


def rational(degree):
    def curve(b, x):
        above = sum(b[k] * x**k for k in range(degree + 1))
        return above / (1 + sum(b[degree + k] * x**k for k in range(1, degree + 1)))

    return curve


def enso(b, x):
    waves = [(b[1], b[2], 12), (b[4], b[5], b[3]), (b[7], b[8], b[6])]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for c, s, period in waves)


def gauss(b, x):
    return b[0] * exp(-b[1] * x) + sum(b[k] * exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))


# By the file's name, with or without its number.
CURVES = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss": gauss,
    "Hahn1": rational(3),
    "Kirby2": rational(2),
    "Lanczos": lambda b, x: sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational(3),
}


class Regression(NamedTuple):
    name: str
    starts: np.ndarray
    certified: np.ndarray
    deviations: np.ndarray
    response: np.ndarray
    predictors: np.ndarray

    @classmethod
    def read(cls, path):
        text = path.read_text()
        table = np.loadtxt(re.findall(r"^\s*b\d+ *=(.*)", text, re.MULTILINE))
        y, *x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
        return cls(path.stem, table[:, :2], *table[:, 2:].T, np.log(y) if path.stem == "Nelson" else y, x)

    def residuals(self, b):
        return (CURVES.get(self.name) or CURVES[self.name[:-1]])(b, *self.predictors) - self.response

    def model(self):
        m = bn.Model()
        m.minimize(bn.sum(self.residuals(m.variable("b", len(self.certified))) ** 2))
        return bn.BatchModel(m)


def digits(found, certified):
    error = np.nan_to_num(abs(found / certified - 1).max(), nan=1)
    return -np.log10(np.clip(error, 1e-11, 1)) + 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(__file__).parents[2] / "shared/data/nist"
    )
    paths = sorted(parser.parse_args().folder.glob("*.dat"))
    if not paths:
        parser.error("the folder has no .dat files")
    print("Data       Start  SciPy  batchnlp  Deviations  Iterations  Status", file=sys.stderr)
    ours = theirs = 0
    for regression in map(Regression.read, paths):
        bm = regression.model()
        solution = bn.solve(bm, x0=regression.starts)
        deviations = np.sqrt(np.diagonal(bn.covariance(bm, solution)))
        for k, start in enumerate(regression.starts.T):
            with np.errstate(all="ignore"):
                peer = scipy.optimize.least_squares(regression.residuals, start, method="lm").x
            one = solution.select(k)
            mine, other = digits(one.x, regression.certified), digits(peer, regression.certified)
            ours, theirs = ours + (one.solved and mine >= ENOUGH_DIGITS), theirs + (other >= ENOUGH_DIGITS)
            print(
                f"{regression.name:10} {k + 1:5} {other:6.1f} {mine:9.1f} "
                f"{digits(deviations[k], regression.deviations):11.1f} {one.iterations:11}  "
                f"{one.status.label}{', by the general method' if one.handed_over else ''}",
                file=sys.stderr,
            )
    print(f"Runs of {2 * len(paths)} with {ENOUGH_DIGITS} digits: batchnlp {ours}, SciPy {theirs}.")


if __name__ == "__main__":
    main()
