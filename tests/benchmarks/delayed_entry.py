"""Survival curves when few rows are at risk at first: the default baseline beside Breslow's.

Usage: python tests/benchmarks/delayed_entry.py [data sets]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from timing import print_table

from tramdag_sm import Coxph

ROWS = 2000
#: The hazard, the range of the entries, how many rows start at zero, and the time asked about.
DESIGNS = {
    "Constant hazard, entries from 2 to 6": (lambda t: 0.3 + 0 * t, (2, 6), 0, 4),
    "The same, with rare events": (lambda t: 0.03 + 0 * t, (2, 6), 0, 4),
    "A hazard with a hump": (lambda t: 0.05 + 0.5 * np.exp(-((t - 5) ** 2)), (2, 6), 0, 5),
    "Gompertz, entries at ages 40 to 80": (lambda t: 3e-5 * np.exp(t / 10), (40, 80), 0, 70),
    "A falling hazard, entries from 0 to 4": (lambda t: 0.2 / np.sqrt(t), (0, 4), 0, 2),
    "Constant hazard, entries from 0 to 4, one at 0": (lambda t: 0.3 + 0 * t, (0, 4), 1, 2),
    "Constant hazard, entries from 2 to 6, one at 0": (lambda t: 0.3 + 0 * t, (2, 6), 1, 4),
}


def measure(hazard, entries, from_zero, at, count):
    grid = np.linspace(0, 100, 400_001)
    totals = np.append(0, hazard((grid[1:] + grid[:-1]) / 2).cumsum() * grid[1])
    found = []
    for rng in map(np.random.default_rng, range(count)):
        start = np.where(np.arange(ROWS) < from_zero, 0, rng.uniform(*entries, ROWS))
        x, end = rng.normal(size=ROWS), start + rng.uniform(0, 10, ROWS)
        reached = np.interp(start, grid, totals) + rng.exponential(np.exp(-0.5 * x))
        event = np.interp(reached, totals, grid)
        data = pd.DataFrame({"x": x, "a": start, "b": np.minimum(event, end), "d": event < end})
        truth = np.exp(-np.diff(np.interp([start.min(), at], grid, totals))[0])
        smooth, steps = (Coxph("Surv(a, b, d) ~ x", data, partial=k).fit() for k in (False, True))
        value, _, low, high = smooth.get_prediction({"x": [0]}, "sf", at).summary_frame().iloc[0]
        breslow = np.ravel(steps.predict({"x": [0]}, "sf", at))[0]
        found.append([value - truth, breslow - truth, low < truth < high])
    bias, _, covers = np.mean(found, axis=0)
    ours, theirs, _ = np.sqrt(np.mean(np.square(found), axis=0))
    return [f"{bias:.3f}", f"{ours:.3f}", f"{theirs:.3f}", f"{covers:.1%}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sets = int(sys.argv[1]) if sys.argv[1:] else 400
    rows = [[name, *measure(*design, sets)] for name, design in DESIGNS.items()]
    print_table(rows, ["Design", "Bias", "RMSE", "RMSE with `partial=True`", "Covers"])
