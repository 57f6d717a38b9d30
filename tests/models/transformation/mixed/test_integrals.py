"""The likelihood and the predictions, against sums over a grid of random effects."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.ExtrapolationWarning")

GRID = np.linspace(-6.5, 6.5, 79)
LOG_WEIGHTS = special.log_softmax(-(GRID**2) / 2)
INTERCEPTS = [
    (Polr, "b ~ x + z + (1 | g)"),
    (Polr, "k ~ x + (1 | h) | u"),
    (Colr, "y | s ~ x + (1 | g)"),
    (Lehmann, "y | u ~ x + (1 | h)"),
    (BoxCox, "Interval(lower, upper) ~ x + (1 | h)"),
    (Coxph, "Surv(time, event) ~ x + (1 | h)"),
    (Survreg, "Surv(start, time, event) ~ x + (1 | g)"),
]
OTHERS = [
    (Polr, "k ~ x + (x | g)"),
    (Coxph, "Surv(start, time, event) ~ x + (1 | g/h)"),
    (Colr, "y ~ x + (1 | g) + (1 | c) | u"),
    (Polr, "k ~ x + (x | g) + (1 | c)"),
]


def plain_model(model, formula, rows, offset=0.0):
    formula = re.sub(r" \+ \([^)]*\|[^)]*\)", "", formula)
    return model(formula, rows.assign(o=offset), offset="o")


def without_effects(params):
    return params[~params.index.str.match(r"sd\(|chol\(")]


def integrated(logs):
    return special.logsumexp(logs + LOG_WEIGHTS, axis=-1)


@pytest.mark.parametrize(("model", "formula"), INTERCEPTS)
def test_an_intercept_in_every_kind_of_model(data, model, formula):
    res = model(formula, data).fit()
    sd, params = res.variance_components["estimate"].item(), without_effects(res.params)
    logs = [plain_model(model, formula, data, sd * b).loglikeobs(params) for b in GRID]
    logs = pd.DataFrame(logs).T.groupby(data[res.icc.index[0]].to_numpy()).sum().to_numpy()
    assert res.converged
    assert res.llf == pytest.approx(integrated(logs).sum(), abs=1e-4)
    assert res.loglikeobs().sum() == pytest.approx(res.llf)
    posterior = special.softmax(logs + LOG_WEIGHTS, axis=1)
    means = posterior @ GRID
    spreads = np.sqrt(posterior @ GRID**2 - means**2)
    assert_allclose(res.random_effects["estimate"], sd * means, atol=1e-4)
    assert_allclose(res.random_effects["posterior_sd"], sd * spreads, atol=1e-4)


def ordinal_logs(res, rows, effects):
    """The rows' log-likelihoods, given ``effects`` whose first axis runs along them."""
    cuts = np.r_[-np.inf, res.params.iloc[-3:], np.inf]
    shift = effects.T + res.params["x"] * rows.x.to_numpy()
    return np.log(special.expit(cuts[rows.k + 1] - shift) - special.expit(cuts[rows.k] - shift)).T


def root_of(sds, correlation):
    return np.diag(sds) @ [[1, 0], [correlation, np.sqrt(max(1 - correlation**2, 0))]]


@pytest.mark.parametrize("is_singular", [True, False])
def test_a_correlated_slope(data, is_singular):
    if not is_singular:
        rng = np.random.default_rng(0)
        levels, slopes = rng.normal(0, [[2], [1.5]], (2, 20))[:, data.g]
        latent = levels + slopes * (data.x - 2) + rng.logistic(size=len(data))
        data = data.assign(k=np.digitize(latent, [-2, 0, 2]), x=data.x - 1.5)
    res, total = Polr("k ~ x + (x | g)", data).fit(), 0.0
    *sds, correlation = res.variance_components["estimate"]
    assert (abs(correlation) > 0.99) == is_singular
    effects = np.tensordot(root_of(sds, correlation), np.meshgrid(GRID, GRID), 1)
    for group, rows in data.groupby("g"):
        logs = ordinal_logs(res, rows, effects[0] + np.multiply.outer(rows.x.values, effects[1]))
        total += integrated(integrated(logs.sum(axis=0)))
        posterior = special.softmax(logs.sum(axis=0) + LOG_WEIGHTS + LOG_WEIGHTS[:, None])
        found = res.random_effects["estimate"].xs(group, level="group")
        assert_allclose(found, np.tensordot(effects, posterior), atol=1e-3)
    assert res.llf == pytest.approx(total, abs=3e-4)


def test_nested_groups(data):
    res, total = Polr("k ~ x + (1 | g/h)", data).fit(), 0.0
    outer, inner = res.variance_components["estimate"]
    effects = np.add.outer(outer * GRID, inner * GRID)[None, :]
    for _, group in data.groupby("g"):
        logs = [ordinal_logs(res, rows, effects).sum(axis=0) for _, rows in group.groupby("h")]
        total += integrated(integrated(np.array(logs)).sum(axis=0))
    assert res.llf == pytest.approx(total, abs=3e-4)
    shares = np.cumsum([outer**2, inner**2]) / (outer**2 + inner**2 + np.pi**2 / 3)
    assert_allclose(res.icc["estimate"], shares)
    for spelling in ("(1 | h) + (1 | g)", "(1 | g) + (1 | g:h)"):
        other = Polr(f"k ~ x + {spelling}", data).fit()
        assert other.llf == pytest.approx(res.llf, abs=1e-5)
        assert "quadrature" in str(other.summary())


@pytest.mark.parametrize("terms", ["(x || g) + (1 | h)", "(x | g) + (1 | c) + (1 | h)"])
def test_a_linear_model_is_a_multivariate_normal(data, terms):
    rows = data.assign(y=np.log(data.y))
    res = Lm(f"y ~ x + {terms}", rows).fit()
    intercept, slope, scale = res.outcome_params[["Intercept", "x", "scale"]]
    sds = res.variance_components["outcome_scale"]
    x, same = rows.x.to_numpy(), {k: np.equal.outer(*[rows[k].to_numpy()] * 2) for k in "ghc"}
    covariance = scale**2 * np.eye(x.size) + sds["sd(x | g)"] ** 2 * same["g"] * np.outer(x, x)
    covariance += sum(sds.get(f"sd(Intercept | {k})", 0) ** 2 * same[k] for k in same)
    product = sds.get("corr(Intercept, x | g)", 0) * sds["sd(x | g)"] * sds["sd(Intercept | g)"]
    covariance += product * same["g"] * np.add.outer(x, x)
    expected = stats.multivariate_normal(intercept + slope * x, covariance).logpdf(rows.y)
    assert res.llf == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("model", "formula"), INTERCEPTS + OTHERS)
def test_the_score_and_the_hessian(data, model, formula):
    mixed, rng = model(formula, data), np.random.default_rng(0)
    res = mixed.fit()
    params = res.params.to_numpy() * 0.9
    step = 1e-3 * res.cov_params().to_numpy() @ (rng.normal(size=params.size) / res.bse)
    ends = params + step, params - step
    assert mixed.score(params) @ step * 2 == pytest.approx(
        mixed.loglike(ends[0]) - mixed.loglike(ends[1]), rel=2e-3
    )
    change = (mixed.score(ends[0]) - mixed.score(ends[1])) / 2
    assert_allclose(mixed.hessian(params) @ step * res.bse, change * res.bse, atol=2e-5)
    assert_allclose(mixed.score_obs(params).sum(axis=0), mixed.score(params), atol=1e-8)


@pytest.mark.parametrize(
    ("model", "formula", "which", "at"),
    [
        (Polr, "k ~ x + (x | g)", "prob", None),
        (Colr, "y ~ x + (1 | g) | u", "cdf", [0.3, 1, 9]),
        (Colr, "y ~ x + (x | g)", "mean", None),
        (Lehmann, "y ~ x + (1 | g/h)", "pdf", [0.5, 2]),
        (Coxph, "Surv(time, event) | s ~ x + (x | g)", "sf", [0.5, 2]),
        (Survreg, "Surv(time, event) ~ x + (1 | g)", "rmst", 2),
    ],
)
def test_predictions_average_over_the_effects(data, model, formula, which, at):
    res, new = model(formula, data).fit(), data.drop(columns=["g", "h"]).head(3)
    sds, plain = res.variance_components["estimate"], plain_model(model, formula, data)
    variances = np.square(sds.filter(like="sd(Intercept")).sum() + 0 * new.x
    if "(x" in formula:
        variances += sds.iloc[1] ** 2 * new.x**2 + 2 * sds.prod() * new.x
    many = new.loc[new.index.repeat(GRID.size)].assign(o=np.kron(variances**0.5, GRID))
    given = plain.predict(without_effects(res.params), many, which, at).to_numpy()
    expected = np.exp(LOG_WEIGHTS) @ given.reshape(3, GRID.size, -1)
    found = res.get_prediction(new, which, at)
    assert_allclose(np.reshape(found.predicted, (3, -1)), expected, rtol=2e-5)
    slopes = approx_fprime(
        res.params.to_numpy(),
        lambda params: np.ravel(res.model.predict(params, new, which, at)),
        1e-5,
        centered=True,
    )
    errors = np.sqrt((slopes @ res.cov_params().to_numpy() * slopes).sum(axis=1))
    assert_allclose(np.ravel(found.se), errors, rtol=2e-3)


def test_quantiles_invert_the_averaged_distribution(data):
    res, chances = Coxph("y ~ x + (x | g)", data).fit(), np.linspace(0.001, 0.999, len(data))
    rows = data.assign(y=np.diag(res.predict(data, "quantile", chances)))
    assert_allclose(res.predict(rows, "cdf"), chances, atol=1e-8)


def test_conditional_predictions_shift_by_each_groups_effects(data):
    res = Polr("b ~ x + (x | g) + (1 | c)", data)
    with pytest.warns(UserWarning, match="Laplace"):
        res = res.fit()
    own = res.random_effects["estimate"].sort_index()
    shift = own["g", "Intercept"][data.g].values + own["c", "Intercept"][data.c].values
    shift = shift + (own["g", "x"][data.g].values + res.params["x"]) * data.x
    expected = special.expit(shift - res.params["0|1"])
    assert_allclose(res.predict(data, conditional=True)[1], expected)
    with pytest.raises(ValueError, match="99"):
        res.predict(data.assign(g=99), conditional=True)
