import numpy as np
import pytest
from scipy import special, stats

from tramdag_sm.transport import driver, iact, sample_posterior


def assert_mean(values, expected, sigmas=4):
    """The chain's means are within Monte Carlo error."""
    error = values.std(axis=0) * np.sqrt(iact(values) / len(values))
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected), sigmas * error)


def assert_evidence(post, expected):
    assert abs(post.proposed.log_evidence - expected) < 4 * post.proposed.log_evidence_se + 3e-4


@pytest.mark.parametrize(("name", "soonest"), [("german", "laplace"), ("rare", "dirt")])
def test_reference_posteriors(posteriors, name, soonest):
    problem, reference = posteriors[name]
    post = sample_posterior(*problem, rng=0)
    assert (post.method, post.reliable) == (soonest, True)
    assert post.iact.mean() < 2
    assert_mean(post.draws, reference["mean"])
    assert_mean((post.draws - reference["mean"]) ** 2, np.square(reference["sd"]))
    assert_mean(post.draws < reference["q025"], 0.025)
    assert_mean(post.draws < reference["q975"], 0.975)
    assert_evidence(post, reference["log_evidence"])


def test_german_credit_beats_the_published_transport(posteriors):
    problem = posteriors["german"][0]
    runs = [sample_posterior(*problem, method="dirt", rng=seed) for seed in range(5)]
    assert np.median([run.acceptance for run in runs]) >= 0.91
    assert np.median([run.iact.mean() for run in runs]) <= 1.25
    assert np.median([run.iact.max() for run in runs]) <= 1.45
    assert np.median([run.proposed.hellinger for run in runs]) <= 0.06
    assert np.median([run.report.evaluations for run in runs]) < 69_665
    laplace = sample_posterior(*problem, method="laplace", rng=0)
    assert laplace.acceptance == pytest.approx(0.69, abs=0.03)


def test_laplace_on_rare_events_says_that_it_failed(posteriors):
    post = sample_posterior(*posteriors["rare"][0], method="laplace", rng=0)
    assert not post.reliable
    assert "not reliable" in post.problem
    assert "'dirt'" in post.problem


@pytest.mark.parametrize("seed", range(3))
def test_banana(banana, seed):
    post = sample_posterior(banana, [0, 0], np.diag([1, 0.09]), rng=seed)
    assert post.report.layers > 1
    assert_mean(np.c_[post.draws, post.draws**2], [0, 1, 1, 3.09])
    assert_evidence(post, np.log(2 * np.pi * 0.3))


@pytest.mark.parametrize(("dim", "share"), [(1, 0.5), (2, 0.7), (2, 0.05), (4, 0.7)])
def test_two_modes_from_the_laplace_fit_at_one(dim, share):
    def log_density(x):
        parts = [stats.norm.logpdf(x, centre, 0.5).sum(axis=1) for centre in (2, -2)]
        return np.logaddexp(np.log(share) + parts[0], np.log1p(-share) + parts[1])

    post = sample_posterior(log_density, np.full(dim, 2), np.eye(dim) / 4, rng=0)
    assert post.report.layers > 1
    assert_mean(post.draws, 4 * share - 2)
    assert_mean(post.draws**2, 4.25)
    assert_evidence(post, 0)


def test_thirty_correlated_coordinates_with_ten_log_gammas():
    shapes = np.linspace(1, 3, 10)
    mixing = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(30), range(30))))
    unmixing = np.linalg.inv(mixing).T

    def log_density(x):
        skewed, plain = np.hsplit(x @ unmixing, [10])
        return (shapes * skewed - np.exp(skewed)).sum(axis=1) - 0.5 * (plain**2).sum(axis=1)

    mode = mixing[:, :10] @ np.log(shapes)
    cov = (mixing * np.r_[1 / shapes, np.ones(20)]) @ mixing.T
    post = sample_posterior(log_density, mode, cov, rng=0)
    assert post.iact.mean() < 1.5
    skewed = (post.draws @ unmixing)[:, :10]
    assert_mean(skewed, special.digamma(shapes))
    assert_mean(skewed < stats.loggamma.ppf(0.01, shapes), 0.01)
    assert_evidence(
        post, special.gammaln(shapes).sum() + 10 * np.log(2 * np.pi) + np.log(np.diag(mixing)).sum()
    )


def test_mode_at_the_edge_of_the_support():
    post = sample_posterior(lambda x: stats.expon.logpdf(x).sum(axis=1), [0, 0], np.eye(2), rng=0)
    assert_mean(np.c_[post.draws, post.draws**2], [1, 1, 2, 2])
    assert_evidence(post, 0)


def test_auto_takes_laplace_when_it_fits_and_seeds_repeat():
    problem = (lambda x: -0.5 * (x**2).sum(axis=1), np.zeros(4), np.eye(4))
    post, again = (sample_posterior(*problem, draws=500, rng=1) for _ in range(2))
    assert (post.method, post.report, post.draws.shape) == ("laplace", None, (500, 4))
    np.testing.assert_array_equal(post.draws, again.draws)
    assert sample_posterior(*problem, method="dirt", draws=500, rng=1).report.layers == 1
    with pytest.raises(ValueError, match="method must be"):
        sample_posterior(*problem, method="nuts")
    with pytest.raises(ValueError, match="draws must be"):
        sample_posterior(*problem, draws=10)


def test_a_poor_transport_is_refined(banana, monkeypatch):
    build = driver.DIRT
    monkeypatch.setattr(driver, "DIRT", lambda *a, **k: build(*a, max_rank=1, max_layers=1, **k))
    post = sample_posterior(banana, [0, 0], np.eye(2), rng=0)
    assert post.report.ranks[0][0] > 1


def test_a_hopeless_target_is_reported():
    def needles(x):  # far finer than any basis
        return -0.5 * x[:, 0] ** 2 + 3000 * np.cos(1e5 * x[:, 0])

    post = sample_posterior(needles, [0], [[1]], draws=2000, rng=0)
    assert not post.reliable
    assert "DIRT got no closer" in post.problem


@pytest.mark.parametrize(("shift", "factor"), [(0, 0.01), (0, 1e4), (30, 0.1)])
def test_a_wrong_laplace_fit_is_recovered_from(posteriors, shift, factor):
    (log_density, mode, cov), reference = posteriors["rare"]
    post = sample_posterior(log_density, mode + shift, cov * factor, rng=0)
    assert post.iact.mean() < 2
    assert_evidence(post, reference["log_evidence"])
