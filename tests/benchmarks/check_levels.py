"""Rejection rates at 5% under true hypotheses, and coverage of 95% intervals.

Run as ``python tests/benchmarks/check_levels.py [replicates]``.
"""

import sys

import numpy as np
import pandas as pd
from tqdm import trange

from tramdag_sm import Colr, Coxph, Polr


def fits(rng, n=300):
    x, t, z = rng.normal(size=n), rng.integers(2, size=n), rng.normal(size=n)
    latent = x + 0.5 * t + rng.logistic(size=n)
    df = pd.DataFrame({"x": x, "t": t, "z": z, "y": np.exp(latent / 2), "id": np.arange(n) // 5})
    df = df.assign(k=np.digitize(latent, [-1.5, 0, 1.5]), w=rng.uniform(0.3, 3, n))
    time, start = rng.exponential(np.exp(-x - 0.5 * t)), rng.uniform(0, 0.2, n)
    end = start + rng.exponential(2, n)
    survival = df.assign(a=start, b=np.minimum(time, end), seen=time < end)[time > start]
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}
    yield "Colr", Colr("y ~ x + t + z", df).fit()
    yield "Polr, 4 levels", Polr("k ~ x + t + z", df).fit()
    yield "Polr, 300 levels", Polr("y ~ x + t + z", df).fit()
    yield "Coxph, delayed entry", Coxph("Surv(a, b, seen) ~ x + t + z", survival).fit()
    yield "Colr, weights, clusters", Colr("y ~ x + t + z", df, sample_weights="w").fit(**clustered)


def outcomes(res):
    truth = -0.5 if type(res.model) is Colr else 0.5
    lower, upper = res.conf_int_profile(params="t").iloc[0]
    return {
        "constant shift": (res.test_constant_shift(["x", "t"]).pvalue < 0.05).mean(),
        "scale": (res.test_scale(["x", "t"]).pvalue < 0.05).mean(),
        "term": res.lr_test_terms("z").pvalue["z"] < 0.05,
        "score": res.score_test("x:t").pvalue < 0.05,
        "profile covers": lower < truth < upper,
    }


if __name__ == "__main__":
    rng, count = np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 200
    rows = [{"model": name, **outcomes(res)} for _ in trange(count) for name, res in fits(rng)]
    print(pd.DataFrame(rows).groupby("model", sort=False).mean().round(3).to_string())
