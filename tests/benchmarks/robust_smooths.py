"""Smooth terms under clusters and sample weights: their tests' size and power, and their bands.

python tests/benchmarks/robust_smooths.py [replicates] [text that the studies' labels contain]
"""

import sys
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from tramdag_sm import BoxCox, Colr, Polr, TramDAG

AT = np.linspace(-1.5, 1.5, 13)


@dataclass(frozen=True)
class Design:
    """Rows whose noise is standard normal, with a quarter of its variance between clusters."""

    clusters: int | None = 40
    rows: int = 1200
    between: bool = True
    unequal: bool = False
    #: The standard deviation of the log weights.
    sigma: float = 0.0

    def __str__(self):
        where = f"x {'between' if self.between else 'within'}"
        parts = [f"{self.clusters}{' unequal' * self.unequal} clusters, {where}"]
        return ", ".join(parts * bool(self.clusters) + [f"weights {self.sigma}"] * bool(self.sigma))

    def draw(self, rng, effect):
        count = self.clusters or self.rows
        shares = rng.lognormal(0, 0.8 * self.unequal, count)
        g = np.repeat(np.arange(count), np.ceil(self.rows * shares / shares.sum()).astype(int))
        x, z = rng.normal(size=(2, count))[:, g] if self.between else rng.normal(size=(2, g.size))
        noise = 0.5 * rng.normal(size=count)[g] + 0.75**0.5 * rng.normal(size=g.size)
        df = pd.DataFrame({"g": g, "x": x, "z": z, "t": rng.integers(2, size=g.size)})
        df["y"], df["w"] = effect(df) + noise, rng.lognormal(0, self.sigma, g.size)
        return df.assign(k=np.digitize(df.y, [-1, 0, 0.7]))

    @property
    def weights(self):
        return {"sample_weights": "w"} if self.sigma else {}

    def options(self, cov_type="cluster"):
        return {"cov_type": cov_type, "cov_kwds": {"groups": "g"}} if self.clusters else {}

    def fit(self, model, formula, effect, rng, cov_type="cluster"):
        return model(formula, self.draw(rng, effect), **self.weights).fit(**self.options(cov_type))


def nothing(df):
    return 0.0


def line(df):
    return 0.3 * df.x


def sine(df):
    return 0.4 * np.sin(2 * df.x)


def treated(df):
    return sine(df) + 0.5 * df.t


def other_curve(df):
    return 0.5 * np.sin(2 * df.z)


def rejects(design, model, formula, effect, rng):
    """Test the formula's last term."""
    table = design.fit(model, formula, effect, rng).smooth_table()
    return table.pvalue[formula.split(" ~ ")[1].split(" + ")[-1]] < 0.05


def rejects_overall(design, rng):
    return design.fit(Polr, "k ~ t + cs(x) + cs(z)", nothing, rng).llr_pvalue < 0.05


def rejects_afterwards(design, rng):
    plain = BoxCox("y ~ cs(z) + cs(x)", design.draw(rng, other_curve)).fit()
    return plain.get_robustcov_results("cluster", groups="g").smooth_table().pvalue["cs(x)"] < 0.05


def finds_modifier(design, rng):
    fit = design.fit(BoxCox, "y ~ t + cs(x)", treated, rng)
    return fit.effect_modifiers("t").pvalue["x"] < 0.05


def finds_edge(design, cov_type, rng):
    dag = TramDAG([BoxCox("x ~ 1"), BoxCox("y ~ cs(z)")])
    tests = dag.fit(design.draw(rng, other_curve), **design.options(cov_type)).test_missing_edges(
        progress=False
    )
    return tests.set_index(["parent", "child"]).pvalue["x", "y"] < 0.05


def band_coverage(design, cov_type, rng):
    df = design.draw(rng, sine)
    fit = BoxCox("y ~ cs(x)", df, **design.weights).fit(**design.options(cov_type))
    band = fit.shift_curve("x", AT)
    truth = 0.4 * np.sin(2 * AT) - sine(df).mean()
    return np.mean((band["lower"] <= truth) & (truth <= band["upper"]))


def studies():
    few, uneven = Design(20, 600), Design(20, 600, unequal=True)
    within, weighted = Design(20, 600, False, True), Design(None, 600, sigma=1.5)
    both, many = Design(40, unequal=True, sigma=1.0), Design(200, unequal=True)
    for design, model, formula, effect in [
        (Design(), BoxCox, "y ~ cs(x)", nothing),
        (uneven, Colr, "y ~ cs(x)", nothing),
        (within, Polr, "k ~ cs(x)", nothing),
        (many, Polr, "k ~ cs(x)", nothing),
        (both, Polr, "k ~ cs(x)", nothing),
        (uneven, BoxCox, "y ~ z + x + cs(x)", line),
        (weighted, BoxCox, "y ~ x + cs(x)", line),
        (few, Polr, "k ~ t + cs(x, by=t)", treated),
        (few, Polr, "k ~ ci(x)", nothing),
        (weighted, Colr, "y ~ ci(x)", nothing),
    ]:
        label = f"size, {model.__name__} {formula}; {design}"
        yield label, partial(rejects, design, model, formula, effect)
    yield f"size, overall; {both}", partial(rejects_overall, both)
    yield f"size, get_robustcov_results; {few}", partial(rejects_afterwards, few)
    yield f"size, effect_modifiers; {weighted}", partial(finds_modifier, weighted)
    for cov_type in ("cluster", "jackknife"):
        yield f"size, missing edge, {cov_type}; {Design()}", partial(finds_edge, Design(), cov_type)
    for design in (few, Design(), many, weighted):
        yield f"power; {design}", partial(rejects, design, BoxCox, "y ~ cs(x)", sine)
        for cov_type in ("cluster", "jackknife") if design.clusters else ("HC0",):
            yield f"95% band, {cov_type}; {design}", partial(band_coverage, design, cov_type)


def main(replicates, wanted):
    warnings.simplefilter("ignore")
    for label, study in studies():
        if wanted in label:
            results = [study(np.random.default_rng(seed)) for seed in range(replicates)]
            print(f"{label:82} {np.mean(results):.3f} +- {stats.sem(results):.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000, " ".join(sys.argv[2:]))
