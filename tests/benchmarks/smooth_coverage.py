"""Coverage of smooth terms' bands, and the size of their tests.

python tests/benchmarks/smooth_coverage.py [replicates]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from tramdag_sm import Colr, Polr

CURVES = {"sine": lambda x: np.sin(2 * x), "arctangent": lambda x: np.arctan(3 * x)}
CURVES["line"] = lambda x: x / 2
AT = np.linspace(-1.9, 1.9, 25)


def shifted(curve, n, rng):
    x, noise = rng.uniform(-2, 2, (2, n))
    z = rng.logistic(size=n) - curve(x)
    t = rng.integers(2, size=n)
    return pd.DataFrame({"x": x, "noise": noise, "t": t, "y": z, "k": np.digitize(z, [-1, 0, 1])})


def covered(band, truth):
    return np.mean((band["lower"] <= truth) & (truth <= band["upper"]))


def shift_coverage(curve, rng, ordinal=False):
    df = shifted(curve, 1000, rng)
    fit = (Polr("k ~ cs(x)", df) if ordinal else Colr("y ~ cs(x)", df)).fit()
    return covered(fit.shift_curve("x", AT), (curve(AT) - curve(df.x).mean()) * (-1) ** ordinal)


def varying_coverage(rng):
    df = shifted(CURVES["line"], 1000, rng)
    fit = Colr("y ~ cs(x) + cs(x, by=t)", df.assign(y=df.y - df.t * np.cos(df.x))).fit()
    return covered(fit.shift_curve("x", AT, by="t"), np.cos(AT))


def skewed(x):
    """A child whose location, spread and skew all change with its parent."""
    return stats.skewnorm(2.5 * x, np.sin(x), np.exp(0.4 * x))


def shape_coverage(rng):
    x = rng.uniform(-2, 2, 5000)
    fit = Colr("y ~ ci(x)", pd.DataFrame({"x": x, "y": skewed(x).rvs(random_state=rng)})).fit()
    shares = []
    for p in (0.1, 0.5, 0.9):
        band = fit.get_prediction(pd.DataFrame({"x": AT}), which="quantile", at=p).conf_int()
        lower, upper = np.asarray(band).T
        shares.append(covered({"lower": lower, "upper": upper}, skewed(AT).ppf(p)))
    return np.mean(shares)


def rejects(formula, term, rng):
    fit = Colr(formula, shifted(CURVES["line"], 500, rng)).fit()
    return (fit.llr_pvalue if term is None else fit.smooth_table().pvalue[term]) < 0.05


def main(replicates):
    studies = {
        f"95% band, Colr, {name}": lambda rng, curve=curve: shift_coverage(curve, rng)
        for name, curve in CURVES.items()
    }
    studies["95% band, Polr, sine"] = lambda rng: shift_coverage(CURVES["sine"], rng, True)
    studies["95% band, varying effect"] = varying_coverage
    for formula, term in [
        ("y ~ x + cs(noise)", "cs(noise)"),
        ("y ~ x + cs(x)", "cs(x)"),
        ("y ~ t + cs(x, by=t)", "cs(x, by=t)"),
        ("y ~ cs(x) + ci(x)", "ci(x)"),
        ("y ~ cs(noise)", None),
    ]:
        label = f"5% test, {term or 'overall'} in {formula}"
        studies[label] = lambda rng, formula=formula, term=term: rejects(formula, term, rng)
    studies["95% band, ci() quantiles"] = shape_coverage
    for label, study in studies.items():
        count = replicates // 5 if study is shape_coverage else replicates
        results = [study(np.random.default_rng(seed)) for seed in range(count)]
        print(f"{label:50} {np.mean(results):.3f} +- {stats.sem(results):.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
