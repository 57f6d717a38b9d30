"""How often `check()` fails a right model, which should be in at most 5% of data sets.

Run as ``python tests/benchmarks/check_false_alarms.py [replicates] [rows] [part of a name]``.
"""

import gc
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special
from tqdm import trange

from tramdag_sm import BoxCox, Colr, Coxph, Lm, Multinom, Polr, Survreg, TramDAG

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def simulate(rng, n):
    x, z, ids = rng.normal(size=n), rng.normal(size=n), np.arange(n) // 10
    t, g = 1 * (rng.random(n) < special.expit(x / 2 - 1.5)), rng.choice(list("abc"), n)
    shift = x + 0.5 * t + 0.5 * (g == "b")
    df = pd.DataFrame({"x": x, "z": z, "t": t, "g": g, "id": ids, "w": rng.uniform(0.3, 3, n)})
    latent, normal = shift + rng.logistic(size=n), shift + rng.normal(size=n)
    df = df.assign(y=latent, normal=normal, skewed=np.exp(normal / 1.5), binary=1 * (latent > 0.5))
    df["grade"] = np.digitize(latent, [-1.5, 0, 1.5])
    odds = np.outer(shift, [0, 0.6, -0.4]) + rng.gumbel(size=(n, 3))
    df["party"] = np.array(list("pqr"))[odds.argmax(axis=1)]
    time, end = rng.exponential(np.exp(-shift)) ** 0.7, rng.exponential(1.5, n)
    df = df.assign(time=np.minimum(time, end), seen=time < end)
    limit = rng.normal(1.5, 2, n)
    df = df.assign(stop=np.minimum(latent, limit), early=latent < limit)
    # Clusters share a treatment, a covariate and part of their noise, whose margin stays logistic.
    shared = rng.normal(size=(3, ids[-1] + 1))[:, ids]
    noise = special.logit(special.ndtr(0.5 * shared[0] + np.sqrt(0.75) * rng.normal(size=n)))
    df = df.assign(arm=1 * (shared[1] > 0), site=shared[2])
    df["m"] = x + 0.5 * df.arm + noise
    return df.assign(after=df.site + df.m / 2 + rng.logistic(size=n))


def dag():
    return TramDAG(["t ~ x", "y ~ x + t + g", "z ~ 1"])


MODELS = {
    "BoxCox, lognormal": lambda df: BoxCox("skewed ~ x + t + g", df).fit(),
    "BoxCox, normal, cs()": lambda df: BoxCox("normal ~ cs(x) + t + g", df).fit(),
    "Lm": lambda df: Lm("normal ~ x + t + g", df).fit(),
    "Polr, 4 levels": lambda df: Polr("grade ~ x + t + g", df).fit(),
    "Polr, binary": lambda df: Polr("binary ~ x + t + g", df).fit(),
    "Multinom": lambda df: Multinom("party ~ x + t + g", df).fit(),
    "Coxph, censored": lambda df: Coxph("Surv(time, seen) ~ x + t + g", df).fit(),
    "Colr, censored": lambda df: Colr("Surv(stop, early) ~ x + t + g", df).fit(),
    "Survreg, censored": lambda df: Survreg("Surv(time, seen) ~ x + t + g", df).fit(),
    "Colr, sample weights": lambda df: Colr("y ~ x + t + g", df, sample_weights="w").fit(),
    "DAG of Polr and Colr": lambda df: dag().fit(df),
    "DAG, clusters of 10": lambda df: TramDAG(["m ~ x + arm", "after ~ m + site"]).fit(
        df, **CLUSTERED
    ),
}

if __name__ == "__main__":
    count, n, part = [*sys.argv[1:], *["300", "400", ""][len(sys.argv) - 1 :]]
    rng, rows, tables = np.random.default_rng(0), [], []
    warnings.simplefilter("ignore")
    for _ in trange(int(count), disable=None):
        df = simulate(rng, int(n))
        gc.freeze()  # multipletests collects garbage, which would take half the time
        for name in (name for name in MODELS if part in name):
            table = MODELS[name](df).check(progress=False)
            rows.append((name, table.verdict.isin(["fail", "warning"]).any()))
            tables.append(table.dropna(subset="pvalue").assign(model=name))
    rates = pd.DataFrame(rows, columns=["model", "flag"]).groupby("model", sort=False).flag
    print(rates.agg(["mean", "sem"]).round(3).to_string(), "\n\nEach test at 5% and at 0.5%:")
    tests = pd.concat(tables).assign(
        at_5=lambda t: t.pvalue < 0.05, at_05=lambda t: t.pvalue < 0.005
    )
    print(tests.groupby(["model", "check"])[["at_5", "at_05"]].mean().round(4).to_string())
