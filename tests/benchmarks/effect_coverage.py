"""Coverage of 95% intervals for causal effects: python tests/benchmarks/effect_coverage.py

Each data set has 1,000 rows of a confounder x, a treatment t, a mediator m and a skewed outcome
y. In the clustered design, 100 clusters share 30% of every normal score's variance. The truth
comes from four million draws of the equations.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr
from tqdm import tqdm

from tramdag_sm import TramDAG

ROWS, CLUSTERS = 1000, 100
DAG = TramDAG(["m ~ t + x", "y ~ t + m + x"])


def mediator(t, x, noise):
    return 0.8 * t + 0.5 * x + noise


def outcome(t, m, x, noise):
    return np.exp((0.5 * t + 0.6 * m + 0.5 * x + noise) / 6)


def truth():
    random = np.random.default_rng(0)
    x, (u, v) = random.normal(size=4_000_000), random.logistic(size=(2, 4_000_000))
    y00, y10, y11 = (outcome(t, mediator(s, x, u), x, v) for t, s in ((0, 0), (1, 0), (1, 1)))
    return {
        "mean": (y11 - y00).mean(),
        "indirect": (y11 - y10).mean(),
        "risk": (y11 > 1.2).mean() - (y00 > 1.2).mean(),
        "quantile": np.quantile(y11, 0.75) - np.quantile(y00, 0.75),
    }


def simulate(seed, shared):
    random, cluster = np.random.default_rng([seed, 1]), np.arange(ROWS) % CLUSTERS
    scores = np.sqrt(shared) * random.normal(size=(4, CLUSTERS))[:, cluster]
    scores += np.sqrt(1 - shared) * random.normal(size=(4, ROWS))
    x, noise = scores[0], logit(ndtr(scores[1:]))
    t = (0.7 * x + noise[0] > 0).astype(int)
    m = mediator(t, x, noise[1])
    return pd.DataFrame({"x": x, "t": t, "m": m, "y": outcome(t, m, x, noise[2]), "id": cluster})


def intervals(seed, clustered):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}} if clustered else {}
    fit = DAG.fit(simulate(seed, 0.3 * clustered), **options)
    parts = fit.mediation("y", "t").conf_int()
    return {
        "mean": parts.loc["total"].to_numpy(),
        "indirect": parts.loc["indirect"].to_numpy(),
        "risk": fit.effect("y > 1.2", "t", estimator="model").conf_int(),
        "quantile": fit.effect("y", "t", quantile=0.75, estimator="model").conf_int(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", default=["independent", "clustered"])
    arguments, true = parser.parse_args(), truth()
    for design in arguments.designs:
        hits, bar = dict.fromkeys(true, 0), tqdm(range(arguments.sets), design, mininterval=5)
        for seed in bar:
            for name, (lower, upper) in intervals(seed, design == "clustered").items():
                hits[name] += lower <= true[name] <= upper
            shares = ", ".join(f"{name} {count / (seed + 1):.1%}" for name, count in hits.items())
            bar.set_postfix_str(shares, refresh=False)
        print(f"{design}, {arguments.sets} data sets: {shares}")


if __name__ == "__main__":
    main()
