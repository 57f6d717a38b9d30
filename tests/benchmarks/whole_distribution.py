"""The whole fitted distribution: python tests/benchmarks/whole_distribution.py [section ...]

Means are over 200 data sets and rates over 2,000, unless a section says otherwise. A figure after ±
is its Monte Carlo error.
"""

import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from baseline_accuracy import SHAPES
from scipy import stats
from timing import print_table, run_sections

from tramdag_sm import BoxCox, Colr, Coxph, ExtrapolationWarning, Lehmann

NOISE = {Colr: stats.logistic, BoxCox: stats.norm, Coxph: stats.gumbel_l, Lehmann: stats.gumbel_r}
YACHT = Path(__file__).parents[3] / "shared/data/benchmarks/uci_yacht.csv"


def seeds(count, *key):
    return (np.random.default_rng([seed, *key]) for seed in range(count))


def mean(values, digits=3):
    return f"{np.mean(values):.{digits}f} ± {stats.sem(values):.{digits}f}"


def rate(flags):
    return mean(100.0 * np.asarray(flags), 1)


def latent(rng, n, model):
    x1, x2 = rng.normal(size=(2, n))
    u = NOISE[model].rvs(size=n, random_state=rng)
    return pd.DataFrame({"x1": x1, "x2": x2, "u": u, "z": u - x1 + x2})


def loss(model, g, n, censored):
    """The held-out loss of log score per row, against the truth."""

    def observe(rng, size):
        d = latent(rng, size, model)
        end = rng.normal(1, 2, size) if censored else np.inf
        z, seen = np.minimum(d.z, end), d.z <= end
        density = NOISE[model].logpdf(d.u) - np.log((g(z + 1e-5) - g(z - 1e-5)) / 2e-5)
        truth = np.where(seen, density, NOISE[model].logsf(z + d.x1 - d.x2))
        return d.assign(y=g(z), seen=seen, truth=truth)

    formula, losses = ("Surv(y, seen)" if censored else "y") + " ~ x1 + x2", []
    for rng in seeds(200, n):
        res, new = model(formula, observe(rng, n)).fit(), observe(rng, 5000)
        losses.append((new.truth - res.loglikeobs(new)).mean())
    return mean(losses, 4)


def scores():
    """Held-out loss of log score per row, for y = g(u - x1 + x2)."""
    cases = [(Colr, name, False) for name in SHAPES]
    cases += [(model, k, False) for model in list(NOISE)[1:] for k in ("exp(0.6z)", "softplus(z)")]
    cases += [(model, k, True) for model in (Colr, Coxph) for k in ("exp(0.6z)", "softplus(z)")]
    rows = [
        [
            model.__name__,
            name + ", censored" * c,
            *(loss(model, SHAPES[name], n, c) for n in (100, 400)),
        ]
        for model, name, c in cases
    ]
    print_table(rows, ["Class", "g", "n = 100", "n = 400"])


def peaks():
    """Percent of fitted densities of a normal outcome that have one peak."""

    def is_single(model, rng, n):
        x = rng.normal(size=n)
        res = model("y ~ x", pd.DataFrame({"x": x, "y": x + rng.normal(size=n)})).fit()
        steps = np.diff(res.predict({"x": 0.0}, "pdf", np.linspace(-4, 4, 401)).iloc[0])
        return ((steps[:-1] > 0) & (steps[1:] < 0)).sum() == 1

    sizes = 100, 400, 2000
    rows = [
        [
            model.__name__,
            *(rate([is_single(model, rng, n) for rng in seeds(2000, n)]) for n in sizes),
        ]
        for model in (Colr, BoxCox)
    ]
    print_table(rows, ["Class", *(f"n = {n}" for n in sizes)])


def quantiles():
    """Coverage of BoxCox's 95% intervals for quantiles of y = exp(x / 2 + normal)."""
    truth, rows = np.exp(np.array([[0], [1]]) + stats.norm.ppf([0.95, 0.99])), []
    for n in (100, 300):
        covered = []
        for rng in seeds(2000, n):
            x = rng.normal(size=n)
            res = BoxCox("y ~ x", pd.DataFrame({"x": x, "y": rng.lognormal(x / 2)})).fit()
            low, high = res.get_prediction({"x": [0.0, 2.0]}, "quantile", [0.95, 0.99]).bounds()
            covered.append(np.ravel((low < truth) & (truth < high)))
        rows.append([str(n), *map(rate, np.transpose(covered))])
    print_table(rows, ["n", "95%, x = 0", "99%, x = 0", "95%, x = 2", "99%, x = 2"])


def means():
    """Relative RMSE of Colr's means for y = exp(t / 2 + sigma normal), 500 sets."""
    rows = []
    for n, sigma in ((n, sigma) for n in (100, 400) for sigma in (1, 1.5, 2)):
        errors = []
        for rng in seeds(500, n):
            t = rng.integers(2, size=n)
            res = Colr("y ~ t", pd.DataFrame({"t": t, "y": rng.lognormal(t / 2, sigma)})).fit()
            low, high = res.predict({"t": [0, 1]}) / np.exp(sigma**2 / 2)
            errors.append([low - 1, (high - low) / np.expm1(0.5) - 1])
        squares = np.square(errors)
        roots = np.sqrt(squares.mean(axis=0))
        cells = (
            f"{a:.3f} ± {b:.3f}" for a, b in zip(roots, stats.sem(squares) / roots / 2, strict=True)
        )
        rows.append([str(n), str(sigma), *cells])
    print_table(rows, ["n", "sigma", "Mean at t = 0", "Effect"])


def many_covariates(rng):
    names = [f"x{j}" for j in range(20)]
    d = pd.DataFrame(rng.normal(size=(100, 20)), columns=names).rename(columns={"x0": "x"})
    d["y"] = rng.logistic(size=100) - 1.5 * d.x + d.x1
    return Colr("y ~ x + " + " + ".join(names[1:]), d)


def titres(rng):
    x = rng.normal(size=300)
    titre = 10 * 2 ** np.floor((rng.logistic(size=300) - 1.5 * x) / 1.5 + 1)
    ends = {"lo": np.where(titre < 10, np.nan, titre), "hi": np.maximum(titre, 5)}
    return Colr("Interval(lo, hi) ~ x", pd.DataFrame({"x": x, **ends}))


def closing_visit(rng):
    x = rng.normal(size=500)
    t = rng.exponential(np.exp(-1.5 * x))
    return Coxph(
        "Surv(t, e) ~ x", pd.DataFrame({"x": x, "t": np.where(t > 0.2, 1.5, t), "e": t <= 1.5})
    )


def coefficients():
    """A coefficient over its true value, and the coverage of its 95% interval."""
    rows = []
    for design in (many_covariates, titres, closing_visit):
        fits = (design(rng).fit() for rng in seeds(2000))
        found, errors = np.transpose([(res.params["x"], res.bse["x"]) for res in fits])
        rows.append([design.__name__, mean(found / 1.5), rate(abs(found - 1.5) < 1.96 * errors)])
    print_table(rows, ["Design", "Ratio", "Coverage"])


def brackets():
    """Coverage of the 95% interval for a median inside the bracket from 0.5 to 5, 500 sets."""
    visits, rows = np.array([0, 0.25, 0.5, 5, 5.5, np.inf]), []
    laws = {"Exponential": stats.expon(scale=2), "Log-normal": stats.lognorm(1.2, scale=1.5)}
    laws["Gompertz"] = stats.gompertz(0.6, scale=2.5)
    for name, law in laws.items():
        cells = []
        for n in (300, 3000):
            covered = []
            for rng in seeds(500, n):
                x = rng.normal(size=n)
                k = visits.searchsorted(law.isf(rng.random(n) ** np.exp(-x / 2)).clip(1e-9, 99))
                d = pd.DataFrame({"x": x, "lo": visits[k - 1], "hi": visits[k]})
                res = Coxph("Interval(lo, hi) ~ x", d).fit()
                low, high = res.get_prediction({"x": 0.0}, "quantile", 0.5).conf_int().ravel()
                covered.append(low < law.median() < high)
            cells.append(rate(covered))
        rows.append([name, *cells])
    print_table(rows, ["Times", "n = 300", "n = 3,000"])


def scale():
    """Held-out negative log score with four curves and needless scale terms; the truth has 2.0."""
    losses = []
    for rng in seeds(200):
        d = pd.DataFrame(rng.lognormal(size=(1150, 4)), columns=list("abcd"))
        inside = (d.ge(d[:150].min()) & d.le(d[:150].max())).all(axis=1) & (d.index >= 150)
        d["y"] = 3 * np.log(d).sum(axis=1) + rng.logistic(size=1150)
        res = Colr("y ~ cs(a) + cs(b) + cs(c) + cs(d) | a + b + c + d", d[:150]).fit()
        losses.append(-res.loglikeobs(d[inside]).mean())
    print_table([[mean(losses), f"{max(losses):.2f}"]], ["Mean", "Worst"])


def yacht():
    """Coverage of 90% predictive intervals on the yacht data, with all pairs of cs(), 5 splits."""
    if not YACHT.exists():
        print(f"Skipped: {YACHT} is absent.")
        return
    d, names, covered = pd.read_csv(YACHT), [f"x{j}" for j in range(1, 7)], []
    terms = [*names, *map(", ".join, combinations(names, 2))]
    for held in (d[f"test{k}"] == 1 for k in range(5)):
        res = Colr("y ~ " + " + ".join(f"cs({term})" for term in terms), d[~held]).fit()
        low, high = res.predict(d[held], "quantile", [0.05, 0.95]).to_numpy().T
        covered += list(d.y[held].between(low, high))
    print_table([[rate(covered)]], ["Coverage"])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ExtrapolationWarning)
    run_sections(__doc__, [scores, peaks, quantiles, means, coefficients, brackets, scale, yacht])
