"""The rows of a Dask DataFrame that a fit uses."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array, Result
from tramdag_sm.rows.dependence import CovarianceOptions, Dependence
from tramdag_sm.rows.partitions import sandwich
from tramdag_sm.rows.partitions.passes import Job, compute, counting, task, total
from tramdag_sm.rows.partitions.recipe import Recipe, Remote, project, refuse, with_clusters
from tramdag_sm.rows.partitions.sandwich import MAX_SIZE, TermsOfSum, by_cluster
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.source import RowCounts, RowSource


def _select(recipe: Recipe, number: int, frame: pd.DataFrame) -> Sample | None:
    return recipe.select(frame, number) if len(frame) else None


def _count(part: Sample | None) -> Array:
    if part is None:
        return np.zeros(5)
    counts, weights = part.counts, part.weights
    weight = counts.nobs if weights is None else weights.sum()
    return np.array([counts.used, counts.nobs, counts.missing, counts.zero_weight, weight])


def _unless_empty(function: Callable[[Sample], Any], part: Sample | None) -> Any:
    return None if part is None or not part.table.n_rows else function(part)


def _chosen(recipe: Recipe, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[recipe.select(frame).positions] if len(frame) else frame


def _every(step: slice, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[step]


def refuse_covariance(cov_type: str) -> None:
    """Refuse a covariance that partitions cannot give."""
    if cov_type == "HAC":
        refuse("cov_type='HAC'", "Cluster by period instead, or fit a sample")
    if cov_type == "jackknife":
        refuse(
            "cov_type='jackknife', which evaluates the likelihood of each cluster alone,",
            "Use cov_type='cluster', or fit a sample",
        )


class PartitionedRows(Remote, RowSource):
    """Selected rows in partitions: the counterpart of `Sample`."""

    def __init__(self, data: Any, recipe: Recipe) -> None:
        self.data, self.recipe = data, recipe
        self._read = project(data, recipe.columns)
        self._jobs: dict[str, Any] = {}
        #: Both are known once `record` has seen the result of `census`.
        self.counts, self.weight_mean = RowCounts(0, 0), 1.0
        #: Set when a model is learnt from the rows: the passes that took, and their `Cohort`.
        self.passes = 0
        self.cohort: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_jobs": {}}

    def parts(self) -> list[Job]:
        """Select from each partition. Jobs that start from these share them within a pass."""
        if "parts" not in self._jobs:
            frames = enumerate(self._read.to_delayed())
            parts = [task(partial(_select, self.recipe, k), frame) for k, frame in frames]
            self._jobs.setdefault("parts", parts)
        return self._jobs["parts"]

    def each(self, function: Callable[[Sample], Any]) -> list[Job]:
        """Apply ``function`` to each partition; those without rows give None."""
        return [task(partial(_unless_empty, function), part) for part in self.parts()]

    def total(self, function: Callable[[Sample], Any]) -> Job:
        """Merge the summaries that ``function`` makes of the partitions."""
        return total(self.each(function))

    def census(self) -> Job:
        """Count the rows."""
        if "census" not in self._jobs:
            self._jobs.setdefault("census", total([task(_count, part) for part in self.parts()]))
        return self._jobs["census"]

    def record(self, census: Array) -> None:
        """Take note of the counts, and refuse data without rows."""
        used, nobs, missing, zero, weight = census.tolist()
        nobs = int(used) if self.recipe.freq_weights is None else nobs
        weighting = " and ".join(self.recipe.weights)
        counts = RowCounts(int(used), nobs, int(missing), int(zero), weighting)
        counts.require_some(self.recipe.columns)
        self.counts, self.weight_mean = counts, weight / nobs

    def reading(self, variables: Iterable[str]) -> "PartitionedRows":
        """Return the same rows, reading only ``variables`` if the others drop none."""
        if self.counts.missing:
            return self
        recipe = replace(self.recipe, variables=tuple(variables), beside=())
        return PartitionedRows(self.data, recipe)

    def thinned(self, count: int) -> Sample:
        """Select from about ``count`` evenly spaced rows of the data, in one pass."""
        step = slice(None, None, -(-(self.counts.used + self.counts.missing) // count))
        frames = compute(*(task(partial(_every, step), frame) for frame in self._read.to_delayed()))
        return self.recipe.select(pd.concat(frames))

    def lazy_frame(self) -> Any:
        """Return the selected rows as a Dask DataFrame."""
        return self._read.map_partitions(partial(_chosen, self.recipe), meta=self._read._meta)

    def in_memory(self, purpose: str) -> NoReturn:
        refuse(purpose)

    def reduce(self, function: Callable[[Sample], Result]) -> Result:
        return compute(self.total(function))[0]

    def counting(self, label: str) -> AbstractContextManager[Any]:
        return counting(label)

    def with_recipe(self, data: Any, recipe: Recipe) -> "PartitionedRows":
        """Return the same rows with more columns, and their counts until the next `record`."""
        rows = PartitionedRows(data, recipe)
        rows.counts, rows.weight_mean, rows.cohort = self.counts, self.weight_mean, self.cohort
        return rows

    def with_clusters(self, groups: Any) -> "PartitionedRows":
        if groups is None and not self.recipe.clusters:
            return self
        return self.with_recipe(*with_clusters(self.data, self.recipe, groups))

    def _count_clusters(self) -> int | None:
        """Count the rows, and return the number of clusters: if two-way, the smaller."""
        if not self.recipe.clusters:
            return None
        job = by_cluster(self, [[name] for name in self.recipe.clusters])
        census, found = compute(self.census(), job)
        self.record(census)
        return min(count for count, _ in found.values())

    def dependence(self, options: CovarianceOptions) -> Dependence:
        refuse_covariance(options.cov_type)
        columns, count = self.recipe.clusters, self._count_clusters()
        return options.dependence(self.counts.has_sample_weights, columns=columns, count=count)

    def among(self, dependence: Dependence, some: "PartitionedRows") -> Dependence:
        return dependence if some is self else replace(dependence, count=some._count_clusters())

    def variance_of_sum(
        self, dependence: Dependence, terms_of: TermsOfSum, size: int, n_params: float
    ) -> Array:
        if size > MAX_SIZE:
            raise ValueError(
                f"On a Dask DataFrame, robust errors allow {MAX_SIZE:,} parameters, and this model "
                f"has {size:,}. Use fewer levels, or a smooth baseline such as Colr's."
            )
        nobs, columns = self.counts.nobs, dependence.columns
        if not columns:
            products = self.reduce(partial(sandwich.row_products, self.recipe, terms_of))
            return products * dependence.correction(nobs, n_params)
        terms_of = partial(sandwich.per_copy, terms_of) if dependence.of_people else terms_of
        keys = [[name] for name in columns] + [list(columns)] * (len(columns) == 2)
        (found,) = compute(by_cluster(self, keys, terms_of))
        # Two-way clustering counts the intersections twice, so those are taken off.
        terms = [
            (-1 if k == 2 else 1) * dependence.correction(nobs, n_params, count) * products
            for k, (count, products) in sorted(found.items())
        ]
        return np.sum(terms, axis=0)

    def summary_of_units(
        self, dependence: Dependence, terms_of: TermsOfSum, summarise: Callable[[Any], Any]
    ) -> Any:
        """Add what ``summarise`` makes of the rows' terms, or of their totals by cluster."""
        if not dependence.columns:
            return self.reduce(partial(sandwich.row_summary, self.recipe, terms_of, summarise))
        _, summary = compute(by_cluster(self, [dependence.columns], terms_of, summarise))[0][0]
        return summary
