"""Every pairing of class, response, term, weights and covariance, through every kind of use.

Each draw either holds the invariants below, or is refused for the one reason that applies to it.
"""

import re
import warnings
from contextlib import contextmanager, nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tramdag_sm
from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg, TramDAG

RESPONSES = {
    "y": "y",
    "zeros": "zeros",
    "count": "count",
    "grade": "grade",
    "Surv(time, event)": "time",
    "Surv(start, time, event)": "time",
    "Interval(lower, upper)": "lower",
}
TERMS = [
    "{} ~ t + m + x",
    "{} ~ t * x + standardize(m) + g",
    "{} | g ~ t + m",
    "{} | x ~ t + m",
    "{} ~ t + m + x | t",
    "{} ~ t + m + cs(x)",
    "{} ~ t + m + cs(x, by=t)",
    "{} ~ t + m + ci(g)",
]
WEIGHTS = [{}, {"freq_weights": "w"}, {"sample_weights": "w"}]
COVARIANCES = [
    {},
    {"cov_type": "HC1"},
    {"cov_type": "cluster", "cov_kwds": {"groups": "id"}},
    {"cov_type": "cluster", "cov_kwds": {"groups": ["id", "site"]}},
    {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
]
CASES = st.tuples(
    st.sampled_from([Colr, Polr, Coxph, BoxCox, Lehmann, Lm, Survreg]),
    st.sampled_from(list(RESPONSES)),
    st.sampled_from(TERMS),
    st.sampled_from([None, "o"]),
    st.sampled_from(WEIGHTS),
)


def cohort(n=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    t = (x + rng.logistic(size=n) > 0).astype(int)
    m = t + 0.5 * x + rng.normal(size=n)
    y = np.exp(1 + (t + 0.5 * m + 0.5 * x + rng.logistic(size=n)) / 5)
    limit, visit = rng.uniform(3, 9, n), np.floor(2 * y) / 2
    labels = ["low", "middle", "high"]
    return pd.DataFrame(
        {
            "x": x,
            "t": t,
            "m": m,
            "y": y,
            "g": rng.choice(["a", "b"], n),
            "zeros": np.maximum(y - 2.5, 0),
            "count": np.ceil(y).astype(int),
            "grade": pd.cut(y, [0, 2.5, 4, np.inf], labels=labels),
            "time": np.minimum(y, limit),
            "event": y <= limit,
            "start": np.minimum(y, limit) * rng.random(n) * (rng.random(n) < 0.3),
            "lower": np.minimum(visit, 6),
            "upper": np.where(visit < 6, visit + 0.5, np.inf),
            "o": rng.normal(0, 0.1, n),
            "w": rng.integers(1, 3, n),
            "id": np.arange(n) % 50,
            "site": np.arange(n) // 10,
        },
        index=rng.permutation(n) // 2,
    )


DATA = cohort()


def refusal(case, covariance=None):
    """The reason for which a model cannot be fitted, if there is one."""
    model, response, _, _, weights = case
    if response == "grade" and model in (Lm, Survreg):
        return "needs a numeric outcome"
    if response == "zeros" and model is Survreg:
        return "not positive, and this model takes its logarithm"
    if covariance is None:
        return "takes no `sample_weights`" if "sample_weights" in weights else None
    if "freq_weights" in weights and covariance.get("cov_type") == "HAC":
        return "HAC errors need rows in time order"
    return None


@contextmanager
def right_or_refused(reason):
    with (
        warnings.catch_warnings(),
        pytest.raises(ValueError, match=reason) if reason else nullcontext(),
    ):
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", tramdag_sm.ExtrapolationWarning)
        yield


def check_error(res, effect, level, share):
    """Hold an effect's error to that from numerical derivatives, and from its rows' spread."""
    both, signs = (
        pd.concat([DATA.assign(t=0), DATA.assign(t=1)]),
        np.r_[-share, share] / share.sum(),
    )

    def differences(params):
        return res.model.predict(params, both, "cdf", level).to_numpy() * signs

    values, vectors = np.linalg.eigh(res.cov_params())
    steps = 1e-5 * (vectors * np.sqrt(values.clip(0))).T
    base = differences(res.params)
    fitted = (
        np.linalg.norm([(differences(res.params + step) - base).sum() for step in steps]) / 1e-5
    )
    members = base[: len(DATA)] + base[len(DATA) :] - effect.estimate * share / share.sum()
    if res.cov_type == "nonrobust":
        assert_allclose(effect.bse, np.hypot(fitted, np.linalg.norm(members / share**0.5)), 1e-3)
    else:  # the two parts are correlated; neither clusters nor lags double the rows' own here
        assert abs(effect.bse - fitted) < 2 * np.linalg.norm(members) < 0.5 * fitted


def event_of(response):
    level = {"grade": "middle", "zeros": 0.5}.get(response, 3)
    return f"{RESPONSES[response]} <= {level!r}", level


def reloaded(results, folder):
    try:
        results.save(folder / "model")
    except ValueError as error:  # a cutpoint for nearly every row would reveal the rows
        assert "cutpoints for" in str(error)
        results.save(folder / "model", remove_data=False)
    return tramdag_sm.load(folder / "model")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pairings")


@settings(max_examples=70)
@given(case=CASES, covariance=st.sampled_from(COVARIANCES))
def test_a_node(folder, case, covariance):
    model, response, terms, offset, weights = case
    event, level = event_of(response)
    with right_or_refused(refusal(case, covariance)):
        res = model(terms.format(response), DATA, offset=offset, **weights).fit(**covariance)
        share = DATA.w.to_numpy() if weights else np.ones(len(DATA))
        total = res.loglikeobs(DATA) @ share
        assert_allclose(total / share.mean() if "sample_weights" in weights else total, res.llf)
        assert res.params["t"] * res.model.structure.kind.sign < 0  # t raises the outcome

        # A lone node's effect is the weighted mean difference of its predictions.
        risks = [res.predict(DATA.assign(t=t), "cdf", level) for t in (0, 1)]
        effect = res.effect(event, "t", estimator="model")
        assert_allclose(effect.estimate, np.average(risks[1] - risks[0], weights=share))
        check_error(res, effect, level, share)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tramdag_sm.OverlapWarning)
            default = res.effect(event, "t")
        assert (default.estimator == "model") == bool(re.search("Interval|start", case[1]))
        assert abs(default.estimate - effect.estimate) < 3 * default.bse
        bands = res.get_prediction(DATA.head(4), "cdf", level).conf_int()
        assert (
            np.diff(np.c_[bands[:, 0], res.predict(DATA.head(4), "cdf", level), bands[:, 1]]) >= 0
        ).all()

        twin = reloaded(res, folder)
        assert str(twin.summary()) == str(res.summary())
        pd.testing.assert_series_equal(twin.simulate(DATA, rng=1), res.simulate(DATA, rng=1))
        answers = [
            r.effect(event, "t", population=DATA.head(50), estimator="model") for r in (res, twin)
        ]
        pd.testing.assert_frame_equal(*(answer.summary_frame() for answer in answers))

        is_two_way = covariance.get("cov_kwds", {}).get("groups") == ["id", "site"]
        with right_or_refused("two ways of clusters" if is_two_way else None):
            resampled = res.effect(event, "t", method="bootstrap", n_boot=100, estimator="model")
            assert 0.75 < resampled.bse / effect.bse < 1.3  # its Monte Carlo error is 7%


@settings(max_examples=35)
@given(case=CASES, covariance=st.sampled_from(COVARIANCES))
def test_a_dag(folder, case, covariance):
    model, response, terms, offset, weights = case
    (event, level), name = event_of(response), RESPONSES[response]
    dag = TramDAG(["t ~ x", "m ~ t + x", model(terms.format(response), offset=offset)])
    with right_or_refused(refusal(case, covariance)):
        fit = dag.fit(DATA, **weights, **covariance)
        parts = fit.mediation(event, "t").summary_frame()
        assert_allclose(parts.estimate["total"], parts.estimate[1:].sum())
        assert (parts.estimate < 0).all()
        under = [fit.distribution(name, do={"t": t}).cdf(level) for t in (0, 1)]
        assert_allclose(np.diff(under), parts.estimate["total"], atol=2e-3)
        drawn = fit.sample(20_000, do={"t": 1}, rng=0)[name]
        assert_allclose((drawn <= level).mean(), under[1], atol=0.015)

        # Treatment never lowers a row's outcome, and changes nothing in treated rows.
        if response == name:
            changed = fit.counterfactual(DATA, do={"t": 1}, rng=0, draws=1)[name].to_numpy()
            treated = (DATA.t == 1).to_numpy()
            assert (changed[treated] == DATA[name].to_numpy()[treated]).all()

        twin = reloaded(fit, folder)
        answers = [r.mediation(event, "t", population=DATA.head(50)) for r in (fit, twin)]
        pd.testing.assert_frame_equal(*(answer.summary_frame() for answer in answers))


@settings(max_examples=20)
@given(case=CASES.filter(lambda case: case[0] is not Polr or case[1] in ("count", "grade")))
def test_a_posterior(folder, case):
    model, response, terms, offset, weights = case
    event, _ = event_of(response)
    with right_or_refused(refusal(case)):
        bound = model(terms.format(response), DATA, offset=offset, **weights)
        res, post = bound.fit(), bound.fit_bayes(draws=1000, rng=0)
        assert abs(post.params["t"] - res.params["t"]) < 0.6 * res.bse["t"]
        effect, classical = (
            post.effect(event, "t", draws=100),
            res.effect(event, "t", estimator="model"),
        )
        assert abs(effect.estimate - classical.estimate) < 0.7 * classical.bse
        assert 0.75 < effect.bse / classical.bse < 1.3
        pd.testing.assert_frame_equal(reloaded(post, folder).summary_frame(), post.summary_frame())


TOKENS = ["y", "x", "grade", "'high'", "3", "-", "+", "*", "/", "**", "<", "<=", "==", "!=", "("]
TOKENS += [
    ")",
    "[",
    "]",
    ",",
    " and ",
    " or ",
    " not ",
    " in ",
    "log",
    "Q",
    ".",
    "__import__",
    "1e999",
]


@pytest.fixture(scope="module")
def chain():
    return TramDAG(["y ~ t + x", "grade ~ t + x"]).fit(DATA.head(120))


@settings(max_examples=800)
@given(
    start=st.sampled_from(["", "y < ", "grade ", "y > 2 and "]),
    tokens=st.lists(st.sampled_from(TOKENS), max_size=5),
)
def test_any_event_is_a_probability_or_a_value_error(chain, start, tokens):
    text = start + "".join(tokens)
    try:
        levels = chain.effect(text, "t").potential_outcomes().estimate
    except ValueError as error:
        assert len(str(error)) > 20
    else:
        assert text.strip("() ") == "y" or levels.between(-1e-12, 1 + 1e-12).all()
