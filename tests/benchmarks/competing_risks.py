"""Coverage of 95% intervals for effects on a cumulative incidence and on the time lost.

The treatment is confounded, and the censoring depends on it and on a covariate. The designs are:

- smooth, partial: the model is right, with a smooth baseline or Cox's partial likelihood.
- wrong: the true hazards have a square and an interaction, which the model lacks.
- rounded: times are seen only to the next quarter, so the causes often tie.
- mediated: part of the effect passes through a node of a DAG.

Usage: python tests/benchmarks/competing_risks.py [data sets] [design ...]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from tramdag_sm import Coxph, Lm, TramDAG

DESIGNS = ("smooth", "partial", "wrong", "rounded", "mediated")
HORIZON, ROWS = 2.0, 1000


def people(rng, design, n, treatment=None):
    """Draw rows, with their uncensored time and cause. Also return their censoring times."""
    x, z, noise = rng.normal(size=(3, n))
    t = 1 * (rng.random(n) < expit(0.6 * x - 0.5 * z))
    t = t if treatment is None else np.full(n, treatment)
    m = t + 0.5 * x + noise
    first = 0.5 * x + 0.3 * z - 0.5 * t
    second = -0.3 * x + 0.4 * z + 0.4 * t
    if design == "wrong":
        first, second = first + 1.2 * t * x + 0.3 * (x**2 - 1), second + 0.8 * t * z
    if design == "mediated":
        first, second = first + 0.3 * m, second - 0.3 * m
    hazards = np.array([0.25 * np.exp(first), 0.3 * np.exp(second)])
    times = (rng.exponential(size=(2, n)) / hazards) ** (1 / np.array([[1.3], [0.9]]))
    time, end = times.min(axis=0), rng.exponential(size=n) / (0.2 * np.exp(0.5 * x + 0.3 * t))
    if design == "rounded":
        time, end = np.ceil(4 * time) / 4, np.ceil(4 * end) / 4
    columns = {"x": x, "z": z, "t": t, "m": m, "time": time, "cause": times.argmin(axis=0) + 1}
    return pd.DataFrame(columns), np.minimum(end, 3.0)


def truth(design):
    """Return each cause's effect on the incidence and then on the time lost, from paired draws."""
    arms = []
    for treatment in (0, 1):
        d = people(np.random.default_rng(10**6), design, 4_000_000, treatment)[0]
        measures = d.time <= HORIZON, (HORIZON - d.time).clip(lower=0)
        arms.append([(each * (d.cause == k)).mean() for each in measures for k in (1, 2)])
    return np.diff(arms, axis=0)[0]


def effects(design, seed):
    """Return estimators by effects by the estimate and its interval's ends."""
    d, end = people(np.random.default_rng(seed), design, ROWS)
    d = d.assign(time=np.minimum(d.time, end), cause=d.cause * (d.time <= end))
    if design == "mediated":
        fit = TramDAG([Lm("m ~ t + x"), Coxph("Competing(time, cause) ~ t + x + z + m")]).fit(d)
    else:
        fit = Coxph("Competing(time, cause) ~ t + x + z", d, partial=design == "partial").fit()
    events, found = [f"time <= {HORIZON} and cause == {k}" for k in (1, 2)], []
    for estimator in ("model", "augmented"):
        risks = fit.effect(events, "t", estimator=estimator)
        lost = fit.effect("time", "t", time_lost=HORIZON, estimator=estimator)
        frame = pd.concat([risks.summary_frame(), lost.summary_frame()])
        found.append(frame[["estimate", "lower", "upper"]].to_numpy())
    return found


def report(design, count):
    """Tabulate the bias and the coverage, each with its Monte Carlo error."""
    true = truth(design)
    estimate, lower, upper = np.transpose(
        [effects(design, seed) for seed in range(count)], (3, 0, 1, 2)
    )
    share = ((lower <= true) & (true <= upper)).mean(axis=0)
    columns = {
        "truth": np.tile(true, 2),
        "bias": (estimate - true).mean(axis=0).ravel(),
        "bias error": estimate.std(axis=0).ravel() / np.sqrt(count),
        "coverage": share.ravel(),
        "coverage error": np.sqrt(share * (1 - share) / count).ravel(),
    }
    levels = [design], ["model", "augmented"], ["incidence", "time lost"], [1, 2]
    return pd.DataFrame(columns, pd.MultiIndex.from_product(levels)).round(4)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or DESIGNS:
        print(report(name, int(sys.argv[1]) if sys.argv[1:] else 1000).to_string(), flush=True)
