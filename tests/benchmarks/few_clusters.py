"""Coverage of 95% intervals, and the size of a 5% joint test, with few clusters of unequal size.

python tests/benchmarks/few_clusters.py [replicates]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

from tramdag_sm import BoxCox, Colr, Polr

#: `within` varies by row, `between` by cluster, and half of the clusters are `treated`.
TRUTH = pd.Series({"within": 0.5, "between": 0.3, "treated": 0.4})
TERMS = " + ".join(TRUTH.index)


def draw(count, spread, rng):
    """About 30 rows a cluster. A quarter of the noise's variance lies between clusters."""
    shares = rng.lognormal(0, spread, count)
    g = np.repeat(np.arange(count), np.ceil(30 * count * shares / shares.sum()).astype(int))
    df = pd.DataFrame({"g": g, "between": rng.normal(size=count)[g], "treated": g % 2})
    df["within"] = rng.normal(size=g.size) + 0.5 * rng.normal(size=count)[g]
    noise = 0.5 * rng.normal(size=count)[g] + 0.75**0.5 * rng.normal(size=g.size)
    shift = df[TRUTH.index] @ TRUTH
    logistic = special.logit(special.ndtr(noise))
    levels = np.digitize(logistic + shift, [-1, 0, 1])
    return df.assign(normal=noise + shift, logistic=logistic - shift, level=levels)


def outcomes(fit, with_effect):
    ends = fit.conf_int().loc[TRUTH.index]
    found = dict((ends[0] <= TRUTH) & (ends[1] >= TRUTH))
    joint = fit.wald_test(", ".join(f"{name} = {value}" for name, value in TRUTH.items()))
    found["joint test"] = joint.pvalue < 0.05
    if with_effect:
        lower, upper = fit.effect("normal", "treated", estimator="model").conf_int()
        found["effect"] = lower <= TRUTH["treated"] <= upper
    return found


def main(replicates):
    warnings.simplefilter("ignore")
    print(f"The Monte Carlo error at 95% is {(0.05 * 0.95 / replicates) ** 0.5:.3f}.")
    for model, outcome, count, spread in [
        (BoxCox, "normal", 15, 0.8),
        (Colr, "logistic", 15, 0.8),
        (Polr, "level", 15, 0.8),
        (Colr, "logistic", 15, 1.3),
        (Colr, "logistic", 8, 0.8),
    ]:
        found = {"cluster": [], "jackknife": []}
        for seed in range(replicates):
            fit = model(
                f"{outcome} ~ {TERMS}", draw(count, spread, np.random.default_rng(seed))
            ).fit()
            for cov_type, rows in found.items():
                rows.append(
                    outcomes(fit.get_robustcov_results(cov_type, groups="g"), model is BoxCox)
                )
        print(f"\n{model.__name__}, {count} clusters, sd of the log sizes {spread}")
        table = pd.DataFrame({name: pd.DataFrame(rows).mean() for name, rows in found.items()})
        print(table.T.round(3), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
