"""One meaning of `do`. In a linear DAG every answer has a closed form in the coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from tramdag_sm import Colr, Lm, Polr, TramDAG

pytestmark = pytest.mark.filterwarnings("ignore::tramdag_sm.CounterfactualWarning")
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 5000
    a0, z = rng.integers(0, 2, n), rng.normal(size=n)
    lab = rng.normal(size=n) - a0
    a1 = 1 * (rng.logistic(size=n) < lab)
    d = pd.DataFrame({"a0": a0, "lab": lab, "a1": a1, "y": lab - 2 * a1 + rng.normal(size=n)})
    d = d.assign(z=z, marker=2 * a0 + rng.normal(size=n), ward=rng.choice(["n", "s"], n))
    return d.set_axis(rng.permutation(n) + 7)


@pytest.fixture(scope="module")
def fit(data):
    nodes = ["a0 ~ 1", Lm("lab ~ a0"), "a1 ~ lab + a0", Lm("marker ~ a0 + z")]
    return TramDAG([*nodes, Lm("y ~ lab + a1 + a0")]).fit(data)


def routes(fit, do, values=(0, 1), treatment="a0"):
    """The effect by every query."""
    under = [{**do, treatment: value} for value in values]
    return {
        "effect": fit.effect("y", treatment, values, do=do, estimator="model").estimate,
        "mediation": fit.mediation("y", treatment, values, do=do).estimate["total"],
        "distribution": np.diff([fit.distribution("y", own).mean() for own in under])[0],
        "sample": np.diff([fit.sample(40_000, own, rng=0).y.mean() for own in under])[0],
        "counterfactual": np.diff([fit.counterfactual(do=own).y.mean() for own in under])[0],
    }


def effect_given(fit, more_treated):
    """The effect of a0 if it raises the share with a1 = 1 by ``more_treated``."""
    y = fit["y"].outcome_params
    return y["a0"] + y["lab"] * fit["lab"].outcome_params["a0"] + y["a1"] * more_treated


def share_above(node, threshold, data):
    return np.diff([node.predict(data.assign(a0=a), "sf", threshold).mean() for a in (0, 1)])[0]


def check(fit, rule, more_treated):
    found, expected = routes(fit, {"a1": rule}), effect_given(fit, more_treated)
    for route, value in found.items():
        exact = route in ("effect", "mediation", "distribution")
        assert value == pytest.approx(expected, abs=0.01 if exact else 0.04), route


@pytest.mark.parametrize(
    "rule",
    [
        lambda row: row.a0,
        lambda row: row["a0"].to_numpy(),
        lambda row: row.eval("a0 > 0"),
        lambda row: row.get("a0", 0),
        lambda row: row.filter(like="a0").max(axis=1),
        lambda row: pd.Series(np.where(row.a0 == 1, 1, 0)),
        lambda row: row.assign(new=row.a0).new,
    ],
)
def test_a_rule_reads_the_treatment_as_it_is_set(fit, rule):
    check(fit, rule, 1.0)


def test_a_rule_reads_a_mediator_or_a_side_marker(fit, data):
    check(fit, lambda row: row.lab > 0, share_above(fit["lab"], 0, data))
    check(fit, lambda row: row.marker > 1, share_above(fit["marker"], 1, data))


def test_a_rule_reads_other_columns_and_labels(fit, data):
    share = (data.ward == "n").mean()
    check(fit, lambda row: (row.ward == "n") & (row.a0 == 1), share)
    check(fit, lambda row: (data.ward[row.index] == "n") & (row.a0 == 1), share)


def test_a_random_rule(fit):
    rng = np.random.default_rng(0)
    check(fit, lambda row: rng.random(len(row)) < 0.2 + 0.5 * row.a0, 0.5)
    values = [0, lambda row: row.apply(lambda _: rng.random() < 0.3, axis=1)]
    expected = 0.3 * fit["y"].outcome_params["a1"]
    assert fit["y"].effect("a1", values=values).estimate == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("size", [50, 2000])
def test_a_rule_gives_what_its_values_give(data, size):
    rows = data[:size].reset_index(drop=True)
    high, shuffled = rows.lab > 0, rows.sort_values("z").assign(floor=lambda d: d.lab - 0.1)
    res = Lm("y ~ a1 * lab + z", shuffled).fit()
    for rule in (
        lambda row: high,
        lambda row: high & (row.z > 0),
        lambda row: row.apply(lambda r: r.a1 if r.z == rows.z[7] else 1, axis=1),
        lambda row: np.log(row.lab - row.floor) < 0,
    ):
        found, expected = (res.effect("a1", values=[0, own]) for own in (rule, 1 * rule(shuffled)))
        assert found.estimate == pytest.approx(expected.estimate)


def test_a_rule_that_keeps_the_natural_value_changes_nothing(fit):
    found, expected = routes(fit, {"a1": lambda row: row.a1}), routes(fit, {})
    assert_allclose(list(found.values()), list(expected.values()), atol=1e-9)


def test_a_rule_reads_what_another_has_set(fit):
    for do in (
        {"a1": lambda row: row.marker > 5, "marker": lambda row: 10 * row.a0},
        {"marker": lambda row: 10 * row.a0, "a1": lambda row: row.marker > 5},
    ):
        assert_allclose(list(routes(fit, do).values()), effect_given(fit, 1.0), atol=0.01)


def test_a_rule_opens_a_path_and_is_a_mediator(fit):
    do, y = {"a1": lambda row: row.marker > 1}, fit["y"].outcome_params
    assert_allclose(list(routes(fit, do, (0, 2), "marker").values()), y["a1"], atol=1e-3)
    parts = fit.mediation("y", "a0", do={"a1": lambda row: row.a0, "lab": 0.0}).estimate
    assert_allclose(parts[["direct", "indirect"]], y[["a0", "a1"]], atol=1e-4)


def test_a_shift_of_the_natural_value_in_a_mediation(fit):
    values, y = [lambda row: row.lab, lambda row: row.lab + 1], fit["y"].outcome_params
    assert fit.mediation("y", "lab", values).estimate["direct"] == pytest.approx(y["lab"], abs=1e-4)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"a1": lambda row: row.y > 0}, "no descendant of 'a1'"),
        ({"a1": lambda row: row.lab > row.lab.median()}, "depends on the other rows"),
        ({"a1": lambda row: row.lab.rank(method="first") <= 300}, "depends on the other rows"),
        ({"a1": lambda row: ~row.ward.duplicated()}, "depends on the other rows"),
        ({"a1": lambda row: np.full(len(row), RNG.random() < 0.5)}, "one random draw for all"),
        ({"a1": lambda row: row.marker > 0, "marker": lambda row: row.a1}, "read each other"),
        ({"a1": lambda row: row.a0 + 1}, "not among the levels"),
    ],
)
def test_every_query_refuses_the_same_rules(fit, do, message):
    for use in (
        lambda: fit.effect("y", "a0", do=do),
        lambda: fit.distribution("y", do),
        lambda: fit.sample(9, do),
        lambda: fit.counterfactual(do=do),
    ):
        with pytest.raises(ValueError, match=message):
            use()


def test_a_rule_compares_levels_and_float32_as_they_were_fitted():
    rng, n, levels = np.random.default_rng(0), 2000, ["low", "mid", "high"]
    d = pd.DataFrame({"grade": rng.choice(levels, n), "t": rng.integers(2, size=n)})
    d["dose"] = rng.choice([0.1, 0.2, 0.3], n).astype("float32")
    d["y"] = d.t + rng.normal(size=n)
    fit = TramDAG([Polr("grade ~ dose", levels=levels), Lm("y ~ t")]).fit(d)
    for rule, treated in (
        (lambda row: row.grade >= "mid", d.grade != "low"),
        (lambda row: row.dose > 0.2, d.dose > 0.2),
    ):
        expected = fit["y"].outcome_params["t"] * treated.mean()
        assert_allclose(list(routes(fit, {}, (0, rule), "t").values()), expected, atol=0.01)


@pytest.mark.parametrize("term", ["bs(p, df=4)", "np.log(p / (1 - p))", "pd.cut(p, [0, 0.5, 1])"])
def test_a_draw_may_leave_the_domain_of_a_term(term):
    rng, n = np.random.default_rng(0), 4000
    t = rng.integers(0, 2, n)
    latent = 0.8 * t + rng.normal(size=n)
    d = pd.DataFrame({"t": t, "p": special.expit(latent), "y": latent + rng.logistic(size=n)})
    fit = TramDAG([Colr("p ~ t", order=6), Lm(f"y ~ {term}")]).fit(d)
    assert (fit.sample(40_000, rng=0).p > 1).any()
    observed = fit["y"].predict().groupby(d.t).mean().diff()[1]
    assert_allclose(list(routes(fit, {}, (0, 1), "t").values()), observed, atol=0.06)


def test_a_set_value_may_not():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"m": rng.lognormal(size=300), "y": rng.normal(size=300)})
    fit = TramDAG([Lm("m ~ 1"), Lm("y ~ np.log(m)")]).fit(d)
    for value in (-1.0, lambda row: row.m - 1):
        for use in (fit.distribution, lambda _, do: fit.sample(9, do)):
            with pytest.raises(ValueError, match=r"np.log\(m\).*undefined"):
                use("y", {"m": value}).mean()
