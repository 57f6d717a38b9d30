import numpy as np
import pytest
from scipy import signal, stats

from tramdag_sm.transport import Gaussian, iact, importance_sample, independence_sample


def normal(x):
    return 3 + stats.norm.logpdf(x[:, 0])


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_iact_of_an_autoregression(rho):
    chain = signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(200_000, 2)), 0)
    np.testing.assert_allclose(iact(chain), (1 + rho) / (1 - rho), rtol=0.1)


def test_a_stuck_chain_scores_badly():
    assert iact(np.full(500, 0.1)) == [500]
    assert iact(np.repeat([0.0, 1.0], 250)) > 100


def test_gaussian_density_and_draws():
    mean, cov = [1, -2], [[4, 0.015], [0.015, 1e-4]]
    draws, log_density = Gaussian(mean, cov).sample(50_000, rng=0)
    np.testing.assert_allclose(log_density, stats.multivariate_normal(mean, cov).logpdf(draws))
    np.testing.assert_allclose(np.cov(draws.T), cov, rtol=0.03)
    mixed = 0.9 * np.exp(log_density) + 0.1 * stats.multivariate_t(mean, cov, df=4).pdf(draws)
    np.testing.assert_allclose(Gaussian(mean, cov, defensive=0.1).logpdf(draws), np.log(mixed))


def test_diagnostics_match_closed_forms():
    chain = independence_sample(normal, Gaussian([0], [[4]]), 100_000, rng=0)
    assert chain.acceptance == pytest.approx(4 / np.pi * np.arctan(1 / 2), abs=0.01)
    assert chain.proposed.ess / 100_000 == pytest.approx(np.sqrt(7) / 4, abs=0.01)
    assert chain.proposed.hellinger == pytest.approx(np.sqrt(1 - np.sqrt(4 / 5)), abs=0.005)
    assert chain.proposed.max_weight == pytest.approx(2 / 100_000, rel=0.02)
    assert stats.kstest(chain.draws[::10, 0], "norm").pvalue > 0.01


def test_evidence_error_is_calibrated():
    runs = [importance_sample(normal, Gaussian([0.5], [[3]]), 500, seed) for seed in range(300)]
    errors = [(run.log_evidence - 3) / run.log_evidence_se for run in runs]
    assert stats.kstest(errors, "norm").pvalue > 0.01


def test_the_chain_never_enters_zero_density():
    def half(x):
        return np.where(x[:, 0] > 1, normal(x), -np.inf)

    assert independence_sample(half, Gaussian([0], [[1]]), 500, rng=0).draws.min() > 1
    with pytest.raises(ValueError, match="-inf at all"):
        importance_sample(half, Gaussian([-50], [[1]]), 500, rng=0)
