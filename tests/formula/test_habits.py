"""Spellings from R and statsmodels either mean what they say, or are refused with the right one."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Coxph, Lm, Polr, TramDAG, datasets


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 480
    d = pd.DataFrame({"age": rng.integers(18, 90, n), "id": np.arange(n) // 12})
    d = d.assign(t=rng.integers(2, size=n), g=rng.choice(list("abc"), n), x=rng.normal(size=n))
    return d.assign(y=-0.004 * (d.age - 50) ** 2 + d.t + rng.normal(size=n), flag=d.x > 1)


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("y ~ age + I(age^2)", "I(x**2)"),
        ("y ~ age + age^2", "I(x**2)"),
        ("y ~ (age + t)^2", "(a + b)**2"),
        ("y ~ t | np.log((age + 1) ^ (2))", "I(x**2)"),
        ("y ~ cs(age^2)", "I(x**2)"),
        ("y ~ age + age**2", "I(age ** 2)"),
        ("y ~ t * np.log(age)**2", "I(np.log(age) ** 2)"),
        ("y ~ age + age*age", "I(age * age)"),
        ("y ~ 1/age", "I(1 / age)"),
        ("y - x ~ t", "I(y - x)"),
        ("y ~ poly(age, 2)", "x + I(x**2)"),
        ("y ~ ns(age, 3)", "cr(x, df=4)"),
        ("y ~ factor(t)", "C(g)"),
        ("y ~ as.factor(t)", "C(g)"),
        ("y ~ x + strata(g)", "| C(g) ~"),
        ("y ~ x + cluster(id)", "cov_type='cluster'"),
        ("y ~ x + offset(log(age))", "`offset=`"),
    ],
)
def test_a_misread_spelling_is_refused_with_the_right_one(data, formula, spelling):
    for build in (lambda: Lm(formula, data), lambda: TramDAG([formula]).fit(data)):
        with pytest.raises(ValueError) as error:
            build()
        assert spelling in str(error.value)


@pytest.mark.parametrize(
    "right",
    [
        "(age + t + x)**2",
        "I((x > 0) ^ (t > 0))",
        "I((x > 0) | (t > 0))",
        "g / x",
        "g.isin(['a', '(1|^']) + x",
    ],
)
def test_their_honest_neighbours_still_run(data, right):
    assert Lm(f"y ~ {right}", data).fit().llf == pytest.approx(
        smf.ols(f"y ~ {right}", data).fit().llf
    )


def test_the_callers_names(data):
    plain = Lm("y ~ C(id % 3) + I(x * 2)", data).fit().llf
    assert Lm("y ~ C(id % C) + I(x * 2)", data, eval_env={"C": 3}).fit().llf == pytest.approx(plain)
    with pytest.raises(ValueError, match="del C"):
        Lm("y ~ C(id)", data, eval_env={"C": lambda x: x})
    with pytest.raises(ValueError, match=r"data.assign\(C=C\)"):
        Lm("y ~ x + C", data, eval_env={"C": data.age})
    with pytest.raises(ValueError, match=r"I\(x\*\*2\)"):
        Lm("y ~ poly(age)", data, eval_env={"poly": np.poly})
    own = Lm("y ~ poly(x)", data, eval_env={"poly": np.square}).fit()
    assert own.llf == pytest.approx(Lm("y ~ I(x**2)", data).fit().llf)


@pytest.mark.parametrize(
    "right",
    ["cr(age, df=4)", "cr(age, df=4) * g + cc(x, df=4)", "bs(x, df=5, include_intercept=True)"],
)
def test_a_basis_that_holds_the_constant_fits_as_in_least_squares(data, right):
    res, ols = Lm(f"y ~ {right}", data).fit(), smf.ols(f"y ~ {right}", data).fit()
    assert res.df_model == ols.df_model
    assert_allclose(res.predict(data[:50]), ols.fittedvalues[:50], atol=1e-7)
    assert "Left out" in str(res.summary())


@pytest.mark.parametrize("treatment", ["t", "C(t)"])
@pytest.mark.parametrize("cell", [(1, "c"), (0, "c"), (1, "a"), (0, "a")])
def test_an_empty_cell_is_left_out_and_not_predicted(data, treatment, cell):
    empty = (data.t == cell[0]) & (data.g == cell[1])
    rows, formula = data[~empty], f"y ~ {treatment} * g + x"
    res, ols = Lm(formula, rows).fit(), smf.ols(formula, rows).fit()
    assert res.df_model == ols.df_model == 5
    assert_allclose(res.predict(rows), ols.fittedvalues, atol=1e-7)
    assert ":g[T.c]'" in str(res.summary())
    for use in (lambda: res.predict(data), lambda: res.effect("t")):
        with pytest.raises(ValueError, match=f"no rows with .*= {cell[0]} and g = '{cell[1]}'"):
            use()
    others = rows[rows.g == "b"]
    expected = (ols.predict(others.assign(t=1)) - ols.predict(others.assign(t=0))).mean()
    assert res.effect("t", population=others).estimate == pytest.approx(expected)


def test_a_term_that_is_left_out_whole_has_no_test(data):
    rows = data[~(data.flag & (data.t == 1))]
    res = Colr("y ~ t * flag", rows).fit()
    assert res.llf == pytest.approx(Colr("y ~ t + flag", rows).fit().llf)
    for table in (res.wald_test_terms().table, res.lr_test_terms()):
        assert sorted(table.index) == ["flag", "t"]


def test_different_terms_that_are_collinear_are_still_refused(data):
    for right in ("t * g + I(2 * t)", "age + cr(age, df=4)", "t + t:one"):
        with pytest.raises(ValueError, match="collinear|constant"):
            Lm(f"y ~ {right}", data.assign(one=1.0)).fit()


def test_whole_numbers_as_strata_need_a_spelling():
    rng, centre = np.random.default_rng(0), np.repeat(np.arange(1, 31), 100)
    u = rng.normal(size=31)[centre]
    a = 1 * (rng.logistic(size=3000) < 1.5 * u)
    d = pd.DataFrame(
        {"centre": centre, "a": a, "t": rng.exponential(size=3000) / np.exp(u), "e": 1}
    )
    for rows in (d, d.astype({"centre": float})):
        with pytest.raises(ValueError, match=r"C\(centre\).*center\(centre\)"):
            Coxph("Surv(t, e) | centre ~ a", rows)
    partial = sm.PHReg(d.t, d[["a"]], d.e, strata=d.centre).fit()
    found = Coxph("Surv(t, e) | C(centre) ~ a", d).fit().params["a"]
    assert abs(found - partial.params[0]) < 0.3 * partial.bse[0]
    ramp = Coxph("Surv(t, e) | shifted ~ a", d.assign(shifted=centre + 0.5)).fit()
    for right in ("a", "a + centre"):
        res = Coxph(f"Surv(t, e) | center(centre) ~ {right}", d).fit()
        assert res.llf == pytest.approx(ramp.llf)


def test_an_array_is_the_design_or_is_refused():
    births = datasets.birthwt().assign(smoker=lambda d: d.smoke == 1)
    res = Colr("bwt ~ np.log(lwt) + age", births).fit()
    for rows in (slice(None), slice(3)):
        found = res.model.predict(res.params, res.model.exog[rows])
        assert_allclose(found, res.predict()[rows])
    mixed = Colr("bwt ~ age + smoker", births).fit()  # patsy puts the flag first
    assert_allclose(mixed.model.predict(mixed.params, mixed.model.exog), mixed.predict())
    array = births[["age", "smoke"]].to_numpy()
    for use in (res.predict, mixed.predict, lambda x: mixed.model.predict(mixed.params, x)):
        with pytest.raises(ValueError, match="Pass a DataFrame"):
            use(array)
    ordered = Colr(births.bwt, births[["age", "smoker"]]).fit()
    assert ordered.params.index[:2].tolist() == ["age", "smoker[T.True]"]
    assert_allclose(ordered.predict(array), mixed.predict())


def test_endog_and_exog_need_one_index():
    d = datasets.birthwt().sample(frac=1, random_state=0)
    rebuilt = pd.DataFrame(d[["lwt", "smoke"]].to_numpy(), columns=["lwt", "smoke"])
    with pytest.raises(ValueError, match="indexes of `endog` and `exog` differ"):
        Lm(d.bwt, rebuilt)
    assert Lm(d.bwt.to_numpy(), rebuilt).fit().outcome_params["lwt"] == pytest.approx(
        4.24, abs=0.01
    )


@pytest.mark.parametrize("label", ["=1+1", " +A1", "-2+3", "@SUM(A1)", "\t=1", "a\n=1", "a;=1"])
def test_text_in_csv_stays_text(label):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": pd.Categorical(rng.choice(["b", label], 99), ["b", label])})
    d["y"] = rng.normal(size=99) - (d.g == label)
    effect = Lm("y ~ g", d).fit().effect("g")
    text = Polr("g ~ y", d).fit().get_margeff().summary().as_csv() + effect.summary().as_csv()
    assert f",{effect.estimate:.4f}," in text and effect.estimate < 0  # numbers stay numbers
    for delimiter in ",;":
        cells = [c for row in csv.reader(io.StringIO(text), delimiter=delimiter) for c in row]
        suspect = [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
        assert pd.to_numeric(pd.Series(suspect, dtype=object), errors="coerce").notna().all()
