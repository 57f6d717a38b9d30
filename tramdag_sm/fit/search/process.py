"""A Gaussian process for what is smooth in many parents at once, by Nyström's approximation."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.greedy import Choice
from tramdag_sm.fit.search.grid import Grid, is_line
from tramdag_sm.fit.search.regression import Regression, inverse_root
from tramdag_sm.fit.search.selection import Shrunk
from tramdag_sm.fit.search.space import Space
from tramdag_sm.formula.terms.expansion import FLAT, Surface
from tramdag_sm.kernels.matern import matern
from tramdag_sm.threads import row_blocks

_ROWS, _ROWS_WITH_BY = 500, 400  # from which the length scales are learnt
_RATE_SD = 1.5  # of the prior on a log inverse length scale
_EVALUATIONS = 16  # of the marginal likelihood
_MOST_INPUTS = 16
_FEWEST_BUMPS, _MOST_BUMPS, _BUMPS_PER_DF = 32, 1024, 5
_FIRST_BUMPS, _FIRST_WORK = (256, 512), 3e8  # their range, and their square times the rows
_MOST_CELLS = 25_000_000  # bumps times rows


def _loss(logs: Array, points: Array, shared: Array, responses: Array) -> tuple[float, Array]:
    """Return minus the log posterior of the log rates and the log signal-to-noise ratio."""
    scaled, n_rows = points * np.exp(logs[:-1, None]), points.shape[1]
    covariance, slopes = matern(scaled, scaled)
    covariance *= shared
    covariance *= np.exp(logs[-1])
    covariance[np.diag_indices(n_rows)] += 1
    root = inverse_root(covariance)
    excess = root @ root.T
    solved, df = responses @ excess, n_rows - excess.trace()
    variance = (solved * responses).mean()
    by_strength = len(responses) * df - (solved * (responses - solved)).sum() / variance
    excess *= -len(responses)
    excess += (solved.T / variance) @ solved
    slopes *= excess
    slopes *= shared
    by_rate = np.exp(logs[-1]) * (scaled * (scaled * slopes.sum(axis=1) - scaled @ slopes)).sum(
        axis=1
    )
    loss = responses.size * np.log(variance) / 2 - len(responses) * np.log(root.diagonal()).sum()
    # Only large rates are held back: a useless input may go to any length.
    apart = (logs[:-1] + np.log(len(points)) / 2).clip(0) / _RATE_SD
    gradient = np.append(by_rate + apart / _RATE_SD, by_strength / 2)
    return loss + apart @ apart / 2, gradient


def _relevant(choice: Choice, term: int, main: int | None) -> Array:
    """Return the strongest inputs of a term's products and its main's; none if those are lines."""
    pairs = zip(choice.chosen, choice.stepwise.statistics, strict=True)
    own = [
        (p.ramps, size * (1 + 9 * (p.term == term))) for p, size in pairs if p.term in (term, main)
    ]
    strengths: Counter[int] = Counter()
    for ramps, statistic in own:
        strengths.update({ramp.input: statistic for ramp in ramps})
    is_linear = all(is_line(ramps) for ramps, _ in own)
    return np.array(
        sorted(j for j, _ in strengths.most_common(0 if is_linear else _MOST_INPUTS)), int
    )


@dataclass(frozen=True, eq=False)
class Process:
    """A term's process, with the logs of its inverse length scales and, last, of its strength."""

    term: int
    inputs: Array
    logs: Array
    n_bumps: int

    @classmethod
    def first(cls, space: Space, base: Regression, choice: Choice) -> list["Process"]:
        """Tune one for each term, on the inputs that the greedy search found to matter."""
        found, count = [], np.clip(np.sqrt(_FIRST_WORK / base.residuals.shape[1]), *_FIRST_BUMPS)
        for term, scope in enumerate(space.scopes):
            if (inputs := _relevant(choice, term, scope.main)).size:
                logs = np.append(np.full(inputs.size, -np.log(inputs.size + 1) / 2), 1.0)
                found.append(cls(term, inputs, logs, int(count)))
        return [start._tuned(space, base, choice, _EVALUATIONS) for start in found]

    def is_cramped(self, df: float) -> bool:
        """Whether it has too few bumps for the degrees of freedom that it takes."""
        return _BUMPS_PER_DF * df > 3 * self.n_bumps

    def again(self, space: Space, base: Regression, choice: Choice, df: float) -> "Process":
        """Tune it on another latent scale, with bumps for so many degrees of freedom."""
        count = int(np.clip(_BUMPS_PER_DF * df, _FIRST_BUMPS[0] // 2, _MOST_BUMPS))
        return replace(self, n_bumps=count)._tuned(space, base, choice, _EVALUATIONS // 2)

    def _surface(self, grid: Grid) -> Surface:
        knots, positions = map(np.array, zip(*map(grid.warp, self.inputs), strict=True))
        return replace(FLAT, inputs=self.inputs, knots=knots, positions=positions)

    def _tuned(self, space: Space, base: Regression, choice: Choice, evaluations: int) -> "Process":
        """Raise the exact marginal likelihood of the first rows, less the other terms' products."""
        scope = space.scopes[self.term]
        rows = slice(_ROWS if scope.main is None else _ROWS_WITH_BY)
        others = [product for product in choice.chosen if product.term != self.term]
        responses = base.with_free(space.columns(others)).residuals
        roots = scope.roots[:, rows] * space.whitening.roots[rows]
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

    def part(self, space: Space) -> Shrunk:
        """Place the bumps, and combine them so that their coefficients are independent."""
        scope, whitening = space.scopes[self.term], space.whitening
        grid, surface, roots = scope.grid, self._surface(scope.grid), scope.roots * whitening.roots
        surface = replace(surface, positions=surface.positions * np.exp(self.logs[:-1, None]))
        count = max(min(self.n_bumps // len(roots), _MOST_CELLS // roots.size), _FEWEST_BUMPS)
        simulated = np.zeros((len(grid.values), count))
        simulated[self.inputs] = grid.simulated(self.inputs, count)
        centres = np.unique(surface.points(simulated), axis=1)
        surface = replace(surface, centres=centres)
        mixing = inverse_root(matern(centres, centres)[0] + 1e-8 * np.eye(centres.shape[1])).T

        def block(rows: slice) -> Array:
            values = mixing @ surface.at(grid.values[:, rows])
            return (roots[:, None, rows] * values).reshape(-1, values.shape[1])

        columns = whitening.centred(np.hstack(list(map(block, row_blocks(roots.shape[1], 512)))))
        ratio = np.exp(self.logs[-1]) / np.square(roots).sum(axis=0).mean()
        return Shrunk(self.term, columns, surface, mixing, ratio)
