"""The partial likelihood: when it is chosen, what it is invariant to, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from tramdag_sm import Colr, Coxph, SeparationWarning, TramDAG

SMALL = "Surv(month, cens) | C(centre) ~ horTh + age + pnodes"
GRADES = "Surv(entry, month, cens) | tgrade ~ horTh + age + pnodes"
BY_CENTRE = {"cov_type": "cluster", "cov_kwds": {"groups": "centre"}}


@pytest.fixture(scope="module")
def res(d):
    return Coxph(SMALL, d).fit()


def pairs(n_pairs, seed=0):
    rows = np.arange(2 * n_pairs)
    time = np.random.default_rng(seed).exponential(np.exp(-0.7 * (rows % 2)))
    return pd.DataFrame({"pair": rows // 2, "a": rows % 2, "t": time})


def efron(frame, beta):
    """The definition, one event time after another."""
    total = 0.0
    for (stratum, time), tied in frame[frame.seen].groupby(["s", "stop"]):
        at_risk = frame[(frame.s == stratum) & (frame.start < time) & (frame.stop >= time)]
        every, own = (special.logsumexp(beta * rows.x) for rows in (at_risk, tied))
        fractions = np.arange(len(tied)) / len(tied)
        total += beta * tied.x.sum() - (every + np.log1p(-fractions * np.exp(own - every))).sum()
    return total


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(2, 30), st.floats(-30, 30))
def test_the_likelihood_is_efrons_for_any_ties_entries_and_repeats(seed, strata, times, beta):
    rng, n = np.random.default_rng(seed), 40
    stop = rng.integers(1, times + 1, n)
    frame = pd.DataFrame({"stop": stop, "start": rng.integers(stop), "x": rng.normal(size=n)})
    frame = frame.assign(s=rng.integers(strata, size=n), k=rng.integers(1, 4, n))
    frame["seen"] = rng.random(n) < 0.6
    model = Coxph("Surv(start, stop, seen) | C(s) ~ x", frame, partial=True, freq_weights="k")
    repeated = frame.loc[frame.index.repeat(frame.k)]
    assert_allclose(model.loglike([beta]), efron(repeated, beta), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("n_pairs", [200, 700])
def test_pairs_have_a_closed_form(n_pairs):
    df = pairs(n_pairs)
    wins = (np.diff(df.t)[::2] < 0).sum()
    res = Coxph("t | C(pair) ~ a", df).fit()
    assert_allclose(res.params, np.log(wins / (n_pairs - wins)))
    assert_allclose(res.bse, np.sqrt(1 / wins + 1 / (n_pairs - wins)))
    assert_allclose(res.llnull, -n_pairs * np.log(2))
    assert_allclose(res.bootstrap(300, rng=0)[1], res.bse, rtol=0.15)


def notes(res):
    return " ".join(res.summary().as_text().split())


def test_the_default_says_why_it_took_the_partial_likelihood(d, res):
    assert "partial likelihood, because the 150 strata average 1.99 events" in notes(res)
    none = d.assign(cens=d.cens * (d.tgrade != "I"))
    assert "too few events" in notes(Coxph("Surv(time, cens) | tgrade ~ age", none).fit())
    assert "700 strata" in notes(Coxph("t | C(pair) ~ a", pairs(700)).fit())
    many = pairs(40_000).assign(pair=lambda df: df.pair % 500)
    assert "in all 500 strata" in notes(Coxph("t | C(pair) ~ a", many).fit())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, cens) ~ age", {}),
        ("Surv(time, cens) | tgrade ~ age", {}),
        ("time | C(ward) ~ age", {"partial": False}),
        ("Surv(time, cens) | C(ward % 5) ~ age", {"order": 1}),
        ("Surv(time, cens) | C(ward % 5) ~ age | age", {}),
        ("Interval(time - 1, np.where(cens, time, np.inf)) | C(ward % 5) ~ age", {}),
    ],
)
def test_the_default_is_otherwise_smooth(formula, options, d):
    assert Coxph(formula, d[:180] if "% 5" in formula else d, **options).k_extra > 0


def test_a_model_that_cannot_be_partial_is_refused_small_strata(d):
    assert Coxph("Surv(time, cens) | C(ward % 5) ~ age", d[:180]).k_extra == 0
    with pytest.raises(ValueError, match="40 strata.*would bias"):
        Coxph("time | C(ward) ~ age | age", d)


def test_other_classes_have_no_partial_likelihood(d):
    assert Colr("Surv(time, cens) | C(ward % 5) ~ age", d[:180]).k_extra > 0
    with pytest.raises(TypeError, match="partial"):
        Colr("time ~ age", d, partial=True)
    with pytest.raises(ValueError, match="True, False or None"):
        Coxph("time ~ age", d, partial="yes")


def answers(res, rows, at=30):
    curve = res.get_prediction(rows, "sf", at).summary_frame()
    return np.r_[res.llf, res.tvalues, curve.to_numpy().ravel()]


def test_a_stratum_without_events_changes_nothing(d):
    extra = d.head(20).assign(tgrade="IV", cens=0)
    more = Coxph(GRADES, pd.concat([d, extra]).astype({"tgrade": str})).fit(cov_type="HC0")
    plain = Coxph(GRADES, d, partial=True).fit(cov_type="HC0")
    assert_allclose(answers(more, d.head()), answers(plain, d.head()))
    found = more.get_prediction(extra.head(1), "sf", [1, extra.month.max()]).summary_frame()
    assert_allclose(found, [[1, 0, 1, 1]] * 2)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_frequency_weights_are_repeated_rows(cov_type, d):
    d = d.assign(k=1 + d.id % 3)
    weighted = Coxph(GRADES, d, partial=True, freq_weights="k").fit(cov_type=cov_type)
    repeated = Coxph(GRADES, d.loc[d.index.repeat(d.k)], partial=True).fit(cov_type=cov_type)
    assert_allclose(answers(weighted, d.head()), answers(repeated, d.head()), rtol=1e-8)


def test_huge_counts_of_tied_events_are_summed_quickly_and_exactly():
    table = pd.DataFrame({"t": [1, 1, 2, 2], "x": [0, 1, 0, 1], "k": [2e9, 5e9, 3e9, 1e9]})
    first, last = 2e9 + 2 * 5e9, 3e9 + 2 * 1e9
    expected = 6e9 * np.log(2)
    for count, own, at_risk in ((7e9, first, first + last), (4e9, last, last)):
        top = at_risk * count / own  # the terms are own / count * (top - j)
        falling = special.gammaln(top + 1) - special.gammaln(top + 1 - count)
        expected -= count * np.log(own / count) + falling
    model = Coxph("t ~ x", table, partial=True, freq_weights="k")
    assert_allclose(model.loglike([np.log(2)]), expected, rtol=1e-12)


def test_units_order_and_index_change_nothing(d, res):
    other = d.assign(age=1e4 + d.age / 1e3, month=d.month * 30.0).sample(frac=1, random_state=0)
    other = other.set_axis(other.id.astype(str)).astype({"centre": str})
    again = Coxph(SMALL, other).fit()
    assert_allclose(answers(again, other.loc[["1", "2"]], 900), answers(res, d[1:3]), rtol=1e-6)


def test_splitting_follow_up_changes_nothing(d):
    d = d.assign(entry=0.0)
    early = d.assign(month=d.month.clip(upper=20), cens=d.cens * (d.month <= 20))
    episodes = pd.concat([early, d[d.month > 20].assign(entry=20.0)])
    split = Coxph(GRADES, episodes, partial=True, subject="id")
    whole = Coxph(GRADES, d, partial=True).fit(cov_type="HC0")
    found = split.fit(cov_kwds={"use_correction": False})
    assert_allclose(answers(found, d.head()), answers(whole, d.head()), rtol=1e-8)
    tests = (own.test_constant_shift().statistic for own in (found, whole))
    assert_allclose(*tests, rtol=1e-7)


def test_robust_errors_of_a_curve_are_its_rows_influences(d):
    d, step = d[:60].assign(w=lambda d: d.w / d.w.mean()), 1e-6

    def fit(weights):
        return Coxph(GRADES, d, partial=True, sample_weights=weights).fit()

    curves = [fit(d.w * (1 + step * own)).predict(d[:4], "sf", 40) for own in np.eye(len(d))]
    found = fit(d.w).get_prediction(d[:4], "sf", 40)
    influences = (np.array(curves) - found.predicted.to_numpy()) / step
    assert_allclose(found.se, np.linalg.norm(influences, axis=0), rtol=1e-4)


def test_a_robust_test_of_proportional_hazards_is_that_of_the_varying_column(d):
    """With time cut at every month, the coefficient's change is a column like any other."""
    d = d[:150].assign(month=np.ceil(d.month / 6))
    table = d.groupby("month").cens.agg(["sum", "size"]).reindex(np.arange(1.0, 16), fill_value=0)
    survival = (1 - table["sum"] / table["size"][::-1].cumsum()).cumprod().shift(fill_value=1)
    rows = d.loc[d.index.repeat(d.month)].assign(stop=lambda d: d.groupby("id").cumcount() + 1.0)
    rows = rows.assign(
        clock=1 - rows.stop.map(survival), cens=rows.cens * (rows.stop == rows.month)
    )
    res = Coxph("Surv(stop - 1, stop, cens) ~ age + pnodes", rows, partial=True, subject="id").fit()
    expected = res.score_test("age:clock + age:I(clock**2)").statistic
    assert_allclose(res.test_constant_shift("age").statistic, expected, rtol=1e-7)


def test_tests_and_profiles_agree_with_refits(d, res):
    smaller = Coxph(SMALL.replace(" + pnodes", ""), d).fit()
    statistic = 2 * (res.llf - smaller.llf)
    assert_allclose(res.compare_lr_test(smaller).statistic, statistic)
    assert_allclose(res.lr_test_terms("pnodes").statistic, statistic)
    for end in res.conf_int_profile(params="pnodes").iloc[0]:
        held = Coxph(smaller.model.formula, d, offset=end * d.pnodes).fit()
        assert_allclose(2 * (res.llf - held.llf), special.chdtri(1, 0.05), rtol=1e-6)
    assert_allclose(res.wald_test_terms().table.statistic, res.tvalues**2)
    assert_allclose(res.t_test_pairwise("horTh").result_frame.coef, res.params.iloc[0])


@pytest.mark.parametrize(
    ("formula", "partial", "message"),
    [
        ("Surv(month, cens) | C(centre) ~ tsize", None, "not nested"),
        ("Surv(month, cens) | C(ward) ~ age", None, "same strata"),
        ("Surv(month, cens) ~ 1", False, "partial=False"),
    ],
)
def test_other_fits_cannot_be_compared(formula, partial, message, d, res):
    with pytest.raises(ValueError, match=message):
        res.compare_lr_test(Coxph(formula, d, partial=partial).fit())


def test_penalised_fits(d, res):
    assert_allclose(Coxph(SMALL, d).fit_regularized(alpha=1e-10).params, res.params, rtol=1e-5)
    ridge = Coxph(SMALL, d).fit_regularized(alpha=0.1)
    pull = 0.1 * len(d) * ridge.exog.var(axis=0) * ridge.params
    assert_allclose(ridge.model.score(ridge.params), pull, rtol=1e-4)
    curved = Coxph(SMALL.replace("pnodes", "cs(pnodes)"), d).fit()
    assert curved.llf >= res.llf and 3 <= curved.df_modelwc == curved.df_model


def test_separation_leaves_the_other_coefficients_at_their_limits(d):
    d = d.assign(rare=1.0 * ((d.cens == 0) & (d.id % 20 == 0)))
    with pytest.warns(SeparationWarning, match="rare.*fit_regularized"):
        res = Coxph(f"{SMALL} + rare", d).fit()
    limit = Coxph(SMALL, d[d.rare == 0]).fit()
    assert_allclose([res.params[:3], res.bse[:3]], [limit.params, limit.bse], rtol=1e-6)
    with pytest.raises(ValueError, match="Complete separation"):
        Coxph("t | C(pair) ~ a", pairs(20).assign(t=lambda df: 1 + df.a)).fit()
    with pytest.warns(ConvergenceWarning):
        Coxph(f"{SMALL} + month", d).fit()


def test_an_outlier_without_risk_does_no_harm(d, res):
    outlier = d.head(1).assign(pnodes=-1e5, cens=0)
    assert_allclose(Coxph(SMALL, pd.concat([d, outlier])).fit().params, res.params, rtol=1e-7)


def test_a_covariate_must_vary_within_risk_sets(d):
    with pytest.raises(ValueError, match="'centre' is collinear.*constant within the strata"):
        Coxph(f"{SMALL} + centre", d).fit()


def test_robust_errors_that_split_small_strata_warn(d):
    with pytest.warns(UserWarning, match="Cluster on the strata"):
        assert "Cluster on the strata" in notes(Coxph(SMALL, d).fit(cov_type="HC0"))
    assert "Cluster on" not in notes(Coxph(SMALL, d, sample_weights="w").fit(**BY_CENTRE))
    few = Coxph(SMALL.replace("centre", "centre % 5"), d[:80]).fit()
    with pytest.raises(ValueError, match="resampled whole"):
        few.effect("month > 30", "horTh", method="bootstrap", n_boot=20)


def test_draws_residuals_and_effects_follow_the_curves(d):
    res = Coxph("Surv(time, cens) | tgrade ~ horTh + pnodes", d, partial=True).fit()
    draws = res.simulate(d[:3], draws=4000, rng=0)
    assert_allclose((draws > 900).mean(axis=1), res.predict(d[:3], "sf", 900), atol=0.03)
    assert_allclose(res.score_residuals(d), d.cens - res.predict(d, "cumhazard"), atol=1e-12)
    assert abs(res.resid.mean()) < 0.1 and abs(res.resid.std() - 1) < 0.1
    assert_allclose(res.model.predict(res.params, d, "sf", 900), res.predict(d, "sf", 900))
    dag = TramDAG(["horTh ~ pnodes", Coxph(res.model.formula, partial=True)]).fit(d)
    by_arm = [res.predict(d.assign(horTh=arm), "sf", 900).mean() for arm in ("no", "yes")]
    delta = dag.effect("time > 900", "horTh", estimator="model")
    assert_allclose(delta.estimate, np.diff(by_arm))
    refitted = dag.effect("time > 900", "horTh", method="bootstrap", n_boot=200, estimator="model")
    assert_allclose(refitted.bse, delta.bse, rtol=0.2)


def test_margins_take_many_strata_as_categories(d):
    d = d.assign(centre=d.id % 22)
    res = Coxph(SMALL, d).fit()
    found = res.get_margeff(which="sf", which_at=30, variables="centre").margeff
    ends = [res.predict(d.assign(centre=k), "sf", 30).mean() for k in (0, 21)]
    assert_allclose(np.ravel(found)[-1], np.diff(ends))


def test_curves_are_drawn_to_the_end_of_follow_up(d):
    res = Coxph(GRADES, d, partial=True).fit()
    line = res.plot_survival(d[:1]).lines[0]
    times = line.get_xdata()
    assert times.max() <= d.month.max()
    assert_allclose(line.get_ydata(), res.predict(d[:1], "sf", list(times)).iloc[0])
    res.plot_qq(), res.plot_marginal(), res.plot_transformation()
    pyplot.close("all")


@pytest.mark.parametrize("remove_data", [True, False])
@pytest.mark.parametrize("options", [{}, BY_CENTRE])
def test_saving(remove_data, options, d, reload):
    d = d.assign(centre=d.id % 22)
    res = Coxph(SMALL, d).fit(**options)
    loaded = reload(res, remove_data=remove_data)
    assert_allclose(answers(loaded, d.head()), answers(res, d.head()), atol=1e-12)
    assert notes(loaded) == notes(res) and loaded.df_resid == res.df_resid
    effect = loaded.effect("month > 30", "horTh", population=d[::-1])
    assert_allclose(effect.bse, res.effect("month > 30", "horTh").bse)


def test_a_saved_fit_keeps_its_default_clusters_and_its_refusal(d, reload):
    res = Coxph(SMALL, d, sample_weights="w").fit()
    loaded = reload(res)
    assert_allclose(loaded.bse, Coxph(SMALL, d, sample_weights="w").fit(**BY_CENTRE).bse)
    with pytest.raises(ValueError, match="too few for their own curves"):
        loaded.effect("month > 30", "horTh", population=d)


def test_steps_that_would_give_the_rows_away_are_saved_only_with_them(reload):
    res = Coxph("t | C(pair) ~ a", pairs(600), partial=True).fit()
    with pytest.raises(ValueError, match="remove_data=False.*partial=False"):
        reload(res)
    loaded = reload(res, remove_data=False)
    assert_allclose(loaded.conf_int_profile(), res.conf_int_profile())
    assert loaded.model.fit(data=pairs(3, 1).assign(pair=0)).params.size == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda res, d: res.predict(d, "pdf"),
        lambda res, d: res.get_prediction(d, "hazard", 10),
        lambda res, d: res.loglikeobs(),
        lambda res, d: res.loglikeobs(d),
        lambda res, d: res.test_scale(),
        lambda res, d: res.plot_density(d[:1]),
        lambda res, d: res.model.fit(method="adam"),
        lambda res, d: res.model.fit_bayes(),
        lambda res, d: TramDAG([res.model]).fit(d, method="adam"),
        lambda res, d: TramDAG([res.model]).fit_bayes(d),
        lambda res, d: Coxph("time ~ age | age", d, partial=True),
        lambda res, d: Coxph("time ~ ci(age)", d, partial=True),
        lambda res, d: Coxph("time | center(age) ~ pnodes", d, partial=True),
        lambda res, d: Coxph("Interval(entry, month) ~ age", d, partial=True),
        lambda res, d: Coxph("tgrade ~ age", d, partial=True),
        lambda res, d: Coxph("time ~ age", d, partial=True, order=4),
        lambda res, d: Coxph("time ~ age", d, partial=True, ties="exact"),
    ],
)
def test_refusals_name_the_remedy(call, d, res):
    with pytest.raises(ValueError, match="partial=False"):
        call(res, d)


def test_dask_refuses_what_would_be_partial_in_memory(d):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(d, 2)
    with pytest.raises(ValueError, match="150 strata average.*partial=False"):
        Coxph(SMALL, lazy)
    with pytest.raises(ValueError, match="Dask.*partial=False"):
        Coxph(GRADES, lazy, partial=True)
    assert Coxph(GRADES, lazy).k_extra > 0
