"""Survival data as people store it: blank ends, starts of zero, codes and episodes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import tramdag_sm
from tramdag_sm import BoxCox, Colr, Coxph, Lm, Survreg, TramDAG

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.ExtrapolationWarning")


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    t = 10 * rng.exponential(size=600) / np.exp(0.7 * x)
    lo, hi = np.where(t < 10, t // 1, 10), np.where(t < 10, t // 1 + 1, np.nan)
    return pd.DataFrame({"x": x, "lo": lo, "hi": hi})


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 1500
    x, a = rng.normal(size=n), rng.integers(0, 2, n)
    t = 5 * rng.exponential(size=n) / np.exp(1.2 * x - 0.7 * a)
    return pd.DataFrame({"id": range(n), "x": x, "a": a, "t": np.minimum(t, 10), "e": t <= 10})


@pytest.fixture(scope="module")
def years(people):
    alive = ((k, people[people.t > k]) for k in range(10))
    rows = (d.assign(s=k, e=d.e & (d.t <= k + 1), t=d.t.clip(upper=k + 1)) for k, d in alive)
    return pd.concat(rows).sample(frac=1, random_state=0)


def test_a_blank_end_is_open(visits):
    res = Survreg("Interval(lo, hi) ~ x", visits).fit()
    assert res.outcome_params["x"] == pytest.approx(-0.8405, abs=5e-5)  # R's survreg
    assert f"taken as open: {visits.hi.isna().sum()}." in str(res.summary())
    assert res.loglikeobs(visits).sum() == pytest.approx(res.llf)


@pytest.mark.parametrize("response", ["Interval(lo, hi)", "Interval(np.log(lo), np.log(hi))"])
@pytest.mark.parametrize("dtype", [float, "Int64", object])
def test_either_end_may_be_blank_but_not_both(visits, response, dtype):
    rows = visits.assign(lo=visits.lo.where(visits.lo > 0)).astype({"lo": dtype, "hi": dtype})
    rows.loc[:4, ["lo", "hi"]] = None
    stated = (
        rows[5:].astype(float).fillna({"lo": 0 if "log" in response else -np.inf, "hi": np.inf})
    )
    res, expected = (Lm(f"{response} ~ x", own).fit() for own in (rows, stated))
    assert (res.nobs, res.llf) == (595, pytest.approx(expected.llf))
    if dtype is float:
        split = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=3)
        assert Lm(f"{response} ~ x", split).fit().summary().notes == res.summary().notes


@pytest.mark.parametrize("model", [BoxCox, Colr, Coxph])
@pytest.mark.parametrize("options", [{}, {"order": 6}])
def test_a_start_of_zero_is_no_delay(model, options):
    rng, n = np.random.default_rng(0), 500
    x = rng.normal(size=n)
    t, c = rng.weibull(0.7, n) * np.exp(-x / 1.4), rng.uniform(0, 4, n)
    d = pd.DataFrame({"x": x, "s": 0.0, "t": np.minimum(t, c), "e": t <= c})
    plain, started = (
        model(f"{y} ~ x", d, **options).fit() for y in ("Surv(t, e)", "Surv(s, t, e)")
    )
    assert_allclose(started.params, plain.params)


def test_zero_is_a_delay_on_a_scale_with_negative_times():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"t": rng.normal(size=900), "s": rng.choice([-9.0, 0.0], 900), "e": 1})
    d = d[d.t > d.s]
    found, moved = (Lm(f"Surv(s + {k}, t + {k}, e) ~ 1", d).fit() for k in (0, 20))
    assert found.llf == pytest.approx(moved.llf)


@pytest.mark.parametrize("model", [Coxph, Survreg])
@pytest.mark.parametrize(
    ("response", "name"), [("Surv(t, e)", "t"), ("Surv(s, t, e)", "s"), ("Interval(s, t)", "s")]
)
def test_negative_times_are_refused(people, model, response, name):
    rows = people.assign(s=people.t / 2)
    rows.loc[:7, name] = -999
    for own in (rows, pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)):
        with pytest.raises(ValueError, match=f"'{name}' has negative times, such as -999"):
            model(f"{response} ~ x", own)


def test_draws_lie_beyond_their_entry(people):
    rows = people.assign(s=2.0 * (people.id % 2))[lambda d: d.t > d.s]
    model = Survreg("Surv(s, t, e) ~ x", rows)
    res, new = model.fit(), pd.DataFrame({"x": np.zeros(4000), "s": 3.0})
    for draws in (
        res.simulate(draws=3, rng=0),
        model.fit_bayes(draws=500, rng=0).simulate(draws=3),
    ):
        assert draws.gt(rows.s, axis=0).all(axis=None)
    for given, survived in ((new, res.predict(new, "sf", 3.0)), (new[["x"]], 1.0)):
        levels = res.predict(new.assign(t=res.simulate(given, rng=0), e=1, s=0), "sf") / survived
        assert stats.kstest(levels, "uniform").pvalue > 0.01


def averages(res, rows=None):
    given = {} if rows is None else {"population": rows}
    effect = res.effect("t <= 5", "a", estimator="model", **given)
    risk = res.get_prediction(rows, "cdf", 5, average=True).predicted.iloc[0]
    return [*effect.potential_outcomes().estimate, effect.bse, risk]


def test_a_person_counts_once(people, years, tmp_path):
    whole = Coxph("Surv(t, e) ~ x + a", people).fit(cov_type="HC0")
    res = Coxph("Surv(s, t, e) ~ x + a", years, subject="id").fit()
    assert res.cov_kwds == {"description": "cluster", "n_groups": 1500}
    assert_allclose(averages(res)[:2], averages(whole)[:2], atol=1e-6)
    assert_allclose(averages(res), averages(whole), rtol=3e-3)  # the small-sample factors differ
    margins = [own.get_margeff(which="cdf", which_at=5).margeff for own in (res, whole)]
    assert_allclose(*margins, rtol=1e-5)
    res.save(tmp_path / "model")
    assert_allclose(averages(tramdag_sm.load(tmp_path / "model"), years), averages(res))
    assert "1,500 fitted people" in str(res.effect("t <= 5", "a"))
    assert res.model.fit(cov_type="nonrobust").cov_type == "nonrobust"


def test_an_average_over_episodes_asks_for_the_subject(people, years):
    res = Coxph("Surv(s, t, e) ~ x + a", years).fit(cov_type="cluster", cov_kwds={"groups": "id"})
    dag = TramDAG(["a ~ x", Coxph("Surv(s, t, e) ~ x + a")]).fit(years)
    split = pytest.importorskip("dask.dataframe").from_pandas(years, npartitions=3)
    for use in (
        lambda: res.effect("t <= 5", "a"),
        lambda: res.effect("t <= 5", "a", population=years[years.x > 0]),
        lambda: res.effect("t <= 5", "a", population=split),
        lambda: res.get_prediction(years.assign(a=1), "cdf", 5, average=True),
        lambda: res.get_margeff(),
        lambda: dag.distribution("t"),
        lambda: dag.sample(10),
    ):
        with pytest.raises(ValueError, match="subject="):
            use()
    assert_allclose(
        averages(res, people)[:2],
        averages(Coxph("Surv(t, e) ~ x + a", people).fit())[:2],
        atol=1e-6,
    )


def cohort_by_age(n):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n).round(), "a": rng.integers(2, size=n)})
    lived, entry = np.ceil(30 * rng.exponential(size=n) / np.exp(d.x)), rng.integers(40, 70, n)
    return d.assign(s=entry, t=entry + np.minimum(lived, 5), e=lived <= 5, id=range(n))


@pytest.mark.parametrize("n", [300, 5000])
def test_ages_in_whole_years_are_told_from_episodes(n):
    dd, d = pytest.importorskip("dask.dataframe"), cohort_by_age(n)
    res = Survreg("Surv(s, t, e) ~ x + a", d).fit()
    risks = [res.predict(d.assign(a=a), "cdf", 50).mean() for a in (0, 1)]
    for rows in (None, d.drop(columns="id"), dd.from_pandas(d, npartitions=2)):
        effect = res.effect("t <= 50", "a", population=rows)
        assert effect.estimate == pytest.approx(risks[1] - risks[0])
    longer = d[d.t > d.s + 2]
    split = pd.concat([d.assign(t=d.t.clip(upper=d.s + 2), e=d.e & (d.t <= d.s + 2)), longer])
    split["s"] += np.r_[np.zeros(n, int), np.full(len(longer), 2)]
    for rows in (split, dd.from_pandas(split, npartitions=2)):
        with pytest.raises(ValueError, match="subject="):
            res.effect("t <= 50", "a", population=rows)


def test_a_later_row_never_stands_in_for_a_dropped_first_one(years, tmp_path):
    rows = years.assign(lab=np.where(np.arange(len(years)) % 2, np.arange(len(years)) % 7, np.nan))
    res = Survreg("Surv(s, t, e) ~ x + a + lab", rows, subject="id").fit()
    first = rows[rows.s == 0].dropna()
    expected = [res.predict(first.assign(a=a), "cdf", 5).mean() for a in (0, 1)]
    assert_allclose(averages(res)[:2], expected)
    lost = rows.dropna().id.nunique() - len(first)
    assert f"earliest row: {lost}." in res.effect("t <= 5", "a").summary().notes[2]
    split = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)
    assert_allclose(res.effect("t <= 5", "a", population=split).estimate, np.diff(expected))
    res.save(tmp_path / "with", remove_data=False)
    res.save(tmp_path / "without")
    assert_allclose(averages(tramdag_sm.load(tmp_path / "with")), averages(res))
    assert_allclose(averages(tramdag_sm.load(tmp_path / "without"), rows), averages(res))
    for given in (rows.dropna(), rows[["x", "a", "lab"]]):
        assert res.effect("t <= 5", "a", population=given).estimate == pytest.approx(
            np.diff(expected)
        )
        with pytest.raises(ValueError, match="Pass the columns 's', 't', 'e', 'id'"):
            tramdag_sm.load(tmp_path / "without").effect("t <= 5", "a", population=given)
    with pytest.raises(ValueError, match="Pass the columns 's'"):
        res.effect("t <= 5", "a", population=rows[["id", "x", "a", "lab"]][:999])


def test_a_persons_frequency_counts_people(years):
    rows, formula = (
        years[years.id < 400].assign(n=lambda d: 1 + 3 * (d.x > 0)),
        "Surv(s, t, e) ~ x * a",
    )
    copies = pd.concat(rows[rows.n > k].assign(id=lambda d, k=k: 4 * d.id + k) for k in range(4))
    plain = {"cov_type": "cluster", "cov_kwds": {"use_correction": False}}
    expected = Survreg(formula, copies, subject="id").fit(**plain)
    for data in (rows, pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)):
        res = Survreg(formula, data, subject="id", freq_weights="n").fit(**plain)
        assert_allclose(res.bse, expected.bse, rtol=1e-6)
        assert_allclose(*(own.effect("t <= 5", "a").bse for own in (res, expected)), rtol=1e-6)


def test_a_dag_scores_a_person_once(years):
    fit = TramDAG(["a ~ x", Coxph("Surv(s, t, e) ~ x + a", subject="id")]).fit(years)
    split = pytest.importorskip("dask.dataframe").from_pandas(years, npartitions=2)
    for scores in (fit.loglikeobs(), fit.loglikeobs(years), fit.loglikeobs(split).compute()):
        assert_allclose(scores.sum(), [fit["a"].llf, fit["t"].llf])


def test_plots_of_episodes():
    pyplot, rng, n = pytest.importorskip("matplotlib.pyplot"), np.random.default_rng(0), 3000
    switch, early = rng.exponential(size=n), 10 * rng.exponential(size=n)  # the hazard goes to 1
    d = pd.DataFrame({"id": range(n), "s": 0.0, "t": np.minimum(early, switch), "x": 0})
    later = d.assign(s=switch, t=switch + rng.exponential(size=n), x=1, e=True)[early > switch]
    rows = pd.concat([d.assign(e=early <= switch), later]).assign(a=lambda r: r.id % 2)
    res = Coxph("Surv(s, t, e) ~ x + a", rows, subject="id").fit()
    observed, fitted = (np.interp(2, *line.get_data()) for line in res.plot_marginal().lines)
    assert fitted == pytest.approx(observed, abs=0.015)
    (curve,) = res.plot_survival({"a": [1]}, average=True).lines
    expected = res.predict({"x": 0, "a": 1}, "sf", 2).item()
    assert np.interp(2, *curve.get_data()) == pytest.approx(expected, abs=1e-3)
    pyplot.close("all")


def test_an_end_may_be_left_blank_in_the_formula(people):
    expected = Survreg("Surv(t, e) ~ x", people).fit().llf
    for response in (
        "Interval(t, t.where(e))",
        "Interval(t, np.where(e, t, np.nan))",
        "Surv(0, t, e)",
    ):
        assert Survreg(f"{response} ~ x", people).fit().llf == pytest.approx(expected)


@pytest.mark.parametrize(("low", "from_zero"), [(2, 0), (0, 0), (0, 1), (0, 10)])
@pytest.mark.parametrize("rate", [0.3, 0.03])
def test_no_risk_piles_up_where_few_have_entered(low, from_zero, rate):
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        start = np.where(np.arange(2000) < from_zero, 0, rng.uniform(low, low + 4, 2000))
        event, end = rng.exponential(1 / rate, 2000), rng.uniform(0, 10, 2000)
        data = pd.DataFrame({"start": start, "stop": start + np.minimum(event, end)})
        fit = Coxph("Surv(start, stop, dead) ~ 1", data.assign(dead=event < end)).fit()
        steps = SurvfuncRight(data.stop, event < end, entry=start)
        kaplan_meier = steps.surv_prob[steps.surv_times <= low + 2][-1]
        errors.append([np.ravel(fit.predict(data[:1], "sf", low + 2))[0], kaplan_meier])
    ours, theirs = np.sqrt(np.mean((np.array(errors) - np.exp(-2 * rate)) ** 2, axis=0))
    assert ours < 1.5 * theirs


def test_an_odds_ratio_when_every_row_enters_late():
    found = []
    for rng in map(np.random.default_rng, range(10)):
        x, start = rng.normal(size=2000), rng.uniform(0, 4, 2000)
        share = rng.uniform(1 / (1 + np.exp(-0.5 * x) / np.expm1(start / 3)), 1)
        stop = 3 * np.log1p(share / (1 - share) * np.exp(-0.5 * x))
        data = pd.DataFrame({"x": x, "start": start, "stop": stop, "dead": 1})
        found.append(Colr("Surv(start, stop, dead) ~ x", data).fit().params["x"])
    assert np.mean(found) == pytest.approx(0.5, abs=0.07)
