"""An unordered node as treatment, mediator and outcome."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tramdag_sm import CounterfactualWarning, Lm, Multinom, MultinomResults, Polr, TramDAG

ARMS, LEVELS = ["drug", "none", "surgery"], ["blue", "green", "red", "white"]
NODES = ["arm ~ x", Lm("m ~ arm + x"), "vote ~ m + arm + x + z", Lm("y ~ m + arm + x + vote")]


@pytest.fixture(scope="module")
def fit(rows):
    return TramDAG(NODES).fit(rows)


def test_a_bare_formula_follows_its_column(rows):
    kinds = {
        "text": rows.arm,
        "codes": pd.Categorical(rows.arm.map(ARMS.index)),
        "graded": pd.Categorical(rows.arm, ordered=True),
        "two": rows.arm.where(rows.arm == "drug", "other"),
    }
    data = rows.assign(**kinds)
    for frame in (data, dd.from_pandas(data, npartitions=2)):
        fit = TramDAG([f"{name} ~ x" for name in kinds]).fit(frame)
        assert [type(fit[name].model) for name in kinds] == [Multinom, Multinom, Polr, Polr]
    assert isinstance(fit["text"], MultinomResults)
    with pytest.raises(ValueError, match="numbers stored as text"):
        TramDAG(["dose ~ x"]).fit(rows.assign(dose=rows.w.astype(str)))


def test_codes_of_levels_are_not_taken_for_numbers(rows):
    rows = rows.assign(arm=rows.arm.map(ARMS.index))
    with pytest.raises(ValueError, match=r"needs an order.*Write C\(arm\)"):
        TramDAG([Multinom("arm ~ x"), "y ~ arm"]).fit(rows)
    fit = TramDAG([Multinom("arm ~ x", reference=1), Lm("y ~ C(arm) + x")]).fit(rows)
    assert fit.effect("y", "arm").estimate.index.tolist() == [0, 2]


@pytest.mark.parametrize("treatment", ["arm", "C(code)"])
def test_arms_get_the_joint_test_and_the_pairs_of_least_squares(rows, treatment):
    rows = rows.head(60).assign(code=lambda d: d.arm.map(ARMS.index))
    formula = f"z ~ {treatment} + x"
    effect = Lm(formula, rows).fit().effect(treatment.strip("C()"), estimator="model")
    theirs = smf.ols(formula, rows).fit()
    pairs, inflation = theirs.t_test_pairwise(treatment, "holm").result_frame, np.sqrt(60 / 56)
    assert_allclose(effect.pairwise().estimate, pairs.coef)
    assert_allclose(effect.pairwise().std_err * inflation, pairs["std err"], rtol=1e-6)
    statistic = theirs.wald_test_terms(scalar=True).table.statistic[treatment]
    assert_allclose(effect.test_joint().statistic, 2 * statistic * inflation**2, rtol=1e-6)
    assert effect.test_joint().df == 2
    p = effect.pairwise().sort_values("pvalue")
    assert_allclose(p.pvalue_adjusted, np.minimum(np.maximum.accumulate(p.pvalue * [3, 2, 1]), 1))
    assert "Joint test" in str(effect) and "All pairs" in str(effect)


def test_doses_have_no_pairs(fit):
    effect = fit.effect("y", "x", (0, 1, 2))
    assert "pairs" not in str(effect)
    with pytest.raises(ValueError, match="categorical treatment"):
        effect.test_joint()


def test_effects_recover_the_truth(trial):
    rows = trial(40_000, 3)
    fit = TramDAG(["arm ~ x", Lm("m ~ arm + x"), Lm("y ~ m + arm + x")]).fit(rows)
    pairs = fit.effect("y", "arm").pairwise()
    assert pairs.index.tolist() == ["none vs drug", "surgery vs drug", "surgery vs none"]
    assert (abs(pairs.estimate - [-1.0, -0.5, 0.5]) < 3 * pairs.std_err).all()


def test_an_effect_through_an_unordered_mediator_is_the_sum_over_its_levels(rows):
    fit = TramDAG(["arm ~ x", Lm("y ~ arm + x")]).fit(rows)
    chances = [fit["arm"].predict(pd.DataFrame({"x": [x]})).to_numpy()[0] for x in (0, 1)]
    slopes = fit["y"].outcome_params
    indirect = np.diff(chances, axis=0)[0] @ [0, slopes["arm[T.none]"], slopes["arm[T.surgery]"]]
    assert_allclose(
        fit.mediation("y", "x", (0, 1)).estimate, [indirect + slopes["x"], slopes["x"], indirect]
    )


def test_integrals_draws_and_the_bootstrap_agree(rows):
    """Beside a continuous node, the outcome's parents are too many to be summed over."""
    fit = TramDAG(NODES).fit(rows)
    draws = [fit.sample(200_000, do={"x": x}, rng=0) for x in (0, 1)]
    effect = fit.effect("y", "x", (0, 1))
    assert abs(effect.estimate - (draws[1].y - draws[0].y).mean()) < 0.1 * effect.bse
    assert_allclose(
        fit.effect("y", "x", (0, 1), method="bootstrap", n_boot=150).bse, effect.bse, 0.2
    )
    risks = fit.effect("vote", "x", (0, 1)).potential_outcomes().estimate.xs(1, level="x")
    assert_allclose(risks, draws[1].vote.value_counts(normalize=True)[LEVELS], atol=0.004)
    assert_allclose(fit.distribution("vote", do={"x": 1}).pmf(), risks, atol=1e-4)
    event = fit.effect("vote in ['red', 'blue']", "x", (0, 1)).potential_outcomes().estimate[1]
    assert_allclose(event, risks[["red", "blue"]].sum())


def test_abduction_returns_the_rows_and_gumbel_noise(fit, rows):
    latent = fit.abduct(rows)
    again = fit.sample(latent=latent)
    assert (again.vote == rows.vote).all() and (again.arm == rows.arm).all()
    noise = fit.abduct(fit.sample(50_000, rng=1), rng=2).filter(like="vote[")
    assert_allclose(
        [noise.mean(), noise.var()], np.outer([np.euler_gamma, np.pi**2 / 6], [1] * 4), atol=0.05
    )
    assert np.abs(noise.corr() - np.eye(4)).max(axis=None) < 0.02


def test_counterfactuals_have_the_closed_form_of_gumbel_noise(rows):
    """P(the level stays k) is 1 / (p_k * sum_j max(p_j / p_k, q_j / q_k))."""
    fit, row = TramDAG(["vote ~ m"]).fit(rows), rows[rows.vote == "red"].head(1)
    p, q = (fit["vote"].predict(row.assign(m=m)).to_numpy()[0] for m in (row.m, 2.0))
    stays = (fit.counterfactual(row, {"m": 2.0}, draws=40_000).vote == "red").mean()
    assert_allclose(stays, 1 / (p[2] * np.maximum(p / p[2], q / q[2]).sum()), atol=0.008)
    with pytest.warns(CounterfactualWarning, match="'vote'"):
        fit.counterfactual(row, {"m": 2.0})


@settings(max_examples=8)
@given(arms=st.permutations(ARMS), levels=st.permutations(LEVELS))
def test_reordering_the_levels_changes_no_effect_or_counterfactual(fit, rows, arms, levels):
    types = {"arm": pd.CategoricalDtype(arms), "vote": pd.CategoricalDtype(levels)}

    def answers(fit):
        effects = (
            fit.effect("y", "x", (0, 1)),
            fit.effect("y", "arm", ARMS),
            fit.effect("vote == 'red'", "m", (0, 1)),
        )
        numbers = [np.ravel(effect.summary_frame()) for effect in effects]
        numbers.append([fit.effect("y", "arm").test_joint().statistic])
        changed = fit.counterfactual(rows.head(50), {"x": 1.0}, draws=20)
        return np.concatenate([*numbers, changed.y]), changed.vote.astype(str)

    (expected, votes), (found, others) = (
        answers(fit),
        answers(TramDAG(NODES).fit(rows.astype(types))),
    )
    assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
    assert votes.equals(others)


def test_what_needs_an_order_is_refused(fit):
    distribution = fit.distribution("vote")
    for query in (
        distribution.mean,
        distribution.median,
        distribution.std,
        lambda: distribution.cdf("red"),
        lambda: distribution.summary_frame("sf", "red"),
    ):
        with pytest.raises(ValueError, match="needs an order"):
            query()


def test_tables_plots_and_files(fit, rows, reload):
    edges = fit.edge_table().query("child == 'arm'")
    assert_allclose(edges.coef, fit["arm"].params[edges.term])
    assert "surgery:x" in str(fit.summary(details=False)) and "arm" in fit.to_dot()
    assert fit.test_missing_edges().query("child == 'arm'").df.tolist() == [2]
    (
        fit.plot_dag(),
        fit.plot_marginals(),
        fit.plot_coefficients(),
        fit.plot_distribution("vote", {"arm": "drug"}),
    )
    assert len(fit.plot_dose_response("vote", "arm").get_legend().get_texts()) == 4
    twin = reload(fit)
    assert_allclose(
        twin.effect("vote", "arm", population=rows).pairwise(), fit.effect("vote", "arm").pairwise()
    )
    assert twin.sample(50, population=rows, rng=0).equals(fit.sample(50, rng=0))


def test_dask_and_the_posterior_give_the_same_effects(fit, rows):
    expected = fit.effect("vote", "arm", estimator="model").pairwise()
    found = (
        TramDAG(NODES)
        .fit(dd.from_pandas(rows, npartitions=3))
        .effect("vote", "arm", estimator="model")
        .pairwise()
    )
    assert (abs(found.estimate - expected.estimate) < 0.01 * expected.std_err).all()
    post = TramDAG(NODES).fit_bayes(rows, draws=2000, rng=0)
    found = post.effect("vote", "arm", draws=300, estimator="model").pairwise()
    assert (abs(found.estimate - expected.estimate) < 0.4 * expected.std_err).all()
    assert_allclose(found.std_err, expected.std_err, rtol=0.2)
    assert_allclose(
        post.counterfactual_intervals(rows.head(3), {"x": 0.0}, draws=50)["vote"].sum(axis=1), 1
    )


def test_codes_too_large_for_floats_keep_their_levels(rows):
    def effect(origin):
        coded = rows.assign(arm=rows.arm.map(ARMS.index) + origin)
        fit = TramDAG([Multinom("arm ~ x"), "y ~ C(arm)"]).fit(coded)
        return fit.effect("y", "x", (0, 1)).summary_frame()

    assert_allclose(effect(2**60), effect(0))


def test_a_joint_test_needs_more_clusters_than_constraints(rows):
    clusters = {"cov_type": "jackknife", "cov_kwds": {"groups": rows.site % 3}}
    effect = TramDAG(["y ~ vote"]).fit(rows, **clusters).effect("y", "vote")
    with pytest.raises(ValueError, match="3 clusters"):
        effect.test_joint()
    assert "Joint" not in str(effect.summary())


def test_the_joint_test_of_risks_is_that_of_their_log_odds(rows):
    res = Polr("red ~ arm", rows.assign(red=rows.vote == "red")).fit()
    expected = res.wald_test_terms().table.statistic["arm"]
    assert_allclose(
        res.effect("arm", estimator="model").test_joint().statistic, expected, rtol=0.01
    )
