"""Plans over three visits, with a confounder that the earlier treatment changes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit

from tramdag_sm import Lm, OverlapWarning, TramDAG

pytestmark = pytest.mark.filterwarnings("error::tramdag_sm.OverlapWarning")

DAG = TramDAG(
    [
        "a0 ~ l0",
        Lm("l1 ~ l0 + a0"),
        "a1 ~ l1 + a0",
        Lm("l2 ~ l1 + a1"),
        "a2 ~ l2 + a1",
        Lm("y ~ l2 + a0 + a1 + a2"),
    ]
)
REGIMES = {
    "never": {"a0": 0, "a1": 0, "a2": 0},
    "always": {"a0": 1, "a1": 1, "a2": 1},
    "if high": {"a0": 1, "a1": lambda row: row.l1 > 0, "a2": lambda row: row.l2 > 0},
}


def visits(seed, n):
    rng, columns = np.random.default_rng(seed), {}
    lab, treated = rng.normal(size=n), 0
    for k in range(3):
        lab = 0.5 * lab - 0.8 * treated + rng.normal(size=n) if k else lab
        treated = 1 * (rng.random(n) < expit(0.8 * lab + 0.5 * treated))
        columns |= {f"l{k}": lab, f"a{k}": treated}
    d = pd.DataFrame(columns)
    return d.assign(y=d.l2 + 0.3 * d.a0 + 0.5 * d.a1 + d.a2 + rng.normal(size=n))


def closed_form():
    """The means under each regime. After a0 = 1, l1 is normal about -0.8 with variance 1.25."""
    l1 = stats.norm(-0.8, np.sqrt(1.25))
    a1, l2 = l1.sf(0), -0.4 - 0.8 * l1.sf(0)
    pieces = [(-np.inf, 0, 0.0), (0, np.inf, -0.8)]
    a2 = sum(
        integrate.quad(lambda v, drop=drop: l1.pdf(v) * stats.norm.cdf(0.5 * v + drop), low, high)[
            0
        ]
        for low, high, drop in pieces
    )
    return np.array([0.0, -1.2 + 1.8, l2 + 0.3 + 0.5 * a1 + a2])


@pytest.fixture(scope="module")
def fit():
    return DAG.fit(visits(0, 30_000))


def test_static_and_dynamic_plans_match_the_closed_form(fit):
    effect, truth = fit.effect("y", regimes=REGIMES), closed_form()
    assert effect.estimate.index.tolist() == ["always", "if high"]
    assert (abs(effect.estimate - truth[1:]) < 3 * effect.bse).all()
    assert (effect.bse < 0.03).all()
    y, l1, l2 = (fit[name].outcome_params for name in ("y", "l1", "l2"))
    paths = y.a0 + y.a1 + y.a2 + y.l2 * (l2.a1 + l2.l1 * l1.a0)
    assert effect.estimate["always"] == pytest.approx(paths, abs=1e-4)


def test_errors_agree_with_the_bootstrap():
    fit = DAG.fit(visits(1, 500))
    drawn = fit.effect("y", regimes=REGIMES, method="bootstrap", n_boot=150)
    assert_allclose(fit.effect("y", regimes=REGIMES).bse, drawn.bse, rtol=0.2)


def test_what_a_plan_leaves_out_takes_its_natural_course():
    fit = DAG.fit(d := visits(1, 2000))
    plans = {"as it was": {}, "start": {"a0": 1}, "stop": {"a2": 0}}
    found = fit.effect("y", regimes=plans).potential_outcomes().estimate
    expected = [d.y.mean(), *(fit.distribution("y", do).mean() for do in [*plans.values()][1:])]
    assert_allclose(found, expected, atol=0.015)


def test_a_plan_that_nobody_follows():
    d = visits(1, 2000)
    nearly_always = (d.l2 > 0) ^ (abs(d.l2) < 0.1)
    with pytest.warns(OverlapWarning, match="a2 = "):
        DAG.fit(d.assign(a2=1 * nearly_always)).effect("y", regimes=REGIMES)


def test_refusals(fit):
    for options, message in [
        ({"regimes": {"only": {"a0": 0}}}, "two or more"),
        ({"regimes": {"a": {"a0": 0}, "b": {"a3": 1}}}, "Unknown variable"),
        ({"regimes": REGIMES, "treatment": "a0"}, "takes the place"),
        ({"regimes": REGIMES, "do": {"a1": 0}}, "both by"),
        ({"regimes": REGIMES, "among": "treated"}, "one two-valued"),
        ({"regimes": REGIMES, "estimator": "augmented"}, "regimes are compared"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.effect("y", **options)


def test_overlap_is_judged_by_the_past_that_a_plan_leads_to():
    rng, n = np.random.default_rng(0), 4000
    a0 = rng.random(n) < 0.04
    lab = rng.random(n) < np.where(a0, 0.9, 0.01)
    d = 1 * pd.DataFrame({"a0": a0, "lab": lab, "a1": lab | (rng.random(n) < 0.5)})
    d["y"] = d.lab * (5 - 4 * d.a1) + rng.normal(size=n)
    plans = {"never": {"a0": 0, "a1": 0}, "stop": {"a0": 1, "a1": 0}}
    with pytest.warns(OverlapWarning, match=r"about (8|9)\d% .* a1 = 0"):
        effect = TramDAG(["lab ~ a0", Lm("y ~ a0 + lab + a1")]).fit(d).effect("y", regimes=plans)
    assert effect.conf_int()[0] < 0.89 * 5 < effect.conf_int()[1]


def test_once_treated_always_treated():
    d = visits(0, 2000).assign(a1=lambda d: d.a0 | d.a1)
    fit, never = Lm("y ~ a0 + a1 + l0", d).fit(), {"a0": 0, "a1": 0}
    assert fit.effect(regimes={"never": never, "always": {"a0": 1, "a1": 1}}).bse < 0.1
    with pytest.warns(OverlapWarning, match="100%"):
        assert fit.effect(regimes={"never": never, "stop": {"a0": 1, "a1": 0}}).bse > 1
