"""The short cuts for plain models against the general path, and against a matrix product."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tramdag_sm import BoxCox, Colr, Coxph, Polr
from tramdag_sm.kernels.covariates import add_covariate_sums
from tramdag_sm.models.transformation.likelihood.plain import plain_adder
from tramdag_sm.optimize.sums import INFORMATION, SCORE, VALUE

MODELS = {
    "exact": (Colr, "y"),
    "exact in strata": (Colr, "y | g"),
    "right-censored": (Coxph, "Surv(y, k > 0)"),
    "floor and cap": (BoxCox, "np.clip(y, 0.4, 3)"),
    "intervals": (Colr, "Interval(0.7 * y, 1.2 * y)"),
    "intervals in strata, some open": (Coxph, "Interval(0.7 * y, np.where(k > 2, np.inf, y)) | g"),
    "binary": (Polr, "event"),
    "ordinal": (Polr, "k"),
    "a cutpoint per row": (Polr, "y"),
}


@pytest.mark.parametrize("case", MODELS)
@given(n_covariates=st.integers(0, 9), weighted=st.booleans(), seed=st.integers(0, 99))
def test_short_cuts_give_the_general_sums(case, n_covariates, weighted, seed):
    rng, n, (model, outcome) = np.random.default_rng(seed), 120, MODELS[case]
    names = [f"x{j}" for j in range(n_covariates)]
    y = rng.lognormal(size=n)
    data = pd.DataFrame(rng.normal(size=(n, n_covariates)), columns=names).assign(
        y=y, event=y > 1, k=np.digitize(y, [0.5, 1, 2]), g=np.arange(n) % 2 == 0
    )
    options = (
        {"sample_weights": rng.uniform(0.5, 2, n), "offset": rng.random(n)} if weighted else {}
    )
    problem = model(f"{outcome} ~ {' + '.join(names) or 1}", data, **options).problem
    plain, params = problem.likelihood, problem.start()
    params[:n_covariates] = rng.normal(0, 0.3, n_covariates)
    # A factor whose rows all have the reference level changes nothing but the path.
    covariates = replace(plain.covariates, levels=np.full((1, n), -1, np.int32))
    general = replace(plain, covariates=covariates)
    assert plain_adder(plain.family, plain.covariates, plain.events, None, params)
    assert not plain_adder(plain.family, covariates, plain.events, None, params)
    for order in (VALUE, SCORE, INFORMATION):
        found, expected = plain.evaluate(params, order), general.evaluate(params, order)
        for part in ("loglik", "score", "border", "corner"):
            assert_allclose(getattr(found, part), getattr(expected, part), rtol=1e-9, atol=1e-8)


@given(n_shift=st.integers(0, 8), n_scale=st.integers(0, 5), n_rows=st.integers(1, 1200))
def test_covariate_sums_are_matrix_products(n_shift, n_scale, n_rows):
    rng, size = np.random.default_rng(n_rows), n_shift + n_scale
    dense, columns = rng.normal(size=(size, n_rows + 7)), rng.permutation(size)
    slopes, curves = rng.normal(size=(2, n_rows)), rng.normal(size=(3, n_rows))
    score, border = np.zeros(size), np.zeros((size, size))
    add_covariate_sums(dense, 7, n_shift, columns, slopes, curves, score, border)
    x, is_scale = dense[:, 7:], (np.arange(size) >= n_shift).astype(int)
    expected = np.einsum("ji,ki,jki->jk", x, x, curves[is_scale[:, None] + is_scale])
    assert_allclose(score[columns], (x * slopes[is_scale]).sum(axis=1), atol=1e-10)
    assert_allclose(border[np.ix_(columns, columns)], expected, atol=1e-10)
