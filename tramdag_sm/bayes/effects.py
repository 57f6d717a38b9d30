"""Causal queries under each draw of a posterior: effects and counterfactuals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Seed
from tramdag_sm.causal.effect_results import CausalContrasts
from tramdag_sm.causal.estimand import Estimand
from tramdag_sm.causal.network import Network, Params
from tramdag_sm.causal.population import Population
from tramdag_sm.causal.simulation import Counterfactual
from tramdag_sm.causal.uncertainty import Check, Uncertainty
from tramdag_sm.errors import check_count
from tramdag_sm.fit.resampling import random_weights
from tramdag_sm.inference.estimates import Estimates, PosteriorEstimates, interval_levels, quantiles
from tramdag_sm.progress import progress_bar
from tramdag_sm.rows.dependence import Dependence

_FEWER_POINTS = 8  # still several Sobol points for each fitted row


class PosteriorEffect(CausalContrasts):
    """The posterior of causal contrasts.

    One contrast gives plain numbers. Several give Series, indexed like `summary_frame`.
    """

    @property
    def prob_positive(self) -> Any:
        """The posterior probability that a difference is over 0, or a ratio over 1."""
        return self._column("prob_positive")


@dataclass(frozen=True, eq=False)
class PosteriorDraws(Uncertainty):
    """At most ``count`` evenly spaced draws from a network of posteriors."""

    count: int | None
    rng: Seed

    results = PosteriorEffect

    def draws(self, estimand: Estimand) -> tuple[Estimand, list[Params]]:
        """Return the draws, and the estimand with fewer points, whose error they average out."""
        lighter = replace(estimand, points=estimand.points // _FEWER_POINTS)
        return lighter, self.network.draws(self.count, estimand.plan.nodes, least=2)

    def propagate(
        self, population: Population, estimand: Estimand, check: Check | None = None
    ) -> Estimates:
        """Evaluate the estimand under each draw. Sampled rows get Bayesian-bootstrap weights."""
        (estimand, draws), random = self.draws(estimand), np.random.default_rng(self.rng)
        values, weights = [], None
        for params in progress_bar("Averaging over draws", draws, show=self.progress):
            if population.is_random:
                weights = random_weights(population.sample, Dependence(), random)
            values.append(estimand.values(params, weights).ravel())
        if check is not None:
            check(np.mean(values, axis=0))
        return PosteriorEstimates.of_draws(np.mean(values, axis=0), np.array(values))

    def describe(self, estimand: Estimand, estimates: Estimates, is_stacked: bool) -> str:
        count = len(np.asarray(estimates.draws))
        note = f"The credible intervals rest on {count:,} posterior draws."
        return "The mean of a ratio is geometric. " * (estimates.scale == "log") + note


_MAX_CELLS = 200_000_000  # rows times draws times variables


class PosteriorCounterfactual(Counterfactual):
    """Observed rows and an intervention, answered once for each of ``draws``."""

    def __init__(self, posterior: Network, data: Any, do: Any, draws: Any, progress: bool) -> None:
        super().__init__(posterior, data, do)
        self._count, self._progress = check_count("draws", draws), progress
        size, width = self.table.n_rows, len(posterior.graph.variables)
        if size * self._count * width > _MAX_CELLS:
            raise ValueError(
                f"{size:,} rows of {width} variables under {self._count:,} draws are past the "
                f"limit of {_MAX_CELLS:,} values. Use fewer rows or `draws`."
            )

    def _stacked(self, rng: Seed) -> dict[str, pd.Series]:
        """Return each variable, by row and then by draw."""
        vectors, random = self.network.draws(self._count), np.random.default_rng(rng)
        turns = progress_bar("Counterfactuals", range(self._count), show=self._progress)
        each = [self.columns(vectors[k % len(vectors)], random)[0] for k in turns]
        order = np.arange(self._count * self.table.n_rows).reshape(self._count, -1).T.ravel()
        return {
            name: pd.concat([pd.Series(draw[name]) for draw in each], ignore_index=True).take(order)
            for name in self.network.graph.variables
        }

    def draws(self, rng: Seed) -> pd.DataFrame:
        """Return the rows as they would have been under ``do``, under each draw."""
        columns = {name: column.values for name, column in self._stacked(rng).items()}
        return self.frame(columns, self._count)

    def intervals(self, alpha: float, rng: Seed) -> pd.DataFrame:
        """Return each row's median and credible interval, for the nodes that ``do`` affects."""
        levels, columns = [0.5, *interval_levels(alpha)], self._stacked(rng)
        affected, found = self.network.graph.descendants(self.do) - set(self.do), {}
        for name in (name for name in self.network.graph.order if name in affected):
            structure = self.network.structures[name]
            draws = structure.to_numbers(columns[name]).reshape(-1, self._count).T
            if not structure.outcome.ordered:  # it has no median, so each level gets its chance
                for level, atom in zip(structure.levels, structure.atoms, strict=True):
                    found[name, level] = (draws == atom).mean(axis=0)
                continue
            ends = quantiles(draws, levels)
            for label, numbers in zip(("median", "lower", "upper"), ends, strict=True):
                found[name, label] = structure.to_column(numbers)
        return self.rows.frame(found)  # type: ignore[arg-type]
