import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

from tramdag_sm import Colr, Lm, Multinom, Polr, TramDAG, get_num_threads, set_num_threads
from tramdag_sm.causal.contrasts import EffectOptions
from tramdag_sm.causal.effects import read_effect
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.uncertainty import Bootstrap, DeltaMethod

CUTS = [-1.5, -0.5, 0.5, 1.5]


def start(n):
    random = np.random.default_rng(0)
    return random, {"x": random.normal(size=n), "t": random.integers(0, 2, n)}


def chain(kinds, count, n=1000, term="{}", slope=0.7):
    random, data = start(n)
    nodes, parent, value = [], "t", data["t"]
    for k in range(count):
        kind, mean = kinds[k % len(kinds)], slope * value + 0.3 * data["x"]
        if kind is Polr:
            data[f"m{k}"] = np.digitize(mean + random.logistic(size=n), CUTS)
            value = data[f"m{k}"] - 2
        else:
            data[f"m{k}"] = value = mean + random.normal(size=n)
        nodes.append(kind(f"m{k} ~ {term.format(parent) if k else parent} + x"))
        parent = f"m{k}"
    data["y"] = value + data["x"] + random.normal(size=n)
    return TramDAG([*nodes, Lm(f"y ~ {parent} + x")]), pd.DataFrame(data)


def side_by_side(count, n):
    random, data = start(n)
    names = [f"m{k}" for k in range(count)]
    for name in names:
        data[name] = np.digitize(0.5 * data["t"] + 0.3 * data["x"] + random.logistic(size=n), CUTS)
    data["y"] = 0.3 * sum(data[name] for name in names) + random.normal(size=n)
    nodes = [*(Polr(f"{name} ~ t + x") for name in names), Lm(f"y ~ {' + '.join(names)}")]
    return TramDAG(nodes), pd.DataFrame(data)


def estimand_of(fit, outcome="y", values=(0, 1), through=None, **options):
    """Return a population and an estimand, whose third scenario is the nested one."""
    options = EffectOptions(
        estimator="model", mediation=through is not None, through=through, **options
    )
    query = read_effect(fit.network, outcome, "t", values, PopulationOptions(), options)
    return query.population, query.estimand


def split(fit, through, uncertainty=None, points=None, **options):
    """Return the direct and the indirect effect, and their standard errors."""
    uncertainty = uncertainty or DeltaMethod(fit.network, False)
    population, estimand = estimand_of(fit, through=through, **options)
    found = uncertainty.propagate(population, replace(estimand, points=points or estimand.points))
    steps = np.array([[-1, 0, 1], [0, 1, -1]])
    return steps @ found.values, np.sqrt(np.diag(steps @ found.covariance @ steps.T))


def least_squares(data, formula):
    """The coefficients, with the covariance of maximum likelihood."""
    found = smf.ols(formula, data).fit()
    return found.params, found.cov_params() * found.df_resid / found.nobs


def level_masses(fit, name, data):
    """A proportional-odds node's probabilities, from its reported parameters."""
    params = fit.nodes[name].params
    slopes = params[[k for k in params.index if "|" not in k]]
    latent = (
        params.drop(slopes.index).to_numpy() - (data[slopes.index] @ slopes).to_numpy()[:, None]
    )
    return np.diff(special.expit(latent), prepend=0, append=1)


def test_a_deep_linear_chain_has_the_error_of_a_product_of_coefficients():
    dag, data = chain([Lm], 20)
    names = ["t", *(f"m{k}" for k in range(20)), "y"]
    product, relative = 1.0, 0.0
    for parent, child in zip(names, names[1:], strict=False):
        params, covariance = least_squares(data, f"{child} ~ {parent} + x")
        product *= params[parent]
        relative += covariance.loc[parent, parent] / params[parent] ** 2
    effect = dag.fit(data).effect("y", "t", estimator="model")
    assert_allclose(effect.estimate, product, rtol=1e-4)
    assert_allclose(effect.bse, product * np.sqrt(relative), rtol=0.01)


def test_a_chain_of_levels_is_a_product_of_transition_matrices():
    dag, data = chain([Polr], 12, n=300)
    fit, means = dag.fit(data), []
    for t in (0, 1):
        masses = level_masses(fit, "m0", data.assign(t=t))
        for k in range(1, 12):
            given = (level_masses(fit, f"m{k}", data.assign(**{f"m{k - 1}": j})) for j in range(5))
            masses = sum(masses[:, [j]] * each for j, each in enumerate(given))
        means.append((masses @ np.arange(5)).mean())
    expected = least_squares(data, "y ~ m11 + x")[0]["m11"] * (means[1] - means[0])
    assert_allclose(fit.effect("y", "t", estimator="model").estimate, expected, rtol=1e-5)


def test_many_mediators_side_by_side_add_up_in_bounded_memory():
    dag, data = side_by_side(25, 8000)
    fit, slopes = dag.fit(data), least_squares(data, "y ~ " + " + ".join(data.columns[2:-1]))[0]
    expected = 0.0
    for name in data.columns[2:-1]:
        moved = level_masses(fit, name, data.assign(t=1)) - level_masses(
            fit, name, data.assign(t=0)
        )
        expected += slopes[name] * (moved @ np.arange(5)).mean()
    tracemalloc.start()
    effect = fit.effect("y", "t", estimator="model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(effect.estimate - expected) < 0.2 * effect.bse
    assert peak < 200e6


@pytest.fixture(scope="module")
def mixed():
    random, data = start(n := 1500)
    x, t = data["x"], data["t"]
    a = t + 0.5 * x + random.normal(size=n)
    b = 0.8 * a + random.normal(size=n)
    data |= {"a": a, "b": b, "k": np.digitize(a + random.logistic(size=n), CUTS)}
    data["zeros"] = np.maximum(a + random.logistic(size=n), 0)
    data["gap"] = b + 4 * (b > 0.5)
    data["u"] = np.array(list("qpr"))[
        (np.outer(a, [0, 1, -1]) + random.gumbel(size=(n, 3))).argmax(1)
    ]
    data["g"] = random.choice(["f", "m"], n)
    data["c"] = 0.4 * (b + data["k"] + data["zeros"]) + (data["u"] == "p") + random.normal(size=n)
    data["y"] = 0.5 * (data["c"] + a + t) + (b > 0) + (data["u"] == "r") + random.normal(size=n)
    data["v"] = np.array(list("cab"))[np.digitize(data["y"], [1, 3])]
    return pd.DataFrame(data)


def assert_gradients_match_differences(fit, estimand, tolerance, step):
    """Move each node's parameters by about ``step`` standard errors, in a random direction."""
    params, random = dict(fit.network.params), np.random.default_rng(0)
    sums = estimand.sums({name: params[name] for name in estimand.plan.nodes})[0]
    finer = replace(estimand, points=2**17)
    for name, gradient in sums.gradients.items():
        covariance = fit.network.nodes[name].inverse.dot(np.eye(params[name].size))
        move = step * random.multivariate_normal(0 * params[name], covariance, method="eigh")
        up, down = (finer.values(params | {name: params[name] + s * move}) for s in (1, -1))
        scale = step * np.sqrt(np.diag(gradient @ covariance @ gradient.T)).max() / sums.weight
        expected = (up - down).ravel() / 2
        assert_allclose(gradient @ move / sums.weight, expected, atol=tolerance * scale, rtol=0)


A, K, U = "a ~ t + x", Polr("k ~ a + x"), Multinom("u ~ a")
SMOOTH = {
    "terms": [A, "b ~ cs(a) + a:t", "c ~ b + I(b**2) + b:g", "y ~ c + a"],
    "point mass": [A, "zeros ~ a", "c ~ zeros", "y ~ c"],
    "summed": [A, K, "c ~ k", U, "b ~ c", "y ~ b + x"],
    "unordered": [A, U, "c ~ u", "b ~ c", "y ~ b + x"],
    "scale and strata": [
        A,
        Polr("k ~ a | x"),
        "c | g ~ k | x",
        "y ~ c",
    ],
    "strata of levels": [A, Polr("k | g ~ a"), "y ~ k"],
}
JUMPING = {
    "step": [A, "b ~ a", "y ~ I(b > 0) + a"],
    "step in a chain": [A, "b ~ I(a > 0.5)", "c ~ b", "y ~ c"],
    "gap": [A, "gap ~ a", "c ~ gap", "y ~ c"],
    "scale parent": [A, "b ~ a | a", "c ~ b", "y ~ c"],
    "many": [A, K, U, "b ~ a", "zeros ~ a", "y ~ a + k + u + b + zeros"],
}


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_without_jumps(mixed, name):
    fit = TramDAG(SMOOTH[name]).fit(mixed)
    assert_gradients_match_differences(fit, estimand_of(fit, "y > 2")[1], 0.02, 0.01)


@pytest.mark.parametrize("name", JUMPING)
def test_gradients_across_jumps(mixed, name):
    fit = TramDAG(JUMPING[name]).fit(mixed)
    assert_gradients_match_differences(fit, estimand_of(fit, "y > 2")[1], 0.1, 0.5)


def test_gradients_of_an_unordered_outcome(mixed):
    fit = TramDAG([A, "c ~ a", Multinom("v ~ c + a")]).fit(mixed)
    assert_gradients_match_differences(fit, estimand_of(fit, "v")[1], 0.02, 0.01)


WITNESSES = {
    "a": [A, "c ~ a", "y ~ c + a"],
    "b": ["b ~ t", "c ~ b", "y ~ c + I(b > 0)"],
    "k": [Polr("k ~ t + x"), "c ~ k", "y ~ c * k"],
    "u": [Multinom("u ~ t + x"), "c ~ u", "y ~ c * u"],
}


@pytest.mark.parametrize("witness", WITNESSES)
def test_gradients_of_a_recanting_witness(mixed, witness):
    fit = TramDAG(WITNESSES[witness]).fit(mixed)
    estimand = estimand_of(fit, "y > 2", through="c")[1]
    assert estimand.plan.witnesses == [witness]
    assert_gradients_match_differences(fit, estimand, 0.1, 0.5)
    same = estimand_of(fit, values=(1, 1), through="c")[1].values(fit.network.params).ravel()
    assert same[2] == same[0]


@pytest.mark.parametrize(
    "build", [lambda: side_by_side(6, 400), lambda: chain([Polr, Colr], 6, 400)]
)
def test_frequency_weights_equal_repeated_rows(build):
    dag, data = build()
    counts = np.random.default_rng(1).integers(1, 4, len(data))
    weighted = dag.fit(data, freq_weights=counts).effect("y", "t")
    repeated = dag.fit(data.loc[data.index.repeat(counts)]).effect("y", "t")
    assert_allclose([weighted.estimate, weighted.bse], [repeated.estimate, repeated.bse], rtol=1e-6)


def test_threads_change_no_digit():
    dag, data = side_by_side(5, 20_000)
    fit, before, found = dag.fit(data), get_num_threads(), []
    try:
        for count in (1, 3):
            set_num_threads(count)
            found.append(fit.effect("y", "t").summary_frame())
    finally:
        set_num_threads(before)
    pd.testing.assert_frame_equal(*found, check_exact=True)


LINEAR = ["a ~ t + x", "b ~ t + a", "c ~ t + x", "y ~ t + a + b + c + x"]


@pytest.mark.parametrize(
    ("through", "paths", "witnesses"),
    [
        ("a", ["tay", "taby"], []),
        ("b", ["tby", "taby"], ["a"]),
        ("c", ["tcy"], []),
        (["b", "a"], ["tay", "tby", "taby"], []),
        (["b", "c"], ["tby", "taby", "tcy"], ["a"]),
    ],
)
def test_linear_paths_are_products_of_coefficients(mixed, through, paths, witnesses):
    fit = TramDAG([Lm(formula) for formula in LINEAR]).fit(mixed)
    fits = {formula[0]: least_squares(mixed, formula) for formula in LINEAR}
    effect, slopes = 0.0, {name: 0 * params for name, (params, _) in fits.items()}
    for path in paths:
        edges = list(zip(path, path[1:], strict=False))
        effect += (product := np.prod([fits[child][0][parent] for parent, child in edges]))
        for parent, child in edges:
            slopes[child][parent] += product / fits[child][0][parent]
    variance = sum(slopes[name] @ fits[name][1] @ slopes[name] for name in fits)
    estimates, errors = split(fit, through)
    assert estimand_of(fit, through=through)[1].plan.witnesses == witnesses
    assert_allclose(estimates[1], effect, rtol=1e-5)
    assert_allclose(errors[1], np.sqrt(variance), rtol=0.01)


def test_a_nonlinear_split_recovers_the_true_equations():
    def world(data, noise, t, m=None):
        k = np.digitize(1.5 * t + data["x"] + noise[0], CUTS)
        m = 0.5 * k + 0.5 * t + noise[1] if m is None else m
        d = np.square(m) / 4 + t + noise[2]
        return {"k": k, "m": m, "d": d, "y": 0.5 * k * m + d + noise[3]}

    def draw(n):
        random, data = start(n)
        return data, [random.logistic(size=n), *random.normal(size=(3, n))]

    data, noise = draw(10**6)
    untreated, treated = world(data, noise, 0), world(data, noise, 1)
    between = world(data, noise, 1, untreated["m"])["y"].mean()
    expected = [between - untreated["y"].mean(), treated["y"].mean() - between]
    data, noise = draw(20_000)
    nodes = [Polr("k ~ t + x"), Lm("m ~ k + t"), Lm("d ~ I(m**2) + t"), Lm("y ~ k:m + d")]
    fit = TramDAG(nodes).fit(pd.DataFrame(data | world(data, noise, data["t"])))
    estimates, errors = split(fit, "m")
    assert (np.abs(estimates - expected) < 3 * errors).all()
    assert (errors < 0.05).all()  # small enough to show if the worlds did not share their noise


@pytest.mark.parametrize("witness", ["k", "u"])
def test_errors_with_a_witness_match_the_bootstrap(mixed, witness):
    # These models leave out parents, so it is the sandwich that the bootstrap estimates.
    fit, count = TramDAG(WITNESSES[witness]).fit(mixed.head(500), cov_type="HC0"), 600
    resampled = split(fit, "c", Bootstrap(fit.network, False, count, 0), points=2**11)[1]
    assert_allclose(split(fit, "c")[1], resampled, rtol=3 / np.sqrt(2 * count))


def test_posteriors_and_partitions_split_alike(mixed):
    dataframe = pytest.importorskip("dask.dataframe")
    dag = TramDAG([Polr("k ~ t + x"), Lm("c ~ k"), Lm("y ~ c * k + t")])
    expected = dag.fit(mixed).mediation("y", "t", through="c")
    on_dask = dag.fit(dataframe.from_pandas(mixed, 3)).mediation("y", "t", through="c")
    posterior = dag.fit_bayes(mixed, draws=200, rng=0).mediation("y", "t", through="c")
    assert (abs(on_dask.estimate - expected.estimate) < 0.2 * expected.bse).all()
    assert_allclose(on_dask.bse, expected.bse, rtol=0.05)
    assert (abs(posterior.estimate - expected.estimate) < 0.3 * expected.bse).all()
    assert_allclose(posterior.bse, expected.bse, rtol=0.15)


def test_all_mediators_give_the_natural_effects_exactly(mixed):
    fit = TramDAG([Polr("k ~ t + x"), Multinom("u ~ k + t"), "y ~ t * k + u"]).fit(mixed)
    natural = fit.mediation("y", "t")
    assert not estimand_of(fit, through=["k", "u"])[1].plan.drawn
    assert_allclose(split(fit, ["k", "u"]), [natural.estimate[1:], natural.bse[1:]], rtol=1e-9)


def test_a_held_variable_is_no_witness(mixed):
    fit = TramDAG([Lm(formula) for formula in LINEAR]).fit(mixed)
    b, y = (least_squares(mixed, LINEAR[k])[0] for k in (1, 3))
    assert_allclose(split(fit, "b", do={"a": 1.0})[0][1], b["t"] * y["b"], rtol=1e-5)
    halved = split(fit, "b", do={"a": lambda row: row.a / 2})[0][1]
    a = least_squares(mixed, LINEAR[0])[0]
    assert_allclose(halved, (b["t"] + a["t"] * b["a"] / 2) * y["b"], rtol=1e-5)


@pytest.mark.parametrize(
    ("through", "error", "message"),
    [
        ("bb", ValueError, "mediator"),
        ("x", ValueError, "does not lie between 't' and 'y'"),
        ("t", ValueError, "Choose from"),
        (["a", "y"], ValueError, "'y' is no mediator"),
        ([], ValueError, "at least one"),
        (1, TypeError, "must name a mediator"),
    ],
)
def test_only_mediators_are_accepted(mixed, through, error, message):
    fit = TramDAG([Lm(formula) for formula in LINEAR]).fit(mixed)
    with pytest.raises(error, match=message):
        estimand_of(fit, through=through)


@pytest.mark.parametrize("n", [500, 40_000])
def test_through_many_mediators_a_trial_still_gives_the_difference_in_means(n):
    dag, data = side_by_side(6, n)
    nodes = [Polr(f"m{k} ~ t") for k in range(6)]
    effect = TramDAG([*nodes, dag.nodes["y"]]).fit(data).effect("y", "t")
    ols = smf.ols("y ~ t", data).fit(cov_type="HC3")
    assert effect.estimate == pytest.approx(ols.params["t"], abs=1e-9)
    assert effect.bse == pytest.approx(ols.bse["t"], rel=0.01)


def test_the_default_error_through_a_long_chain_is_that_of_the_reduced_form():
    dag, data = chain([Lm], 12, 40_000, slope=0.9)
    effect, reduced = dag.fit(data).effect("y", "t"), Lm("y ~ t * x", data).fit().effect("t")
    assert effect.estimate == pytest.approx(reduced.estimate, abs=0.1 * reduced.bse)
    assert effect.bse == pytest.approx(reduced.bse, rel=0.05)


def test_the_proportion_mediated_has_fiellers_interval():
    dag, data = chain([Lm], 1, 4000)
    fit = TramDAG([dag.nodes["m0"], Lm("y ~ m0 + t + x")]).fit(data.assign(y=data.y + data.t))
    parts, y = fit.mediation("y", "t", through="m0"), fit["y"].outcome_params
    indirect = fit["m0"].outcome_params["t"] * y["m0"]
    assert parts.proportion_mediated == pytest.approx(indirect / (indirect + y["t"]), abs=1e-5)
    for share in parts.proportion_mediated_frame().iloc[0][["lower", "upper"]]:
        row = np.array([-share, 0, 1])
        z = row @ parts.estimate / np.sqrt(row @ parts.cov_params() @ row)
        assert abs(z) == pytest.approx(1.959964)
    cancelled = TramDAG([dag.nodes["m0"], Lm("y ~ m0 + t + x")]).fit(
        data.assign(y=data.y - indirect * data.t - (y["t"] - 1) * data.t)
    )
    assert np.isinf(cancelled.mediation("y", "t").proportion_mediated_frame()["upper"].item())


def test_a_rare_risk_through_a_long_chain_matches_the_closed_form():
    random, data = start(20_000)
    names = ["t", *(f"m{k}" for k in range(8)), "y"]
    for parent, child in pairwise(names):
        data[child] = 0.9 * data[parent] + random.normal(size=20_000) * (0.1 if child == "y" else 1)
    fit = TramDAG([Lm(f"{child} ~ {parent}") for parent, child in pairwise(names)]).fit(
        pd.DataFrame(data)
    )
    means, variance = np.arange(2.0), 0.0
    for parent, child in pairwise(names):
        line = fit[child].outcome_params
        means = line["Intercept"] + line[parent] * means
        variance = line[parent] ** 2 * variance + line["scale"] ** 2
    found = fit.effect("y > 6.3", "t", estimator="model").potential_outcomes()
    assert (abs(found.estimate - special.ndtr((means - 6.3) / variance**0.5)) < found.std_err).all()
    assert (found.std_err < 0.2 * found.estimate).all()
