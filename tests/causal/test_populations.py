"""Whom an average is over, and its variance against least squares by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from tramdag_sm import Lm, Polr, TramDAG

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}


@pytest.fixture(scope="module")
def data():
    """The effect differs by cluster, and the weights favour the rows in which it is large."""
    rng, g = np.random.default_rng(0), np.arange(2000) // 40
    z, t = rng.normal(size=50)[g], rng.integers(2, size=2000)
    d = pd.DataFrame({"g": g, "z": z, "t": t, "y": t * (1 + z) + rng.normal(size=2000)})
    return d.assign(w=1 + 3 * (z > 0) + rng.integers(2, size=2000), half=np.arange(2000) % 2)


def answer(effect):
    return [effect.estimate, effect.bse]


def by_hand(d, weights=None, robust=False, groups=None, repeats=False):
    """The average effect in `y ~ t * z`, and its error from the influence functions."""
    w = np.ones(len(d)) if weights is None else d[weights].to_numpy(float)
    x = np.column_stack([np.ones(len(d)), d.t, d.z, d.t * d.z])
    bread = np.linalg.inv(x.T @ (x * w[:, None]))
    beta = bread @ x.T @ (w * d.y)
    residuals, effects = d.y.to_numpy() - x @ beta, beta[1] + beta[3] * d.z.to_numpy()
    estimate, gradient = np.average(effects, weights=w), [0, 1, 0, np.average(d.z, weights=w)]
    as_member, counts = w * (effects - estimate) / w.sum(), w if repeats else 1.0
    if not robust:
        fitted = np.average(residuals**2, weights=w) * (gradient @ bread @ gradient)
        return [estimate, np.sqrt(fitted + (as_member**2 / counts).sum())]
    total = w * residuals * (x @ bread @ gradient) + as_member
    if groups is not None:
        total, counts = np.bincount(d[groups], total), 1.0
    return [estimate, np.sqrt((total**2 / counts).sum())]


DESIGNS = {
    "plain": ({}, {}, {}),
    "counts": ({"freq_weights": "w"}, {}, {"weights": "w", "repeats": True}),
    "robust counts": (
        {"freq_weights": "w"},
        {"cov_type": "HC0"},
        {"weights": "w", "repeats": True, "robust": True},
    ),
    "survey": ({"sample_weights": "w"}, {}, {"weights": "w", "robust": True}),
    "clusters": (
        {"sample_weights": "w"},
        {"cov_type": "cluster", "cov_kwds": {"groups": "g", "use_correction": False}},
        {"weights": "w", "robust": True, "groups": "g"},
    ),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_fitted_rows_give_the_fits_own_answer_on_every_route(data, reload, design):
    dd = pytest.importorskip("dask.dataframe")
    weights, covariance, options = DESIGNS[design]
    expected, shuffled = by_hand(data, **options), data.sample(frac=1, random_state=0)
    split = dd.from_pandas(shuffled.reset_index(drop=True), npartitions=3)
    for source in (data, split):
        node = Lm("y ~ t * z", source, **weights).fit(**covariance)
        dag = TramDAG(["t ~ z", Lm("y ~ t * z")]).fit(source, **weights, **covariance)
        for fit in (node, dag):
            assert_allclose(answer(fit.effect("y", "t", estimator="model")), expected, rtol=1e-6)
            for own in (fit, reload(fit)):
                for rows in (shuffled, split):
                    assert_allclose(
                        answer(own.effect("y", "t", population=rows, estimator="model")),
                        expected,
                        1e-6,
                    )


def test_a_clustered_interval_counts_the_clusters(data):
    assert Lm("y ~ t * z", data).fit(**CLUSTERED).effect("t", population=data).bse == pytest.approx(
        0.137, abs=1e-3
    )


def test_a_table_of_counts_keeps_its_weights(reload):
    cells = [("a", 50000, (0.12, 0.10)), ("b", 5000, (0.06, 0.07)), ("c", 200, (0.08, 0.16))]
    rows = [
        (g, t, y, round(n * (p[t] if y else 1 - p[t])))
        for g, n, p in cells
        for t in (0, 1)
        for y in (0, 1)
    ]
    d = pd.DataFrame(rows, columns=["g", "t", "y", "count"])
    expected = sum(n * (p[1] - p[0]) for _, n, p in cells) / sum(n for _, n, _ in cells)
    for weights in ("count", d["count"]):
        res = reload(Polr("y ~ g * t", d, freq_weights=weights).fit())
        assert res.effect("y", "t", population=d).estimate == pytest.approx(expected)


def test_the_fitted_rows_are_known_in_any_form(data, reload):
    rows = data.assign(y=data.y.mask(data.index % 17 == 0), w=data.w.mask(data.index % 13 == 0, 0))
    rows = rows.assign(g=rows.g.mask(rows.index % 19 == 0))
    res = Lm("y ~ t * z", rows, sample_weights="w").fit(**CLUSTERED)
    expected = res.effect("t", by="half").summary_frame()
    forms = [
        rows.iloc[::-1].reset_index(drop=True),
        rows.dropna().query("w > 0"),
        rows.astype({"t": bool, "z": "float32", "g": "Int64"}).assign(w=rows.w * 10),
    ]
    for own in (res, reload(res), reload(res, remove_data=False)):
        for form in forms:
            found = own.effect("t", values=(0, 1), by="half", population=form)
            assert_allclose(found.summary_frame(), expected, rtol=1e-5, atol=1e-9)
    missing, zero = rows.isna().any(axis=1).sum(), (rows.dropna().w == 0).sum()
    assert f"{missing} for missing values and {zero} for a weight" in found.summary().notes[1]


def test_other_rows_with_the_same_count_and_ranges_are_a_fixed_target(data, reload):
    res = Lm("y ~ t * z", data).fit()
    other = data.assign(z=data.z.to_numpy()[::-1])
    gradient = np.array([1, 0, data.z.mean()])
    fixed = np.sqrt(gradient @ res.cov_params().iloc[:3, :3] @ gradient) * res.outcome_params.scale
    for own in (res, reload(res)):
        effect = own.effect("t", population=other)
        assert "given rows" in str(effect) and effect.bse == pytest.approx(fixed, rel=0.1)
        assert effect.bse < 0.92 * by_hand(data)[1]


def test_other_rows_take_the_fits_column_of_weights(data, reload):
    res, rows = Lm("y ~ t * z", data, sample_weights="w").fit(), data[::3]
    effects = res.predict(rows.assign(t=1)) - res.predict(rows.assign(t=0))
    for own in (res, reload(res)):
        for given, weights in ((rows, rows.w), (rows.drop(columns="w"), None)):
            expected = np.average(effects, weights=weights)
            assert own.effect("t", population=given).estimate == pytest.approx(expected)
            means = [own.get_prediction(given.assign(t=t), average=True).predicted for t in (0, 1)]
            assert (means[1] - means[0]).item() == pytest.approx(expected)


def test_other_weights_on_the_fitted_rows_keep_their_clusters(data, reload):
    dd, res = pytest.importorskip("dask.dataframe"), Lm("y ~ t * z", data).fit(**CLUSTERED)
    expected = (
        res.effect("t", by="half", estimator="model")
        .summary_frame()
        .loc[1, ["estimate", "std_err"]]
    )
    for own in (res, reload(res)):
        for rows in (data, dd.from_pandas(data, npartitions=3)):
            found = own.effect("t", population=rows, population_weights="half", estimator="model")
            assert_allclose(answer(found), expected)


@pytest.mark.parametrize("weights", [{}, {"freq_weights": "w"}])
def test_arrays_follow_the_populations_own_order(data, reload, weights):
    res, rows = Lm("y ~ t * z", data, **weights).fit(), data.sort_values("z")
    high = (rows.z > 0).to_numpy()
    effects = res.predict(rows.assign(t=1)) - res.predict(rows.assign(t=0))
    for own in (res, reload(res)):
        for given in (1.0 * high, list(high), 1.0 * (data.z > 0)):
            found = own.effect("t", population=rows, population_weights=given)
            assert found.estimate == pytest.approx(effects[high].mean())


def test_a_series_need_cover_only_the_rows_used(data, reload):
    rows = data[data.half == 1]
    res = Lm("y ~ t * z", data, subset=data.half == 1).fit()
    assert_allclose(*(res.effect("t", by=own.z > 0).estimate for own in (rows, data)))
    treated = [own.effect("t", population=rows[rows.t == 1]).estimate for own in (res, reload(res))]
    assert_allclose(*treated)


def test_the_unit_of_other_weights_does_not_matter(data, reload):
    dd, res = pytest.importorskip("dask.dataframe"), Lm("y ~ t * z", data, freq_weights="w").fit()
    rows = data.assign(share=data.w / data.w.sum())
    for own in (res, reload(res)):
        for given in (rows, dd.from_pandas(rows, npartitions=2)):
            found = own.effect("t", population=given, population_weights="share", estimator="model")
            assert_allclose(answer(found), by_hand(data, "w", repeats=True), rtol=1e-6)
    with pytest.raises(ValueError, match="needs their frequency weights"):
        reload(res).effect(
            "t", population=rows.drop(columns="w"), population_weights="share", estimator="model"
        )


@pytest.mark.filterwarnings("ignore::tramdag_sm.FewClustersWarning")
def test_a_file_asks_for_what_it_lacks(data, reload):
    w, g = data.w.to_numpy(), data.g.to_numpy()
    res = Lm("y ~ t * z", data, sample_weights=w).fit(cov_type="cluster", cov_kwds={"groups": g})
    loaded, expected = reload(res), answer(res.effect("t"))
    assert_allclose(answer(res.effect("t", population=data[["z"]].iloc[::-1])), expected)
    for rows, given, message in (
        (data, {}, "population_weights="),
        (data, {"population_weights": w}, "population_groups="),
        (data, {"population_weights": w, "population_groups": "half"}, "not with the fit's"),
        (data.drop(columns="y"), {"population_weights": w, "population_groups": g}, "columns 'y'"),
    ):
        with pytest.raises(ValueError, match=message):
            loaded.effect("t", population=rows, **given)
    found = loaded.effect("t", population=data, population_weights=w, population_groups=g)
    assert_allclose(answer(found), expected)


def test_lagged_errors_need_the_fitted_order(data, reload):
    res = Lm("y ~ t * z", data).fit(cov_type="HAC", cov_kwds={"maxlags": 30})
    shuffled, expected = data.sample(frac=1, random_state=0), answer(res.effect("t"))
    assert_allclose(answer(res.effect("t", population=shuffled)), expected)
    assert_allclose(answer(reload(res).effect("t", population=data)), expected)
    with pytest.raises(ValueError, match="weights and order"):
        reload(res).effect("t", population=shuffled)


def test_the_bootstrap_resamples_the_clusters_of_the_population(data, reload):
    res = Lm("y ~ t * z", data).fit(**CLUSTERED)
    found = reload(res).effect("t", population=data, method="bootstrap", n_boot=300)
    assert found.bse == pytest.approx(by_hand(data, robust=True, groups="g")[1], rel=0.15)


def test_a_posterior_knows_its_rows(data, reload):
    post = Lm("y ~ t * z", data, freq_weights="w").fit_bayes(draws=1000, rng=0)
    expected = answer(post.effect("t", draws=400))
    assert_allclose(answer(reload(post).effect("t", draws=400, population=data)), expected)
    assert_allclose(expected, by_hand(data, "w", repeats=True), rtol=0.12)


def nodewise(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    w = x + rng.normal(size=n)
    a = 1 * (rng.logistic(size=n) < w)
    d = pd.DataFrame({"x": x, "a": a, "y": a * (1 + 2 * x + 3 * w) + rng.normal(size=n)})
    return d.assign(w=np.where(rng.random(n) < expit(3 * x - 2), np.nan, w))


NODEWISE = TramDAG([Lm("w ~ x"), "a ~ w", Lm("y ~ a * (x + w)")])


def test_a_nodewise_average_is_over_all_rows(reload):
    d = nodewise(4000, 0)
    d.loc[:39, "x"] = np.nan
    fit = NODEWISE.fit(d, missing="nodewise")
    y, rows = fit["y"].outcome_params, d[40:]
    filled = rows.w.fillna(fit["w"].predict(rows))
    effect = fit.effect("y", "a")
    expected = (y["a"] + y["a:x"] * rows.x + y["a:w"] * filled).mean()
    assert effect.estimate == pytest.approx(expected, abs=0.1 * effect.bse)
    assert abs(effect.estimate - 1) < 3 * effect.bse
    assert "3,960 fitted rows" in effect.summary().notes[0]
    assert "dropped from the average: 40" in effect.summary().notes[1]
    split = pytest.importorskip("dask.dataframe").from_pandas(d, npartitions=3)
    for other in (
        reload(fit).effect("y", "a", population=d),
        reload(fit, remove_data=False).effect("y", "a"),
        reload(fit).effect("y", "a", population=split),
        NODEWISE.fit(split, missing="nodewise").effect("y", "a"),
    ):
        assert_allclose(answer(other), answer(effect), rtol=0.01)
    with pytest.raises(ValueError, match="some rows lack its cause 'w'"):
        fit.effect("y", "a", by="a")


def test_a_nodewise_error_counts_that_the_rows_also_fit_the_model():
    # Half the rows supply w, and the same half fit it: the mean of w is known from those alone.
    rng, n = np.random.default_rng(0), 4000
    w, a = rng.normal(size=n), rng.integers(2, size=n)
    d = pd.DataFrame({"a": a, "y": 5 * a * w + 0.01 * rng.normal(size=n), "w": w})
    d.loc[n // 2 :, "w"] = np.nan
    fit = TramDAG([Lm("w ~ 1"), Lm("y ~ a * w")]).fit(d, missing="nodewise")
    assert fit.effect("y", "a").bse == pytest.approx(5 * d.w.sem(), rel=0.02)
