"""Smooth terms under clusters and sample weights."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from patsy import dmatrix
from scipy import stats
from statsmodels.regression.linear_model import WLS

from tramdag_sm import BoxCox, Colr, Lm, Polr, TramDAG
from tramdag_sm.node import likelihood
from tramdag_sm.threads import row_blocks
from tramdag_sm.variance.units import SignFlips

CLUSTER = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}


def clustered(seed, count=30, size=15):
    """Only z has an effect. It varies within clusters, and x between them."""
    rng, g = np.random.default_rng(seed), np.arange(count * size) // size
    df = pd.DataFrame({"g": g, "x": rng.normal(size=count)[g], "z": rng.normal(size=g.size)})
    df["y"] = np.sin(2 * df.z) + 0.7 * rng.normal(size=count)[g] + rng.normal(size=g.size)
    return df.assign(
        k=np.digitize(df.y, [-1, 0, 1]),
        t=rng.integers(2, size=g.size),
        f=rng.integers(1, 4, g.size),
        w=rng.lognormal(0, 1.5, g.size),
    )


def test_the_moments_are_those_of_every_choice_of_signs():
    terms = np.random.default_rng(0).normal(size=(7, 3))
    copies = np.array([1, 1, 2, 1, 3, 1, 1])
    signs = np.array(list(product([-1, 1], repeat=10)))
    squares = np.square(signs @ terms.repeat(copies, axis=0)).sum(axis=1)
    statistic, df = SignFlips.of(terms, copies).as_chi_square(60.0, np.zeros((3, 3)))
    assert stats.chi2(df).stats("s") == pytest.approx(stats.skew(squares))
    assert (statistic - df) / np.sqrt(2 * df) == pytest.approx(
        (60 - squares.mean()) / squares.std()
    )


@pytest.mark.parametrize(
    ("formula", "weights", "options"),
    [("k ~ cs(x)", {}, CLUSTER), ("t ~ cs(z)", {"sample_weights": "w"}, {})],
)
def test_a_term_without_effect_is_flat_and_its_pvalues_are_uniform(formula, weights, options):
    fits = (Polr(formula, clustered(seed), **weights).fit(**options) for seed in range(100))
    found = pd.concat(fit.smooth_table() for fit in fits)
    assert stats.kstest(found.pvalue, "uniform").pvalue > 0.001
    assert (found.pvalue < 0.05).sum() <= stats.binom.ppf(0.999, 100, 0.05)
    assert found.edf.mean() < 2


def test_a_real_curve_is_found_beside_one_that_is_not():
    df, at = clustered(0, 60), np.linspace(-1.5, 1.5, 9)
    fit = BoxCox("y ~ cs(x) + cs(z)", df).fit(**CLUSTER)
    assert fit.smooth_table().pvalue["cs(z)"] < 1e-5 and fit.llr_pvalue < 1e-3
    assert fit.edf["cs(x)"] < 4 < fit.edf["cs(z)"]
    assert_allclose(fit.shift_curve("z", at).estimate, np.sin(2 * at) / np.hypot(0.7, 1), atol=0.3)


def test_copies_of_a_row_in_its_cluster_add_nothing():
    df = clustered(1, 400, 1)
    once = Polr("k ~ cs(z)", df).fit(**CLUSTER)
    often = Polr("k ~ cs(z)", df.assign(f=10), freq_weights="f").fit(**CLUSTER)
    assert_allclose(often.smooth_table(), once.smooth_table(), 0.05, 1e-6)
    assert_allclose(*(own.shift_curve("z", [-1, 0, 1]) for own in (often, once)), atol=0.05)


def test_every_route_gives_the_same_tests(reload):
    df, formula = clustered(2), "y ~ cs(x) + cs(z)"
    fit, plain = Colr(formula, df).fit(**CLUSTER), Colr(formula, df).fit()
    expected = fit.smooth_table().iloc[:, 1:]
    later = plain.get_robustcov_results("cluster", groups="g")
    assert_allclose(later.params, plain.params)
    in_dag = TramDAG([formula]).fit(df, **CLUSTER)["y"]
    for other in (later, in_dag, reload(later, remove_data=False), reload(fit, remove_data=True)):
        assert_allclose(other.smooth_table().iloc[:, 1:], expected)
        assert other.llr_pvalue == pytest.approx(fit.llr_pvalue)
    assert_allclose(reload(fit, remove_data=True).shift_curve("x"), fit.shift_curve("x"))
    assert_allclose(later.get_robustcov_results("nonrobust").smooth_table(), plain.smooth_table())


def test_clusters_may_span_blocks_of_rows(monkeypatch):
    model = Polr("k ~ cs(x)", clustered(3))
    expected = model.fit(**CLUSTER).smooth_table()
    for size in (7, 50):
        monkeypatch.setattr(likelihood, "row_blocks", lambda n, _, size=size: row_blocks(n, size))
        assert_allclose(model.fit(**CLUSTER).smooth_table(), expected, 1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ cs(z) + C(g)", CLUSTER),
        ("y ~ cs(z) | t", CLUSTER),
        ("y | t ~ cs(z, x)", CLUSTER),
        ("y ~ cs(z)", {"cov_type": "jackknife", "cov_kwds": {"groups": "g"}}),
        ("y ~ cs(z)", {"cov_type": "cluster", "cov_kwds": {"groups": ["g", np.arange(450) % 20]}}),
        ("y ~ cs(z)", {"cov_type": "HAC", "cov_kwds": {"maxlags": 10}}),
    ],
)
@pytest.mark.parametrize("model", [Colr, Polr])
def test_other_models_and_covariances_find_the_curve(model, formula, options):
    assert model(formula, clustered(4)).fit(**options).smooth_table().pvalue.min() < 0.01


@settings(max_examples=10)
@given(
    st.integers(0, 1000),
    st.floats(1e-3, 1e3),
    st.sampled_from(["k ~ x + cs(x)", "k ~ t + cs(z, by=t)", "k ~ ci(z)"]),
    st.sampled_from([CLUSTER, {}]),
)
def test_units_order_and_repeats_change_nothing(seed, unit, formula, options):
    df = clustered(seed)
    short = Polr(formula, df, freq_weights="f", sample_weights="w").fit(**options)
    long = df.loc[df.index.repeat(df.f)].sample(frac=1, random_state=seed, ignore_index=True)
    long[["x", "z", "w"]] *= unit
    found = Polr(formula, long, sample_weights="w").fit(**options)
    assert_allclose(found.smooth_table(), short.smooth_table(), 1e-4, 1e-6)


def fanning(seed, effect, size=300):
    """The spread grows with x, twentyfold in variance."""
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.uniform(size=size), "g": np.arange(size) % 40})
    noise = np.exp(1.5 * df.x - 0.75) * rng.normal(size=size)
    df["y"] = effect * (2 * df.x + np.sin(6 * df.x) / 3) + noise
    return df.assign(w=rng.lognormal(0, 0.5, size), k=pd.qcut(df.y, 70, labels=False))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ({}, CLUSTER),
        ({}, {"cov_type": "HC1"}),
        ({}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        ({}, CLUSTER | {"cov_type": "jackknife"}),
        ({"sample_weights": "w"}, {}),
    ],
)
@pytest.mark.parametrize(
    ("model", "formula"),
    [(Colr, "y ~ cs(x) | x"), (Lm, "y ~ cs(x) | bs(x, df=5)"), (Polr, "k ~ cs(x) | x")],
)
def test_a_curve_is_found_in_a_parent_of_the_scale(model, formula, weights, options):
    fit = model(formula, fanning(0, 4.0), **weights).fit(**options)
    assert fit.smooth_table().pvalue["cs(x)"] < 1e-3 and fit.llr_pvalue < 1e-3


@pytest.mark.parametrize("options", [{}, CLUSTER])
def test_a_parent_of_the_scale_alone_has_no_curve(options):
    fits = (Lm("y ~ cs(x) | bs(x, df=4)", fanning(seed, 0.0)).fit(**options) for seed in range(100))
    pvalues = pd.concat(fit.smooth_table() for fit in fits).pvalue
    assert pvalues.notna().all() and (pvalues < 0.05).sum() <= stats.binom.ppf(0.999, 100, 0.05)


@pytest.mark.parametrize("model", [Lm, BoxCox])
def test_the_origin_of_the_scale_does_not_weaken_the_wald_test(model, reload):
    df = fanning(0, 2.0)
    columns = np.asarray(dmatrix("bs(x, df=5) - 1", df))  # all zero only at the least x
    found = []
    for origin in (0.0, columns.mean(axis=0)):
        df[list("abcde")] = columns - origin
        fit = model("y ~ cs(x) | a + b + c + d + e", df).fit()
        found.append(fit.smooth_table().statistic["cs(x)"])
        assert_allclose(reload(fit, remove_data=True).smooth_table(), fit.smooth_table())
    assert found[0] == pytest.approx(found[1], rel=0.05)


def test_many_cutpoints_are_tested_at_the_mean_of_the_scale_columns():
    df = fanning(0, 2.0)
    fit = Polr("k ~ cs(x) | bs(x, df=5)", df).fit()
    means = np.asarray(dmatrix("bs(x, df=5) - 1", df)).mean(axis=0)
    node, p = fit.node, fit.node.structure.predictors.layout.n_shift
    beta = node.public_params[:p]
    covariance = node.structure.coordinates.public_covariance(node.params, node.covariance)
    jacobian = np.hstack([np.eye(p), -np.outer(beta, means)])  # of beta / exp(means @ gamma)
    expected = beta @ np.linalg.solve(jacobian @ covariance[: p + 5, : p + 5] @ jacobian.T, beta)
    assert fit.smooth_table().statistic["cs(x)"] == pytest.approx(expected, rel=0.02)


def test_the_wald_test_beside_a_scale_is_that_of_weighted_least_squares():
    df = fanning(0, 0.15, 10_000)
    found = Lm("y ~ cs(x) | bs(x, df=5)", df).fit().smooth_table().statistic["cs(x)"]
    known = WLS(df.y, dmatrix("bs(x, df=5)", df), np.exp(-3 * df.x)).fit()
    assert found == pytest.approx(known.fvalue * known.df_model, rel=0.1)
