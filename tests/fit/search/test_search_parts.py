"""The search's arithmetic, against plain least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from tramdag_sm.fit.search.process import _loss
from tramdag_sm.fit.search.stepwise import Stepwise
from tramdag_sm.kernels.products import add_to_bins, best_shapes


def squares(columns, y):
    return np.square(y - columns @ np.linalg.lstsq(columns, y, rcond=None)[0]).sum()


@given(st.integers(0, 2**16))
def test_stepwise_ends_where_no_move_helps(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(60, 7)) + random.normal(size=(60, 1))
    x /= np.linalg.norm(x, axis=0)
    y = x[:, :3] @ random.normal(0, 8, (3, 2)) + random.normal(size=(60, 2))
    costs = random.uniform(2, 9, 7)
    found = Stepwise.of(x.T @ x, x.T @ y, random.random(7) < 0.4, np.square(y).sum(), 120)
    found.climb(costs, 7)

    def loss(flags):
        return found.count * np.log(squares(x[:, flags], y)) + costs[flags].sum()

    assert_allclose(found.squares, squares(x[:, found.chosen], y))
    for j, k in np.ndindex(7, 7):
        if j == k or found.chosen[j] != found.chosen[k]:
            assert loss(found.chosen ^ np.isin(range(7), [j, k])) > loss(found.chosen) - 0.02


@given(st.integers(0, 2**16))
def test_screening_gives_the_fall_in_squared_residuals(seed):
    random = np.random.default_rng(seed)
    grid, bins = np.sort(random.normal(size=6)), random.permutation(np.arange(90) % 6)
    stem, y, x = random.normal(size=90), random.normal(size=90), grid[bins]
    sums, gains, knots = np.zeros((1, 6, 4)), np.empty((1, 3)), np.empty((1, 3), int)
    listed = bins != 2  # the commonest bin is found by subtraction
    cells = np.append(0, listed.cumsum()).astype(np.uint64), bins[listed].astype(np.uint32)
    add_to_bins(*cells, np.array([2]), stem, np.ones(90), y, sums)
    best_shapes(sums, grid[None], np.array([6]), 1e6, gains, knots)

    def fall(new, *old):
        known = np.column_stack([stem, *(stem * column for column in old)])
        return squares(known, y) - squares(np.column_stack([known, stem * new]), y)

    hinges = [(np.maximum(x - k, 0), np.maximum(k - x, 0)) for k in grid[1:-1]]
    bends = [max(fall(up), fall(down), fall(up, x)) for up, down in hinges]
    assert_allclose(
        gains[0] * 1e6, [fall(x), max(fall(x > k) for k in grid[:-1]), max(bends)], atol=1e-6
    )


def test_the_gradient_of_the_marginal_likelihood():
    random = np.random.default_rng(0)
    roots = random.normal(size=(2, 40))
    given = random.normal(size=(3, 40)), roots.T @ roots, random.normal(size=(2, 40))
    logs = np.array([0.3, -1.0, 0.1, 0.5])
    expected = optimize.approx_fprime(logs, lambda at: _loss(at, *given)[0], 1e-6)
    assert_allclose(_loss(logs, *given)[1], expected, atol=1e-3)
