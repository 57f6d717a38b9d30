"""What must not change a term of many parents, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Lm, Multinom, TramDAG, get_num_threads, set_num_threads

FORMULA = "y ~ t + cs(.) + cs(., by=t)"


def parents(results):
    return results.node.structure.predictors.smooths[0].variables


@pytest.fixture(scope="module")
def small(cohort):
    return cohort[:400]


@pytest.fixture(scope="module")
def plain(small):
    return Lm(FORMULA, small).fit()


@settings(max_examples=4)
@given(st.integers(0, 2**16))
def test_units_and_orders_change_nothing(small, plain, seed):
    random = np.random.default_rng(seed)
    unit, origin = 10.0 ** random.integers(-4, 5), random.normal(0, 100)
    levels = random.permutation(small.g.unique())
    changed = small.assign(
        a=(small.a + origin) * unit, y=small.y * unit, g=pd.Categorical(small.g, levels)
    )
    changed = changed.iloc[random.permutation(400), random.permutation(small.shape[1])]
    results = Lm(FORMULA, changed).fit()
    assert_allclose(results.predict().sort_index() / unit, plain.predict(), atol=2e-3)
    assert_allclose(results.bse["t"], plain.bse["t"], rtol=0.02)


def test_the_thread_count_changes_nothing(small, plain):
    count = get_num_threads()
    set_num_threads(1 if count > 1 else 2)
    try:
        assert_allclose(Lm(FORMULA, small).fit().params, plain.params, rtol=1e-9)
    finally:
        set_num_threads(count)


def test_useless_parents_change_little(fitted, cohort):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 30))).add_prefix("noise")
    results = Lm(FORMULA, cohort.join(noise)).fit()
    assert np.std(results.predict() - fitted.predict()) < 0.15


def test_frequency_weights_are_repeated_rows_and_are_not_taken_for_precision(small, plain):
    counts = 1 + np.arange(400) % 3
    weighted = Lm(FORMULA, small.assign(n=counts), freq_weights="n").fit()
    repeated = Lm(FORMULA, small.loc[small.index.repeat(counts)]).fit()
    assert_allclose(weighted.predict(small), repeated.predict(small), atol=1e-5)
    assert_allclose(weighted.outcome_params["scale"], plain.outcome_params["scale"], rtol=0.15)


def test_the_levels_order_changes_no_probability(small):
    party = pd.cut(small.y, [-np.inf, 0, 2.5, np.inf], labels=list("pqr")).astype(str)
    rows = small.assign(y=party)
    first, last = (Multinom("y ~ t + cs(.)", rows, reference=k).fit().predict() for k in "pr")
    assert_allclose(first, last, atol=2e-3)


def test_the_dot_leaves_out_what_the_model_uses(small):
    rows = small.assign(
        w=np.linspace(1, 2, 400), base=small.a / 10, site=np.arange(400) // 8, half=small.index % 2
    ).assign(**{"odd name": np.cos(np.arange(400))})
    model = Colr(
        "y | half ~ np.exp(e) + cs(., by=t)", rows, sample_weights=rows.w.values, offset="base"
    )
    results = model.fit(cov_type="cluster", cov_kwds={"groups": "site"})
    assert parents(results) == [*"abcdfg", "odd name"]
    assert "a, b, c, d, f, g, Q('odd name')." in " ".join(results.summary().notes)
    assert "site" in parents(model.fit())


def test_a_dot_of_three_columns_is_the_spline(small):
    rows = small[["y", "t", "a", "b"]]
    dot, named = (Lm(f"y ~ t + cs({k})", rows).fit() for k in (".", "a, b"))
    pd.testing.assert_series_equal(dot.params, named.params)


def test_the_model_keeps_the_data_as_they_were_given(small, plain):
    model = Lm(FORMULA, rows := small.copy())
    rows.loc[:, "a"] = 0.0
    assert_allclose(model.fit().params, plain.params)


@pytest.mark.parametrize(
    "column",
    [
        {"serial": np.arange(400)[::-1] + 1001},
        {"name": [f"person {k}" for k in range(400)]},
        {"household_id": np.arange(400) // 4 * 37},
    ],
)
def test_an_identifier_is_refused(small, column):
    with pytest.raises(ValueError, match=f"'{[*column][0]}' looks like an identifier"):
        Lm(FORMULA, small.assign(**column)).fit()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ cs(a, b, c, d, k=5)", "chooses its own knots"),
        ("y ~ ci(.)", "1 to 3 named parents"),
        ("y ~ cs(a, b, c, C(many))", "may have 200"),
        ("y ~ cs(a, b, c, d, by=C(many % 13))", "`by`"),
        ("y ~ cs(a, b, c, np.log(d - d))", "infinite or undefined"),
        ("y ~ copy + cs(a, b, c, d)", "'copy' is an exact function"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_refusals(small, formula, message):
    rows = small.assign(many=np.arange(400) % 250, copy=small.a - small.b)
    with pytest.raises(ValueError, match=message):
        Lm(formula, rows).fit()


def test_too_many_parents_are_refused():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 1002))).add_prefix("x")
    with pytest.raises(ValueError, match="1,001 numbers and levels"):
        Lm("x0 ~ cs(.)", rows).fit()


def test_a_dag_needs_its_edges_and_a_posterior_a_fixed_form(small):
    with pytest.raises(ValueError, match="edges must be stated"):
        TramDAG(["y ~ cs(.)"])
    with pytest.raises(ValueError, match="too narrow"):
        Lm(FORMULA, small).fit_bayes()


def test_constant_parents_leave_the_model_without_them(small):
    rows = small[["y", "t"]].assign(a=1, b=2.0, c=0, d=True)
    assert_allclose(Lm("y ~ t + cs(.)", rows).fit().llf, Lm("y ~ t", rows).fit().llf)


@pytest.mark.parametrize("remove_data", [True, False])
def test_a_saved_fit_answers_alike(fitted, cohort, reload, remove_data):
    loaded = reload(fitted, remove_data=remove_data)
    for ask in (
        lambda fit: fit.conditional_effects("t", population=cohort[:50]),
        lambda fit: fit.importance(),
        lambda fit: fit.shift_curve("c", [0, 1]),
        lambda fit: fit.smooth_table(),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fitted))


def test_dask_agrees_with_memory(small, plain):
    dd = pytest.importorskip("dask.dataframe")
    results = Lm(FORMULA, dd.from_pandas(small, npartitions=3)).fit()
    assert_allclose(results.predict(small), plain.predict(), atol=1e-4)
    assert_allclose(results.bse["t"], plain.bse["t"], rtol=1e-3)


@pytest.mark.parametrize("partitions", [0, 4])
def test_a_sample_gives_the_form_and_all_rows_the_fit(design, monkeypatch, partitions):
    monkeypatch.setattr("tramdag_sm.fit.search.rows.MOST_ROWS", 1500)
    rows, shift, random = design(12_000, 1)
    rows["y"] = shift + rows.t + random.normal(size=len(rows))
    if partitions:
        rows = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=partitions)
    results = Lm("y ~ t + cs(.)", rows).fit()
    assert results.nobs == 12_000
    assert abs(results.params["t"] - 1) < 3 * results.bse["t"] < 0.09  # the sample's would be 0.17


def test_a_subtracted_column_stays_out_of_the_dot(small, plain):
    rows = small.assign(mediator=small.y + small.a, serial=np.arange(400), blank=np.nan)
    assert_allclose(Lm(f"{FORMULA} - (mediator + serial)", rows).fit().params, plain.params)


def test_the_dot_names_the_columns_that_cost_rows(small):
    with pytest.warns(UserWarning, match="drops 300 of 400 rows, for blanks in 'e'"):
        Lm("y ~ cs(.)", small.assign(e=small.e[:100])).fit()


def test_a_two_valued_parent_has_two_points_on_its_curve(small):
    assert Lm("y ~ cs(.)", small).fit().shift_curve("t").index.tolist() == [0, 1]


def test_an_outcome_of_too_many_levels_is_refused(small):
    with pytest.raises(ValueError, match="past the limit on parameters"):
        Multinom("y ~ cs(.)", small.assign(y=np.arange(400) % 40)).fit()
