"""Answering a query in each imputation of the fitted rows, and pooling the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array, Result
from tramdag_sm.causal.effect_results import AgainstModel, Arms, Findings
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import PopulationOptions
from tramdag_sm.causal.proportion import Mediated
from tramdag_sm.causal.recognition import recognise
from tramdag_sm.causal.weighting.confounding import Confounding, Gain
from tramdag_sm.fit.pooling import over_imputations
from tramdag_sm.inference.pooling import pooled_estimates
from tramdag_sm.rows.partitions.passes import is_partitioned
from tramdag_sm.rows.partitions.recipe import refuse

_BENCHMARKED = 5  # imputations whose rows an effect keeps, for its sensitivity analysis


@dataclass(frozen=True, eq=False)
class Imputed:
    """A pooled fit with its rows, and the population of a query."""

    network: Network
    request: PopulationOptions
    #: Where the fitted rows are in the population's frame, if it holds them.
    positions: Array | None = None

    @classmethod
    def of(
        cls, network: Network, request: PopulationOptions, always: bool = False
    ) -> "Imputed | None":
        """Return None if the pooled estimate can answer alone, as for another population."""
        if (pooling := network.pooling) is None:
            return None
        if is_partitioned(request.data):
            refuse("A pooled fit's `population`", "Pass a sample of it in memory")
        frame, cohort = request.frame(network), network.cohort
        if request.data is None or not cohort.matches(cohort.digest(frame)):
            is_held = pooling.completions is not None and (always or request.data is None)
            return cls(network, request) if is_held else None
        if pooling.completions is None:
            if pooling.refit is None:
                raise ValueError(
                    "`population` holds the fitted rows, which only the whole DAG can impute anew. "
                    "Save and ask that."
                )
            again = pooling.refit(network, frame, request.weights, request.groups)
            network = network.with_fits(again)
        observed = replace(network, rows=network.completions.rows.observed)
        if (found := recognise(observed, frame, request.weights, request.groups)) is None:
            # Incomplete rows with frequency weights were repeated, so take the fit's copies.
            if request.weights is not None:
                raise ValueError(
                    "Imputed rows with frequency weights take no `population_weights`."
                )
            return cls(network, PopulationOptions())
        return cls(network, request, np.argsort(found.places)[(found.places < 0).sum() :])

    @property
    def count(self) -> int:
        """The number of imputations."""
        return len(self.network.completions)

    def population(self, k: int) -> PopulationOptions:
        """Return the population as one imputation completes it."""
        if self.positions is None:
            return self.request
        rows = self.network.completions.rows
        return replace(
            self.request, data=rows.filled(self.request.frame(self.network), self.positions, k)
        )

    def each(
        self, answer: Callable[[Network, PopulationOptions, int], Result], progress: bool
    ) -> list[Result]:
        """Call ``answer`` with each imputation's fit, population and number."""

        def of_one(k: int) -> Result:
            return answer(self.network.completed(k), self.population(k), k)

        return over_imputations(of_one, self.count, progress)


@dataclass(frozen=True, eq=False)
class _PooledBenchmarks:
    each: Sequence[Any]

    @staticmethod
    def _pooled(gains: Sequence[Gain]) -> Gain:
        values, errors = np.swapaxes(gains, 0, 1)
        variances = np.square(errors).mean(axis=0) + (1 + 1 / len(gains)) * values.var(
            axis=0, ddof=1
        )
        return Gain(values.mean(axis=0), np.sqrt(variances))

    def in_outcome(self, *args: Any) -> Gain:
        return self._pooled([benchmarks.in_outcome(*args) for benchmarks in self.each])

    def in_weights(self, *args: Any) -> Gain:
        return self._pooled([benchmarks.in_weights(*args) for benchmarks in self.each])


def _pooled_confounding(each: Sequence[Confounding]) -> Confounding:
    kept = [found.benchmarks for found in each[:_BENCHMARKED]]
    benchmarks: Any = None if None in kept else _PooledBenchmarks(kept)
    means = (
        np.mean([getattr(c, k) for c in each], axis=0) for k in ("variances", "squared_weights")
    )
    return Confounding(next(means), next(means), benchmarks)


def without_rows(findings: Findings, k: int) -> Findings:
    """Let go of the rows of an imputation that no benchmark will read."""
    if k < _BENCHMARKED or findings.exposure is None or findings.exposure.confounding is None:
        return findings
    confounding = replace(findings.exposure.confounding, benchmarks=None)
    return replace(findings, exposure=replace(findings.exposure, confounding=confounding))


def pooled_findings(each: Sequence[Findings], excess: Findings | None = None) -> Findings:
    """Pool an effect by Rubin's rules. The covariances of ``excess`` are added to theirs."""
    first = max(each, key=lambda found: len(found.notes))  # it has any warning of poor overlap
    if any(not found.contrasts.index.equals(first.contrasts.index) for found in each):
        raise ValueError(
            "The imputations give different subgroups or contrasts, which cannot be pooled. Merge "
            "rare levels, or use a `by` that has no missing values."
        )

    def parts(path: str, of: Sequence[Any] = each) -> list[Any] | None:
        found = list(of)
        for name in path.split("."):
            found = [getattr(part, name, None) for part in found]
        return None if any(part is None for part in found) else found

    def pooled(path: str) -> Any:
        extra, found = parts(path, [excess]), parts(path)
        return found and pooled_estimates(found, first.complete_df, extra[0] if extra else None)

    against = exposure = None
    if (values := parts("against_model.values")) is not None:
        is_log = first.contrasts.scale == "log"
        mean = np.exp(np.log(values).mean(axis=0)) if is_log else np.mean(values, axis=0)
        against = AgainstModel(mean, pooled("against_model.differences"))
    if first.exposure is not None:
        confounding = parts("exposure.confounding")
        exposure = replace(
            first.exposure,
            differences=pooled("exposure.differences"),
            ratios=pooled("exposure.ratios"),
            confounding=_pooled_confounding(confounding) if confounding else None,
        )
    notes = list(first.notes)
    if first.contrasts.draws is not None:
        notes[-1] = f"Each imputation's variance is that of {len(first.contrasts.draws):,} refits."
    notes.append(
        f"Pooled over {len(each):,} imputations by Rubin's rules, with Barnard and Rubin's "
        "degrees of freedom; FMI is the fraction of missing information. The estimate relies on "
        "the models that imputed, and on values being missing at random."
    )
    return replace(
        first,
        contrasts=pooled("contrasts"),
        levels=pooled("levels"),
        notes=notes,
        arms=first.arms and Arms(first.arms.size, pooled("arms.pairs")),
        against_model=against,
        mediated=first.mediated and Mediated(pooled("mediated.differences")),
        exposure=exposure,
    )
