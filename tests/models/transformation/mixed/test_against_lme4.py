"""Published fits: lme4's, and integrals on a fine grid."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Lm, Polr, Survreg, datasets


@pytest.fixture(scope="module")
def case(shared):
    folder = shared / "data" / "models"
    references = json.loads((folder / "reference.json").read_text())
    return lambda key: (pd.read_csv(folder / references[key]["data"]), references[key])


def assert_matches(res, expected, names, atol=1e-4):
    """``names`` maps each of the reference's to ours, and the sign between them."""
    assert res.converged
    assert res.llf == pytest.approx(expected["loglik"], abs=atol)
    for theirs, (ours, sign) in names.items():
        assert sign * res.params[ours] == pytest.approx(expected["coef"][theirs], abs=atol)
        assert res.bse[ours] == pytest.approx(expected["se"][theirs], rel=5e-3)


def same(*names):
    return {name: (name, 1) for name in names}


def test_toenail_needs_more_than_25_points(case):
    rows, reference = case("binary_ri_toenail")
    names = {"(Intercept)": ("0|1", -1), "sd": ("sd(Intercept | ID)", 1)}
    res = Polr("outcome ~ treatment * month + (1 | ID)", rows).fit()
    assert_matches(res, reference["exact"], names | same("treatment", "month", "treatment:month"))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_wine(case, link):
    rows, reference = case(f"ordinal_ri_wine_{link}")
    names = same(*reference["coef"]) | {"sd": ("sd(Intercept | judge)", 1)}
    res = Polr("rating ~ warm + contact + (1 | judge)", rows, link=link).fit()
    assert_matches(res, reference["exact"], names)


def test_a_bernstein_baseline_with_active_constraints(case):
    rows, reference = case("colrme_sleepstudy_intercept")
    names = {f"Bs{k + 1}(Reaction)": (f"theta[{k}]", 1) for k in range(7)}
    names |= same("Days") | {"sd": ("sd(Intercept | Subject)", 1)}
    res = Colr("Reaction ~ Days + (1 | Subject)", rows, order=6, support=(190, 470)).fit()
    assert_matches(res, reference["exact"], names)


def test_a_weibull_frailty(case):
    rows, reference = case("frailty_eortc")
    res, exact = Survreg("Surv(y, uncens) ~ trt + (1 | center)", rows).fit(), reference["exact"]
    assert_matches(res, exact, {"trt": ("trt", -1), "sd": ("sd(Intercept | center)", 1)})
    intercept, scale = res.outcome_params[["Intercept", "scale"]]
    assert_allclose([-intercept / scale, 1 / scale], [*exact["coef"].values()][:2], atol=1e-4)


@pytest.mark.parametrize(
    ("key", "formula"),
    [
        ("slope_sleepstudy", "Reaction ~ Days + (Days | Subject)"),
        ("crossed_penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    ],
)
def test_lm_is_lmer(case, key, formula):
    rows, reference = case(key)
    res = Lm(formula, rows).fit()
    *components, scale = reference["variance_components"].values()
    assert res.llf == pytest.approx(reference["loglik"], abs=1e-5)
    assert_allclose(res.variance_components["outcome_scale"], components, rtol=1e-4)
    fixed = res.outcome_params.filter(regex=r"^\w+$")
    assert_allclose(fixed, [*reference["coef"].values(), scale], rtol=1e-5)
    for grouping, modes in reference["conditional_modes"].items():
        found = res.random_effects["estimate"][grouping]["Intercept"] * scale
        assert_allclose(found[:3], [mode["(Intercept)"] for mode in modes], rtol=1e-4)


def test_crossed_binary_rows_are_glmer(case):
    rows, reference = case("crossed_binary_verbagg")
    res = Polr("y ~ anger + male + scold + shout + self + (1 | id) + (1 | item)", rows).fit()
    names = same(*reference["coef"]) | {"(Intercept)": ("0|1", -1)}
    assert_matches(res, reference, names, atol=1e-3)
    assert_allclose(res.params[5:7], [*reference["variance_components"].values()], atol=1e-3)
    assert "Laplace" in str(res.summary())


def test_the_bundled_data_give_the_figures_of_lme4():
    sleep = Lm("Reaction ~ Days + (Days | Subject)", datasets.sleepstudy()).fit()
    assert sleep.llf == pytest.approx(-875.969672, abs=1e-5)
    spreads = sleep.random_effects["posterior_sd"].groupby("effect", sort=False).mean()
    assert_allclose(spreads * sleep.outcome_params["scale"], [11.8728643, 2.2710648], rtol=1e-4)
    nails = Polr("outcome ~ treatment * month + (1 | ID)", datasets.toenail()).fit()
    assert nails.llf == pytest.approx(-625.397518, abs=1e-5)
    assert nails.icc["estimate"].item() == pytest.approx(1 / (1 + np.pi**2 / 3 / 4.006585**2))
