"""The conditional distribution of a transformation model, as queries ask for it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from tramdag_sm.arrays import Array, Seed
from tramdag_sm.formula.outcome import Response
from tramdag_sm.models.transformation.likelihood.expectation import means, means_with_jacobian
from tramdag_sm.models.transformation.likelihood.full import FullLikelihood
from tramdag_sm.models.transformation.likelihood.latent import LatentScale
from tramdag_sm.node.conditional import OrderedConditional
from tramdag_sm.threads import row_blocks

_CELLS = 250_000  # rows times nodes of a quadrature, held at once


class TramConditional(LatentScale, OrderedConditional):
    """P(Y <= y) = F(u(y)) in each row. Its noise is the latent value. See the base classes."""

    def from_noise(self, noise: Array) -> Array:
        return self.from_latent(noise[:, 0])

    def abduct(self, response: Response, random: np.random.Generator) -> tuple[Array, Array]:
        lower, upper = self.latent_bounds(response)
        return self.link.draw_between(random, lower, upper)[:, None], lower < upper

    def scores(self, numbers: Array) -> sparse.csr_array:
        likelihood = FullLikelihood.of(self.family, self.covariates, Response.exact(numbers))
        return likelihood.row_scores(self.params)

    def probability(
        self, truth: Callable[[Array], Array], cuts: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        before = truth(np.full(self.n_rows, -np.inf))
        values, gradient = np.zeros(self.n_rows), np.zeros(self.params.size)
        for k, cut in enumerate(cuts := np.sort(cuts, axis=0)):
            is_new = cut > cuts[k - 1] if k else True
            for strict, value in ((True, cut), (False, np.nextafter(cut, np.inf))):
                after = np.where(is_new, truth(value), before)
                drop, before = before - after, after
                if drop.any():
                    latent = self.latent(cut, strict)
                    values += drop * self.link.cdf(latent)
                    if weights is not None:
                        slopes = weights * drop * self.link.pdf(latent)
                        gradient += slopes @ self.latent_jacobian(cut, strict)
        return np.clip(values + before, 0.0, 1.0), gradient

    def cdf(self, at: Array) -> Array:
        return self.link.cdf(self.latent_grid(at))

    def sf(self, at: Array, log: bool = False) -> Array:
        return (self.link.logsf if log else self.link.sf)(self.latent_grid(at))

    def sf_gradient(self, at: Array, factors: Array) -> Array:
        by_latent = -self.link.pdf(self.latent_grid(at)) * factors
        return self.grid_jacobian(at, by_latent, np.ones((1, self.n_rows)))[0]

    def pdf(self, at: Array) -> Array:
        height = self.link.pdf(self.latent_grid(at))
        return np.where(height > 0, self.slope_grid(at), 0.0) * height

    def quantile(self, p: float) -> Array:
        return self.from_latent(np.full(self.n_rows, self.link.ppf(np.array(p))))

    def mean(self, limit: float, weights: Array | None) -> tuple[Array, Array | float]:
        if weights is None:
            return means(self, limit), 0.0
        values, gradient = means_with_jacobian(self, limit, weights[None])
        return values, gradient[0]

    def cdf_sum(
        self, at: Array, factors: Array, weights: Array | None
    ) -> tuple[Array, Array | float]:
        latent = self.latent_grid(at)
        values = self.link.cdf(latent) @ factors
        if weights is None:
            return values, 0.0
        return values, self.grid_jacobian(at, self.link.pdf(latent) * factors, weights[None])[0]

    def squared_distances(self, centre: float) -> Array:
        # The trapezoidal rule in normal scores, finer where fewer rows smooth its error.
        z = np.linspace(-7, 7, int(np.clip(2**19 // self.n_rows, 29, 4001)))
        mass, squares = np.exp(-(z**2) / 2), np.empty(self.n_rows)
        latent = np.where(z < 0, self.link.ppf(special.ndtr(z)), self.link.isf(special.ndtr(-z)))
        for rows in row_blocks(self.n_rows, _CELLS // z.size):
            each = np.repeat(np.arange(rows.start, rows.stop), z.size)
            y = self.take(each).from_latent(np.resize(latent, each.size)).reshape(-1, z.size)
            squares[rows] = (y - centre) ** 2 @ mass / mass.sum()
        return squares

    def quantile_residuals(self, response: Response, rng: Seed) -> Array:
        lower, upper = self.latent_bounds(response)
        share, link = np.random.default_rng(rng).random(self.n_rows), self.link
        ends = np.log(share), np.log1p(-share)

        def mixed(at_lower: Array, at_upper: Array) -> Array:
            between = np.logaddexp(ends[0] + at_lower, ends[1] + at_upper)
            return np.where(lower == upper, at_upper, between)

        above = mixed(link.logsf(lower), link.logsf(upper))
        if response.entry is not None:  # the row was seen only because it outlived its entry
            above = above - link.logsf(self.latent(response.entry))
            return -special.ndtri_exp(np.minimum(above, 0.0))
        below = mixed(link.logcdf(lower), link.logcdf(upper))
        return np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))
