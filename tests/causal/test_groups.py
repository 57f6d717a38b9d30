"""Causal queries under random effects, against linear equations with known parts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from tramdag_sm import Colr, CounterfactualWarning, Lm, Polr, TramDAG, datasets

GROUPS, SIZE = 150, 8


@pytest.fixture(scope="module")
def rows():
    """The treatment's effect on ``y`` is 1 + ``gain``, and half of its effect on ``m`` follows."""
    rng, g = np.random.default_rng(0), np.arange(GROUPS).repeat(SIZE)
    t, gain = rng.integers(2, size=g.size), rng.normal(0, 2, GROUPS)[g]
    m = 2 * t + rng.normal(0, 2, GROUPS)[g] + rng.normal(size=g.size)
    y = (1 + gain) * t + m / 2 + rng.normal(size=GROUPS)[g] + rng.normal(0, 0.3, g.size)
    return pd.DataFrame({"g": g, "t": t, "m": m, "y": y, "gain": gain, "high": 1 * (m > 2)})


@pytest.fixture(scope="module")
def fit(rows):
    return TramDAG([Lm("m ~ t + (1 | g)"), Lm("y ~ t + m + (t | g)")]).fit(rows)


def within_and_between(drawn):
    groups = drawn.groupby("g").m
    return groups.var().mean(), groups.mean().var() - groups.var().mean() / SIZE


def test_draws_share_one_effect_in_a_group(fit, rows):
    scale, sd = fit["m"].outcome_params["scale"], fit["m"].variance_components.outcome_scale.item()
    drawn = fit.sample(40_000, do={"t": 0}, rng=0)
    assert (drawn.groupby("g").size() == SIZE).all()
    assert_allclose(within_and_between(drawn), [scale**2, sd**2], rtol=0.07)
    many = pd.DataFrame({"g": np.arange(40_000) % 5000, "t": 0})
    simulated = many.assign(m=fit["m"].simulate(many, rng=0))
    assert_allclose(within_and_between(simulated), [scale**2, sd**2], rtol=0.07)
    means = (
        d.groupby("g").m.mean() for d in (rows, fit.sample(population=rows[["g", "t"]], rng=0))
    )
    assert abs(np.corrcoef(*means)[0, 1]) < 0.3
    own = fit["m"].simulate(rng=0, conditional=True)
    assert np.corrcoef(own.groupby(rows.g).mean(), rows.m.groupby(rows.g).mean())[0, 1] > 0.9


def test_a_counterfactual_keeps_the_groups_own_slope(fit, rows):
    same = fit.counterfactual(rows, do={"t": rows.t}, rng=0)
    assert_allclose(same[["m", "y"]], rows[["m", "y"]], atol=1e-8)
    with pytest.warns(CounterfactualWarning, match="random effect"):
        other = fit.counterfactual(rows, do={"t": 1 - rows.t}, rng=0)
    gains = (other.y - rows.y) * (1 - 2 * rows.t)
    assert gains.groupby(rows.g).std().max() < 1e-8
    assert np.median(abs(gains - 2 - rows.gain)) < 0.3


def test_an_effect_counts_groups_as_the_sample(fit, rows):
    effect, direct = fit.effect("y", "t"), fit["y"].effect("t")
    assert abs(effect.estimate - 2) < 3 * effect.bse
    assert direct.bse == pytest.approx(rows.gain.std() / GROUPS**0.5, rel=0.1)
    own = fit["y"].effect("t", by="g", conditional=True).summary_frame()
    truth = 1 + rows.groupby("g").gain.first().to_numpy()
    assert np.std((own["estimate"] - truth) / own["std_err"]) == pytest.approx(1, abs=0.2)
    with pytest.raises(ValueError, match="variance_components"):
        fit["y"].effect("t", by="g", conditional=True).test_homogeneity()


def test_an_effect_in_the_fitted_groups_has_only_the_rows_noise():
    """Eighteen subjects with the days 0 to 9, whose squares about their mean add up to 82.5."""
    res = Lm("Reaction ~ Days + (Days | Subject)", datasets.sleepstudy()).fit()
    effect = res.effect("Days", values=(0, 9), conditional=True)
    assert effect.bse == pytest.approx(25.591816 * 9 / (18 * 82.5) ** 0.5, rel=1e-3)


def test_a_node_without_random_effects_is_clustered_on_the_groups(rows, reload):
    """The mediator ``gain`` has one value for each group."""
    data = rows.assign(arm=rows.g % 2, y=rows.gain + rows.m)
    fit = TramDAG([Lm("gain ~ arm"), Lm("y ~ gain + arm + (1 | g)")]).fit(data)
    exact = smf.ols("y ~ arm", data.groupby("g").mean()).fit()
    assert_allclose(fit.effect("y", "arm").conf_int(), exact.conf_int().loc["arm"], atol=0.02)
    assert_allclose(fit["y"].bse, Lm("y ~ gain + arm + (1 | g)", data).fit().bse)
    for remove_data in (True, False):
        again = reload(fit, remove_data=remove_data).effect("y", "arm", population=data)
        assert_allclose(again.conf_int(), fit.effect("y", "arm").conf_int())


def test_a_group_level_modifier_adds_the_variance_of_its_groups(rows):
    """With ``gain`` as a covariate, the effect is in doubt only by its mean over the groups."""
    effect = Lm("y ~ t * gain + m + (1 | g)", rows).fit().effect("t")
    assert effect.bse == pytest.approx(rows.gain.std() / GROUPS**0.5, rel=0.05)


def test_risks_are_those_of_the_population(rows):
    res = Polr("high ~ t + (1 | g)", rows, link="probit").fit()
    slope, sd, cut = res.params
    risks = stats.norm.cdf((np.array([0, slope]) - cut) / np.hypot(1, sd))
    assert res.effect("t").estimate == pytest.approx(risks[1] - risks[0], abs=1e-7)
    assert_allclose(risks, rows.groupby("t").high.mean(), atol=0.03)


def test_the_check_finds_groups_that_confound(rows):
    rng = np.random.default_rng(0)
    level = rng.normal(size=GROUPS)[rows.g]
    confounded = rows.assign(t=1 * (2 * level + rng.logistic(size=len(rows)) > 0))
    confounded["m"] = 2 * level + rng.logistic(size=len(rows))
    for data, is_flagged in ((confounded, True), (rows, False)):
        table = Colr("m ~ t + (1 | g)", data).fit().check()
        assert (table.loc[table["check"] == "group effects", "pvalue"].min() < 0.01) == is_flagged
