"""Routes to one answer agree, on data where a slip would show.

Effects differ by row and by cluster, and the weights favour the rows with large effects.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tramdag_sm
from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, Survreg, TramDAG

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.ExtrapolationWarning")

SEEDS = st.integers(0, 2**16)
MODELS = st.sampled_from([Colr, Coxph, BoxCox, Lehmann, Lm, Survreg])
WEIGHTS = st.sampled_from([{}, {"freq_weights": "w"}, {"sample_weights": "w"}])
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "clinic"}}
COVARIANCES = st.sampled_from([{}, {"cov_type": "HC1"}, CLUSTERED])
EVENT = "y <= 4"


def cohort(seed, n=400):
    rng = np.random.default_rng(seed)
    clinic = rng.integers(40, size=n)
    x = rng.normal(size=40)[clinic] + 0.5 * rng.normal(size=n)
    t = 1 * (rng.logistic(size=n) < x / 2)
    m = t + rng.normal(size=n)
    y = np.exp(1 + (t * (1 + 2 * x) + m + rng.logistic(size=n)) / 6)
    columns = {"id": range(n), "clinic": clinic, "x": x, "t": t, "m": m, "y": y}
    d = pd.DataFrame(columns | {"w": 1 + 3 * (x > 0), "event": rng.random(n) < 0.8})
    return d.set_axis(rng.permutation(n))


def dag_of(model, response="y", **options):
    return TramDAG(["t ~ x", Lm("m ~ t"), model(f"{response} ~ t * x + m", **options)])


def answer(fit, estimators=("model", "auto"), **options):
    effects = (fit.effect(EVENT, "t", estimator=name, **options) for name in estimators)
    return np.ravel([[effect.estimate, effect.bse] for effect in effects])


@pytest.fixture(scope="module")
def reload(tmp_path_factory):
    def through_a_file(results, **options):
        results.save(path := tmp_path_factory.mktemp("routes") / "model", **options)
        return tramdag_sm.load(path)

    return through_a_file


@pytest.fixture(scope="module")
def split():
    dd = pytest.importorskip("dask.dataframe")
    return lambda frame: dd.from_pandas(frame.reset_index(drop=True), npartitions=3)


@settings(max_examples=12)
@given(
    seed=SEEDS,
    model=MODELS,
    weights=WEIGHTS,
    do=st.sampled_from(
        [{}, {"m": lambda row: row.m + row.t * row.x}, {"m": lambda row: 2 * row.t}]
    ),
)
def test_effect_distribution_and_sample(seed, model, weights, do):
    fit = dag_of(model).fit(cohort(seed), **weights)
    levels = fit.effect(EVENT, "t", do=do, estimator="model").potential_outcomes()
    for t in (0, 1):
        found = fit.distribution("y", {**do, "t": t}).summary_frame("cdf", 4)
        assert_allclose(found.iloc[0], levels.iloc[t], atol=1e-3)
        drawn = fit.sample(100_000, {**do, "t": t}, rng=seed).y <= 4
        assert drawn.mean() == pytest.approx(levels.estimate[t], abs=0.007)  # 4.4 errors


@settings(max_examples=15)
@given(seed=SEEDS, model=MODELS, weights=WEIGHTS, covariance=COVARIANCES)
def test_fitted_saved_and_loaded(reload, seed, model, weights, covariance):
    data = cohort(seed)
    fit, shuffled = dag_of(model).fit(data, **weights, **covariance), data[::-1]
    for own in (fit, reload(fit), reload(fit, remove_data=False)):
        assert_allclose(answer(own, population=shuffled), answer(fit), rtol=1e-7)
        assert_allclose(answer(own["y"], population=shuffled), answer(fit["y"]), rtol=1e-7)


@settings(max_examples=15)
@given(seed=SEEDS, model=MODELS, weights=WEIGHTS, covariance=COVARIANCES)
def test_a_node_and_a_dag_of_one(seed, model, weights, covariance):
    data = cohort(seed)
    node = model("y ~ t * x", data, **weights).fit(**covariance)
    dag = TramDAG([model("y ~ t * x")]).fit(data, **weights, **covariance)
    assert_allclose(answer(dag), answer(node))
    risks = [node.predict(data.assign(t=t), "cdf", 4) for t in (0, 1)]
    expected = np.average(risks[1] - risks[0], weights=data.w if weights else None)
    assert answer(node)[0] == pytest.approx(expected)


@settings(max_examples=8)
@given(seed=SEEDS, model=MODELS, weights=WEIGHTS, covariance=COVARIANCES)
def test_pandas_and_dask(split, seed, model, weights, covariance):
    data = cohort(seed)
    fit, apart = (dag_of(model).fit(own, **weights, **covariance) for own in (data, split(data)))
    # The mediator's Sobol points are taken by partition.
    assert_allclose(answer(apart), answer(fit), rtol=2e-3, atol=2e-4)
    assert_allclose(answer(apart["y"]), answer(fit["y"]), rtol=1e-6)


@settings(max_examples=15)
@given(seed=SEEDS, model=MODELS, covariance=COVARIANCES)
def test_weights_and_repeated_rows(seed, model, covariance):
    data = cohort(seed)
    weighted = dag_of(model).fit(data, freq_weights="w", **covariance)
    repeated = dag_of(model).fit(data.loc[data.index.repeat(data.w)], **covariance)
    assert_allclose(answer(weighted), answer(repeated), rtol=1e-6)


@settings(max_examples=6)
@given(seed=SEEDS, model=MODELS, weights=WEIGHTS, covariance=COVARIANCES)
def test_competing_risks(reload, split, seed, model, weights, covariance):
    data = cohort(seed).assign(cause=lambda d: d.event * (1 + (d.m + d.id % 3 > 1.5)))
    formula, event = "Competing(y, cause) ~ t * x", f"{EVENT} and cause == 2"

    def effects(fit, estimators=("model", "auto"), **options):
        found = [fit.effect(event, "t", estimator=name, **options) for name in estimators]
        return np.ravel([[effect.estimate, effect.bse] for effect in found])

    node = model(formula, data, **weights).fit(**covariance)
    fit, expected = TramDAG([model(formula)]).fit(data, **weights, **covariance), effects(node)
    for own in (fit, fit["y"], reload(fit), reload(node), reload(node, remove_data=False)):
        assert_allclose(effects(own, population=data[::-1]), expected, rtol=1e-6)
    apart = model(formula, split(data), **weights).fit(**covariance)
    assert_allclose(effects(apart, ["model"]), expected[:2], rtol=1e-5)
    for t, level in enumerate(
        node.effect(event, "t", estimator="model").potential_outcomes().estimate
    ):
        risks = node.predict(data.assign(t=t), at=4, cause=2)
        assert np.average(risks, weights=data.w if weights else None) == pytest.approx(level)
        assert fit.distribution("y", {"t": t}).incidence(4, 2) == pytest.approx(level)
        drawn = fit.sample(20_000, {"t": t}, rng=seed).eval(event)
        assert drawn.mean() == pytest.approx(level, abs=0.016)  # 4.5 errors


def episodes_of(data, seed):
    """Cut the follow-up of some people in two."""
    cut = data.y * np.random.default_rng(seed).uniform(0.2, 1.5, len(data))
    early = data.assign(start=0.0, y=data.y.clip(upper=cut), event=data.event & (data.y <= cut))
    return pd.concat([data.assign(start=cut)[cut < data.y], early])


@settings(max_examples=5)
@given(seed=SEEDS, model=MODELS, weights=WEIGHTS)
def test_split_and_whole_episodes(reload, split, seed, model, weights):
    data = cohort(seed)
    rows, by_clinic = episodes_of(data, seed), {"groups": "clinic", "use_correction": False}
    options = {"cov_type": "cluster", "cov_kwds": by_clinic, **weights}
    whole = dag_of(model, "Surv(y, event)").fit(data, **options)
    dag = dag_of(model, "Surv(start, y, event)", subject="id")
    fit = dag.fit(rows, **options)
    for found in (
        answer(fit, ["model"]),
        answer(reload(fit), ["model"], population=rows),
        answer(reload(fit, remove_data=False), ["model"]),
        answer(reload(fit), ["model"], population=split(rows)),
        answer(dag.fit(split(rows), **options), ["model"]),
    ):
        assert_allclose(found, answer(whole, ["model"]), rtol=2e-3, atol=2e-4)
    assert_allclose(fit.params, whole.params, rtol=1e-5, atol=1e-6)


@settings(max_examples=15)
@given(
    seed=SEEDS,
    model=MODELS,
    covariance=COVARIANCES,
    code=st.sampled_from(
        ["x - x.min()", "x > x.median()", "np.exp(x) / x.std()", "gappy.fillna(0)"]
    ),
)
def test_a_term_and_its_column(seed, model, covariance, code):
    data = cohort(seed).assign(gappy=lambda d: d.x.where(d.id % 5 > 0))
    data["term"] = eval(code, {"np": np}, dict(data.items()))
    found, expected = (
        model(f"y ~ t * {term}", data).fit(**covariance) for term in (f"I({code})", "term")
    )
    for rows in (None, data[data.x > 0.5]):
        assert_allclose(
            answer(found, ["model"], population=rows),
            answer(expected, ["model"], population=rows),
            1e-6,
        )
