"""A pooled fit's queries, `impute`, `pool`, and the warning about dropped rows."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.imputation import mice

import tramdag_sm
from tramdag_sm import Colr, ConvergenceWarning, Coxph, Lm, MissingDataWarning, Polr, TramDAG, pool
from tramdag_sm.fit.rubin import Between, pooled_test
from tramdag_sm.fit.wald import ChiSquare
from tramdag_sm.imputation import chains

pytestmark = pytest.mark.filterwarnings("error", "ignore::tramdag_sm.OverlapWarning")
DAG = TramDAG(["t ~ x + w", "m ~ t + x", "y ~ t * x + m + g"])
INCOMPLETE = ["x", "g", "t", "m", "y"]


def cohort(n=400, seed=0):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n)
    x, g = np.exp(0.3 * w + 0.4 * rng.normal(size=n)), rng.choice(["a", "b", "c"], n)
    t = (x - 1 + rng.logistic(size=n) > 0).astype(int)
    m = t + x + rng.normal(size=n)
    y = t + x + t * x + m + (g == "b") + rng.logistic(size=n)
    return pd.DataFrame({"w": w, "x": x, "g": g, "t": t, "m": m, "y": y, "id": np.arange(n) // 8})


def with_blanks(data, names, share=0.15):
    rng = np.random.default_rng(1)
    return data.assign(**{k: data[k].mask(rng.random(len(data)) < share) for k in names})


@pytest.fixture(scope="module")
def data():
    return with_blanks(cohort(), INCOMPLETE)


@pytest.fixture(scope="module")
def fit(data):
    return DAG.fit(data, missing="impute", imputations=5)


@pytest.fixture(scope="module")
def each(fit):
    return [DAG.fit(frame) for frame in fit.impute()]


def episodes(data):
    early = data.assign(start=0.0, stop=np.exp(data.w), dead=0)
    return pd.concat([early, early.assign(start=early.stop, stop=3 * early.stop, dead=1)])


def rubin(estimates, errors):
    count = len(estimates)
    variance = np.mean(np.square(errors), 0) + (1 + 1 / count) * np.var(estimates, 0, ddof=1)
    return np.mean(estimates, 0), np.sqrt(variance)


def test_degrees_of_freedom_are_those_of_mice():
    """pool.scalar(c(1, 1.4, .7, 1.2, .9), c(.2, .25, .22, .18, .21), 50, 3) of mice 3.15."""
    between = Between.of(np.array([[1, 1.4, 0.7, 1.2, 0.9]]).T, 47)
    total = 0.212 + between.variances
    assert_allclose([total[0], between.df(total)[0]], [0.2996, 18.9774761958])
    assert between.joint_df(total[:, None]) == pytest.approx(18.9774761958)


def test_the_d2_rule_leaves_equal_tests_as_they_are():
    assert pooled_test([ChiSquare(7.0, 3, "LR")] * 5).pvalue == pytest.approx(
        stats.chi2.sf(7, 3), 1e-4
    )


def test_coefficients_follow_rubins_rules(fit, each):
    pooled = pool(each)
    names = pooled.params.index
    by_hand = rubin([one.params[names] for one in each], [one.bse[names] for one in each])
    assert_allclose([pooled.params, pooled.bse], by_hand)
    # The frames' own fits choose their own knots.
    assert (np.abs(fit.params[names] - pooled.params) < 0.1 * pooled.bse).all()
    assert_allclose(fit.bse[names], pooled.bse, rtol=0.02)
    assert_allclose(fit.fmi[names], pooled.fmi, atol=0.03)
    row = fit["y"].summary_frame().loc["m"]
    assert row.upper - row.estimate == pytest.approx(stats.t.ppf(0.975, row.df) * row.std_err)
    for test in (fit["y"].t_test("m"), fit["y"].wald_test("m")):
        assert float(test.pvalue) == pytest.approx(row.pvalue, rel=1e-4)
    assert fit["y"].lr_test_terms("m").pvalue["m"] == pytest.approx(row.pvalue, rel=1e-4)
    assert pooled.wald_test("y:m").pvalue == pytest.approx(pooled.pvalues["y", "m"])


@pytest.mark.parametrize(
    "query",
    [
        lambda fit: fit.effect("y", "t"),
        lambda fit: fit.effect("y > 5", "t", by="g", contrast="ratio"),
        lambda fit: fit.effect("y", "x", (1, 2), quantile=0.5),
        lambda fit: fit.mediation("y", "t"),
    ],
)
def test_effects_follow_rubins_rules(fit, each, query):
    found, parts = query(fit), [query(one) for one in each]
    values, errors = (
        np.array([np.atleast_1d(getattr(p, k)) for p in parts]) for k in ("estimate", "bse")
    )
    mean, error = rubin(values, errors)
    if "ratio" in found.summary().tables[0].title:
        logs, spread = rubin(np.log(values), errors / values)
        mean, error = np.exp(logs), np.exp(logs) * spread
    assert_allclose(
        [np.atleast_1d(pool(parts).estimate), np.atleast_1d(pool(parts).bse)], [mean, error]
    )
    assert (np.abs(found.estimate - mean) < 0.15 * error).all()
    assert_allclose(found.bse, error, rtol=0.06)
    assert "FMI" in found.summary().as_text() and np.all(found.fmi > 0)


def test_routes_to_one_answer(fit, data):
    effect, node = fit.effect("y", "t", estimator="model"), fit["y"]
    means = [fit.distribution("y", {"t": t}).mean() for t in (0, 1)]
    assert means[1] - means[0] == pytest.approx(effect.estimate, rel=0.01)
    assert fit.conditional_effects("y", "t").estimate.mean() == pytest.approx(
        effect.estimate, rel=0.01
    )
    draws = [fit.sample(40_000, {"t": t}, rng=0).y.mean() for t in (0, 1)]
    assert draws[1] - draws[0] == pytest.approx(effect.estimate, rel=0.02)
    margin, direct = (
        node.get_margeff(dummy=True, variables="t"),
        node.effect("t", estimator="model"),
    )
    assert margin.margeff[0] == pytest.approx(direct.estimate, rel=0.01)
    assert margin.margeff_se[0] == pytest.approx(direct.bse, rel=0.08)
    complete = data.dropna().index
    for rows in (node.get_prediction().summary_frame(), fit.conditional_effects("y", "t")):
        assert rows.notna().all(axis=None) and len(rows) == len(data)
    assert_allclose(
        node.get_prediction().summary_frame().loc[complete],
        node.get_prediction(data.dropna()).summary_frame(),
    )
    natural = fit.counterfactual(do={}, draws=5)
    assert_allclose(natural.m.unstack(), np.transpose([frame.m for frame in fit.impute()]))
    boot = fit.effect("y", "t", estimator="model", method="bootstrap", n_boot=100)
    assert boot.estimate == pytest.approx(effect.estimate) and boot.bse == pytest.approx(
        effect.bse, rel=0.2
    )


def test_checks_balance_and_plots(fit, data):
    assert (fit.check().verdict == "pass").all()
    wrong = Colr(
        "y ~ t + x", data.assign(y=data.y + 3 * np.cos(3 * data.x.fillna(1))), missing="impute"
    )
    assert wrong.fit(imputations=5).check().iloc[0][["check", "verdict"]].tolist() == [
        "linearity",
        "fail",
    ]
    assert fit.weights("t").shape == (len(data), 5)
    assert fit.balance("t").loc["w", "before"] > 0.3 > 0.1 > abs(fit.balance("t").loc["w", "after"])
    assert [ax.get_xlabel()[0] for ax in fit.plot_imputations(["g", "x"])] == ["g", "x"]
    pyplot.close("all")
    small = Colr("y ~ t * x + m", data, missing="impute").fit(imputations=2)
    assert fit["y"].compare_lr_test(small).pvalue == pytest.approx(
        fit["y"].lr_test_terms("g").pvalue["g"]
    )
    assert 0 < fit.effect("y", "t").sensitivity("w").robustness_value < 1


@pytest.mark.parametrize("covariance", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}])
def test_a_saved_fit_answers_alike(data, reload, path, covariance):
    fit = DAG.fit(data, missing="impute", imputations=3, **covariance)
    loaded = reload(fit)
    assert loaded.summary().as_text() == fit.summary().as_text()
    for rows in (cohort(50, 9), data[::-1]):
        found, known = (
            one.effect("y", "t", population=rows).summary_frame() for one in (loaded, fit)
        )
        assert_allclose(found, known, rtol=1e-5)
    assert_allclose(known, fit.effect("y", "t").summary_frame())
    assert pickle.loads(pickle.dumps(fit)).bse.equals(fit.bse)
    with pytest.raises(ValueError, match="saved without its rows"):
        fit.save(path, remove_data=False)
    with pytest.raises(ValueError, match="only the whole DAG"):
        reload(fit["y"]).effect("t", population=data)
    with pytest.raises(ValueError, match="rows of `population` lack"):
        fit.effect("y", "t", population=data[:200])


def test_other_rows_are_completed_under_the_fit(fit, data):
    new = pd.DataFrame({"w": 0.0, "x": 1.0, "g": "a", "t": [0, 1], "m": 2.0, "y": np.nan})
    drawn = pd.concat(fit.impute(new.loc[[0, 1] * 200], draws=4)).groupby("t").y.mean()
    assert_allclose(drawn, fit["y"].predict(new), atol=0.45)
    assert new.y.isna().all()


DTYPES = {
    "nullable": {"t": "Int64", "b": "boolean", "g": "string", "x": "Float64"},
    "arrow": {
        "t": "int64[pyarrow]",
        "b": "bool[pyarrow]",
        "g": "string[pyarrow]",
        "x": "double[pyarrow]",
    },
    "objects": dict.fromkeys("tbgx", object),
    "categories": {"g": "category"},
}


@settings(max_examples=6)
@given(st.sampled_from(list(DTYPES)), st.integers(0, 99), st.sampled_from([1e-4, 1.0, 1e5]))
def test_the_form_of_the_data_changes_no_draw(dtypes, seed, unit):
    clean = with_blanks(cohort(150).assign(b=lambda d: d.w > 0), ["x", "g", "t", "b", "y"])
    model = Colr("y ~ t + x + g + b", missing="impute")
    rows = clean.assign(x=clean.x * unit).astype(DTYPES[dtypes]).sample(frac=1, random_state=seed)
    rows.index, before = ["same"] * len(rows), rows.copy().set_axis(["same"] * len(rows))
    known, found = (model.fit(data=each, imputations=2) for each in (clean, rows))
    assert_allclose(sorted(found.tvalues[:5]), sorted(known.tvalues[:5]), rtol=1e-4)
    pd.testing.assert_frame_equal(rows, before)
    frame = found.impute()[0]
    assert frame.dtypes.equals(rows.dtypes) and frame.notna().all(axis=None)
    assert (frame.x > 0).all() and {*frame.t} == {0, 1} and {*frame.g} == {"a", "b", "c"}


def test_the_threads_change_no_draw(fit, data, monkeypatch):
    monkeypatch.setattr(chains, "_THREADED_ROWS", 0)
    count = tramdag_sm.get_num_threads()
    try:
        tramdag_sm.set_num_threads(count + 1)
        assert DAG.fit(data, missing="impute", imputations=5).params.equals(fit.params)
    finally:
        tramdag_sm.set_num_threads(count)


def test_values_are_ones_that_the_variable_takes():
    full = cohort().assign(count=lambda d: np.floor(8 * d.x), y=lambda d: d.y + np.log(d.x))
    dag = TramDAG([Lm("count ~ w"), Lm("t ~ w"), Lm("x ~ w"), "y ~ count + C(t) + np.log(x)"])
    frame = pd.concat(
        dag.fit(with_blanks(full, ["count", "t", "x", "y"], 0.3), missing="impute").impute()
    )
    assert (frame["count"] % 1 == 0).all() and {*frame.t} == {0, 1} and (frame.x > 0).all()


def test_a_rare_level_among_the_incomplete_rows():
    data = with_blanks(cohort(), ["x"])
    data.loc[data.index[data.x.isna()][:2], "g"] = "rare"
    fit = Colr("y ~ x + g", data, missing="impute").fit(imputations=8)
    assert fit.converged and max(frame.x.max() for frame in fit.impute()) < 3 * data.x.max()
    with pytest.raises(ValueError, match="'x' is never observed in rows like.*'rare'"):
        Colr("x ~ y + g", data, missing="impute").fit()


def test_an_interval_without_ends_stays_in_the_average():
    full = cohort().assign(low=lambda d: np.floor(d.y), high=lambda d: d.low + 1)
    data = full.assign(low=full.low.mask(full.x > 1.5), high=full.high.mask(full.x > 1.5))
    kept = Colr("Interval(low, high) ~ x", data, missing="impute").fit()
    assert kept.nobs == len(data)
    with pytest.warns(MissingDataWarning):
        assert kept.params["x"] == pytest.approx(
            Colr(kept.model.formula, data).fit().params["x"], rel=0.02
        )


def test_a_refit_starts_from_the_incomplete_rows(data):
    fit = Colr("y ~ x", data).fit(missing="impute", imputations=2)
    assert fit.model.fit(imputations=2).params.equals(fit.params)


def test_complete_data_get_the_plain_fit():
    plain, asked = (Colr("y ~ x", cohort(), missing=k).fit() for k in ("drop", "impute"))
    assert asked.summary().as_text() == plain.summary().as_text() and not asked.fmi.any()


def test_chains_that_do_not_mix_say_so(monkeypatch):
    monkeypatch.setattr(chains, "_SPACINGS", (3,))
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    data = pd.DataFrame(
        {"x": np.where(np.arange(2000) < 30, x, np.nan), "y": x + rng.normal(size=2000)}
    )
    with pytest.warns(ConvergenceWarning, match="did NOT mix"):
        fit = Lm("y ~ x", data, missing="impute").fit(imputations=4)
    assert not fit.converged and "did NOT mix" in " ".join(fit.summary().notes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda d: Colr("y ~ x", d.assign(x=np.nan), missing="impute").fit(),
            "'x' is missing in every",
        ),
        (lambda d: Colr("y ~ x", d, missing="impute").fit(imputations=1), "at least 2"),
        (lambda d: Colr("y ~ x", d, missing="impute").fit(imputations=1e6), "limit is 10,000"),
        (lambda d: Colr("y ~ x", d).fit(imputations=5), "needs missing='impute'"),
        (lambda d: Colr("y ~ x", d, missing="impute").fit_bayes(), "Only `fit`"),
        (lambda d: Colr("y ~ x", dd.from_pandas(d, 2), missing="impute").fit(), "Dask"),
        (lambda d: Colr("y ~ x.rank()", d, missing="impute").fit(), "depends on the other rows"),
        (
            lambda d: Colr("y ~ x", d, missing="impute", freq_weights=d.id / 7).fit(),
            "whole numbers",
        ),
        (
            lambda d: Coxph("x | g ~ w", d, missing="impute", partial=True).fit(),
            "'g' cannot be imputed",
        ),
        (
            lambda d: Polr("t ~ x", d, missing="impute").fit(imputations=2).conf_int_profile(),
            "Wald",
        ),
        (
            lambda d: Lm("y ~ t + w", d.assign(w=d.w.mask(d.t == 1)), missing="impute").fit(),
            "'w' is missing in all .* rows with t = 1",
        ),
        (
            lambda d: Coxph("Surv(start, stop, dead) ~ x", episodes(d), missing="impute").fit(),
            "subject=",
        ),
        (lambda d: pool([Polr(f"t ~ {k}", d.dropna()).fit() for k in "xw"]), "same models"),
        (lambda d: pool([Polr("t ~ x", d.dropna()).fit()]), "at least two"),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call(data)


def test_statsmodels_mice_takes_our_nodes():
    np.random.seed(0)  # noqa: NPY002
    chained = mice.MICEData(with_blanks(cohort(), ["x"])[["y", "x", "t"]])
    analysis = mice.MICE("y ~ x + t", Colr, chained)
    found, ours = analysis.fit(2, 4), pool(analysis.results_list)
    assert_allclose([found.params[:2], found.bse[:2]], [ours.params, ours.bse])
    assert "Colr" in found.summary().as_text()


@pytest.mark.parametrize(
    "fit_of",
    [
        lambda d: Colr("y ~ x + t", d).fit(),
        lambda d: TramDAG(["t ~ w", "y ~ x + t"]).fit(d),
        lambda d: TramDAG(["t ~ w", "y ~ x + t"]).fit(d, missing="nodewise"),
        lambda d: Colr("y ~ x + t", dd.from_pandas(d, 3)).fit(),
    ],
)
def test_dropping_unlike_rows_warns(fit_of):
    full = cohort(1000)
    ranks = full.y.rank(pct=True)
    for lost in (ranks > 0.9, (ranks - 0.5).abs() > 0.45):
        with pytest.warns(MissingDataWarning, match="in 'y'.*missing='impute'"):
            fit_of(full.assign(x=full.x.mask(lost)))
    fit_of(full.assign(x=full.x.mask(ranks > 0.96)))


def test_dropping_at_random_seldom_warns():
    model = Lm("y ~ x + t + g")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(100):
            model.fit(data=with_blanks(cohort(200, seed + 2), ["x", "g"]))
    assert len(caught) <= 4


def test_dropping_clusters_at_random_seldom_warns():
    model, g = Lm("y ~ x"), np.arange(1200) // 30
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rng in map(np.random.default_rng, range(40)):
            x = np.where(rng.random(40)[g] < 0.3, np.nan, rng.normal(size=g.size))
            data = pd.DataFrame({"g": g, "x": x, "y": rng.normal(size=40)[g] + rng.random(g.size)})
            model.fit(data=data, cov_type="cluster", cov_kwds={"groups": "g"})
    assert sum(each.category is MissingDataWarning for each in caught) <= 3


def test_a_loaded_fit_knows_its_weighted_rows(reload):
    table = with_blanks(cohort(150), ["x"]).assign(n=np.arange(150) % 3 + 1)
    fit = Lm("y ~ t * x", table, missing="impute", freq_weights="n").fit(imputations=3)
    for again in (fit, reload(fit)):
        found = again.effect("t", population=table)
        assert found.estimate == pytest.approx(fit.effect("t").estimate, rel=1e-6)


def test_a_benchmark_has_about_the_interval_of_complete_rows():
    complete = cohort()
    fits = DAG.fit(complete), DAG.fit(with_blanks(complete, INCOMPLETE), missing="impute")
    whole, pooled = (fit.effect("y", "t").sensitivity("w").bounds.iloc[0] for fit in fits)
    assert pooled.ci_upper - pooled.ci_lower < 2 * (whole.ci_upper - whole.ci_lower)


@pytest.mark.parametrize("seed", range(6))
def test_few_imputations_of_clusters_leave_some_information(seed):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}, "imputations": 4, "rng": seed}
    fit = DAG.fit(with_blanks(cohort(), INCOMPLETE), missing="impute", **options)
    # Half of the rows are complete, so no coefficient can have lost nearly all.
    assert fit["y"].fmi.iloc[:6].max() < 0.95
