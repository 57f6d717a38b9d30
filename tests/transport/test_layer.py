import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from tramdag_sm.transport import Hermite, PiecewiseLinear
from tramdag_sm.transport.cross import maxvol, sweep
from tramdag_sm.transport.layer import Layer

BASES = [Hermite(2), Hermite(5), Hermite(16), PiecewiseLinear(2), PiecewiseLinear(12, reach=3)]


def random_layer(basis, ranks, rng, turn=True):
    ranks = [1, *ranks, 1]
    shapes = zip(ranks[:-1], ranks[1:], strict=True)
    cores = [rng.normal(size=(left, basis.nodes.size, right)) for left, right in shapes]
    axes = stats.ortho_group.rvs(len(cores), random_state=rng) if turn and ranks[2:] else None
    return Layer(cores, basis, np.eye(len(cores)) if axes is None else axes, floor=0.01)


@given(st.sampled_from(BASES), st.lists(st.integers(1, 5), max_size=4), st.integers(0, 10**6))
def test_maps_invert_each_other_for_any_train(basis, ranks, seed):
    rng = np.random.default_rng(seed)
    layer = random_layer(basis, ranks, rng)
    scores = rng.normal(size=(50, len(ranks) + 1)) * np.linspace(0, 4, 50)[:, None]
    points, log_ratio = layer.inverse(scores)
    back, log_ratio_back = layer.forward(points)
    np.testing.assert_allclose(back, scores, rtol=0, atol=1e-8)
    np.testing.assert_allclose(log_ratio_back, log_ratio, rtol=0, atol=1e-7)
    np.testing.assert_allclose(np.exp(log_ratio), (layer.squared(points) + 0.01) / 1.01, rtol=1e-6)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_first_score_is_the_marginal_cdf_by_quadrature(basis):
    layer = random_layer(basis, [3], np.random.default_rng(0), turn=False)
    grid = np.linspace(-10, 10, 801)
    points = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1).reshape(-1, 2)
    density = (layer.squared(points) + 0.01) / 1.01 * stats.norm.pdf(points).prod(axis=1)
    marginal = integrate.trapezoid(density.reshape(801, 801), grid)
    cdf = integrate.cumulative_trapezoid(marginal, grid, initial=0)
    scores = layer.forward(np.c_[grid, grid])[0]
    np.testing.assert_allclose(stats.norm.cdf(scores[:, 0]), cdf, atol=3e-3)


def test_cross_finds_the_ranks_of_a_low_rank_function():
    def root(x):  # 1 + (sum of x)² has rank 3 between any two groups of two or more
        return 1 + x.sum(axis=1) ** 2

    rng = np.random.default_rng(0)
    cores = sweep(lambda x: 2 * np.log(root(x)), Hermite(5), rng.normal(size=(16, 6)), 8, 1e-6)
    layer = Layer(cores, Hermite(5), np.eye(6))
    assert layer.ranks == (3, 3, 3, 3, 3)
    points = rng.normal(size=(100, 6))
    mean_square = 1 + 2 * 6 + 3 * 6**2
    np.testing.assert_allclose(layer.squared(points), root(points) ** 2 / mean_square, rtol=1e-8)


def test_maxvol_rows_express_the_others_with_small_weights():
    matrix = np.random.default_rng(0).normal(size=(200, 7))
    assert np.abs(matrix @ np.linalg.inv(matrix[maxvol(matrix, 7)])).max() <= 1.05
    assert len(set(maxvol(matrix, 12))) == 12
