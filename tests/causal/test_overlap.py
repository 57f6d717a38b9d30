"""Overlap, balance and weights."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from tramdag_sm import Colr, Coxph, Lm, OverlapWarning, TramDAG

pytestmark = pytest.mark.filterwarnings("error::tramdag_sm.OverlapWarning")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 800
    w, z, g = rng.normal(size=n), rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    t = 1 * (rng.random(n) < expit(0.7 * w + (g == "b") - 0.5))
    return pd.DataFrame({"w": w, "z": z, "g": g, "t": t, "noise": rng.normal(size=n)}).eval(
        "y = t + w + noise"
    )


def test_nsw_against_the_general_population(shared):
    nsw, cps = (pd.read_csv(shared / f"data/benchmarks/{k}.csv") for k in ("nsw", "cps_controls"))
    terms = "age + I(age**2) + educ + black + hisp + marr + nodegree + re74 + re75"
    formula = f"re78 ~ treat + {terms} + I(re74 == 0) + I(re75 == 0)"
    res = Colr(formula, pd.concat([nsw[nsw.treat == 1], cps])).fit()
    with pytest.warns(OverlapWarning, match="among='treated'") as caught:
        everyone = res.effect("treat")
    assert str(caught[0].message) in everyone.summary().notes
    assert everyone.pvalue > 0.2
    lower, upper = res.effect("treat", among="treated").conf_int()
    assert -500 < lower < 1794 < upper < 4000


@pytest.mark.parametrize("curve", [lambda w: w**3, lambda w: 2 * np.sin(2 * w), np.exp])
@pytest.mark.parametrize("nodes", [[], ["t ~ z"]])
@pytest.mark.parametrize("options", [{}, {"among": "treated"}, {"quantile": 0.5}])
def test_without_overlap_no_answer_is_confident(data, curve, nodes, options):
    d = data.assign(t=1 * (data.w > 0), y=(data.w > 0) + curve(data.w) + 0.3 * data.noise)
    fit = TramDAG([Lm("y ~ t + w + z"), *nodes]).fit(d)
    with pytest.warns(OverlapWarning):
        lower, upper = fit.effect("y", "t", **options).conf_int()
    assert lower < 1 < upper
    assert abs(fit.effect("y", "t", estimator="model").estimate - 1) > 0.5


@pytest.mark.parametrize("options", [{"do": {"z": 0}}, {"population": "half"}])
def test_the_models_own_answer_is_not_confident_either(data, options):
    d = data.assign(t=1 * (data.w > 0), y=(data.w > 0) + data.w**3 + data.noise)
    options = {k: d[::2] if k == "population" else v for k, v in options.items()}
    with pytest.warns(OverlapWarning, match="widened"):
        effect = Lm("y ~ t + w + z", d).fit().effect("t", **options)
    assert effect.estimator == "model"
    assert effect.conf_int()[0] < 1 < effect.conf_int()[1]


def test_a_contraindication_spoils_only_the_effect_on_everyone(data):
    res = Lm("y ~ t + w + g", data.assign(t=data.t * (data.g != "c"))).fit()
    with pytest.warns(OverlapWarning, match=r"about 3\d% .* with t = 1"):
        everyone = res.effect("t")
    assert everyone.bse > 5 * max(res.effect("t", among=a).bse for a in ("treated", "overlap"))


@pytest.mark.parametrize("nodes", [[], ["dose ~ cs(w)"]])
def test_a_dose_that_such_rows_never_take(data, nodes):
    dag = TramDAG([Lm("y ~ dose + w"), *nodes])
    fit = dag.fit(data.assign(dose=data.w**2 + 0.1 * data.z))
    with pytest.warns(OverlapWarning, match="dose = "):
        fit.effect("y", "dose", (0.5, 1))
    fit.effect("y", "dose", (lambda row: row.dose, lambda row: row.dose + 0.05))
    dag.fit(data.assign(dose=0.5 * data.w + data.z)).effect("y", "dose", (-1, 1))


def test_small_trials_raise_no_alarm(data):
    alarms = 0
    for rows in np.split(np.arange(800), 20):
        d = data.iloc[rows].assign(t=np.arange(40) % 2)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Lm("y ~ t + w + z", d).fit().effect("t")
        alarms += len(caught)
    assert alarms <= 1


def test_balance_and_weights_by_hand(data):
    rows = data.assign(y=data.y.mask(data.index < 5))[::-1]
    fit, d = TramDAG(["t ~ w + g", "y ~ t + w + z + g"]).fit(rows), rows.dropna()
    e = smf.logit("t ~ w + g", d).fit(disp=0).predict(d)
    weights = (d.t.mean() / e).where(d.t == 1, (1 - d.t.mean()) / (1 - e))
    assert_allclose(fit.weights("t"), weights.reindex(rows.index), rtol=1e-6)
    sizes = weights.groupby(d.t).sum() ** 2 / (weights**2).groupby(d.t).sum()
    assert_allclose(fit.effective_sizes("t").effective_rows, sizes, rtol=1e-6)
    table, spread = fit.balance("t"), np.sqrt(d.groupby("t").w.var().mean())
    assert sorted(table.index) == ["g = a", "g = b", "g = c", "w", "z"]
    after = smf.wls("w ~ t", d, weights=weights).fit().params["t"]
    expected = np.array([d.groupby("t").w.mean().diff()[1], after]) / spread
    assert_allclose(table.loc["w", ["before", "after"]], expected, rtol=1e-5)
    # Overlap weights balance exactly the terms of a logistic propensity.
    assert_allclose(fit.balance("t", "overlap")["after"].drop("z"), 0, atol=1e-7)
    assert_allclose(fit.weights("t", "treated")[d.index[d.t == 1]], 1)


def test_weights_taken_elsewhere_give_the_weighted_estimate(data, reload):
    rows = data.assign(survey=1 + (data.z > 0))
    res = Colr("y ~ t + w + g", rows, sample_weights="survey").fit()
    expected = res.effect("t", estimator="weighting").estimate
    for weights in (res.weights("t"), reload(res).weights("t", population=rows[::-1]).sort_index()):
        assert smf.wls("y ~ t", rows, weights=weights).fit().params["t"] == pytest.approx(expected)


def test_a_person_has_one_weight(data):
    whole = data.assign(id=data.index, start=0.0, stop=np.exp(data.y), event=1)
    halves = whole.assign(stop=whole.stop / 2, event=0), whole.assign(start=whole.stop / 2)
    split = Coxph("Surv(start, stop, event) ~ t + w", pd.concat(halves), subject="id").fit()
    expected = Coxph("Surv(stop, event) ~ t + w", whole).fit().weights("t")
    assert_allclose(split.weights("t"), np.tile(expected, 2), rtol=0.02)


def test_among_names_its_arm(data):
    d = data.assign(arm=np.where(data.t == 1, "drug", "placebo"))
    res, expected = (
        Lm("y ~ arm * w", d).fit(),
        Lm("y ~ t * w", d).fit().effect("t", among="treated"),
    )
    for among in ("treated", "drug"):
        found = res.effect("y", "arm", ("placebo", "drug"), among=among)
        assert found.estimate == pytest.approx(expected.estimate)
    with pytest.raises(ValueError, match="would take 'placebo' as the treatment"):
        res.effect("arm", among="treated")
    with pytest.raises(ValueError, match="Unknown value of among 'treated'"):
        Lm("y ~ g + w", d).fit().effect("g", among="treated")
    with pytest.raises(ValueError, match="two-valued or categorical"):
        res.effect("y", "w", (0, 1), among="treated")
    with pytest.raises(ValueError, match="no arms"):
        res.balance("w")


def test_the_plots_show_the_table(data):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    res = Lm("y ~ t + w + g", data).fit()
    ax, table = res.plot_balance("t"), res.balance("t")
    order = [label.get_text() for label in ax.get_yticklabels()]
    assert_allclose([line.get_xdata() for line in ax.lines[:2]], table.loc[order].abs().T[:2])
    areas = [patch.get_data().values.sum() for patch in res.plot_overlap("t").patches]
    assert_allclose(areas, [-1, 1])
    assert len(res.plot_overlap("g", "b").patches) == 3
    pyplot.close("all")


def test_an_arm_whose_follow_up_ends_early(data):
    """The treatment's benefit ends, and reverses, just when its rows are last seen."""
    hazard = np.random.default_rng(1).exponential(size=len(data))
    treated = np.where(hazard < 0.25, 2 * hazard, 0.5 + (hazard - 0.25) / 1.5)
    time, end = np.where(data.t == 1, treated, hazard), np.where(data.t == 1, 0.5, 3.0)
    d = data.assign(time=time.clip(0, end), event=time <= end)
    res = Coxph("Surv(time, event) ~ t + w", d).fit()
    with pytest.warns(OverlapWarning, match="follow-up of some or all rows with t = 1"):
        lower, upper = res.effect("time > 1.5", "t").conf_int()
    truth = np.exp(-1.75) - np.exp(-1.5)
    assert lower < truth < res.effect("time > 1.5", "t", estimator="model").conf_int()[0] < upper
    assert res.effect("time > 0.5", "t").bse < 0.05


def test_a_cohort_whose_follow_up_ends_early(data):
    rng, n = np.random.default_rng(1), len(data)
    time = 5 * rng.weibull(np.where(data.t == 1, 2, 0.8))
    end = rng.uniform(0, np.where(data.z > 0, 3, 20), n)
    d = data.assign(time=time.clip(0, end), event=time <= end, late=data.z > 0)
    for term in ("late", "z"):
        with pytest.warns(OverlapWarning, match="follow-up of some or all"):
            lower, upper = (
                Coxph(f"Surv(time, event) ~ t + {term}", d).fit().effect("time > 7", "t").conf_int()
            )
        assert lower < np.exp(-(1.4**2)) - np.exp(-(1.4**0.8)) < upper


def test_the_treated_have_the_higher_number_and_a_stated_reference_comes_first(data):
    d = data.assign(y=data.y + data.t * data.w, arm=np.where(data.t == 1, "drug", "placebo"))
    expected = Lm("y ~ t * w", d).fit().effect("t", among="treated").estimate
    backwards = Lm("y ~ t * w", d.assign(t=pd.Categorical(d.t, [1, 0]))).fit()
    assert backwards.effect("y", "t", (0, 1), among="treated").estimate == pytest.approx(expected)
    stated = Lm("y ~ C(arm, Treatment('placebo')) * w", d).fit()
    assert stated.effect("arm", among="treated").estimate == pytest.approx(expected)
    three = Lm("y ~ C(g, Treatment('b'))", d).fit().effect("g")
    assert three.estimate.index.tolist() == ["a", "c"]


def test_a_posterior_a_ridge_and_a_saved_fit_see_a_contraindication(data, reload):
    d, held = data.assign(t=data.t * (data.g != "c")), {"do": {"w": 0}}
    dag = TramDAG(["t ~ w + g", Lm("y ~ t + w + g")])
    posterior = dag.fit_bayes(d, "laplace", draws=1000, rng=0)
    with pytest.warns(OverlapWarning):
        assert dag.fit(d, ridge=0.001).effect("y", "t").bse > 0.5
    for fit in (dag.fit(d, ridge=0.001), posterior):
        errors = []
        for own, rows in [(fit, None), (reload(fit), d)]:
            with pytest.warns(OverlapWarning, match=r"about 3\d%"):
                errors.append(own.effect("y", "t", population=rows, **held).bse)
        assert errors[0] == pytest.approx(errors[1], rel=1e-3)
        assert errors[0] > 0.5


def test_mediators_that_the_other_arm_never_has(data):
    dag = TramDAG([Lm("m ~ t"), Lm("y ~ t + m")])
    for through in (None, "m"):
        with pytest.warns(OverlapWarning, match="the mediators of"):
            dag.fit(data.assign(m=10 * data.t + data.z)).mediation("y", "t", through=through)
    dag.fit(data.assign(m=data.t + data.z)).mediation("y", "t")


def test_doses_that_a_group_or_everyone_avoids(data):
    unit = expit(data.z)
    for doses, values in [
        (unit * np.where(data.g == "a", 2, 10), (1, 8)),
        (unit + 9 * data.t, (0.5, 5)),
    ]:
        with pytest.warns(OverlapWarning, match=f"dose = {values[1]}"):
            Lm("y ~ dose + g", data.assign(dose=doses)).fit().effect("y", "dose", values)


@pytest.mark.parametrize(("size", "chance"), [(4, 0.5), (20, 0.08)])
def test_sites_that_lack_an_arm_by_chance_raise_no_alarm(data, size, chance):
    for seed in range(4):
        t = 1 * (np.random.default_rng(seed).random(len(data)) < chance)
        res = Lm("y ~ t + C(site)", data.assign(t=t, site=data.index // size)).fit()
        assert res.effect("t").bse < 1.5 * res.effect("t", estimator="model").bse


def sites_that_seldom_treat(variation, seed):
    rng, site = np.random.default_rng(seed), np.repeat(range(60), 50)
    u = rng.normal(size=60)[site]
    t, effects = 1 * (rng.random(site.size) < expit(2 * u - 1)), 1 + variation * u
    y = effects * t + u + rng.normal(size=site.size)
    return pd.DataFrame({"site": site, "t": t, "y": y}), effects.mean()


def test_a_gap_errs_as_the_rows_beside_it_do():
    """The sites that treat nobody have the least effects, which no weight can make up for."""
    covered = 0
    warnings.simplefilter("ignore", OverlapWarning)
    for seed in range(25):
        d, truth = sites_that_seldom_treat(5, seed)
        lower, upper = Lm("y ~ t + C(site)", d).fit().effect("t").conf_int()
        covered += lower < truth < upper
    assert covered >= 21


def test_a_gaps_error_ignores_the_outcomes_units_and_how_copies_are_written():
    warnings.simplefilter("ignore", OverlapWarning)
    d = sites_that_seldom_treat(5, 0)[0].assign(copies=lambda d: 1 + d.index % 3)
    dag = TramDAG(["t ~ C(site)", Lm("y ~ t + C(site)")])
    rows = d.loc[d.index.repeat(d.copies)].assign(y=lambda d: 1e3 - 10 * d.y)
    counted = dag.fit(d, freq_weights="copies", ridge=0.01).effect("y", "t")
    assert dag.fit(rows, ridge=0.01).effect("y", "t").bse == pytest.approx(10 * counted.bse, 1e-3)


def test_a_few_heavy_rows_without_an_event_do_not_rule_it_out():
    """None of 9 is still likely at a risk of 0.15, and they stand for 30% of the population."""
    cells = {(0, 0): (700, 21), (0, 1): (700, 21), (1, 0): (591, 18), (1, 1): (9, 0)}
    rows = [(*cell, int(k < events)) for cell, (n, events) in cells.items() for k in range(n)]
    fit = TramDAG(["t ~ frail", "y ~ t + frail"]).fit(
        pd.DataFrame(rows, columns=["frail", "t", "y"])
    )
    assert 0.3 * (0.15 - 0.03) < fit.effect("y == 1", "t").conf_int()[1] < 0.3 * (3 / 9)


def test_one_site_in_25_that_never_treats_is_reported(data):
    d = data.assign(site=data.index % 25, t=lambda d: d.t * (d.site > 0))
    with pytest.warns(OverlapWarning, match="about [45]%"):
        Lm("noise ~ t + C(site)", d).fit().effect("t")


def test_trials_of_few_clusters_seldom_raise_an_alarm(data):
    alarms, site = 0, data.index // 40
    for seed in range(12):
        rng = np.random.default_rng(seed)
        d = data.assign(
            site=site, t=site % 2, u=rng.normal(size=20)[site], v=rng.normal(size=20)[site]
        )
        res = Lm("y ~ t + w + u + v", d).fit(cov_type="cluster", cov_kwds={"groups": "site"})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            res.effect("t")
        alarms += len(caught)
    assert alarms <= 1


def test_the_overlap_leaves_out_rows_whose_count_of_zero_rules_the_treatment_out(data):
    d = data.assign(nodes=np.floor(np.exp(1.5 * data.z)), t=lambda d: d.t * (d.nodes > 0))
    found, expected = (Lm("y ~ t + w + nodes", rows).fit() for rows in (d, d[d.nodes > 0]))
    found, expected = (res.effect("t", among="overlap") for res in (found, expected))
    assert_allclose([found.estimate, found.bse], [expected.estimate, expected.bse], rtol=0.02)
