"""A term means the same on every row: it gives what a column computed beforehand gives."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Lm, Polr, TramDAG

LEVELS = ["low", "mid", "high"]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 600
    d = pd.DataFrame(
        {
            "year": np.sort(rng.integers(2000, 2021, n)),
            "x": rng.normal(size=n),
            "edu": pd.Categorical(rng.choice(LEVELS, n), LEVELS, ordered=True),
            "site": pd.Categorical(rng.choice(list("abc"), n), list("cab")),
            "dose": rng.choice([0.1, 0.2, 0.3, 0.4], n).astype("float32"),
            "flag": rng.random(n) < 0.4,
            "w": rng.integers(1, 6, n),
        }
    )
    d["y"] = (
        0.2 * (d.year - 2000) + 2.0 * (d.edu >= "mid") + (d.dose > 0.2) + d.x + rng.normal(size=n)
    )
    d["gappy"] = d.x.where(rng.random(n) > 0.2)
    d["spare"] = d.x.where(rng.random(n) > 0.5) + 1
    d["word"] = d.site.astype(object).where(rng.random(n) > 0.2)
    d["packs"] = (d.x + 3).where(d.flag)
    return d


def filled(x):
    return x.fillna(0)


NAMES = {"pd": pd, "filled": filled}


def column(code, frame):
    return eval(code, {"np": np, "pd": pd, "I": lambda v: v, "filled": filled}, dict(frame.items()))


SUMMARIES = [
    "I(year - year.min())",
    "I(year / year.max())",
    "I(x - x.iloc[0])",
    "I(x > x.median())",
    "I((x - np.mean(x)) / x.std())",
    "x.clip(upper=x.quantile(0.9))",
    "np.digitize(x, np.quantile(x, [0.3, 0.6]))",
    "I(x - x[flag].mean())",
    "I(x - flag.map(x.groupby(flag).mean()))",
    "pd.cut(x, 3)",
    "pd.cut(year, 4, right=False, labels=False)",
    "pd.qcut(year, 4)",
    "pd.cut(x, x.quantile([0, 0.5, 1]), include_lowest=True)",
    "site.cat.codes",
    "gappy.fillna(gappy.median())",
    "I((gappy.fillna(0) - gappy.mean()) / gappy.std())",
]


@pytest.mark.parametrize("code", SUMMARIES)
def test_a_summary_of_the_rows_is_kept(data, code, reload):
    expected = Lm("y ~ term", data.assign(term=column(code, data))).fit().predict()
    res = Lm(f"y ~ {code}", data).fit()
    late = data[(data.x > 0.5) & (data.year > 2012) & (data.site != "c")]
    late = late.assign(site=late.site.astype(str))
    for own in (res, reload(res, NAMES)):
        assert_allclose(own.predict(late), expected[late.index])
        assert_allclose(own.predict(late[:1]), expected[late.index[:1]])


def test_an_effect_through_a_minimum(data):
    effects = [
        Lm(f"y ~ I(year - {origin})", data).fit().effect("year", values=(2005, 2015)).estimate
        for origin in ("year.min()", 2000)
    ]
    assert_allclose(effects, 10 * np.polyfit(data.year, data.y, 1)[0])


def test_frequency_weights_count_in_a_summary(data):
    rows = data.assign(w=1 + 4 * (data.x > 0))
    weighted = Lm("y ~ I(x > x.median())", rows, freq_weights="w").fit()
    repeated = smf.ols("y ~ I(x > x.median())", rows.loc[rows.index.repeat(rows.w)]).fit()
    assert weighted.llf == pytest.approx(repeated.llf)
    with pytest.raises(ValueError, match="would not count `freq_weights`"):
        Lm("y ~ x.rank()", rows, freq_weights="w")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.min(),
        lambda x: x / x.max(),
        lambda x: x - x.iloc[0],
        lambda x: x > x.median(),
        lambda x: x.clip(upper=x.quantile(0.9)),
        lambda x: pd.cut(x, 3, labels=False),
        lambda x: x.astype("category").cat.codes,
        lambda x: x.rank(),
        lambda x: x.cumsum(),
    ],
)
def test_a_function_of_the_other_rows_is_refused_on_new_ones(data, function):
    res = Lm("y ~ f(year)", data, eval_env={"f": function}).fit()
    assert res.llf == pytest.approx(smf.ols("y ~ f", data.assign(f=function(data.year))).fit().llf)
    for use in (lambda: res.predict(data[:9]), lambda: res.effect("year", values=(2005, 2015))):
        with pytest.raises(ValueError, match="depends on the other rows"):
            use()


@pytest.mark.parametrize("code", [code for code in SUMMARIES if "cat.codes" not in code])
def test_dask_refuses_a_summary_in_a_fit_and_keeps_it_in_a_prediction(data, code):
    split = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    with pytest.raises(ValueError, match="depends on the other rows"):
        Lm(f"y ~ {code}", split)
    res = Lm(f"y ~ {code}", data).fit()
    assert_allclose(res.predict(split).compute(), res.predict())


def test_ordered_levels_compare_in_their_order(data, reload):
    res = Lm("y ~ I(edu >= 'mid')", data).fit()
    step = data.y[data.edu >= "mid"].mean() - data.y[data.edu < "mid"].mean()
    assert_allclose(
        res.effect("edu").potential_outcomes().estimate, data.groupby("edu", observed=True).y.mean()
    )
    for own in (res, reload(res, NAMES)):
        assert_allclose(own.effect("edu", values=LEVELS, estimator="model").estimate, step)
        for new in (LEVELS, pd.Categorical(LEVELS, ordered=True)):  # those sort alphabetically
            assert_allclose(np.diff(own.predict({"edu": new})), [step, 0], atol=1e-9)
    with pytest.raises(ValueError, match="'edu' has the value 'top'"):
        res.predict({"edu": "top"})


def test_flags_whole_numbers_and_dates_take_the_fitted_type(data):
    rows = data.assign(day=pd.to_datetime(data.year, format="%Y").astype("datetime64[s]"))
    res = Lm("y ~ I(~flag) + C(w.astype(str)) + I(day.astype('int64') / 1e8)", rows).fit()
    other = rows.astype({"flag": int, "w": float, "day": "datetime64[ns]"})
    assert_allclose(res.predict(other), res.predict())
    with pytest.raises(ValueError, match="'day' was a date"):
        res.predict(rows.assign(day=20200501))
    with pytest.raises(ValueError, match="'year' was numeric"):
        Lm("y ~ I(year == 2003)", data).fit().predict({"year": "2003"})


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
@pytest.mark.parametrize("code", ["I(dose > 0.2)", "I(dose * dose.between(0.25, 0.3))"])
def test_float32_compares_as_in_pandas(data, dtype, code, reload):
    pytest.importorskip("pyarrow")
    ols = smf.ols(f"y ~ {code}", data).fit()
    res = Lm(f"y ~ {code}", data.astype({"dose": dtype})).fit()
    step = np.diff(ols.predict(pd.DataFrame({"dose": np.float32([0.2, 0.3])})))[0]
    for own in (res, reload(res, NAMES)):
        assert_allclose(own.predict(data.astype({"dose": float})), ols.fittedvalues, rtol=1e-6)
        assert own.effect("dose", values=(0.2, 0.3)).estimate == pytest.approx(step, rel=1e-6)


def test_float32_levels_and_events(data):
    by_level = Lm("y ~ C(dose)", data).fit().effect("dose", values=(0.2, 0.3)).estimate
    assert by_level == pytest.approx(data.groupby("dose").y.mean().diff().iloc[2])
    res = Polr("dose ~ flag", data).fit()
    exact = Polr("dose ~ flag", data.assign(dose=data.dose.astype(float).round(1))).fit()
    assert_allclose(res.predict(data, "cdf", 0.2), exact.predict(data, "cdf", 0.2))
    shares = [own.effect("dose <= 0.2", "flag").potential_outcomes() for own in (res, exact)]
    assert_allclose(*shares)
    drawn = res.simulate(draws=30, rng=0)
    assert (drawn <= 0.2).mean(axis=None) == pytest.approx((data.dose <= 0.2).mean(), abs=0.02)
    doubled = data.assign(dose=data.dose.astype(float).round(1))
    banded = Lm("y ~ pd.cut(dose, [0, 0.1, 0.2, 1])", doubled).fit()
    assert_allclose(banded.predict(data), banded.predict())


def test_float32_does_not_round_arithmetic(data):
    formula, single = (
        "y ~ year + I(year**2) + np.log(year - 1990)",
        data.astype({"year": "float32"}),
    )
    found, expected = (Colr(formula, rows).fit().get_margeff() for rows in (single, data))
    assert_allclose(found.margeff, expected.margeff, rtol=1e-7)


FILLS = [
    "gappy.fillna(0)",
    "filled(gappy)",
    "np.nan_to_num(gappy)",
    "np.where(gappy.isna(), 0, gappy)",
    "gappy.isna()",
    "gappy.fillna(spare)",
    "word.fillna('unknown')",
    "np.where(flag, packs, 0)",
    "np.where(x > 0, packs, 0)",
    "np.where(flag, np.log(packs + 1), 0)",
    "np.where(flag, np.where(packs > 3, 'heavy', 'light'), 'none')",
    "np.select([~flag, x > 0], [0, packs - 3], 1)",
    "packs.where(flag, 0)",
    "packs.mask(~flag, 0)",
    "packs.replace(np.nan, 0)",
    "gappy.add(spare, fill_value=0)",
    "I(gappy.notna() & (gappy > 0))",
    "np.where((packs > 3) & flag, 1, 0)",
    "I(~flag | (packs > 3))",
    "np.logical_and(flag, packs > 3)",
]


@pytest.mark.parametrize("code", FILLS)
def test_a_filled_blank_keeps_its_row(data, code, reload):
    rows = data.assign(term=column(code, data))
    ols, res = smf.ols("y ~ term + w", rows).fit(), Lm(f"y ~ {code} + w", data).fit()
    assert (res.nobs, res.llf) == (ols.nobs, pytest.approx(ols.llf))
    expected = ols.fittedvalues.reindex(data.index)
    blank = data[data.gappy.isna() & data.word.isna()][:1]
    for own in (res, reload(res, NAMES), reload(res, NAMES, remove_data=False)):
        assert_allclose(own.predict(data), expected)
        assert_allclose(own.predict(blank.iloc[0].to_dict()), expected[blank.index])
    split = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    apart = Lm(f"y ~ {code} + w", split).fit()
    assert apart.llf == pytest.approx(res.llf)
    assert_allclose(apart.predict(split).compute(), expected)


@pytest.mark.parametrize(
    "right",
    [
        "I(gappy > 0)",
        "gappy.fillna(0) + I(gappy**2)",
        "np.where(w > 0, gappy > 0, 0)",
        "both(x, gappy)",
    ],
)
def test_a_blank_is_never_taken_for_false(data, right):
    res = Lm(f"y ~ {right}", data, eval_env={"both": lambda a, b: a.fillna(0) + (b > 0)}).fit()
    assert res.nobs == data.gappy.count()
    assert (res.predict(data).isna() == data.gappy.isna()).all()


def test_and_and_or_have_three_values(data):
    known = data[["gappy", "spare"]].astype("Float64")
    for code in ("(gappy > 0) & (spare > 1.5)", "(gappy > 1) | ~(spare > 1)"):
        unknown = column(code, known).isna()
        assert (Lm(f"y ~ I({code})", data).fit().predict(data).isna() == unknown).all()


def test_filled_blanks_in_a_dag(data):
    rows = data.assign(term=data.gappy.fillna(0))
    fit, plain = (
        TramDAG([Lm(f"x ~ flag + {code}"), Lm(f"y ~ x * {code}")]).fit(rows)
        for code in ("gappy.fillna(0)", "term")
    )
    assert fit.nobs == len(data)
    found, expected = (own.effect("y", "flag") for own in (fit, plain))
    assert_allclose([found.estimate, found.bse], [expected.estimate, expected.bse], rtol=1e-2)
    for use in (lambda f: f.counterfactual(do={"flag": True}), lambda f: f.sample(99, rng=0)):
        assert_allclose(use(fit).y, use(plain).y)


def test_b_splines_go_on_as_straight_lines(data):
    res, top = Lm("y ~ bs(x, df=5)", data).fit(), data.x.max()
    inside, edge, *beyond = res.predict({"x": top + np.array([-1e-6, 0, 0.5, 1])})
    assert_allclose(beyond, edge + (edge - inside) / 1e-6 * np.array([0.5, 1]), rtol=1e-4)


def test_an_intervention_may_not_choose_a_blank(data):
    fit = TramDAG(["flag ~ w", Lm("y ~ np.where(flag, packs > 3, 0)")]).fit(data)
    for use in (lambda: fit.effect("y", "flag"), lambda: fit.sample(99, rng=0)):
        with pytest.raises(ValueError, match="needs 'packs' where that is missing"):
            use()
    assert np.isnan(fit["y"].get_margeff(variables="flag").margeff).all()


def test_a_rule_may_leave_a_blank_that_no_term_chooses(data):
    res = Lm("y ~ np.where(flag, packs, 0)", data).fit()
    halved = res.effect("packs", values=[lambda row: row.packs, lambda row: row.packs / 2])
    assert halved.estimate == pytest.approx(
        -res.outcome_params.iloc[1] * data.packs.fillna(0).mean() / 2
    )


def test_text_compares_alike_in_every_dtype(data):
    pa = pytest.importorskip("pyarrow")
    expected = smf.ols("y ~ I(x * (word == 'a'))", data.dropna(subset="word")).fit().llf
    for dtype in (object, "string", "string[pyarrow]", pd.ArrowDtype(pa.string())):
        res = Lm("y ~ I(x * (word == 'a'))", data.astype({"word": dtype})).fit()
        assert res.llf == pytest.approx(expected)


def test_a_scan_drops_the_blanks_of_its_candidate(data):
    res = Lm("y ~ flag + gappy.fillna(0) + gappy.isna()", data).fit()
    assert res.effect_modifiers("flag").nobs.tolist() == [data.gappy.count()]


def test_a_child_compares_text_in_the_order_of_its_parents_levels(data, reload):
    nodes = [Polr("edu ~ x", levels=LEVELS), "y ~ I(edu >= 'mid')"]
    fit, expected = (TramDAG(nodes).fit(rows) for rows in (data.astype({"edu": str}), data))
    for own in (fit, reload(fit, NAMES)):
        assert_allclose(
            *(f.effect("y", "edu", LEVELS, estimator="model").estimate for f in (own, expected))
        )


@pytest.mark.parametrize(
    "term", ["I(year // 5)", "I(1 * (x > 0.3))", "pd.qcut(x, 4, labels=False)", "np.sign(x)"]
)
def test_a_term_with_steps_has_no_marginal_effect(data, term):
    assert np.isnan(Lm(f"y ~ {term}", data).fit().get_margeff().margeff).all()


def test_a_marginal_effect_through_a_comparison_is_a_discrete_change(data):
    rows = data.assign(t=1 * data.flag)
    res = Lm("y ~ t + I((t == 1) * x) + w.map({1: 0, 2: 1, 3: 3, 4: 4, 5: 9})", rows).fit()
    found = res.get_margeff(variables=["t", "w"]).margeff
    assert_allclose(
        found,
        [
            res.effect("t", estimator="model").estimate,
            *res.effect("w", values=range(1, 6), estimator="model").estimate,
        ],
    )


def test_smooth_terms_and_blank_indicators_keep_their_slopes(data):
    res = Lm("y ~ gappy.fillna(0) + gappy.isna() + np.sqrt(x - x.min()) + abs(x)", data).fit()
    found = res.get_margeff(atexog={"gappy": 0.5}).margeff
    assert found[0] == pytest.approx(res.outcome_params["gappy.fillna(0)"])
    assert np.isfinite(found).all()
