"""Invariances, pairings and refusals of smooth terms."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tramdag_sm import Colr, Coxph, Lm, Polr


def simulate(seed=0, n=400):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "v"])
    df["t"], df["g"] = rng.integers(2, size=n), rng.choice(list("abc"), n)
    df["y"] = np.sin(2 * df.x) + df.t * df.z + rng.logistic(size=n) * np.exp(0.3 * df.x)
    df["k"], df["w"] = np.digitize(df.y, [-1, 0, 1.5]), rng.integers(1, 4, n)
    return df.assign(time=np.exp(df.y / 2), event=rng.random(n) < 0.7, zeros=df.y.clip(0))


TERMS = ["cs(x)", "ci(x)", "cs(x, z)", "cs(z, by=t)", "ci(x, g)"]


@pytest.mark.parametrize("term", TERMS)
def test_units_order_and_repeats(term):
    df, formula = simulate(), f"y ~ v + {term}"
    fit = Colr(formula, df, freq_weights="w").fit()
    other = df.loc[df.index.repeat(df.w)].sample(frac=1, random_state=0)
    other = other.assign(x=other.x * 1e6 + 1.7e9, z=other.z * 1e-9, t=other.t == 1)
    again = Colr(formula, other).fit()
    assert again.llf == pytest.approx(fit.llf, abs=1e-3)
    assert again.params["v"] == pytest.approx(fit.params["v"], abs=1e-6)
    assert again.df_model == pytest.approx(fit.df_model, abs=1e-3)


@pytest.mark.parametrize(
    ("plain", "spelled"),
    [
        ("cs(x)", "x + cs(x)"),
        ("cs(x)", "center(x) + cs(x)"),
        ("cs(x, z)", "cs(x) + cs(z) + cs(x, z)"),
        ("cs(z, by=t)", "C(t) + cs(z) + z:t + cs(z, by=t)"),
        ("ci(x)", "cs(x) + ci(x)"),
        ("g", "cs(g)"),
    ],
)
def test_spellings_of_one_model(plain, spelled):
    df = simulate(1)
    one, two = (Colr(f"y ~ {terms}", df).fit() for terms in (plain, spelled))
    assert two.aic == pytest.approx(one.aic, abs=0.05)
    if plain in ("cs(x)", "cs(z, by=t)"):
        curves = [fit.shift_curve(plain, [-1, 0, 2]) for fit in (one, two)]
        np.testing.assert_allclose(*curves, atol=5e-3)


@pytest.mark.parametrize("term", [*TERMS, "cs(x, by=g)", "ci(g)", "ci(x, z, t)", "cs(x, z, v)"])
@pytest.mark.parametrize(
    ("model", "left", "right"),
    [
        (Polr, "k", ""),
        (Polr, "event", ""),
        (Colr, "zeros", ""),
        (Coxph, "Surv(time, event)", ""),
        (Lm, "y", "| v"),
        (Colr, "y | event", ""),
    ],
)
def test_pairings(model, left, right, term):
    df = simulate(2, 300)
    fit = model(f"{left} ~ {term} {right}", df).fit(cov_type="HC0")
    assert fit.converged
    assert term in fit.summary().as_text()
    assert fit.llf >= fit.llnull - 1e-6
    restored = pickle.loads(pickle.dumps(fit))
    assert restored.loglikeobs(df).sum() == pytest.approx(fit.llf)
    assert np.isfinite(fit.loglikeobs(simulate(3, 50).assign(time=1.0))).all()


def test_curve_is_the_linear_predictor_and_extends_straight():
    df = simulate()
    fit = Polr("k ~ x + cs(x)", df).fit()
    linear = fit.predict(which="linear")
    np.testing.assert_allclose(fit.shift_curve("x", df.x).estimate, linear - linear.mean(), 0, 1e-9)
    beyond = fit.shift_curve("x", df.x.max() + np.array([0, 0.5, 1])).estimate
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-9)
    assert len(fit.shift_curve("x")) == 100


@pytest.mark.parametrize("seed", range(4))
def test_skewed_parent_with_an_outlier(seed):
    rng = np.random.default_rng(seed)
    x = np.append(rng.lognormal(0, 1.5, 1999), 1e7)
    df = pd.DataFrame({"x": x, "y": rng.logistic(size=2000) - np.log(x)})
    fit, at = Colr("y ~ cs(x)", df).fit(), np.quantile(x, np.linspace(0.05, 0.95, 30))
    assert fit.converged
    assert np.std(fit.shift_curve("x", at).estimate - np.log(at)) < 0.15


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("cs(x):t", "terms of their own"),
        ("ci(x, z, v, t)", "1 to 3 named parents"),
        ("cs()", "1 to 3 parents"),
        ("ci(x, by=t)", "takes unquoted parents"),
        ("cs(x, by=x)", "also a parent"),
        ("cs(x, k=1)", "`k` must be"),
        ("x | cs(z)", "belong in the shift"),
        ("cs(xx)", "Unknown column 'xx'"),
        ("cs(I(0 * x))", "constant"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(ValueError, match=message):
        Colr(f"y ~ {terms}", simulate())
