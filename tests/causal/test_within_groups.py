"""A mixed model's default effect, where the groups confound the treatment.

For a linear model the reference is least squares with an indicator of each group.
"""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tramdag_sm
from tramdag_sm import Colr, Coxph, Lm, Polr, TramDAG

pytestmark = pytest.mark.filterwarnings(
    "ignore::tramdag_sm.OverlapWarning", "error:.*differs with the size"
)
MIXED = "y ~ t + x + (1 | g)"


def cohort(groups=150, most=5, seed=0):
    """Groups of unequal sizes, whose effects act on every variable."""
    rng = np.random.default_rng(seed)
    g = np.arange(groups).repeat(rng.integers(1, most, groups, endpoint=True))
    c = rng.integers(12, size=g.size)
    u, v = rng.normal(size=groups)[g], rng.normal(size=12)[c]
    x = u / 2 + rng.normal(size=g.size)
    lean = u + x / 2 + rng.normal(size=g.size)
    t = 1 * (lean > 0)
    m = t + u + rng.normal(size=g.size)
    y = t / 2 + x + 2 * u + rng.normal(size=g.size)
    return pd.DataFrame(
        {"g": g, "c": c, "town": g // 10, "x": x, "t": t, "m": m, "y": y, "z": y + m}
    ).assign(
        arm=np.array(["low", "mid", "top"])[np.digitize(lean, [-0.7, 0.7])],
        dose=lean + v,
        crossed=y + lean + 2 * v,
        w=rng.integers(1, 4, g.size),
    )


ROWS = cohort()


def fixed_effects(formula, rows=ROWS):
    return smf.ols(f"{formula} + C(g)", rows).fit()


def test_the_default_is_the_estimate_within_groups_and_says_so():
    res, within = Lm(MIXED, ROWS).fit(), fixed_effects("y ~ t + x")
    effect, model = res.effect("t"), res.effect("t", estimator="model")
    assert_allclose(effect.estimate, within.params["t"], 1e-5)
    assert_allclose(effect.bse, within.bse["t"], 0.05)
    assert model.estimate > effect.estimate + 2 * effect.bse
    assert "within the groups of g" in str(effect.table())
    assert "Mundlak" in str(effect.summary())
    assert "Mundlak" not in str(model.summary())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from([1e-6, 1.0, 1e6]))
def test_units_order_and_labels_do_not_matter(seed, unit):
    rows = cohort(seed=seed)
    other = rows.assign(x=unit * (rows.x + 100), g=rows.g.map("g{}".format), t=rows.t == 1)
    effect = Lm(MIXED, other.sample(frac=1, random_state=seed)).fit().effect("t")
    assert_allclose(effect.estimate, fixed_effects("y ~ t + x", rows).params["t"], atol=1e-5)


@pytest.mark.parametrize(
    "formula, treatment, values, reference",
    [
        ("y ~ t + (1 | g)", "t", None, "y ~ t"),
        ("y ~ t * x + (1 | g)", "t", None, "y ~ t * center(x)"),
        ("y ~ t + x + (1 | town/g)", "t", None, "y ~ t + x"),
        ("y ~ t + x + town + (1 | g)", "t", None, "y ~ t + x"),
        ("y ~ arm + x + (1 | g)", "arm", None, "y ~ arm + x"),
        ("crossed ~ dose + x + (1 | g) + (1 | c)", "dose", (0, 1), "crossed ~ dose + x + C(c)"),
    ],
)
def test_terms_and_groupings(formula, treatment, values, reference):
    found = Lm(formula, ROWS).fit().effect(treatment, values=values).estimate
    expected = fixed_effects(reference).params.filter(regex=rf"^{treatment}(\[|$)")
    assert_allclose(found, expected, atol=1e-4)


def test_frequency_weights_are_repeated_rows():
    found = Lm(MIXED, ROWS, freq_weights="w").fit().effect("t")
    expected = Lm(MIXED, ROWS.loc[ROWS.index.repeat(ROWS.w)]).fit().effect("t")
    assert_allclose(found.summary_frame(), expected.summary_frame(), 1e-4)
    assert "Mundlak" in str(found.summary())


def test_a_mediation_is_within_groups_on_both_paths():
    fit = TramDAG([Lm("m ~ t + (1 | g)"), Lm("z ~ t + m + x + (1 | g)")]).fit(ROWS)
    a, b = fixed_effects("m ~ t").params, fixed_effects("z ~ t + m + x").params
    direct, indirect = b["t"], a["t"] * b["m"]
    found = fit.mediation("z", "t").estimate
    assert_allclose(found, [direct + indirect, direct, indirect], atol=2e-3)
    assert_allclose(fit.effect("z", "t", do={"m": 0}).estimate, direct, atol=1e-4)


@pytest.mark.parametrize("among", ["treated", "overlap"])
def test_subgroups_and_arms(among):
    res, expected = Lm(MIXED, ROWS).fit(), fixed_effects("y ~ t + x").params["t"]
    assert_allclose(res.effect("t", among=among, by=ROWS.x > 0).estimate, [expected] * 2, 1e-4)


def test_a_risk_is_that_of_a_model_with_the_usual_means():
    rows = cohort(1500).assign(high=lambda d: 1 * (d.y > 0))
    rows = rows.assign(share=rows.groupby("g").t.transform("mean"))
    found = Polr("high ~ t + (1 | g)", rows).fit().effect("t")
    expected = Polr("high ~ t + share + (1 | g)", rows).fit().effect("t", estimator="model")
    assert_allclose(found.summary_frame(), expected.summary_frame(), 1e-4)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
@pytest.mark.parametrize("formula", [MIXED, "y ~ t + (1 | g)", "y ~ t + cs(x) + (1 | g)"])
def test_a_saved_fit_adjusts_once_it_has_its_rows(formula, options, tmp_path):
    res = Colr(formula, ROWS).fit(**options)
    res.save(path := tmp_path / "fit.json")
    found = tramdag_sm.load(path).effect("t", population=ROWS.sample(frac=1, random_state=0))
    assert_allclose(found.summary_frame(), res.effect("t").summary_frame(), 1e-4)
    assert "Mundlak" in str(found.summary())


def test_the_bootstrap_keeps_the_adjustment():
    res = Lm(MIXED, ROWS).fit()
    found, delta = res.effect("t", method="bootstrap", n_boot=100, rng=0), res.effect("t")
    assert_allclose(found.conf_int(), delta.conf_int(), atol=delta.bse)


def test_every_imputation_is_adjusted():
    rows = ROWS.assign(x=ROWS.x.mask(ROWS.index % 10 == 0))
    res = Lm(MIXED, rows, missing="impute").fit(imputations=4, rng=0)
    each = [fixed_effects("y ~ t + x", frame).params["t"] for frame in res.impute()]
    assert_allclose(res.effect("t").estimate, np.mean(each), 1e-4)


def test_splitting_follow_up_changes_nothing():
    rows = ROWS.assign(id=ROWS.index, start=0.0, stop=np.exp(ROWS.y / 3), died=1)
    late = rows.stop > 1
    split = pd.concat(
        [rows.assign(stop=rows.stop.clip(upper=1), died=1 - late), rows[late].assign(start=1.0)]
    )
    whole, parts = (
        Coxph("Surv(start, stop, died) ~ t + x + (1 | g)", each, subject="id", order=1)
        .fit()
        .effect("stop > 1", "t")
        for each in (rows, split)
    )
    assert "Mundlak" in str(parts.summary())
    assert_allclose(parts.estimate, whole.estimate, atol=0.05 * whole.bse)


@pytest.mark.parametrize("treatment", ["whole", "balanced", "randomised"])
def test_the_model_answers_where_groups_cannot_confound(treatment):
    rng, g = np.random.default_rng(0), np.arange(40).repeat(20)
    t = {"whole": g % 2, "balanced": np.arange(800) % 2, "randomised": rng.integers(2, size=800)}
    y = t[treatment] + rng.normal(size=40)[g] + rng.normal(size=800)
    res = Lm("y ~ t + (1 | g)", {"g": g, "t": t[treatment], "y": y}).fit()
    expected = res.effect("t", estimator="model").summary_frame()
    pd.testing.assert_frame_equal(res.effect("t").summary_frame(), expected)


def test_an_arm_of_whole_groups_is_compared_between_groups():
    rows = cohort(600)
    is_whole = rows.g % 3 == 0
    rows = rows.assign(arm=np.where(is_whole, 2, rows.t), y=rows.y + is_whole * (2 - rows.t / 2))
    effect = Lm("y ~ C(arm) + x + (1 | g)", rows).fit().effect("arm")
    assert_allclose(effect.estimate, [0.5, 2], atol=0.3)
    assert_allclose(
        effect.estimate.iloc[0], fixed_effects("y ~ I(arm == 1) + x", rows).params.iloc[1], 1e-4
    )


def test_a_mediator_is_compared_within_groups_that_were_randomised_whole():
    rows = cohort(1500).assign(t=lambda d: d.g % 2, m=lambda d: d.m + d.g % 2)
    rows = rows.assign(z=2 * rows.m + rows.y - cohort(1500).t / 2)
    fit = TramDAG([Lm("m ~ t + (1 | g)"), Lm("z ~ t + m + x + (1 | g)")]).fit(rows)
    found = fit.mediation("z", "t")
    assert found.bse["total"] >= fit.effect("z", "t", estimator="model").bse
    with pytest.raises(ValueError, match="whole groups"):
        fit.mediation("z", "t", method="bootstrap")
    assert (np.abs(found.estimate - [2, 0, 2]) < 3 * found.bse).all()


def test_a_node_without_random_effects_is_adjusted_with_the_others():
    fit = TramDAG([Lm("m ~ t"), Lm("z ~ t + m + x + (1 | g)")]).fit(ROWS)
    a, b = fixed_effects("m ~ t").params, fixed_effects("z ~ t + m + x").params
    assert_allclose(fit.effect("z", "t").estimate, b["t"] + a["t"] * b["m"], atol=2e-3)


def test_groups_that_gain_most_treat_most():
    rng, g = np.random.default_rng(0), np.arange(150).repeat(20)
    u = rng.normal(size=150)[g]
    t = 1 * (1.5 * u > rng.logistic(size=g.size))
    rows = {"g": g, "t": t, "y": (1 + u) * t + u + rng.normal(size=g.size)}
    found = Lm("y ~ t + (t | g)", rows).fit().effect("t", among="treated")
    assert_allclose(found.estimate, 1 + u[t == 1].mean(), atol=0.15)  # it is 0.5 over the average


def test_the_groups_own_effects_are_adjusted_too():
    res = Lm(MIXED, ROWS).fit()
    expected = fixed_effects("y ~ t + x").params["t"]
    assert_allclose(res.effect("t", conditional=True).estimate, expected, 1e-5)
    with pytest.warns(UserWarning, match="conditional=True"):
        res.effect("t", by="g")


def test_competing_risks_have_no_effect_of_a_confounded_treatment():
    rng, rows = np.random.default_rng(0), cohort(600)
    times = [
        np.exp(rows.t / 2 - rows.y) * rng.exponential(size=len(rows)),
        rng.exponential(2, len(rows)),
    ]
    rows = rows.assign(time=np.min(times, 0), cause=1 + np.argmin(times, 0))
    res = Coxph("Competing(time, cause, censored=None) ~ t + x + (1 | g)", rows).fit()
    found, model = (
        res.effect("time <= 1 and cause == 1", "t", estimator=k) for k in ("auto", "model")
    )
    assert abs(found.estimate) < 2.5 * found.bse
    assert model.estimate > 3 * model.bse


def test_imputed_outcomes_keep_the_confounding_that_is_adjusted_for():
    rows = cohort(700, 3).assign(y=lambda d: d.y.mask(d.index % 5 < 2))
    found = Lm(MIXED, rows, missing="impute").fit(imputations=10, rng=0).effect("t")
    assert abs(found.estimate - fixed_effects("y ~ t + x", rows.dropna()).params["t"]) < found.bse


@pytest.mark.parametrize("nodes", [[], ["t ~ x"]])
def test_an_imputed_confounder_keeps_its_relation_to_the_treatment_within_groups(nodes):
    rng, g = np.random.default_rng(0), np.arange(500).repeat(4)
    u, (x, lean, noise) = rng.normal(size=500)[g], rng.normal(size=(3, g.size))
    rows = pd.DataFrame({"g": g, "x": u + x, "t": 1 * (2 * u + x + 1.5 * lean > 0)})
    rows["y"] = rows.t + rows.x + 1.5 * u + noise
    blanks = rows.assign(x=rows.x.mask(rng.random(g.size) < 0.45))
    fit = TramDAG([*nodes, Lm(MIXED)]).fit(blanks, missing="impute", imputations=8, rng=0)
    found = fit.effect("y", "t")
    assert abs(found.estimate - fixed_effects("y ~ t + x", rows).params["t"]) < found.bse


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("mediator", ["m ~ t + (1 | g)", "m ~ t"])
def test_a_cluster_trial_has_the_error_of_its_means_through_any_mediator(mediator, sign):
    """One effect of the group acts on the mediator and the outcome, so their errors correlate."""
    rng, g = np.random.default_rng(0), np.arange(60).repeat(20)
    u, t = rng.normal(size=60)[g], g % 2
    rows = pd.DataFrame({"g": g, "t": t, "m": t + u + rng.normal(size=g.size)})
    rows["y"] = t / 2 + rows.m + sign * u + rng.normal(size=g.size)
    effect = TramDAG([Lm(mediator), Lm("y ~ t + m + (1 | g)")]).fit(rows).effect("y", "t")
    means = smf.ols("y ~ t", rows.groupby("g").mean()).fit(cov_type="HC3")
    assert_allclose([effect.estimate, effect.bse], [means.params["t"], means.bse["t"]], 0.03)
    assert "jackknife over the groups" in " ".join(str(effect.summary()).split())


@pytest.mark.parametrize("terms", ["whole", "whole + x"])
def test_a_saved_trial_has_the_jackknife_once_its_rows_are_back(terms, reload):
    rows = ROWS.assign(whole=ROWS.g % 2)
    fit = TramDAG([Lm(f"m ~ {terms} + (1 | g)"), Lm(f"z ~ {terms} + m + (1 | g)")]).fit(rows)
    again = reload(fit, remove_data=True)
    found = again.effect("z", "whole", population=rows)
    assert_allclose(found.conf_int(), fit.effect("z", "whole").conf_int(), 1e-6)
    notes = again.effect("z", "whole", population=rows.head(50)).summary().notes
    assert any("random effects are unrelated" in note for note in notes)


@pytest.mark.parametrize("terms", ["t + (t | g)", "whole + (1 | g)"])
def test_an_effect_that_differs_with_the_groups_size_is_reported(terms):
    rng, sizes = np.random.default_rng(0), np.resize([60, 60, 6, 6, 6, 6], 120)
    g = np.arange(120).repeat(sizes)
    rows = pd.DataFrame({"g": g, "t": rng.integers(2, size=g.size), "whole": g % 2})
    name, is_large = terms.split()[0], sizes[g] > 6
    rest = is_large + rng.normal(0, 0.5, 120)[g] + rng.normal(size=g.size)
    rest += rows[name] * rng.normal(0, 0.3, 120)[g]
    assert "size" not in str(Lm(f"y ~ {terms}", rows.assign(y=rest)).fit().effect(name).summary())
    res = Lm(f"y ~ {terms}", rows.assign(y=rest + 1.5 * rows[name] * is_large)).fit()
    with pytest.warns(UserWarning, match="differs with the size of the groups of g"):
        res.effect(name)
    lower, upper = res.effect(name, estimator="augmented").conf_int()
    assert lower < 1.5 * is_large.mean() < upper


def test_a_model_that_has_the_means_is_left_alone():
    rows = ROWS.assign(share=ROWS.groupby("g").t.transform("mean"))
    res = Lm("y ~ t + share + (1 | g)", rows).fit()
    assert res.effect("t").estimate == res.effect("t", estimator="model").estimate


def test_another_population_warns_that_it_is_not_adjusted():
    with pytest.warns(UserWarning, match="groups of g may confound.*population is not"):
        Lm(MIXED, ROWS).fit().effect("t", population=ROWS.head(50))


def test_a_fit_without_rows_in_memory_says_that_it_did_not_check():
    res = Lm(MIXED, dd.from_pandas(ROWS, 2)).fit()
    assert "groups was not checked" in " ".join(str(res.effect("t").summary()).split())
