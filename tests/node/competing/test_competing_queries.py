"""Identities, derivatives and draws."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Coxph, ExtrapolationWarning, Lehmann, Lm, Polr, Survreg, TramDAG

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.ExtrapolationWarning")

FORMULA, EVENT = "Competing(time, cause) ~ x + t + m", "time <= 1 and cause == 2"
#: Each with its options, and the step to which times are rounded.
MODELS = [
    (Coxph, {}, 0),
    (Coxph, {}, 0.25),
    (Coxph, {"partial": True}, 0),
    (Coxph, {"partial": True}, 0.5),
    (Polr, {}, 0.5),
    (Survreg, {"dist": "lognormal"}, 0),
    (Colr, {}, 0),
    (Lehmann, {}, 0),
    (Lm, {}, 0),
]


def fitted(data, model, options, step, formula=FORMULA):
    data = data.assign(time=np.ceil(data.time / step) * step) if step else data
    return model(formula, data, **options).fit(cov_type="nonrobust")


@given(
    seed=st.integers(0, 2**16),
    choice=st.sampled_from(MODELS),
    strata=st.sampled_from(["", "| t"]),
    times=st.lists(st.floats(-1, 50), min_size=1, max_size=4, unique=True).map(sorted),
)
def test_incidences_and_survival_add_up_to_one(cohort, seed, choice, strata, times):
    data = cohort(seed)
    res = fitted(data, *choice, f"Competing(time, cause) {strata} ~ x + m")
    rows = data[:20].assign(x=np.linspace(-9, 9, 20))
    each = np.array([res.predict(rows, at=times, cause=k) for k in res])
    assert_allclose(each.sum(axis=0) + res.predict(rows, "sf", times), 1, atol=1e-12)
    assert each.min() >= 0 and np.diff(each).min(initial=0) > -1e-12
    assert_allclose(res.predict(rows, at=times[0]).T, each[..., 0], atol=1e-14)
    lost = res.predict(rows, "time_lost", times[-1]).sum(axis=1)
    assert_allclose(lost + res.predict(rows, "rmst", times[-1]), times[-1], atol=1e-9)


def test_one_cause_is_ordinary_survival(cohort):
    data = cohort().assign(cause=lambda d: d.cause.clip(upper=1))
    res, plain = Coxph(FORMULA, data).fit(), Coxph("Surv(time, cause) ~ x + t + m", data).fit()
    ours, theirs = res.get_prediction(at=1, cause=1), plain.get_prediction(which="cdf", at=1)
    assert_allclose([ours.predicted, ours.se], [theirs.predicted, theirs.se], rtol=1e-7)
    for options in ({"rmst": 1}, {"quantile": 0.5}):
        found = [fit.effect("t", **options) for fit in (res, plain)]
        assert_allclose(*([effect.estimate, effect.bse] for effect in found), rtol=1e-3)


@pytest.mark.parametrize("choice", MODELS)
@pytest.mark.parametrize("which", ["incidence", "time_lost"])
def test_errors_are_those_of_numerical_derivatives(cohort, choice, which):
    data = cohort(n=120)
    res, rows = fitted(data, *choice, "Competing(time, cause) ~ x"), data[:2].assign(x=[0.0, 5.0])

    def moved(key, step):
        fits = dict(res.network.nodes)
        fits[key] = replace(fits[key], params=fits[key].params + step)
        other = type(res)(replace(res.network, nodes=fits), res._results)
        return other.predict(rows, which, [0.7, 1.5], cause=2).to_numpy()

    variances = np.zeros((2, 2, 2))
    for key, fit in res.network.nodes.items():
        steps = 1e-6 * np.eye(fit.params.size)
        slopes = np.array([moved(key, step) - moved(key, -step) for step in steps]).T / 2e-6
        variances += [fit.variance_of(each) for each in slopes]
    found = res.get_prediction(rows, which, [0.7, 1.5], cause=2).se
    assert_allclose(found, np.sqrt(variances.diagonal(0, 1, 2)).T, rtol=1e-4, atol=1e-8)
    mean = res.get_prediction(rows, which, [0.7, 1.5], average=True, cause=2).se
    assert_allclose(mean.iloc[0], np.sqrt(variances.mean(axis=(1, 2))), rtol=1e-4)


def test_many_steps_are_merged_with_little_error(cohort):
    data = cohort(n=3000)
    res = Coxph("Competing(time, cause) ~ 1", data, partial=True).fit()
    ordered = data.sort_values("time").assign(at_risk=np.arange(3000, 0, -1))
    alive = np.append(1, (1 - (ordered.cause > 0) / ordered.at_risk).cumprod()[:-1])
    masses = alive * (ordered.cause == 1) / ordered.at_risk * (ordered.time <= 1)
    assert res.predict(data[:1], at=1, cause=1).item() == pytest.approx(masses.sum(), abs=2e-4)
    lost = res.predict(data[:1], "time_lost", 1, cause=1).item()
    assert lost == pytest.approx(masses @ (1 - ordered.time), abs=2e-4)


@pytest.mark.parametrize("choice", MODELS[1:5])
def test_steps_are_carried_forward_beyond_the_follow_up(cohort, choice):
    data = cohort().assign(cause=lambda d: d.cause * (d.time < 1), time=lambda d: d.time.clip(0, 1))
    res = fitted(data, *choice)
    with pytest.warns(ExtrapolationWarning, match="ends at 1"):
        assert_allclose(res.predict(at=100), res.predict(at=1))
    drawn = res.simulate(draws=20, rng=0)
    assert (drawn.time[drawn.cause == 0] == 1).all()
    assert (drawn.cause == 0).mean() == pytest.approx(res.predict(None, "sf", 1).mean(), abs=0.02)


@pytest.mark.parametrize("choice", [MODELS[3], (Polr, {}, 0.25)])
def test_a_stratum_with_short_follow_up_is_named(cohort, choice):
    data = cohort()
    late = (data.t == 0) & (data.time > 0.5)
    data = data.assign(cause=data.cause * ~late, time=data.time.mask(late, 0.5))
    res = fitted(data, *choice, "Competing(time, cause) | t ~ x")
    with pytest.warns(ExtrapolationWarning, match=r"t\[0\].*carried forward"):
        later = res.predict({"x": 0, "t": 0}, at=1)
    assert_allclose(later, res.predict({"x": 0, "t": 0}, at=0.5))


@settings(max_examples=9)
@given(choice=st.sampled_from(MODELS), start=st.sampled_from([0.0, 0.5]))
def test_draws_follow_the_incidences_beyond_their_entry(cohort, choice, start):
    data = cohort().assign(start=lambda d: d.time / 3 * (d.id % 2))
    res = fitted(data, *choice, "Competing(start, time, cause) ~ x")
    row = data[:1].assign(start=start)
    drawn, (before, after) = (
        res.simulate(row, 20_000, 0),
        (res.predict(row, at=k) for k in (start, 1)),
    )
    before = before * (start > 0)
    expected = (after - before).iloc[0] / (1 - before.iloc[0].sum())
    found = [((drawn.time <= 1) & (drawn.cause == k)).mean() for k in res]
    assert_allclose(found, expected, atol=0.016)  # 4.5 errors


@pytest.fixture(scope="module")
def fit(cohort):
    return TramDAG(["t ~ x", Lm("m ~ t"), Survreg(FORMULA)]).fit(cohort())


def test_effects_on_events_add_up(fit):
    events = [f"time <= 1 and cause {k}" for k in ("== 1", "== 2", "== 3", "in (1, 3)", "!= 2")]
    events += ["time > 1", "2 * time <= 2 and cause == 2", "time > 1 or cause == 3"]
    for estimator in ("model", "augmented"):
        with pytest.raises(ValueError, match="no horizon"):
            fit.effect("cause == 1", "t", estimator=estimator)
        found = fit["time"].effect(events, "t", estimator=estimator).estimate.to_numpy()
        a, b, c = found[:3]
        assert_allclose(found[3:], [a + c, a + c, -a - b - c, b, -a - b], atol=1e-9)
        lost = fit["time"].effect("t", time_lost=1, estimator=estimator).estimate
        kept = fit["time"].effect("t", rmst=1, estimator=estimator).estimate
        assert lost.sum() == pytest.approx(-kept)


def test_effects_through_a_mediator(fit, cohort):
    total = fit.effect("time", "t", time_lost=1, cause=2, estimator="model")
    draws = [fit.sample(40_000, {"t": t}, rng=0) for t in (0, 1)]
    lost = [((1 - d.time).clip(lower=0) * (d.cause == 2)).mean() for d in draws]
    assert total.estimate == pytest.approx(lost[1] - lost[0], abs=0.005)
    parts = fit.mediation("time", "t", time_lost=1, cause=2).estimate
    assert parts["direct"] + parts["indirect"] == pytest.approx(total.estimate)
    rows = cohort()[:30]
    each = fit.conditional_effects(EVENT, "t", population=rows).estimate
    assert each.mean() == pytest.approx(fit.effect(EVENT, "t", population=rows).estimate, abs=1e-4)


def test_errors_through_a_chain_of_mediators(cohort):
    data = cohort().assign(first=lambda d: d.t + d.m + d.x)
    nodes = [Lm("first ~ t"), Lm("m ~ first"), Survreg("Competing(time, cause) ~ m")]
    fit, variance = TramDAG(nodes).fit(data.assign(cause=data.cause.clip(upper=2))), 0.0
    network, event = fit.network, "time <= 0.3 and cause == 2"
    effect = fit.effect(event, "t", estimator="model")

    def moved(key, step):
        node = replace(network.nodes[key], params=network.nodes[key].params + step)
        fit.network = replace(network, nodes={**network.nodes, key: node})
        return np.diff([fit.distribution("time", {"t": t}).incidence(0.3, 2) for t in (0, 1)])

    for key, node in network.nodes.items():
        steps = 1e-6 * np.eye(node.params.size)
        slopes = np.array([moved(key, step) - moved(key, 0 * step) for step in steps]) / 1e-6
        variance += node.variance_of(slopes.T).item()
    assert effect.bse == pytest.approx(np.sqrt(variance), rel=0.01)


def test_subgroups_and_ratios(fit, cohort):
    res, data = fit["time"], cohort()
    risks = [res.predict(data.assign(t=t), at=1, cause=2).groupby(data.g).mean() for t in (0, 1)]
    found = res.effect(EVENT, "t", by="g", contrast="ratio", estimator="model")
    assert_allclose(found.estimate, risks[1] / risks[0])


@pytest.mark.parametrize("estimator", ["model", "augmented"])
def test_the_bootstrap_agrees_with_the_delta_method(cohort, estimator):
    res = fitted(cohort(), Coxph, {"partial": True}, 0.1, "Competing(time, cause) ~ x + t")
    options = {"time_lost": 1, "cause": 1, "estimator": estimator}
    resampled = res.effect("t", method="bootstrap", n_boot=200, **options)
    assert resampled.bse == pytest.approx(res.effect("t", **options).bse, rel=0.2)  # 4 errors


def test_the_augmented_estimator_survives_a_wrong_model():
    """Both hazards are constant, and the first is curved in x, which the model takes as linear."""
    rng, n = np.random.default_rng(0), 12_000
    x = rng.normal(size=n)
    t = 1 * (rng.logistic(size=n) < np.abs(x) - 1)

    def hazard(x, t):
        return 0.1 * np.exp(0.3 * t + 1.5 * np.abs(x))

    times = rng.exponential(size=(3, n)) / [0.3 * np.exp(x / 2), hazard(x, t), np.full(n, 0.5)]
    data = {"x": x, "t": t, "time": times.min(axis=0), "cause": times.argmin(axis=0)}
    rates = np.array([hazard(x, t) for t in (0, 1)])
    risks = rates / (rates + 0.5) * -np.expm1(-rates - 0.5)
    res, truth = Survreg("Competing(time, cause) ~ x + t", data).fit(), np.diff(risks.mean(1))[0]
    robust, model = (
        res.effect("time <= 1 and cause == 1", "t", estimator=name) for name in ("auto", "model")
    )
    assert abs(robust.estimate - truth) < 3 * robust.bse < abs(model.estimate - truth)


def test_a_dag_has_one_node_with_two_outputs(fit):
    assert fit.graph.order == list(fit) == ["t", "m", "time"]
    assert list(fit.sample(3, rng=0)) == ["x", "t", "m", "time", "cause"]
    assert fit.params["time"]["2:m"] == fit["time"][2].params["m"]
    assert fit.edge_table().query("parent == 'm'").term.tolist() == ["1:m", "2:m", "3:m"]
    assert fit.loglikeobs().to_numpy().sum() == pytest.approx(fit.llf)
    assert {"time[1]", "time[3]"} <= {*fit.check().node}
    assert "depends on all the hazards" in " ".join(fit.summary().notes)


def test_a_missing_edge_is_found_for_its_cause(cohort):
    tests = (
        TramDAG(["m ~ t", "Competing(time, cause) ~ t + x"])
        .fit(cohort(n=1500))
        .test_missing_edges()
    )
    assert tests.loc[0, ["parent", "child"]].tolist() == ["m", "time[2]"]


def test_the_stack_ends_at_the_risk_of_any_cause(fit):
    row = {"x": 0.0, "t": 1, "m": 1.0}
    ax = fit["time"].plot_incidence(row, at=[0.5, 1])
    top = ax.collections[-1].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(fit["time"].predict(row, "cdf", 1).item())
    assert [label.get_text() for label in ax.get_legend().texts] == ["3", "2", "1"]
    panels = fit.plot_incidence("time", [{"t": 0}, {"t": 1}], at=[0.5, 1])
    assert [panel.get_title() for panel in panels] == ["do(t = 0)", "do(t = 1)"]
    pyplot.close("all")
