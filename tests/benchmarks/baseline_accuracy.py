"""How right the default baseline is: python tests/benchmarks/baseline_accuracy.py [section ...]

The latent z = u - b x1 + x2, with u logistic and x2 normal, is seen as y = g(z). A fit on y is
compared with an order-1 fit on z itself, which knows the true scale.
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import print_table, run_sections

from tramdag_sm import Colr, Polr

SHAPES = {
    "z": lambda z: z,
    "exp(0.6z)": lambda z: np.exp(0.6 * z),
    "exp(z)": np.exp,
    "sinh(0.7z)": lambda z: np.sinh(0.7 * z),
    "z + 4 tanh(3z)": lambda z: z + 4 * np.tanh(3 * z),
    "expit(z)": expit,
    "z^3": lambda z: z**3,
    "-exp(-z/2)": lambda z: -np.exp(-z / 2),
    "softplus(z)": lambda z: np.logaddexp(0, z),
    "atan(z)": np.arctan,
}
COVARIATES = {
    "normal, b = 1": (lambda rng, n: rng.normal(size=n), 1),
    "normal, b = 3": (lambda rng, n: rng.normal(size=n), 3),
    "binary, b = 5": (lambda rng, n: rng.integers(2, size=n), 5),
    "binary, b = 8": (lambda rng, n: rng.integers(2, size=n), 8),
    "log-normal, b = 1": (lambda rng, n: rng.lognormal(size=n), 1),
    "log-normal, b = -1": (lambda rng, n: rng.lognormal(size=n), -1),
    "cubed Laplace, b = 0.5": (lambda rng, n: rng.laplace(0, 0.5**0.5, n) ** 3, 0.5),
}
TIES = {
    "3% zeros": lambda z: np.maximum(z - np.quantile(z, 0.03), 0),
    "half zeros": lambda z: np.maximum(z, 0),
    "80% zeros, skewed": lambda z: np.expm1(np.maximum(z - np.quantile(z, 0.8), 0)),
    "top-coded at 85%": lambda z: np.minimum(z, np.quantile(z, 0.85)),
    "heap in the middle": lambda z: np.where(np.abs(z) < 0.5, 0, z),
    "rounded to 2 sd": lambda z: np.round(z / z.std() / 2),
    "rounded to 0.5 sd": lambda z: np.round(2 * z / z.std()),
    "rounded to 0.08 sd": lambda z: np.round(z / z.std() / 0.08),
    "rounded to 0.04 sd": lambda z: np.round(z / z.std() / 0.04),
    "counts": lambda z: np.floor(np.exp(1 + z / z.std())),
    "counts heaped at fives": lambda z: _heaped(20 * np.exp(z / z.std() / 2)),
}


def _heaped(values):
    fives = 5 * np.round(values / 5)
    return np.where(np.abs(values - fives) < 1.5, fives, np.round(values))


def latent(seed, n, covariate="normal, b = 1"):
    rng, (draw, b) = np.random.default_rng(seed), COVARIATES[covariate]
    x1, x2 = draw(rng, n), rng.normal(size=n)
    return pd.DataFrame({"x1": x1, "x2": x2, "z": rng.logistic(size=n) - b * x1 + x2})


def slope(model, data, **options):
    res = model("y ~ x1 + x2", data, **options).fit()
    if not res.converged:
        raise RuntimeError("a fit did not converge")
    return res.params["x1"]


def shapes():
    """Error of b in percent, n = 5,000, mean of ten seeds."""
    rows = []
    for covariate in COVARIATES:
        sets = [latent(seed, 5000, covariate) for seed in range(10)]
        truths = np.array([slope(Colr, d.assign(y=d.z), order=1) for d in sets])
        fits = [[slope(Colr, d.assign(y=g(d.z))) for d in sets] for g in SHAPES.values()]
        rows.append([covariate, *(f"{100 * np.mean(b / truths - 1):+.2f}" for b in fits)])
    print_table(rows, ["x1", *SHAPES])


def ties():
    """Difference of b from the ordinal fit in percent, n = 2,000, mean of ten seeds."""
    covariates, rows = [*list(COVARIATES)[:3], "log-normal, b = 1"], []
    for name, g in TIES.items():
        cells = []
        for covariate in covariates:
            sets = [latent(seed, 2000, covariate) for seed in range(10)]
            sets = [d.assign(y=g(d.z - d.z.median())) for d in sets]
            ratios = [-slope(Colr, d) / slope(Polr, d) for d in sets]
            cells.append(f"{100 * (np.mean(ratios) - 1):+.2f}")
        rows.append([name, *cells])
    print_table(rows, ["Outcome", *covariates])


def coverage():
    """Coverage of 95% intervals for b in percent, n = 200, 2,000 data sets."""
    outcomes = {name: SHAPES[name] for name in list(SHAPES)[:6]}
    outcomes |= {name: TIES[name] for name in ("half zeros", "counts")}
    rows = []
    for covariate in list(COVARIATES)[:2]:
        sets, b = [latent(seed, 200, covariate) for seed in range(2000)], COVARIATES[covariate][1]
        cells = []
        for g in outcomes.values():
            fits = (Colr("y ~ x1 + x2", d.assign(y=g(d.z))).fit() for d in sets)
            covered = [abs(res.params["x1"] - b) < 1.959964 * res.bse["x1"] for res in fits]
            cells.append(f"{100 * np.mean(covered):.1f}")
        rows.append([covariate, *cells])
    print_table(rows, ["x1", *outcomes])


if __name__ == "__main__":
    run_sections(__doc__, [shapes, ties, coverage])
