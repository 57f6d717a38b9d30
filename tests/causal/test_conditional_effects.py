import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

from tramdag_sm import (
    Colr,
    Coxph,
    ExtrapolationWarning,
    Lm,
    Multinom,
    Polr,
    TramDAG,
    get_num_threads,
    set_num_threads,
)
from tramdag_sm.causal import conditional_effects, covariance

LEVELS = ["under_reference", "under_treatment"]
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}


@pytest.fixture(scope="module")
def df():
    random, n = np.random.default_rng(0), 700
    x, t = random.normal(size=n), random.integers(0, 2, n)
    m = 0.8 * t + 0.4 * x + random.normal(size=n)
    y = m + t * x + random.normal(size=n)
    utilities = np.column_stack([0 * m, m, -x]) + random.gumbel(size=(n, 3))
    columns = {
        "x": x,
        "t": t,
        "m": m,
        "y": y,
        "b": 1 * (y > 0),
        "k": m / 2 + random.normal(size=n),
        "grade": np.digitize(m, [-0.5, 0.5, 1.2]),
        "party": np.array(list("pqr"))[utilities.argmax(axis=1)],
        "arm": random.choice(list("abc"), n),
        "g": random.integers(0, 40, n),
        "w": random.uniform(0.5, 2, n),
        "time": np.exp(y / 2),
        "seen": random.random(n) < 0.9,
    }
    return pd.DataFrame(columns, pd.Index([f"r{k}" for k in range(n)], name="id"))


def delta_errors(function, params, cov):
    jacobian = approx_fprime(np.asarray(params), function, centered=True)
    return np.sqrt((jacobian @ np.asarray(cov) * jacobian).sum(axis=1))


def ml_cov(ols):
    return ols.cov_params() * ols.df_resid / ols.nobs


@pytest.mark.parametrize("formula", ["y ~ t * x", "y ~ t * x + C(g)"])
def test_linear_model_matches_ols(df, formula):
    found, ols = (
        Lm(formula, df).fit().conditional_effects("t", alpha=0.1),
        smf.ols(formula, df).fit(),
    )
    names, rows = ["t", "t:x"], np.column_stack([np.ones(len(df)), df.x])
    errors = np.sqrt((rows @ ml_cov(ols).loc[names, names].to_numpy() * rows).sum(axis=1))
    assert list(found) == ["estimate", "std_err", "z", "pvalue", "lower", "upper", *LEVELS]
    assert found.index.equals(df.index)
    assert_allclose(found.estimate, rows @ ols.params[names], atol=1e-6)
    assert_allclose(found.std_err, errors, rtol=1e-5)
    assert_allclose(found.upper, found.estimate + stats.norm.ppf(0.95) * errors, atol=1e-5)
    for value, level in enumerate(LEVELS):
        assert_allclose(found[level], ols.predict(df.assign(t=value)), atol=1e-6)


@pytest.mark.parametrize("kind", [Polr, Multinom])
@pytest.mark.parametrize(
    ("contrast", "scale"),
    [("difference", np.asarray), ("ratio", np.log), ("odds_ratio", special.logit)],
)
def test_risks_match_logit(df, kind, contrast, scale):
    found = kind("b ~ t * x", df).fit().conditional_effects("b == 1", "t", contrast=contrast)
    logit = smf.logit("b ~ t * x", df).fit(disp=0)

    def effects(p):
        base = p[0] + p[2] * (x := df.x.to_numpy())
        return scale(special.expit(base + p[1] + p[3] * x)) - scale(special.expit(base))

    centre = effects(logit.params.to_numpy())
    errors = delta_errors(effects, logit.params, logit.cov_params())
    back = np.asarray if contrast == "difference" else np.exp
    assert_allclose(found.estimate, back(centre), rtol=1e-4, atol=1e-6)
    assert_allclose(found.lower, back(centre - 1.959964 * errors), rtol=1e-4, atol=1e-6)
    assert_allclose(found.z, centre / errors, atol=1e-4)


def test_closed_form_through_a_mediator(df):
    fit = TramDAG([Lm("m ~ t * x"), Lm("y ~ m + t * x")]).fit(df)
    first, second = smf.ols("m ~ t * x", df).fit(), smf.ols("y ~ m + t * x", df).fit()
    x, a, b = df.x.to_numpy(), first.params, second.params
    on_m = a["t"] + a["t:x"] * x
    by_a = np.column_stack([0 * x, b["m"] + 0 * x, 0 * x, b["m"] * x])
    by_b = np.column_stack([0 * x, on_m, 1 + 0 * x, 0 * x, x])
    pairs = (by_a, ml_cov(first).to_numpy()), (by_b, ml_cov(second).to_numpy())
    found = fit.conditional_effects("y", "t")
    assert_allclose(found.estimate, b["m"] * on_m + b["t"] + b["t:x"] * x, atol=1e-5)
    assert_allclose(found.std_err**2, sum((g @ c * g).sum(axis=1) for g, c in pairs), rtol=1e-3)

    # The outcome is normal, with a variance that the treatment does not change.
    spread = np.sqrt((b["m"] ** 2 * first.ssr + second.ssr) / len(df))
    upper = fit.conditional_effects("y", "t", quantile=0.9)
    assert_allclose(upper[LEVELS], found[LEVELS] + stats.norm.ppf(0.9) * spread, atol=1e-4)
    assert_allclose(upper.std_err, found.std_err, rtol=1e-3)
    risks = fit.conditional_effects("y > 1", "t")
    assert_allclose(risks[LEVELS], stats.norm.sf(1, found[LEVELS], spread), atol=1e-5)

    direct = fit.conditional_effects("y", "t", do={"m": 0})
    assert_allclose(direct.estimate, b["t"] + b["t:x"] * x, atol=1e-5)


def test_robust_errors_count_the_dependence_of_nodes(df, monkeypatch):
    # Both nodes' errors grow with the treatment and with each other, so their estimates covary.
    data = df.assign(y=df.y + (df.m - 0.8 * df.t - 0.4 * df.x) ** 2 * (2 * df.t - 1) * 2)
    fit = TramDAG([Lm("m ~ t + x"), Lm("y ~ m + t + x")]).fit(data, cov_type="HC0")
    # By the omitted-variable formula, the total effect is a coefficient of the short regression.
    short, rows = smf.ols("y ~ t + x", data).fit(cov_type="HC0"), data.head(3)
    found = fit.conditional_effects("y", "t", population=rows)
    assert_allclose(found.estimate, short.params["t"], rtol=1e-5)
    assert_allclose(found.std_err, short.bse["t"], rtol=1e-3)
    monkeypatch.setattr(covariance, "_MAX_JOINT", 0)
    assert_frame_equal(fit.conditional_effects("y", "t", population=rows), found)


CASES = {
    "scale": (["y ~ t * x | t + x"], "y", {}),
    "smooth": (["y ~ t + cs(x, by=t)"], "y > 1", {}),
    "rmst": ([Coxph("Surv(time, seen) ~ t + x")], "time", {"rmst": 2}),
    "partial": ([Coxph("Surv(time, seen) ~ t + x", partial=True)], "time", {"rmst": 2}),
    "steps": (["m ~ t + x", Coxph("Surv(time, seen) ~ m + x", partial=True)], "time <= 1", {}),
    "unordered": ([Multinom("party ~ t + x")], "party == 'q'", {}),
    "summed": ([Polr("grade ~ t + x"), Multinom("party ~ grade"), "y ~ party + x"], "y", {}),
    "chain": (["m ~ t + x", "k ~ m", "y ~ m + k + x"], "y", {}),
    "mixed": (["m ~ t + x", Multinom("party ~ m + x"), Polr("b ~ party + m")], "b", {}),
    "jump": (["m ~ t + x", "y ~ I(m > 0) + x"], "y", {}),
    "mediator's event": (["m ~ t + x", "y ~ m + x"], "y > 0 and m > 0", {}),
    "arithmetic": (["y ~ t + x"], "abs(y) > 1", {}),
    "rule": (["m ~ t + x", "y ~ m + t * x"], "y", {"do": {"m": lambda row: row.m - 1}}),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_average_effect(df, case):
    nodes, outcome, options = CASES[case]
    fit, rows = TramDAG(nodes).fit(df, **CLUSTERS), df.head(20)
    found = fit.conditional_effects(outcome, "t", population=rows, **options)
    whole = fit.effect(outcome, "t", population=rows, estimator="model", **options)
    assert_allclose(found.estimate.mean(), whole.estimate, atol=0.02 * whole.bse)
    one = fit.effect(outcome, "t", population=rows.iloc[[7]], estimator="model", **options)
    assert_allclose(found.estimate.iloc[7], one.estimate, atol=0.05 * one.bse)
    assert_allclose(found.std_err.iloc[7], one.bse, rtol=0.01)


@pytest.mark.parametrize(
    "nodes",
    [
        ["k ~ I(m > 0)", "time ~ I(k > 0)", Lm("y ~ I(time > 1) + x")],
        [Multinom("band ~ m"), "k ~ band", Lm("y ~ k + x")],
    ],
)
def test_chains_with_jumps(df, nodes):
    # Too many levels to be summed over beside a drawn node.
    data = df.assign(band=pd.qcut(df.grade + df.y / 2, 9, list("abcdefghi")).astype(str))
    fit, row = TramDAG(["m ~ t + x", *nodes]).fit(data), data.head(1)
    one = fit.effect("y", "t", population=row, estimator="model")
    found = fit.conditional_effects("y", "t", population=row)
    assert_allclose(found.estimate, one.estimate, atol=0.3 * one.bse)
    assert_allclose(found.std_err, one.bse, rtol=0.1)


def test_interval_includes_the_noise_of_a_random_rule(df):
    fit, random = Lm("y ~ t", df.assign(y=df.t + df.x / 1000)).fit(), np.random.default_rng(0)
    coin = [0, lambda row: 1 * (random.random(len(row)) < 0.5)]
    found = fit.conditional_effects("t", values=coin)
    assert_allclose(found.estimate.mean(), 0.5, atol=0.002)
    assert_allclose((found.std_err**2).mean(), found.estimate.var(), rtol=0.2)


def test_weighted_mean_is_the_models_effect(df):
    fit = TramDAG([Polr("grade ~ t + x"), "y ~ grade + t * x"]).fit(df, sample_weights="w")
    found, whole = fit.conditional_effects("y", "t"), fit.effect("y", "t", estimator="model")
    assert_allclose(np.average(found.estimate, weights=df.w), whole.estimate, rtol=1e-9)
    # A row's own weight does not matter.
    assert_frame_equal(fit.conditional_effects("y", "t", population=df.assign(w=0)), found)


def test_a_row_gets_one_answer_in_any_company(df):
    fit = TramDAG(["m ~ t + x", "y ~ m + t * x"]).fit(df)
    found, some = fit.conditional_effects("y", "t"), df.sample(50, replace=True, random_state=0)
    again = fit.conditional_effects("y", "t", population=some[["x"]])
    assert_frame_equal(again, found.loc[some.index], rtol=1e-6)


def test_blocks_and_threads_change_nothing(df, monkeypatch):
    fit, count = TramDAG([Polr("grade ~ t + x"), "y ~ grade + t * x"]).fit(df), get_num_threads()
    whole = fit.conditional_effects(["y > 0", "y > 1"], "t")
    monkeypatch.setattr(conditional_effects, "_MAX_ROWS", 100)
    set_num_threads(2)
    try:
        assert_frame_equal(fit.conditional_effects(["y > 0", "y > 1"], "t"), whole, rtol=1e-9)
    finally:
        set_num_threads(count)


def test_missing_values(df):
    data = df.assign(x=df.x.mask(df.g == 0))
    fit = Lm("y ~ t * x", data).fit()
    fitted, given = fit.conditional_effects("t"), fit.conditional_effects("t", population=data)
    assert fitted.index.equals(data.index[df.g != 0]) and given.index.equals(data.index)
    assert_frame_equal(given.dropna(how="all"), fitted)


@pytest.mark.parametrize("options", [{}, CLUSTERS])
def test_nodewise_rows_take_what_they_lack_from_the_model(df, options):
    data = df.assign(m=df.m.mask(df.g < 5))
    fit = TramDAG([Lm("m ~ x"), Lm("y ~ t * m")]).fit(data, missing="nodewise", **options)
    filled = data.m.fillna(smf.ols("m ~ x", data).fit().predict(data))
    slopes, found = smf.ols("y ~ t * m", data).fit().params, fit.conditional_effects("y", "t")
    assert_allclose(found.estimate, slopes["t"] + slopes["t:m"] * filled, atol=1e-5)
    row = data[df.g < 5].head(1)
    one = fit.effect("y", "t", population=row, estimator="model")
    assert_allclose(found.std_err[row.index], one.bse, rtol=1e-3)


def test_people_count_once(df):
    visits = df.assign(start=df.groupby("g").cumcount(), stop=lambda d: d.start + d.w / 2)
    fit = Coxph("Surv(start, stop, seen) ~ t + x", visits, subject="g").fit()
    found = fit.conditional_effects("stop <= 1", "t")
    assert found.index.equals(visits.index[visits.start == 0])
    given = fit.conditional_effects("stop <= 1", "t", population=visits)
    assert_frame_equal(given.dropna(), found)


def test_several_arms_and_outcomes(df):
    fit, rows = Multinom("party ~ arm * x", df).fit(), df.head(4).set_index("g", append=True)
    found = fit.conditional_effects("arm", population=rows)
    assert found.index.names == ["id", "g", "party", "arm"] and len(found) == 4 * 3 * 2
    cell = found.xs(("r", "c"), level=["party", "arm"])
    for arm, level in zip("ac", LEVELS, strict=True):
        assert_allclose(cell[level], fit.predict(rows.assign(arm=arm))["r"])
    assert_frame_equal(
        fit.conditional_effects("party == 'r'", "arm", ["a", "c"], population=rows), cell
    )


def test_values_by_row_and_no_covariates(df):
    fit, slope = Lm("y ~ x", df).fit(), smf.ols("y ~ x", df).fit().params["x"]
    assert_allclose(
        fit.conditional_effects("x", values=[0, df.w]).estimate, slope * df.w, rtol=1e-6
    )
    found = fit.conditional_effects("x", values=[0, 1])
    assert found.index.equals(df.index)
    assert_allclose(found.estimate, slope, rtol=1e-6)


def test_number_needed_to_treat(df):
    fit = Polr("b ~ t + x", df).fit()
    found, risks = fit.conditional_effects("t", contrast="nnt"), fit.conditional_effects("t")
    assert_allclose(found[["estimate", "lower"]], 1 / risks[["estimate", "upper"]])


def test_jackknife_takes_students_t(df):
    fit = Lm("y ~ t + x", df).fit(cov_type="jackknife", cov_kwds={"groups": "g"})
    found = fit.conditional_effects("t")
    assert "t" in found
    assert_allclose(found.upper - found.estimate, stats.t.ppf(0.975, 39) * found.std_err)
    one = fit.effect("t", population=df.head(1), estimator="model")
    assert_allclose(found.std_err, one.bse, rtol=1e-6)


def test_saved_fit_needs_rows(df, reload):
    fit = TramDAG([Polr("grade ~ t + x"), "y ~ grade + x"]).fit(df, **CLUSTERS)
    loaded = reload(fit, remove_data=True)
    with pytest.raises(ValueError, match="Pass `population=`"):
        loaded.conditional_effects("y", "t")
    found = loaded.conditional_effects("y", "t", population=df[["x"]])
    assert_frame_equal(found, fit.conditional_effects("y", "t"))


def test_posterior_follows_its_draws(df):
    rows, posterior = df.head(5), Polr("b ~ t + x", df).fit_bayes(rng=0)
    found = posterior.conditional_effects("t", contrast="odds_ratio", population=rows, draws=None)
    logs = posterior.draws["t"]
    assert_allclose(found.estimate, np.exp(logs.mean()))
    assert_allclose(found.upper, np.exp(logs.quantile(0.975)), rtol=0.01)

    dag = TramDAG([Lm("m ~ t + x"), Lm("y ~ m + t * x")])
    found = dag.fit_bayes(df, rng=0).conditional_effects("y", "t", population=rows, draws=300)
    expected = dag.fit(df).conditional_effects("y", "t", population=rows)
    assert_allclose(found[["estimate", *LEVELS]], expected[["estimate", *LEVELS]], atol=0.05)
    assert_allclose(found.std_err, expected.std_err, rtol=0.2)


def test_rows_without_a_ratio(df):
    with pytest.warns(UserWarning, match="mean of y is not positive"):
        found = Lm("y ~ t + x", df).fit().conditional_effects("t", contrast="ratio")
    is_positive = (found[LEVELS] > 0).all(axis=1)
    assert 0 < is_positive.sum() < len(df)
    assert found.drop(columns=LEVELS).notna().eq(is_positive, axis=0).all(axis=None)


def test_quantile_on_a_point_mass_has_no_error(df):
    fit = Colr("y ~ t + x", df.assign(y=df.y.clip(lower=0))).fit()
    found = fit.conditional_effects("t", quantile=0.5)
    assert_allclose(found.under_reference, fit.predict(df.assign(t=0), which="quantile"))
    on_mass = (found[LEVELS] == 0).any(axis=1)
    assert 0 < on_mass.sum() < len(df)
    assert found[["std_err", "lower", "pvalue"]].isna().eq(on_mass, axis=0).all(axis=None)


def test_warns_of_a_stratum_that_ends_early(df):
    short = df.g == 0
    data = df.assign(short=short, time=df.time.mask(short, df.time.clip(upper=1.9)))
    data["seen"] &= ~short | (df.time < 1.9)
    fit = Coxph("Surv(time, seen) | short ~ t + x", data, partial=True).fit()
    with pytest.warns(ExtrapolationWarning, match="carried forward"):
        fit.conditional_effects("time > 2", "t")


def test_refusals(df):
    fit = Polr("grade ~ t + x", df).fit()
    for options, error, message in [
        ({"quantile": 0.5}, ValueError, "move in steps"),
        ({"contrast": "win_odds"}, ValueError, "contrast"),
        ({"contrast": "odds_ratio"}, ValueError, "needs an event"),
        ({"by": "g"}, TypeError, "by"),
        ({"alpha": 5}, ValueError, "alpha"),
        ({"population": df.head(0)}, ValueError, "no rows"),
        ({"population": df[["m"]]}, ValueError, "must supply"),
    ]:
        with pytest.raises(error, match=message):
            fit.conditional_effects("t", **options)


def test_dask_rows_are_refused(df):
    frame = pytest.importorskip("dask.dataframe").from_pandas(df[["y", "t", "x"]], npartitions=2)
    fit, in_memory = Lm("y ~ t * x", frame).fit(), Lm("y ~ t * x", df).fit()
    for results, population in ((fit, None), (in_memory, frame)):
        with pytest.raises(NotImplementedError, match="pandas sample"):
            results.conditional_effects("t", population=population)
    found = fit.conditional_effects("t", population=df)
    assert_frame_equal(found, in_memory.conditional_effects("t"), atol=1e-5)
