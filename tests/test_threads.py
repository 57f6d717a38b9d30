"""Large fits: the same answer on any number of threads, and safe beside other workers."""

import _thread
import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import tramdag_sm
from tramdag_sm import Colr, Coxph, Polr
from tramdag_sm.models.transformation.likelihood.full import FullLikelihood
from tramdag_sm.optimize.sums import INFORMATION, Sums


def rows(n=70_000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = np.exp((x + rng.logistic(size=n)) / 2)
    rare = np.arange(n) % 23_000 == 1  # a subsample never sees it
    return pd.DataFrame({"x": x, "rare": rare, "y": y, "k": np.digitize(y, [1, 2]), "e": x < 1})


def estimate(_=None):
    res = Colr("y ~ x", rows()).fit()
    return np.r_[res.params, res.bse, res.llf, res.predict().sum()]


@pytest.fixture(scope="module")
def expected():
    return estimate()


@pytest.mark.parametrize("count", [1, 3])
def test_the_thread_count_changes_no_digit(expected, count):
    before = tramdag_sm.get_num_threads()
    tramdag_sm.set_num_threads(count)
    try:
        assert_array_equal(estimate(), expected)
    finally:
        tramdag_sm.set_num_threads(before)


def test_from_threads(expected):
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(estimate, range(3))), [expected] * 3)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_fork(expected):
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(estimate()), daemon=True)
    child.start()
    assert_array_equal(queue.get(timeout=120), expected)


def test_under_joblib(expected):
    joblib = pytest.importorskip("joblib")
    (res,) = joblib.Parallel(n_jobs=2)([joblib.delayed(Colr("y ~ x").fit)(data=rows())])
    assert_allclose(res.params, expected[: len(res.params)], rtol=1e-12)


def test_an_interrupt_stops_a_fit_and_leaves_the_pool_usable(expected, monkeypatch):
    model, calls, start_block = Colr("y ~ x", rows()), [], Sums.zeros

    def interrupting(*args):
        calls.append(None)
        if len(calls) == 8:
            _thread.interrupt_main()
        return start_block(*args)

    monkeypatch.setattr(Sums, "zeros", interrupting)
    # A shell ignores the signal in a background job.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit()
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(calls) < 8 + 12
    assert_array_equal(estimate(), expected)


@pytest.mark.parametrize(("model", "y"), [(Colr, "y"), (Polr, "k"), (Coxph, "Surv(y, e)")])
def test_the_subsample_start_leads_to_the_same_optimum(model, y):
    bound = model(f"{y} ~ x + rare", rows())
    cold = bound.fit(start_params=bound.structure.coordinates.to_public(bound.problem.start()))
    res = bound.fit()
    assert_allclose(res.params, cold.params, atol=1e-8)
    free = slice(None if model is Polr else 2)  # a spline's own score balances its prior
    assert np.abs(bound.score(res.params) * res.bse)[free].max() < 1e-5


@pytest.mark.parametrize(
    ("model", "formula", "most"),
    [
        (Colr, "y ~ x", 4),
        (Colr, "y ~ x | x", 6),
        (Colr, "Interval(0.8 * y, 1.1 * y) ~ x", 4),
        (Coxph, "Surv(y, e) ~ x", 4),
        (Polr, "k ~ x", 3),
    ],
)
def test_steps_on_the_subsample_save_passes_and_keep_the_fit(model, formula, most, monkeypatch):
    bound, passes, evaluate = model(formula, rows()), [], FullLikelihood.evaluate
    cold = bound.fit(start_params=bound.structure.coordinates.to_public(bound.problem.start()))

    def counting(likelihood, params, order=INFORMATION):
        passes.append(likelihood is bound.problem.likelihood and order == INFORMATION)
        return evaluate(likelihood, params, order)

    monkeypatch.setattr(FullLikelihood, "evaluate", counting)
    res = bound.fit()
    assert sum(passes) <= most
    assert np.abs((res.params - cold.params) / cold.bse).max() < 3e-5  # the solver's tolerance
    assert_allclose(res.bse, cold.bse, rtol=1e-5)


def test_a_subsample_gives_each_piece_its_size():
    problem = Colr("y ~ x", rows()).problem
    (every,), (some,) = problem.likelihood.cells(), (pilot := problem.subsample()).cells()
    assert some.size < every.size / 10
    assert_allclose(np.bincount(some, pilot.weights), np.bincount(every))


def test_a_large_fit_stops_at_its_iteration_limit():
    with pytest.warns(ConvergenceWarning):
        res = Colr("y ~ x | x", rows()).fit(maxiter=0)
    assert not res.converged


def test_long_columns_are_read_on_the_pool_as_on_one_thread():
    data, before = rows(210_000), tramdag_sm.get_num_threads()
    data.loc[5, "x"], found = np.nan, []
    try:
        for count in (1, 2):
            tramdag_sm.set_num_threads(count)
            res = Colr("y ~ x + rare", data).fit()
            found.append(np.r_[res.params, res.bse, res.nobs, res.model.structure.ranges["x"]])
            with pytest.raises(ValueError, match="is constant"):
                Colr("y ~ x", data.assign(y=1.0))
    finally:
        tramdag_sm.set_num_threads(before)
    assert_array_equal(*found)


def test_an_outlier_that_the_subsample_misses_does_not_spoil_the_start():
    data = rows()
    data.loc[(data.y - 1).abs().iloc[1:23].idxmin(), "x"] = -5000.0
    res = Coxph("y ~ x", data).fit()
    assert res.converged
    assert res.mle_retvals["iterations"] < 30
