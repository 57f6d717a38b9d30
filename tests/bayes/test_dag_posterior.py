"""Causal queries of a posterior against closed forms in its own draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tramdag_sm import Lm, Polr, TramDAG, datasets


@pytest.fixture(scope="module")
def df():
    rng, n = np.random.default_rng(0), 120
    age = rng.normal(50, 10, n)
    t = 1 * (rng.logistic(size=n) < (age - 50) / 10)
    m = 2 * t + 0.05 * age + rng.normal(size=n)
    y = t + 0.7 * m + rng.normal(size=n)
    grade = pd.cut(y + rng.logistic(size=n), [-np.inf, 2, 4, np.inf], labels=["low", "mid", "high"])
    return pd.DataFrame({"age": age, "t": t, "m": m, "y": y, "grade": grade}, np.arange(n)[::-1])


@pytest.fixture(scope="module")
def post(df):
    nodes = ["t ~ age", Lm("m ~ t + age"), Lm("y ~ t + m"), "grade ~ y"]
    return TramDAG(nodes).fit_bayes(df, draws=2000, rng=0)


def linear_effects(post, stride):
    m, y = (post[name].outcome_draws.iloc[::stride] for name in "my")
    return pd.DataFrame({"direct": y["t"], "indirect": y["m"] * m["t"]}).reset_index(drop=True)


def test_tables(post):
    assert post.draws.mean().to_numpy() == pytest.approx(post.params.to_numpy())
    assert post.params["y", "m"] == post["y"].params["m"]
    assert abs(post.draws["y", "m"].corr(post.draws["m", "t"])) < 0.08
    assert f"{post.log_evidence:.3f}" in post.summary().as_text()


def test_mediation_is_the_product_of_coefficients(post):
    found, expected = post.mediation("y", "t", draws=200), linear_effects(post, 10)
    expected.insert(0, "total", expected.sum(axis=1))
    np.testing.assert_allclose(found.draws, expected, atol=1e-4)
    assert found.estimate.to_numpy() == pytest.approx(expected.mean().to_numpy(), abs=1e-4)
    assert (expected < found.conf_int(0.2)[0]).mean().to_numpy() == pytest.approx(0.1, abs=0.011)
    assert "P(>0)" in found.summary().as_text()


def test_a_ratio_of_risks(post, df):
    found = post.effect("t == 1", "age", (40, 60), contrast="odds_ratio", draws=100)
    expected = 20 * post["t"].draws["age"].iloc[::20].to_numpy()
    assert np.log(found.draws.iloc[:, 0].to_numpy()) == pytest.approx(expected)
    assert found.estimate == pytest.approx(np.exp(expected.mean()))
    assert found.prob_positive == 1 and "P(>1)" in found.summary().as_text()


def test_intervals_include_the_sampling_of_the_rows():
    rng = np.random.default_rng(1)
    x, t = rng.normal(size=200), rng.integers(2, size=200)
    df = pd.DataFrame({"x": x, "t": t, "y": 5 * x * t + 0.1 * rng.normal(size=200)})
    post = Lm("y ~ x * t", df).fit_bayes(draws=2000, rng=0)
    assert post.effect("t", draws=300).bse == pytest.approx(5 * x.std() / np.sqrt(200), rel=0.12)
    assert post.effect("t", population=df.iloc[:150], draws=50).bse < 0.03


def test_distribution_and_sample_are_posterior_predictive(post):
    found = post.distribution("grade", do={"y": 9.0}, draws=2000)
    draws = post["grade"].draws
    risks = special.expit(draws["low|mid"] - 9 * draws["y"])
    assert found.pmf("low") == pytest.approx(risks.mean())
    assert found.summary_frame("pmf").loc["low", "upper"] == pytest.approx(np.sort(risks)[1949])
    far, m = {"t": 0, "age": 85}, post["m"].outcome_draws
    means = m["Intercept"] + 85 * m["age"]
    spread = np.sqrt(means.var() + (m["scale"] ** 2).mean())
    assert spread > 1.04 * m["scale"].mean()
    rows, found = post.sample(50_000, do=far, rng=0), post.distribution("m", do=far)
    assert rows["m"].std() == pytest.approx(spread, rel=0.015)
    assert found.std() == pytest.approx(spread, rel=0.03)
    assert found.mean() == pytest.approx(means.mean(), abs=0.05)
    assert found.quantile(0.9) == pytest.approx(rows["m"].quantile(0.9), abs=0.06)
    assert list(rows["grade"].cat.categories) == ["low", "mid", "high"]


def test_counterfactuals(post, df):
    rows = df[df.t == 0].head(3).copy()
    rows.iloc[1, 0] = np.nan
    found, total = (
        post.counterfactual(rows, {"t": 1}, draws=40),
        linear_effects(post, 50).sum(axis=1),
    )
    first = found.loc[rows.index[0]]
    np.testing.assert_allclose(first["y"], rows["y"].iloc[0] + total, atol=1e-7)
    assert found.loc[rows.index[1]].isna().all(axis=None)
    ends = post.counterfactual_intervals(rows, {"t": 1}, 0.01, draws=40).iloc[0]
    assert (ends["y", "lower"], ends["y", "upper"]) == (first["y"].min(), first["y"].max())
    assert (ends["grade", "lower"], ends["grade", "upper"]) == (
        first.grade.min(),
        first.grade.max(),
    )
    same = post.counterfactual(rows.iloc[[0]], {"t": 0}, draws=3)
    assert (same["y"] == rows["y"].iloc[0]).all()


def test_without_rows_a_query_asks_for_them(post, df):
    bare = pickle.loads(pickle.dumps(post))
    bare.remove_data()
    with pytest.raises(ValueError, match="population="):
        bare.effect("y", "t")
    same = bare.effect("y", "t", population=df, draws=20)
    assert same.draws.equals(post.effect("y", "t", draws=20).draws)
    assert df["age"].to_numpy()[:1].tobytes() not in pickle.dumps(bare)


def test_birthwt_agrees_with_the_likelihood():
    df, dag = datasets.birthwt(), TramDAG(["smoke ~ age", "bwt ~ age + lwt + smoke"])
    plain, found = (
        dag.fit(df).effect("bwt", "smoke"),
        dag.fit_bayes(df, rng=0).effect("bwt", "smoke", draws=400),
    )
    assert abs(found.estimate - plain.estimate) < 0.2 * plain.bse
    assert found.bse == pytest.approx(plain.bse, rel=0.1)


def test_sample_weights_are_refused(df):
    with pytest.raises(ValueError, match="pseudo-likelihood"):
        TramDAG([Polr("t ~ age")]).fit_bayes(df, sample_weights="age")


def test_bad_options(post):
    with pytest.raises(TypeError, match="Did you mean 'contrast'"):
        post.effect("y", "t", contrasts="ratio")
    with pytest.raises(ValueError, match="at least 2"):
        post.effect("y", "t", draws=1)
