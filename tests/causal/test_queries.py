import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Coxph, Lm, Polr, TramDAG, datasets
from tramdag_sm.errors import CounterfactualWarning


@pytest.fixture(scope="module")
def df():
    random, n = np.random.default_rng(0), 600
    x = random.normal(size=n)
    a = (x + random.logistic(size=n) > 0).astype(int)
    m = a + 0.5 * x + random.normal(size=n)
    y = 0.5 * a + 0.8 * m + x + random.normal(size=n)
    k = pd.cut(m + random.logistic(size=n), [-99, 0, 1.5, 99], labels=["low", "mid", "high"])
    g, w = random.choice(["f", "m"], n), random.integers(1, 4, n)
    zeros = np.maximum(m + random.logistic(size=n), 0)
    return pd.DataFrame(
        {"x": x, "a": a, "m": m, "y": y, "k": k, "g": g, "w": w, "z": zeros}
    ).assign(id=np.arange(n) // 6)


LINEAR = TramDAG([Lm("m ~ a + x"), Lm("y ~ a + m + x")])
MIXED = TramDAG(["a ~ x + g", "m ~ a + x", "k ~ m", "z ~ m", "y ~ k + z + x"])
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def test_stroke_trial(shared):
    folder = shared / "data/tramdag/magic-mrclean/ls"
    node = Polr("mRS_3m ~ Age + C(mRS_pre) + NIHSSa + T", pd.read_csv(folder / "obs.csv")).fit()
    effect = node.effect("mRS_3m <= 2", "T", population=pd.read_csv(folder / "rct.csv"))
    assert effect.estimate == pytest.approx(0.142843, abs=1e-5)
    assert effect.bse == pytest.approx(0.023, abs=5e-4)
    assert effect.conf_int()[0] < 0.132 < effect.conf_int()[1]


def test_vaca(shared):
    rows = pd.read_csv(shared / "data/tramdag/vaca/obs.csv")
    fit = TramDAG(["x1 ~ 1", "x2 ~ x1", "x3 ~ x1 + x2"]).fit(rows)
    for value, mean in ((-3, -1), (-1, -0.5), (0, -0.25)):
        found = fit.distribution("x3", do={"x2": value})
        assert found.mean() == pytest.approx(mean, abs=0.08)
        assert found.std() == pytest.approx(2.305, abs=0.05)


def test_linear_mediation_is_the_product_of_coefficients_with_sobels_error(df):
    fit = LINEAR.fit(df)
    first, second = fit["m"].outcome_params, fit["y"].outcome_params
    parts = fit.mediation("y", "a")
    assert parts.estimate["direct"] == pytest.approx(second["a"], abs=1e-4)
    assert parts.estimate["indirect"] == pytest.approx(first["a"] * second["m"], abs=1e-4)

    def error(outcome, columns):  # of the first column's least-squares coefficient
        design = np.column_stack([df[columns], np.ones(len(df))])
        squares = np.linalg.lstsq(design, df[outcome], rcond=None)[1][0]
        return np.sqrt(squares / len(df) * np.linalg.inv(design.T @ design)[0, 0])

    sobel = np.hypot(second["m"] * error("m", ["a", "x"]), first["a"] * error("y", list("max")))
    assert parts.bse["indirect"] == pytest.approx(sobel, rel=0.01)
    shifted = fit.effect("y", "a", quantile=0.8, population=df.head(1))
    assert shifted.estimate == pytest.approx(parts.estimate["total"], abs=1e-3)
    assert fit.effect("y", "a", do={"m": 0}).estimate == pytest.approx(second["a"], abs=1e-5)


def test_counterfactuals_of_a_linear_model(df):
    fit, rows = LINEAR.fit(df), df.head(5).set_axis(list("aabcd"))
    found = fit.counterfactual(rows, do={"m": lambda row: row.m + 2})
    assert_allclose(found.y, rows.y + 2 * fit["y"].outcome_params["m"])
    assert found.index.equals(rows.index) and (found.x == rows.x).all()


def test_abduction_returns_the_rows_and_ordinal_counterfactuals_are_draws(df):
    fit = MIXED.fit(df)
    back = fit.sample(latent=fit.abduct(df))
    assert_allclose(back[list("amzy")], df[list("amzy")], atol=1e-8)
    assert (back.k == df.k).all()
    raised = fit.counterfactual(df, do={"m": df.m + 1}, draws=3)
    assert (raised.k.cat.codes.to_numpy() >= df.k.cat.codes.to_numpy().repeat(3)).all()
    with pytest.warns(CounterfactualWarning):
        fit.counterfactual(df, do={"a": 1})


@pytest.mark.parametrize(
    "event", ["y > 1", "k >= 'mid' & y < 2", "y - x > 1", "z == 0", "0 < y <= x or g == 'f'"]
)
def test_events_agree_with_a_large_sample(df, event):
    fit = MIXED.fit(df)
    draws = fit.sample(200_000, do={"a": 1}, rng=0)
    risk = fit.effect(event, "a", estimator="model").potential_outcomes().estimate[1]
    assert risk == pytest.approx(draws.eval(event, engine="python").mean(), abs=0.004)


def test_distribution_under_a_policy_agrees_with_a_large_sample(df):
    fit, do = MIXED.fit(df), {"m": lambda row: 0.5 * row.m + (row.g == "f")}
    draws, found = fit.sample(200_000, do=do, rng=0), fit.distribution("y", do=do)
    expected = [draws.y.mean(), draws.y.std(), draws.y.quantile(0.9)]
    assert_allclose([found.mean(), found.std(), found.quantile(0.9)], expected, atol=0.025)
    masses = fit.distribution("k", do=do).summary_frame("pmf").estimate
    assert_allclose(masses, draws.k.value_counts(normalize=True, sort=False), atol=0.004)


@pytest.mark.parametrize("options", [{}, CLUSTERED, {"sample_weights": "w"}])
def test_bootstrap_agrees_with_the_delta_method(df, options):
    fit = TramDAG(["k ~ a + x", "y ~ a + k + x"]).fit(df, **options)
    delta = fit.mediation("y > 1", "a", contrast="ratio")
    boot = fit.mediation("y > 1", "a", contrast="ratio", method="bootstrap", n_boot=150)
    assert_allclose(boot.bse, delta.bse, rtol=0.2)


def test_frequency_weights_and_row_order_change_nothing(df):
    weighted = LINEAR.fit(df, "HC1", freq_weights="w").mediation("y > 1", "a", by="g")
    copies = df.loc[df.index.repeat(df.w)].sample(frac=1, random_state=0)
    repeated = LINEAR.fit(copies, "HC1").mediation("y > 1", "a", by="g")
    assert_allclose(weighted.summary_frame(), repeated.summary_frame(), atol=1e-6)
    assert "no term" in " ".join(weighted.summary().notes)


@pytest.mark.parametrize("options", [{}, CLUSTERED, {"missing": "nodewise", **CLUSTERED}])
def test_a_fit_without_rows_gives_the_same_answers(df, options):
    rows = df.assign(y=df.y.mask(df.index < 30)) if "missing" in options else df
    fit = LINEAR.fit(rows, **options)
    default, given = fit.mediation("y", "a"), fit.mediation("y", "a", population=df)
    draws = fit.sample(20, rng=1)
    fit.remove_data()
    with pytest.raises(ValueError, match="population="):
        fit.effect("y", "a", (0, 1))
    after = fit.mediation("y", "a", population=df)
    assert_allclose(after.summary_frame(), given.summary_frame(), atol=1e-9)
    assert_allclose(after.bse, default.bse, rtol=0.01)
    pd.testing.assert_frame_equal(fit.sample(20, population=df, rng=1), draws)


def test_survival_effects_match_the_predictions():
    rows = datasets.gbsg2()
    node = Coxph("Surv(time, cens) ~ horTh + age", rows).fit()
    treated = rows.assign(horTh=max(rows.horTh.tolist()))
    curve = (
        node.effect(["time > 500", "time > 1000"], "horTh", estimator="model")
        .potential_outcomes()
        .estimate
    )
    assert_allclose(curve.iloc[1::2], node.predict(treated, which="sf", at=[500, 1000]).mean())
    restricted = (
        node.effect("horTh", rmst=1500, estimator="model").potential_outcomes().estimate.iloc[1]
    )
    assert restricted == pytest.approx(node.predict(treated, which="rmst", at=1500).mean())


def test_quantiles_on_point_masses(df):
    with pytest.raises(ValueError, match="no standard error"):
        Colr("z ~ a", df).fit().effect("a", quantile=0.1)
    exact = Colr("y ~ a + x", df, order=20).fit().effect("a", quantile=0.5)
    rounded = Polr("y ~ a + x", df.round({"y": 1})).fit().effect("a", quantile=0.5)
    assert rounded.estimate == pytest.approx(exact.estimate, abs=exact.bse)
    assert rounded.bse == pytest.approx(exact.bse, rel=0.3)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda fit: fit.sample(5, do={"mm": 1}), "Did you mean 'm'"),
        (lambda fit: fit.sample(5, do={"m": np.nan}), "NaN"),
        (lambda fit: fit.sample(5, do={"a": 0.5}), "not among the levels"),
        (lambda fit: fit.sample(5, do={"g": "x"}), "not among the levels"),
        (lambda fit: fit.sample(5, do={"m": lambda row: row.y}), "descendant"),
        (lambda fit: fit.effect("k == 'top'", "a"), "Unknown level"),
        (lambda fit: fit.effect("y.sum() > 1", "a"), "Bad event"),
        (lambda fit: fit.effect("k", "a"), "no mean"),
        (lambda fit: fit.effect("y", "m"), "values="),
        (lambda fit: fit.effect("y", "a", by="k"), "intervention changes"),
        (lambda fit: fit.effect("z", "k", ("low", "mid")), "No directed path"),
    ],
)
def test_bad_queries_name_the_cause(df, query, message):
    with pytest.raises(ValueError, match=message):
        query(MIXED.fit(df))


@pytest.mark.parametrize("options", [{}, CLUSTERED])
def test_missing_edges_finds_the_one_left_out(df, options):
    fit = TramDAG(["a ~ x", "m ~ a + x", "k ~ m", "y ~ a + m"]).fit(df, **options)
    tests = fit.test_missing_edges()
    assert tests.loc[0, ["parent", "child"]].tolist() == ["x", "y"]
    assert tests.pvalue_adjusted.notna().all() and tests.pvalue_adjusted[0] < 1e-6
    assert '"a" -> "m"' in fit.to_dot()
    assert fit.coefficient_matrix().loc["a", "m"] == pytest.approx(-fit["m"].params["a"])
