"""Terms of many parents against known truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from tramdag_sm import BoxCox, Colr, Coxph, Lm, Multinom, Polr, Survreg, TramDAG

PARENTS, RIGHT = "cs(a, b, c, d, e, f, g)", "a:b + np.abs(c) + g + I(e**2)"


def outcomes(rows, shift, random):
    latent = shift + rows.t + random.logistic(size=len(rows))
    time, end = random.exponential(np.exp(-shift - rows.t)), random.exponential(3, len(rows))
    odds = np.c_[0 * shift, shift + rows.t, rows.e**2 - 1] + random.gumbel(size=(len(rows), 3))
    return rows.assign(
        skewed=np.exp(latent / 2),
        normal=shift + rows.t + random.normal(size=len(rows)),
        binary=latent > 0,
        grade=np.digitize(latent, [-2, 0, 1, 3]),
        low=np.floor(latent),
        high=np.floor(latent) + 1,
        time=np.minimum(time, end),
        event=time <= end,
        party=np.array(["p", "q", "r"])[odds.argmax(axis=1)],
        pair=np.arange(len(rows)) // 6,
    )


@pytest.mark.parametrize(
    ("model", "left", "name", "truth"),
    [
        (Colr, "skewed", "t", -1),
        (BoxCox, "normal", "t", 1),
        (Polr, "binary", "t", 1),
        (Polr, "grade", "t", 1),
        (Colr, "Interval(low, high)", "t", -1),
        (Coxph, "Surv(time, event)", "t", 1),
        (Coxph, "Surv(time, event) | C(pair)", "t", 1),
        (Survreg, "Surv(time, event)", "t", -1),
        (Multinom, "party", "q:t", 1),
    ],
)
def test_every_class_removes_a_confounding_interaction(design, model, left, name, truth):
    rows = outcomes(*design(1800, 1))
    learnt, right = (model(f"{left} ~ t + {k}", rows).fit() for k in (PARENTS, RIGHT))
    assert abs(learnt.params[name] - truth) < 3 * learnt.bse[name] < 4 * right.bse[name]
    assert abs(learnt.params[name] - right.params[name]) < 0.7 * right.bse[name]
    pairs = learnt.importance().query("kind == 'interaction'").index.get_level_values("parents")
    assert pairs[0] in ("a:b", "b:a")


def test_row_effects_follow_a_step_and_cover_it(fitted, cohort):
    rows, truth = fitted.conditional_effects("t"), 1 + 2 * (cohort.d > 0)
    assert np.sqrt(np.mean((rows.estimate - truth) ** 2)) < 0.3  # a constant errs by 1
    assert truth.between(rows.lower, rows.upper).mean() > 0.9
    assert rows.std_err.median() < 0.3
    assert_allclose(fitted.outcome_params["t"], rows.estimate.mean(), rtol=1e-6)


def test_importance_matches_the_closed_form(fitted):
    found = fitted.importance()["importance"] * fitted.outcome_params["scale"]
    main, varying = found["cs(.)"], found["cs(., by=t)"]
    pair = main.get("a:b", main.get("b:a"))
    expected = [1.5, 1.5, 2 * np.sqrt(1 - 2 / np.pi), 1.5 * np.sqrt(2) / 3, 1.5, 1]
    assert_allclose([*main[["a", "b", "c", "g"]], pair, varying["d"]], expected, rtol=0.15)
    assert main[["e", "f"]].max() < 0.15


def test_partial_dependence_matches_the_truth_and_the_mean_over_rows(fitted, cohort):
    at, scale = np.array([-1.5, 0.0, 1.0]), fitted.outcome_params["scale"]
    curve = fitted.shift_curve("c", at) * scale
    truth = 2 * (np.abs(at) - cohort.c.abs().mean())
    assert ((curve.lower < truth) & (truth < curve.upper)).all()
    by_hand = [fitted.predict(cohort.assign(c=c, t=0)).mean() for c in at]
    assert_allclose(np.diff(curve.estimate), np.diff(by_hand), atol=0.02)
    assert_allclose(fitted.shift_curve("d", [-1, 1], by="t").estimate * scale, [1, 3], atol=0.3)
    corners = fitted.shift_curve(["b", "a"], [[1, 1], [1, -1], [-1, 1], [-1, -1]]) * scale
    assert_allclose(corners.estimate @ [1, -1, -1, 1], 6, atol=0.5)
    assert fitted.plot_shift_curve("c").get_xlabel() == "c"


@pytest.mark.parametrize("model", [Lm, Colr])
def test_a_smooth_surface_predicts_new_rows_at_the_stated_level(model):
    random = np.random.default_rng(2)
    x = random.normal(size=(3400, 6))
    mean = 3 * np.sin(x[:, :4] @ [0.6, -0.5, 0.4, 0.5]) + x[:, 0] * np.tanh(x[:, 4])
    rows = pd.DataFrame(x).add_prefix("x").assign(y=mean + 0.5 * random.normal(size=3400))
    results, new = model("y ~ cs(.)", rows[:400]).fit(), rows[400:]
    ends = results.predict(new, "quantile", [0.05, 0.95])
    assert 0.86 < new.y.between(ends.iloc[:, 0], ends.iloc[:, 1]).mean() < 0.95
    assert np.std(results.predict(new) - mean[400:]) < 0.35 * mean.std()


def test_a_linear_truth_costs_little():
    random = np.random.default_rng(3)
    x = random.normal(size=(5000, 50))
    rows = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :5].sum(1) + random.logistic(size=5000))
    ours, right = (Colr(f"y ~ {k}", rows[:1000]).fit() for k in ("cs(.)", "x0+x1+x2+x3+x4"))
    assert (right.loglikeobs(rows[1000:]) - ours.loglikeobs(rows[1000:])).mean() < 0.02


@pytest.mark.parametrize("method", ["fit", "fit_regularized"])
def test_confounders_too_weak_to_be_chosen_do_not_bias_the_treatment(method):
    random = np.random.default_rng(4)
    x = random.normal(size=(1000, 40))
    t = 0.25 * x.sum(1) + random.normal(size=1000)
    y = 0.2 * t + 0.05 * x.sum(1) + random.normal(size=1000)
    rows = pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)
    ols = smf.ols("y ~ " + "+".join(rows.columns[:-1]), rows).fit()
    assert smf.ols("y ~ t", rows).fit().params["t"] > ols.params["t"] + 3 * ols.bse["t"]
    results = getattr(Lm("y ~ t + cs(.)", rows), method)()
    assert abs(results.outcome_params["t"] - ols.params["t"]) < 0.3 * ols.bse["t"]
    assert_allclose(results.tvalues["t"], ols.tvalues["t"], rtol=0.1)


def test_the_search_does_not_learn_the_clusters_own_levels():
    random = np.random.default_rng(5)
    site = np.arange(1500) // 25
    x = random.normal(size=(60, 8))[site]
    y = x[:, 0] + random.normal(size=60)[site] + 0.5 * random.normal(size=1500)
    model = Lm("y ~ cs(.)", pd.DataFrame(x).add_prefix("x").assign(site=site, y=y))
    results = model.fit(cov_type="cluster", cov_kwds={"groups": "site"})
    new = pd.DataFrame(random.normal(size=(500, 8))).add_prefix("x")
    assert np.std(results.predict(new) - new.x0) < 0.45  # their levels would add about 1


def test_useless_parents_are_not_found_to_matter():
    random = np.random.default_rng(6)
    rows = pd.DataFrame(random.normal(size=(300, 20))).add_prefix("x")
    fits = (Colr("y ~ cs(.)", rows.assign(y=random.normal(size=300))).fit() for _ in range(20))
    assert sum(fit.smooth_table().pvalue.iloc[0] < 0.05 for fit in fits) <= 2


def test_the_automatic_propensity_finds_an_interaction_that_the_outcome_lacks(design):
    rows, shift, random = design(4000, 7)
    rows["y"] = shift + rows.t + random.normal(size=len(rows))
    results = Lm("y ~ t + a + b + c + g", rows).fit()
    assert results.effect("t", estimator="model").estimate > 1.9
    assert abs(results.effect("t", among="overlap").estimate - 1) < 0.2
    assert "learnt model" in " ".join(results.effect("t", among="overlap").summary().notes)


def test_an_effect_through_a_learnt_mediator_matches_the_closed_form(design):
    rows, _, random = design(2500, 8)
    rows["m"] = rows.t + random.normal(size=len(rows))
    rows["y"] = 2 * (rows.m > 0.5) + rows.a * rows.b + 0.5 * random.normal(size=len(rows))
    fit = TramDAG([Lm("m ~ t"), Lm("y ~ cs(m, a, b, c, g)")]).fit(rows)
    effect = fit.effect("y", "t", estimator="model")
    assert abs(effect.estimate - 2 * (2 * stats.norm.cdf(0.5) - 1)) < 3 * effect.bse < 0.15
    assert {*fit.graph.parents["y"]} == {*"mabcg"}


def test_the_bootstrap_carries_the_doubts_about_the_form(fitted, cohort):
    few = cohort[cohort.c.abs() > 2]
    ask = {"population": few, "estimator": "model"}
    delta = fitted.effect("t", **ask)
    resampled = fitted.effect("t", method="bootstrap", rng=0, **ask)
    assert_allclose(resampled.bse, delta.bse, rtol=0.2)


def test_a_rare_event_stays_finite_and_calibrated():
    random = np.random.default_rng(9)
    x = random.normal(size=(6000, 12))
    chance = expit(-4 + x[:, 0] + 0.8 * (x[:, 1] > 0))
    rows = pd.DataFrame(x).add_prefix("x").assign(y=random.random(6000) < chance)
    results = Polr("y ~ cs(.)", rows[:1000]).fit()
    best = stats.bernoulli.logpmf(1 * rows.y, chance)[1000:].mean()
    assert results.loglikeobs(rows[1000:]).mean() > best - 0.012


@pytest.mark.parametrize("n_sites", [40, 250])
@pytest.mark.filterwarnings("error")
def test_a_treatment_of_whole_clusters_is_not_memorised(n_sites):
    random = np.random.default_rng(10)
    sites = (
        pd.DataFrame(random.normal(size=(n_sites, 6))).add_prefix("x").rename(columns={"x5": "u"})
    )
    sites["t"] = random.permutation(np.arange(n_sites) % 2)
    rows = sites.loc[sites.index.repeat(12)].reset_index(names="site")
    rows["y"] = rows.x0 + rows.t + rows.pop("u") + random.normal(size=len(rows))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}
    ols = smf.ols("y ~ t + x0 + x1 + x2 + x3 + x4", rows).fit(
        "pinv", "cluster", {"groups": rows.site}
    )
    for estimator in ("model", "auto"):
        effect = Lm("y ~ t + cs(.)", rows).fit(**options).effect("t", estimator=estimator)
        assert abs(effect.estimate - ols.params["t"]) < 0.5 * ols.bse["t"]
        assert 0.8 < effect.bse / ols.bse["t"] < 1.4


def test_a_dose_under_curved_confounding_agrees_with_the_right_model():
    random = np.random.default_rng(11)
    rows = pd.DataFrame(random.normal(size=(1500, 8))).add_prefix("x")
    confounder = np.sin(2 * rows.x0) + rows.x1 * rows.x2
    rows["t"] = confounder + 0.5 * random.normal(size=1500)
    rows["y"] = 2 * confounder + 0.5 * rows.t + random.normal(size=1500)
    ols = smf.ols("y ~ t + np.sin(2 * x0) + x1:x2", rows).fit()
    found = Lm("y ~ t + cs(.)", rows).fit().outcome_params["t"]
    assert abs(found - ols.params["t"]) < 0.6 * ols.bse["t"]


def test_partial_dependence_keeps_the_dependence_between_other_parents():
    random = np.random.default_rng(12)
    rows = pd.DataFrame(random.normal(size=(2000, 3)), columns=list("abc"))
    rows["g"] = random.choice(list("pqrs"), 2000)
    rows["v"] = 4 * rows.g.isin(["q", "s"]) + 0.5 * random.normal(size=2000)
    slope = rows.v * rows.g.isin(["q", "s"])
    results = Lm("y ~ cs(.)", rows.assign(y=rows.a * slope + random.normal(size=2000))).fit()
    rise = np.diff(results.shift_curve("a", [0, 1]).estimate) * results.outcome_params["scale"]
    assert_allclose(rise, slope.mean(), atol=0.12)  # independent parents would give half


def test_one_wild_value_sways_no_ranking(cohort, fitted):
    rows = cohort.assign(a=np.where(cohort.index == 7, 9999.0, cohort.a))
    found = Lm("y ~ t + cs(.) + cs(., by=t)", rows).fit().importance()["importance"]["cs(.)"]
    assert_allclose(found[[*"bcg"]], fitted.importance()["importance"]["cs(.)"][[*"bcg"]], rtol=0.5)
