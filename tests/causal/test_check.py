"""`check()`: its tests against outside references, the misfits that it finds, and its advice."""

import re
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from scipy.optimize import approx_fprime

from tramdag_sm import (
    BoxCox,
    Colr,
    Coxph,
    Lm,
    Multinom,
    Polr,
    SeparationWarning,
    Survreg,
    TramDAG,
    datasets,
)
from tramdag_sm.errors import ConvergenceWarning

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def simulate(n):
    rng = np.random.default_rng(0)
    x, t, g = rng.normal(size=n), rng.integers(2, size=n), rng.choice(list("abc"), n)
    noise, ids = rng.logistic(size=n), np.arange(n) // 5
    df = pd.DataFrame({"x": x, "t": t, "g": g, "id": ids, "y": x + t + noise})
    df = df.assign(w=rng.uniform(0.5, 2, n), copies=rng.integers(1, 4, n), b=1 * (df.y > 0.5))
    time, end = rng.exponential(np.exp(-x / 2 - t / 2)), rng.exponential(2, n)
    df = df.assign(time=np.minimum(time, end), seen=time < end)
    df = df.assign(
        start=np.where(df.time > 0.2, 0.2 * rng.random(n), 0), week=np.ceil(4 * df.time).clip(1, 6)
    )
    odds = np.outer(x + t, [0, 1, -1]) + rng.gumbel(size=(n, 3))
    return df.assign(
        party=np.array(list("pqr"))[odds.argmax(axis=1)],
        grade=pd.cut(df.y, [-np.inf, -1, 1, 2, np.inf], labels=["low", "mid", "high", "top"]),
        curved=x**2 + t + noise,
        spread=x + noise * np.exp(0.7 * t),
        fanned=x + noise * np.exp(0.4 * x),
        skewed=x + rng.exponential(size=n),
    )


@pytest.fixture(scope="module")
def df():
    return simulate(800)


def rows(table, check):
    return table[table.check == check].set_index("term").sort_index()


def advised(advice):
    return re.search("`(.*?~.*?)`", advice)[1]


@pytest.mark.parametrize("clustered", [False, True])
def test_an_arm_of_a_logit_is_the_robust_score_test_of_its_dummy(clustered):
    df = simulate(20_000)
    res = Polr("b ~ x + x:t", df, sample_weights="w").fit(**CLUSTERED if clustered else {})
    design, t, w = np.c_[np.ones(len(df)), df.x, df.x * df.t], df.t.to_numpy(), df.w.to_numpy()
    p = sm.GLM(df.b, design, sm.families.Binomial(), var_weights=w).fit().fittedvalues
    terms = w * (df.b - p) * sm.WLS(t, design, w * p * (1 - p)).fit().resid
    totals = terms.groupby(df.id).sum() if clustered else terms
    arms = rows(res.check(), "risk by arm")
    # The allowance for second-order terms is of the order of 3 parameters in 20,000 rows.
    assert arms.statistic.to_numpy() == pytest.approx(terms.sum() ** 2 / (totals**2).sum(), 1e-3)
    for column, values in {"observed": df.b, "fitted": p}.items():
        expected = [np.average(values[t == k], weights=w[t == k]) for k in (0, 1)]
        assert arms[column].to_numpy() == pytest.approx(expected)


def test_unordered_outcomes_are_compared_by_level(df):
    arms = rows(Multinom("party ~ x + x:t", df).fit().check(), "risk by arm")
    fitted = sm.MNLogit(df.party, np.c_[np.ones(len(df)), df.x, df.x * df.t]).fit(disp=0).predict()
    shares = pd.crosstab(df.t, df.party, normalize="index")
    assert list(arms.index[:2]) == ["t = 0: party = p", "t = 0: party = q"]
    assert arms.observed.to_numpy() == pytest.approx(shares.to_numpy().ravel())
    means = pd.DataFrame(fitted).groupby(df.t).mean()
    assert arms.fitted.to_numpy() == pytest.approx(means.to_numpy().ravel())
    assert (arms.verdict == "fail").any()


def test_expected_events_are_the_cumulative_hazard_at_risk(df):
    res = Survreg("Surv(start, time, seen) ~ x + t", df, dist="lognormal").fit()
    intercept, by_x, by_t, scale = res.outcome_params
    law = stats.lognorm(scale, scale=np.exp(intercept + by_x * df.x + by_t * df.t))
    expected = pd.Series(law.logsf(df.start) - law.logsf(df.time)).groupby(df.t).sum()
    arms = rows(res.check(), "events by arm")
    assert arms.fitted.to_numpy() == pytest.approx(expected.to_numpy())
    assert list(arms.observed) == list(df.seen.groupby(df.t).sum())


@pytest.mark.parametrize(
    "response", ["Surv(start, time, seen)", "Surv(week, seen)", "Interval(week - 1, week + t)"]
)
def test_residuals_of_censored_rows_are_the_score_of_a_hazard_ratio(df, response):
    res = Coxph(f"{response} ~ x + t", df).fit()
    expected, jacobian = (node := res.node).expected_events()
    events = df.seen if "seen" in response else 1.0
    assert np.asarray(events - expected) == pytest.approx(res.score_residuals().to_numpy())
    slopes = approx_fprime(
        node.params, lambda p: replace(node, params=p).expected_events()[0] @ df.w
    )
    assert df.w.to_numpy() @ jacobian == pytest.approx(slopes, rel=1e-4, abs=1e-3)


def test_linearity_is_the_likelihood_ratio_of_a_natural_spline(df):
    low, *inner, high = np.quantile(df.x, [0.05, 0.35, 0.65, 0.95], method="inverted_cdf")
    spline = (
        f"b ~ t + cr(x, knots={list(map(float, inner))}, lower_bound={low}, upper_bound={high})"
    )
    larger, smaller = (
        sm.Logit.from_formula(f, df).fit(disp=0) for f in (spline + "- 1", "b ~ t + x")
    )
    found = rows(Polr("b ~ t + x", df).fit().check(), "linearity")
    assert list(found.index) == ["x"] and found.df["x"] == 2
    assert found.statistic["x"] == pytest.approx(2 * (larger.llf - smaller.llf), abs=1e-5)


@pytest.mark.parametrize(
    ("model", "formula", "check", "term"),
    [
        (Colr, "curved ~ x + t", "linearity", "x"),
        (Colr, "spread ~ x + t", "scale", "t"),
        (Colr, "spread ~ x + t", "constant shift", "t"),
        (Colr, "fanned ~ x + t", "constant shift", "x"),
        (Colr, "y ~ x + x:t", "mean by arm", "t = 1"),
        (Polr, "grade ~ x + x:t", "mean rank by arm", "t = 1"),
        (Polr, "b ~ x + x:t", "risk by arm", "t = 1: b = 1"),
        (Coxph, "Surv(time, seen) ~ x + x:t", "events by arm", "t = 1"),
    ],
)
def test_a_misfit_fails_and_the_advice_mends_it(df, model, formula, check, term):
    found = rows(model(formula, df).fit().check(), check).loc[term]
    assert found.verdict == "fail"
    after = rows(model(advised(found.advice), df).fit().check(), check)
    assert "fail" not in set(after.verdict)


def test_only_a_parametric_baseline_has_its_distribution_checked(df):
    found = rows(Lm("skewed ~ x", df).fit().check(), "distribution").iloc[0]
    assert found.verdict == "fail" and "BoxCox" in found.advice
    assert rows(BoxCox("skewed ~ x", df).fit().check(), "distribution").empty
    for dist, verdict in {"weibull": "pass", "lognormal": "fail"}.items():
        res = Survreg("Surv(time, seen) ~ x + t", simulate(3000), dist=dist).fit()
        assert list(rows(res.check(), "distribution").verdict) == [verdict]


def test_a_dag_has_one_table_under_holms_adjustment(df):
    fit = TramDAG(["t ~ 1", "y ~ x + g", "party ~ x + t"]).fit(df)
    table = fit.check()
    assert tuple(table.iloc[0][["node", "check", "term"]]) == ("y", "missing edge", "t")
    assert advised(table.advice[0]) == "y ~ x + g + C(t)"
    assert table.verdict.map(["fail", "warning", "untested", "pass"].index).is_monotonic_increasing
    pvalues = np.sort(table.pvalue.dropna())
    holm = np.maximum.accumulate(pvalues * np.arange(pvalues.size, 0, -1)).clip(max=1)
    assert np.sort(table.pvalue_adjusted.dropna()) == pytest.approx(holm)
    assert (table.advice == "").equals(table.verdict == "pass")
    arms = fit.check("t").query("check.str.endswith('arm')")
    assert set(arms.node) == {"party"} and "by construction" in arms.advice.iloc[0]


def test_two_arms_count_as_one_test(df):
    table = Colr("y ~ x + x:t", df).fit().check().dropna(subset="pvalue")
    assert table.pvalue_adjusted.min() == pytest.approx(
        table.pvalue.min() * (len(table) - 1), 1e-9, 0
    )


@pytest.mark.parametrize(
    ("model", "formula"),
    [(Polr, "grade ~ x + g"), (Lm, "y ~ x + x:t"), (Survreg, "Surv(time, seen) ~ x + x:t")],
)
def test_frequency_weights_are_copies_of_rows(df, model, formula):
    fits = (
        model(formula, df, freq_weights="copies"),
        model(formula, df.loc[df.index.repeat(df.copies)]),
    )
    first, second = (m.fit().check().set_index(["check", "term"]).sort_index() for m in fits)
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-7)


def test_copies_within_clusters_add_no_evidence(df):
    def statistics(frame):
        fit = TramDAG([Lm("y ~ x + x:t"), "b ~ g"]).fit(frame, **CLUSTERED)
        return fit.check().set_index(["node", "check", "term"]).statistic.dropna().sort_index()

    # Only the small-sample factors differ, by about 5 parameters in 800 rows.
    once, twice = statistics(df), statistics(pd.concat([df, df]))
    arms = once.index.get_level_values("check") == "mean by arm"
    assert twice[~arms].to_numpy() == pytest.approx(once[~arms].to_numpy(), rel=0.02)


def test_a_shift_misses_the_means_of_the_nsw_trial(shared):
    nsw = pd.read_csv(shared / "data" / "benchmarks" / "nsw.csv")
    arms = rows(Colr("re78 ~ treat", pd.concat([nsw] * 10)).fit().check(), "mean by arm")
    assert np.diff(arms.observed)[0] == pytest.approx(1794.34, abs=0.01)
    assert set(arms.verdict) == {"fail"} and advised(arms.advice.iloc[0]) == "re78 | treat ~ 1"


MODELS = {
    "partial": lambda df: Coxph("Surv(time, seen) ~ x + t + g", df, partial=True),
    "smooth": lambda df: Colr("y ~ cs(x, k=5) + cs(w, by=t) + t + g", df),
    "shape": lambda df: Colr("y ~ ci(x) + t + w", df),
    "strata and scale": lambda df: BoxCox("y | g ~ x * t | x", df, offset="w"),
    "bernstein": lambda df: Colr("y ~ bs(x, df=4) + np.log(w) + C(copies)", df, order=4),
    "many cutpoints": lambda df: Polr("y ~ x + t", df),
    "intervals": lambda df: Survreg("Interval(week, week + 1) ~ x + t", df),
    "arrays": lambda df: Colr(df.y.rename("my: y"), df[["x", "t"]].add_prefix("my: ")),
    "ordinal": lambda df: Polr("grade ~ x + g", df),
    "probit": lambda df: Polr("b ~ x + t + g", df, link="probit"),
    "delayed entry": lambda df: Colr("Surv(start, time, seen) ~ x + t", df),
    "empty": lambda df: Lm("y ~ 1", df),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_piece_of_advice_is_a_model_that_binds(df, name):
    model = MODELS[name](df)
    table = model.fit().check(alpha=1 - 1e-12)
    untested = table.advice[table.verdict == "untested"]
    assert untested.str.contains("by construction|partial").all()
    frame = df.join(df.add_prefix("my: "))
    for check in model.fit()._checks(None):
        for finding in (f for f in check.findings() if f.test and "~" in f.advice):
            options = {"partial": False} if name == "partial" else {}
            type(model)(advised(finding.advice), frame, **options).fit()


def test_trouble_gives_rows_and_no_crash(df):
    with pytest.warns(ConvergenceWarning):
        table = TramDAG(["y ~ x + t", "b ~ g"]).fit(df, maxiter=1).check()
    assert tuple(table.iloc[0][["check", "verdict"]]) == ("convergence", "fail")
    rare = df.assign(rare=1 * ((df.grade == "top") & (df.id < 5)), year=2000 + df.x)
    with pytest.warns(SeparationWarning):
        table = Polr("grade ~ rare + year + I(year**2)", rare).fit().check()
    assert tuple(table.iloc[0][["check", "term"]]) == ("separation", "'rare'")
    assert "separated" in rows(table, "scale").advice["rare"]
    assert list(rows(table, "collinearity").verdict) == ["warning"]
    table = Colr("y ~ x + C(id // 4) + t", df).fit().check("x")
    assert "has 800 values" in rows(table, "mean by arm").advice["x"]
    table = TramDAG(["t ~ 1", "y ~ x"]).fit(df, ridge=5.0).check()
    assert table.pvalue.isna().all() and list(rows(table, "ridge").verdict) == ["untested"] * 2
    heavy = df.assign(y=np.exp(2 * special.logit(np.linspace(0.001, 0.999, len(df)))))
    table = Survreg("y ~ t", heavy, dist="loglogistic").fit().check()
    assert "no mean" in rows(table, "mean by arm").advice["t"]


def test_a_fit_needs_its_rows_in_memory(df, reload):
    dag = TramDAG(["t ~ 1", Lm("y ~ x")])
    fit = dag.fit(df)
    pd.testing.assert_frame_equal(reload(fit, remove_data=False).check(), fit.check())
    for bare in (reload(fit), reload(fit["y"])):
        with pytest.raises(ValueError, match="`check` needs the fitted rows"):
            bare.check()
    with pytest.raises((ValueError, NotImplementedError), match="`check`.*Dask"):
        dag.fit(dd.from_pandas(df[["x", "t", "y"]], npartitions=2)).check()


def test_bad_arguments_are_refused():
    res = Lm("bwt ~ smoke", datasets.birthwt()).fit()
    with pytest.raises(ValueError, match="Did you mean 'smoke'"):
        res.check("smokes")
    with pytest.raises(ValueError, match="`alpha`"):
        res.check(alpha=5)


def test_the_advice_for_a_curved_term_of_an_interaction_runs():
    random = np.random.default_rng(0)
    d = pd.DataFrame({"x": random.normal(size=500), "g": random.choice(["f", "m"], 500)})
    d["y"] = d.x**2 + random.normal(size=500)
    advice = Lm("y ~ x * g", d).fit().check().query("check == 'linearity'").advice.item()
    assert "fail" not in Lm(advice.split("`")[1], d).fit().check().verdict.tolist()
