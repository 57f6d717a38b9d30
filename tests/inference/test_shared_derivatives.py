"""Short cuts that share work between rows or variables give what the general paths do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tramdag_sm import Colr, Coxph, Multinom, Polr


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 2000
    df = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 3, n), "c": rng.normal(size=n)})
    df["s"], df["g"] = rng.integers(2, size=n), rng.integers(25, size=n)
    z = 0.5 * df.a - 0.4 * df.b + rng.normal(0, 0.5, 25)[df.g] + rng.logistic(size=n)
    return df.assign(y=np.exp(z / 4), k=np.digitize(z, [-2, -1, 0.5]))


@pytest.mark.parametrize("method", ["dyex", "eyex"])
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (Colr, "y ~ {}", {}),
        (Colr, "y ~ {}", {"at": "mean"}),
        (Colr, "y ~ {}", {"which": "quantile", "which_at": [0.2, 0.7]}),
        (Colr, "y ~ {} | c", {"which": "cdf", "which_at": [0.7, 1.2]}),
        (Coxph, "y | s ~ {}", {"which": "rmst", "which_at": [0.7, 1.2]}),
        (Coxph, "y | s ~ {} + C(g)", {"which": "sf", "which_at": 1.0}),
        (Coxph, "y ~ {}", {"which": "hazard", "which_at": 1.0}),
        (Polr, "k ~ {}", {}),
        (Polr, "k ~ {} + (1 | g)", {}),
        (Multinom, "k ~ {}", {}),
    ],
)
def test_elasticities_of_linear_terms(data, model, formula, options, method):
    fits = (model(formula.format(terms), data).fit() for terms in ("a + b", "I(1 * a) + I(1 * b)"))
    ours, general = (f.get_margeff(method=method, variables=["b", "a"], **options) for f in fits)
    assert_allclose(ours.margeff, general.margeff, rtol=1e-5, atol=1e-8)
    assert_allclose(ours.margeff_se, general.margeff_se, rtol=1e-4)


def test_each_rows_elasticities(data):
    fits = (Polr(f"k ~ {terms}", data).fit() for terms in ("a + b", "I(1 * a) + I(1 * b)"))
    assert_allclose(*(f.get_margeff(at="all", method="dyex").margeff for f in fits), atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y | s ~ a", "y ~ a + C(g)", "y ~ 1"])
@pytest.mark.parametrize("options", [{}, {"which": "rmst", "at": [0.7, 1.2]}])
def test_errors_of_many_rows_means(data, formula, options):
    res = Colr(formula, data).fit()
    few = res.get_prediction(data.head(20), **options).se
    assert_allclose(res.get_prediction(**options).se.head(20), few, rtol=1e-6)
