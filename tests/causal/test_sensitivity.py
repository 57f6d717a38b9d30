"""Bounds under hidden confounding, and E-values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from tramdag_sm import Lm, OverlapWarning, Polr


@pytest.fixture(scope="module")
def confounded():
    """The effect is 1, and the hidden confounder is as strong as age."""
    rng, n = np.random.default_rng(0), 50_000
    age, hidden, z = rng.normal(size=(3, n))
    e = expit(0.6 * (age + hidden))
    t = 1 * (rng.random(n) < e)
    y = t + age + hidden + z + rng.normal(size=n)
    return pd.DataFrame({"age": age, "z": z, "t": t, "y": y, "e": e})


def test_the_true_strength_gives_a_bound_that_holds_the_truth(confounded):
    effect, seen = (
        Lm("y ~ t + age + z", confounded).fit().effect("t"),
        smf.logit("t ~ age", confounded).fit(disp=0).predict(),
    )
    precisions = [np.mean(1 / (e * (1 - e))) for e in (seen, confounded.e)]
    r2_outcome = 1 - 1 / smf.ols("y ~ t + age + z", confounded).fit().scale
    strength = r2_outcome, 1 - precisions[0] / precisions[1]
    found = effect.sensitivity("age", strength=strength).bounds
    assert effect.conf_int()[0] > 1.4
    for name in ("stated", "1 x age"):
        assert 0.5 < found.ci_lower[name] < 1  # and the bias is 0.5
    variances = [smf.ols(f"y ~ t + z{age}", confounded).fit().scale for age in ("", " + age")]
    gains = [variances[0] / variances[1] - 1, precisions[0] * confounded.t.var() - 1]
    assert_allclose(found.loc["1 x age"].iloc[:2], gains, rtol=0.03)
    assert effect.sensitivity("z").bounds.lower.iloc[0] > 1.4  # it does not bear on the treatment


def test_the_robustness_value_is_that_of_least_squares_in_a_balanced_trial(confounded):
    """Cinelli and Hazlett (2020), from the t statistic."""
    d = confounded.assign(t=confounded.index % 2, y=lambda d: d.z + d.age + 0.4 * d.t)
    ols, effect = smf.ols("y ~ t + age", d).fit(), Lm("y ~ t + age", d).fit().effect("t")
    f = ols.tvalues["t"] / np.sqrt(ols.df_resid)
    found = effect.sensitivity()
    assert found.robustness_value == pytest.approx((np.sqrt(f**4 + 4 * f**2) - f**2) / 2, rel=2e-3)
    for share, end in [(found.robustness_value, "lower"), (found.robustness_value_ci, "ci_lower")]:
        bounds = effect.sensitivity(strength=(share, share)).bounds
        assert bounds[end].item() == pytest.approx(0, abs=1e-9)
    assert f"{found.robustness_value:.1%}" in found.summary().notes[0]


@pytest.mark.parametrize("estimator", ["auto", "model"])
@pytest.mark.parametrize("values", [(0, 1), (1, 0)])
def test_the_e_value_of_a_published_ratio(estimator, values):
    """VanderWeele and Ding (2017): a risk ratio of 3.9 has an E-value of 7.26."""
    d = pd.DataFrame({"t": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [100, 900, 390, 610]})
    res = Polr("y ~ t", d, freq_weights="n").fit()
    found = res.effect("y", "t", values, estimator=estimator).sensitivity()
    lower = 3.9 * np.exp(-1.96 * np.sqrt(1 / 100 + 1 / 390 - 2 / 1000))
    assert found.e_value == pytest.approx(7.26, abs=0.005)
    assert found.e_value_ci == pytest.approx(lower + np.sqrt(lower * (lower - 1)), rel=1e-3)


def test_several_contrasts_and_the_plots(confounded):
    pyplot, d = pytest.importorskip("matplotlib.pyplot"), confounded[:2000]
    res = Lm("y ~ t + age + z", d).fit()
    found = res.effect("y > 0", "t", by=d.z > 0).sensitivity([["age", "z"], "age"], multiples=1)
    assert found.bounds.index.tolist() == [
        (f"1 x {k}", high) for k in ("age + z", "age") for high in (False, True)
    ]
    assert len(found.summary().notes) == 3
    assert_allclose(found.plot(1).lines[-1].get_xydata()[0][::-1], found.bounds.iloc[-1, :2])
    only_e = res.effect("y > 0", "age", (0, 1)).sensitivity()
    assert_allclose(only_e.plot().lines[1].get_xydata(), only_e.e_value)
    pyplot.close("all")


def test_refusals(confounded):
    res = Lm("y ~ t + age", confounded[:500]).fit()
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        res.effect("t").sensitivity("Age")
    with pytest.raises(ValueError, match="two shares"):
        res.effect("t").sensitivity(strength=(5, 5))
    for options in ({"estimator": "model"}, {"quantile": 0.5}):
        with pytest.raises(ValueError, match="augmented estimator, and a mean or a risk"):
            res.effect("t", **options).sensitivity()


def test_an_arm_without_events_spoils_only_its_own_e_value(confounded):
    d = confounded[:500]
    res = Lm("y ~ t", d).fit()
    both = res.effect(["y > 0", f"y > {d.y[d.t == 0].max()}"], "t").sensitivity()
    alone = res.effect("y > 0", "t").sensitivity()
    assert_allclose(
        [both.e_value.iloc[0], both.e_value_ci.iloc[0]], [alone.e_value, alone.e_value_ci]
    )


def test_small_samples_give_infinite_bounds_and_no_blanks(confounded):
    for rows in np.split(np.arange(240), 8):
        d = confounded.iloc[rows].assign(t=lambda d: 1 * (d.z + 0.2 * d.age > 0), y=lambda d: d.e)
        with pytest.warns(OverlapWarning):
            effect = Lm("y ~ t + age + z", d).fit().effect("t")
        assert effect.sensitivity("z").bounds.notna().all(axis=None)
