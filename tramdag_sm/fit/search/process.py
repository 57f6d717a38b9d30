"""A Gaussian process for what is smooth in many parents at once, by Nyström's approximation."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.greedy import Choice, Greedy
from tramdag_sm.fit.search.grid import LINEAR, Grid
from tramdag_sm.fit.search.selection import Shrunk, inverse_root
from tramdag_sm.formula.terms.expansion import FLAT, Surface, matern
from tramdag_sm.threads import row_blocks, thread_map

_ROWS = 500  # from which the length scales are learnt
_RATE_SD = 1.5  # of the prior on a log inverse length scale
_MOST_INPUTS, _FEWEST_BUMPS = 16, 32
_MOST_CELLS = 25_000_000  # bumps times rows


def _loss(logs: Array, points: Array, shared: Array, responses: Array) -> tuple[float, Array]:
    """Return minus the log posterior of the log rates and the log signal-to-noise ratio."""
    scaled, n_rows = points * np.exp(logs[:-1, None]), points.shape[1]
    covariance, slopes = matern(scaled, scaled)
    covariance *= (strength := shared * np.exp(logs[-1]))
    factor = lapack.dpotrf(covariance + np.eye(n_rows), lower=True)[0]
    inverse = lapack.dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    solved = responses @ inverse
    variance = (solved * responses).mean()
    excess = solved.T @ solved / variance - len(responses) * inverse
    slopes *= excess * strength
    by_rate = (scaled * (scaled * slopes.sum(axis=1) - scaled @ slopes)).sum(axis=1)
    loss = responses.size * np.log(variance) / 2 + len(responses) * np.log(factor.diagonal()).sum()
    # Only large rates are held back: a useless input may go to any length.
    apart = (logs[:-1] + np.log(len(points)) / 2).clip(0) / _RATE_SD
    gradient = np.append(by_rate + apart / _RATE_SD, -(excess * covariance).sum() / 2)
    return loss + apart @ apart / 2, gradient


def _relevant(choice: Choice, term: int) -> Array:
    """Return the strongest inputs of a term's products; none if those are plain lines."""
    pairs = zip(choice.chosen, choice.stepwise.statistics, strict=True)
    own = [(product.ramps, statistic) for product, statistic in pairs if product.term == term]
    strengths: Counter[int] = Counter()
    for ramps, statistic in own:
        strengths.update({ramp.input: statistic for ramp in ramps})
    is_linear = all(len(ramps) == 1 and ramps[0].shape == LINEAR for ramps, _ in own)
    return np.array(
        sorted(j for j, _ in strengths.most_common(0 if is_linear else _MOST_INPUTS)), int
    )


@dataclass(frozen=True, eq=False)
class Process:
    """A term's process, with the logs of its inverse length scales and, last, of its strength."""

    term: int
    inputs: Array
    logs: Array

    @classmethod
    def first(cls, choice: Choice, term: int) -> "Process":
        """Take the inputs that the greedy search found to matter."""
        inputs = _relevant(choice, term)
        return cls(term, inputs, np.append(np.full(inputs.size, -np.log(inputs.size + 1) / 2), 1.0))

    def _surface(self, grid: Grid) -> Surface:
        knots, positions = map(np.array, zip(*map(grid.warp, self.inputs), strict=True))
        return replace(FLAT, inputs=self.inputs, knots=knots, positions=positions)

    def tuned(self, greedy: Greedy, responses: Array, evaluations: int) -> "Process":
        """Raise the exact marginal likelihood of the first rows' whitened ``responses``."""
        scope, rows = greedy.scopes[self.term], slice(_ROWS)
        roots = scope.roots[:, rows] * greedy.whitening.roots[rows]
        shared = roots.T @ roots / max(np.square(roots).sum(axis=0).mean(), 1e-300)
        points = self._surface(scope.grid).points(scope.grid.values[:, rows])
        found = optimize.minimize(
            _loss,
            self.logs,
            (points, shared, responses[:, rows]),
            "L-BFGS-B",
            jac=True,
            bounds=[(-6.0, 2.0)] * self.inputs.size + [(-4.0, 12.0)],
            options={"maxfun": evaluations, "ftol": 1e-4},
        )
        return replace(self, logs=found.x)

    def part(self, greedy: Greedy, count: int) -> Shrunk:
        """Place ``count`` bumps, and combine them so that their coefficients are independent."""
        scope, whitening = greedy.scopes[self.term], greedy.whitening
        grid, surface, roots = scope.grid, self._surface(scope.grid), scope.roots * whitening.roots
        surface = replace(surface, positions=surface.positions * np.exp(self.logs[:-1, None]))
        count = max(min(count // len(roots), _MOST_CELLS // roots.size), _FEWEST_BUMPS)
        simulated = np.zeros((len(grid.values), count))
        simulated[self.inputs] = grid.simulated(self.inputs, count)
        centres = np.unique(surface.points(simulated), axis=1)
        surface = replace(surface, centres=centres)
        mixing = inverse_root(matern(centres, centres)[0] + 1e-8 * np.eye(centres.shape[1])).T

        def block(rows: slice) -> Array:
            values = mixing @ surface.at(grid.values[:, rows])
            return (roots[:, None, rows] * values).reshape(-1, values.shape[1])

        columns = whitening.centred(
            np.hstack(list(thread_map(block, row_blocks(roots.shape[1], 256))))
        )
        ratio = np.exp(self.logs[-1]) / np.square(roots).sum(axis=0).mean()
        return Shrunk(self.term, columns, surface, mixing, ratio)
