"""A DAG and its effects on a Dask DataFrame, against pandas."""

import threading

import numpy as np
import pandas as pd
import pytest

from tramdag_sm import Colr, TramDAG
from tramdag_sm.rows.partitions import passes

DAG = TramDAG(["t ~ x", "m ~ t + gappy", "k ~ x + t + m + g"])
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "gappy_id"}}
OPTIONS = {
    "plain": {},
    "weighted": {"sample_weights": "p", "freq_weights": "w"},
    "clustered": CLUSTERED,
    "nodewise": {"missing": "nodewise", **CLUSTERED},
}


@pytest.fixture(scope="module", params=OPTIONS)
def fits(request, frame, parts):
    return [DAG.fit(data, **OPTIONS[request.param]) for data in (parts, frame)]


def assert_effects_agree(found, expected, tolerance=1e-8):
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame(), rtol=tolerance)


def test_fit_equals_pandas(fits, assert_same):
    assert_same(*fits)
    found, expected = fits
    assert found.network.counts == expected.network.counts
    assert [type(found[k].model) for k in found] == [type(expected[k].model) for k in expected]
    assert len(str(found.summary())) == len(str(expected.summary()))
    pd.testing.assert_frame_equal(found.loglikeobs().compute(), expected.loglikeobs())


def test_effects_without_simulation_equal_pandas(fits):
    for options in ({}, {"by": ["g", "s"], "contrast": "ratio"}):
        found, expected = (fit.effect("k >= 'high'", "m", (0, 1), **options) for fit in fits)
        assert_effects_agree(found, expected)
        unchecked = "Overlap was not checked. The population is in a Dask DataFrame.\n"
        assert str(found.summary()).replace(unchecked, "") == str(expected.summary())
    assert_effects_agree(*(fit.effect("m", "x", (0, 1)) for fit in fits))
    assert_effects_agree(*(fit["k"].effect("k == 'top'", "t") for fit in fits))


def test_mediation_agrees_within_its_integration_error(fits):
    found, expected = (fit.mediation("k >= 'high'", "t").summary_frame() for fit in fits)
    assert (abs(found.estimate - expected.estimate) < 0.05 * expected.std_err).all()
    np.testing.assert_allclose(found.std_err, expected.std_err, 0.02)


def test_population_can_be_either_kind(fits, frame, split):
    some = frame[frame.s == 1]
    expected = fits[1].effect("m", "x", (0, 1), population=some, population_weights="p")
    for fit, rows in [(fits[0], some), (fits[0], split(some)), (fits[1], split(some))]:
        found = fit.effect("m", "x", (0, 1), population=rows, population_weights="p")
        assert_effects_agree(found, expected)


def test_nodes_share_their_passes(parts):
    formulas = ["x ~ 1", "m ~ x", "y ~ x + m", "year ~ y"]
    alone = [Colr(formula, parts).fit().mle_retvals["passes"] for formula in formulas]
    assert TramDAG(formulas).fit(parts).mle_retvals["passes"].max() == max(alone)


def test_sampling_asks_for_rows_only_if_it_needs_them(frame, parts):
    closed = TramDAG(["x ~ 1", "m ~ x"])
    pd.testing.assert_frame_equal(*(closed.fit(d).sample(20, rng=0) for d in (parts, frame)))
    with pytest.raises(ValueError, match=r"Dask DataFrame. Pass `population=`"):
        TramDAG(["m ~ x"]).fit(parts).sample(5)


def test_an_interrupt_ends_every_thread(parts, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(passes, "_count_pass", interrupt)
    with pytest.raises(KeyboardInterrupt):
        DAG.fit(parts)
    assert not any("tramdag_sm-node" in thread.name for thread in threading.enumerate())


@pytest.mark.parametrize("change", [{"z": lambda df: 2 * df.x}, {"z": np.inf}])
def test_one_node_failing_ends_the_fit(frame, split, change):
    with pytest.raises(ValueError, match="'z'"):
        TramDAG(["t ~ x", "m ~ x + z", "y ~ m"]).fit(split(frame.assign(**change)))
