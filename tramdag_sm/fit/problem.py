"""A model with its rows, ready to fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import SeparationError, listing
from tramdag_sm.fit.cohort import Cohort
from tramdag_sm.fit.partitions.likelihood import PartitionedLikelihood, PartitionEncoder
from tramdag_sm.fit.pilot import subsample
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.formula.terms.design import Block
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Structure
from tramdag_sm.optimize.curvature import Covariance
from tramdag_sm.optimize.newton import Geometry, Optimum
from tramdag_sm.optimize.penalties import PenaltyPart
from tramdag_sm.optimize.regularizer import Prior, Regularizer, Solver
from tramdag_sm.rows.dependence import Dependence, Products
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.source import RowCounts, RowSource
from tramdag_sm.variance import units
from tramdag_sm.variance.sandwich import Encoder, Scores, score_variance
from tramdag_sm.variance.units import RowTerms, UnitSummary

Self = TypeVar("Self", bound="Problem")


class PosteriorDensity(NamedTuple):
    """A node's posterior, in coordinates that range over the whole line."""

    #: From points, one per row, to their log densities; and to their internal parameters.
    log_density: Callable[[Array], Array]
    params: Callable[[Array], Array]
    mode: Array
    covariance: Array
    #: The coordinates that interact with all the others.
    leading: Array
    #: The rows, and the log density that other rows would give under the same prior.
    likelihood: Likelihood
    given: Callable[[Any], Callable[[Array], Array]]


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """Each family has a subclass. For partitioned rows the likelihood makes a pass each time."""

    specification: Specification
    structure: Structure
    rows: RowSource
    likelihood: Likelihood
    #: Sums over the rows that have been found. On Dask, a shared pass also finds pilot starts.
    known: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of_structure(
        cls, structure: Structure, rows: Any, specification: Specification | None = None
    ) -> "Problem":
        """Encode the fitted rows. Without its ``specification`` it can learn nothing anew."""
        named = Specification(structure.kind, Formula(structure.formula, "plain", ()))
        likelihood: Any = (
            structure.fitted_likelihood(rows)
            if isinstance(rows, Sample)
            else PartitionedLikelihood(structure, rows)
        )
        return structure.kind.problem_class(specification or named, structure, rows, likelihood)

    @property
    @abstractmethod
    def geometry(self) -> Geometry:
        """The constraints on the parameters."""

    @abstractmethod
    def empty_solver(self) -> Solver:
        """Return a solver for the baseline alone, with no coefficients."""

    @abstractmethod
    def posterior_density(
        self, prior_sd: float | None, check_size: Callable[[int], None]
    ) -> PosteriorDensity:
        """Return the posterior, after passing its number of coordinates to ``check_size``."""

    def solver(self, n_shifts: int) -> Solver:
        """Return a solver for a fit with so many shift coefficients that are not penalised."""
        return Solver(self.likelihood.evaluate, self.geometry)

    def baseline_penalties(self, params: Array) -> Iterable[PenaltyPart]:
        """Return the penalties of any terms that change the baseline, near ``params``."""
        return ()

    def centred_gram(self, columns: Array, pooled: bool = False) -> Array:
        """Return the products of some columns about their means: in each stratum, or ``pooled``."""
        gram, m = self.gram, self.structure.predictors.layout.n_outer
        totals, sizes = gram[columns, m:], gram.diagonal()[m:]
        if pooled:
            totals, sizes = totals.sum(axis=1, keepdims=True), sizes.sum()
        return gram[columns[:, None], columns] - (totals / sizes) @ totals.T

    def identifying_products(self, columns: Array, is_scale: bool) -> tuple[Array, str]:
        """Return the columns' products that inform the fit, and words on which rows do so."""
        return self.centred_gram(columns, is_scale), ""

    def refuse_perfect_fit(self, optimum: Optimum) -> None:
        """Raise if the parents predict every row without error."""
        structure = self.structure
        if structure.n_outer and optimum.sums.loglik > -1e-6 and structure.is_discrete:
            remedies = " or ".join(f"`{remedy}`" for remedy in structure.finite_fits)
            raise SeparationError(
                f"Complete separation: {self.strong_parents(optimum)} predict "
                f"{structure.outcome.name!r} without error, so the coefficients are infinite. "
                f"Use {remedies}."
            )

    def strong_parents(self, optimum: Optimum) -> str:
        """List the columns whose coefficients are not negligible beside the largest."""
        blocks = self.structure.predictors.blocks
        names = [
            block.term if block.is_learnt else name for block, _ in blocks for name in block.names
        ]
        sizes = np.abs(optimum.params[: self.structure.n_outer]).reshape(-1, len(names)).max(0)
        return listing(dict.fromkeys(compress(names, sizes > 1e-3 * sizes.max())))

    def diverging_with(self, separated: Array, inverse: Covariance) -> list[int]:
        """List the parameters after the coefficients that go to infinity with the ``separated``."""
        return []

    def default_dependence(self, dependence: Dependence, n_rows: int) -> Dependence:
        """Widen the default clusters, if the likelihood ties rows together."""
        return dependence

    @property
    def sample(self) -> Sample:
        """The rows, which must be in memory."""
        return self.rows.in_memory("This")

    @property
    def counts(self) -> RowCounts:
        """How many rows are used."""
        return self.rows.counts

    @cached_property
    def cohort(self) -> Cohort:
        """How the rows were chosen, and their digest."""
        if isinstance(self.rows, PartitionedRows):  # the first pass took it
            return self.rows.cohort
        return Cohort.of(self.sample, self.structure.variables, self.structure.episodes)

    @property
    def gram(self) -> Array:
        """The weighted products of the design's columns and the strata's indicators."""
        if "gram" not in self.known:
            self.known["gram"] = self.likelihood.gram()
        return self.known["gram"]

    @property
    def weight_moments(self) -> Array:
        """The sums of the sample weights' powers 0, 1 and 2, over rows not right-censored."""
        if "weights" not in self.known:
            moments = partial(weight_moments, self.structure.outcome)
            self.known["weights"] = self.rows.reduce(moments)
        return self.known["weights"] / self.rows.weight_mean ** np.arange(3)

    def among(self: Self, subject: str | None, per_person: bool) -> Self:
        """Return the problem as that of a node in a DAG whose rows belong to ``subject``."""
        if subject is None:
            return self
        structure = replace(self.structure, subject=subject, per_person=per_person)
        return replace(self, structure=structure)

    def with_ridge(self: Self, alpha: Any) -> Self:
        """Return the problem with another ridge penalty, or with none."""
        if alpha is self.specification.ridge:
            return self
        return replace(self, specification=replace(self.specification, ridge=alpha))

    def with_blocks(self: Self, learnt: Sequence[Block]) -> Self:
        """Return the problem with these columns for its terms of many parents."""
        structure, predictors = self.structure, self.structure.predictors
        if not (
            learnt or any(block.is_learnt and block.names for block in predictors.shift.blocks)
        ):
            return self
        structure = structure.with_predictors(
            *predictors.with_blocks(structure.coordinates, learnt)
        )
        likelihood: Any = (
            structure.fitted_likelihood(self.rows)
            if isinstance(self.rows, Sample)
            else replace(self.likelihood, structure=structure)  # type: ignore[type-var]
        )
        return replace(self, structure=structure, likelihood=likelihood, known={})

    def start(self) -> Array:
        """Return parameters with no coefficients, and the outcome's marginal as baseline."""
        return self.structure.start(self.likelihood.mean_offset)

    def subsample(self) -> Likelihood | None:
        """Return weighted rows that stand for all, if they are many, independent and in memory."""
        if isinstance(self.rows, Sample) and self.likelihood.has_independent_rows:
            return subsample(self.likelihood, self.structure.n_cells, self.structure.n_params)
        return None

    def improve(self, start: Array, prior: Prior | None) -> Array:
        """Return a better start for rows without a `subsample`, if there is a cheap one."""
        return self.known.get("pilot", start)

    def restarted(self, optimum: Optimum, regularizer: Regularizer) -> "Problem | None":
        """Return the problem with a start that is higher than ``optimum``, if one is found."""
        return None

    def settled(self, optimum: Optimum) -> Optimum:
        """Return the solver's optimum as it is to be reported."""
        return optimum

    def empty_loglik(self) -> float:
        """Fit the model without coefficients, under a prior of its own."""
        start = self.known.get("empty", self.start()[self.structure.n_outer :])
        return self.empty_solver().maximize(start).sums.loglik

    def encoder(self, whole: RowSource) -> Encoder:
        """Return a function from a partition of ``whole`` to these rows' likelihood in it."""
        rows = self.rows
        if not (isinstance(rows, PartitionedRows) and isinstance(whole, PartitionedRows)):
            return lambda part: (self.likelihood, part.places(self.sample))
        has_columns = {*rows.recipe.variables} <= {*whole.recipe.variables}
        is_whole = has_columns and rows.counts.used == whole.counts.used
        return PartitionEncoder(self.structure, rows.weight_mean, None if is_whole else rows.recipe)

    def score_variance(self, params: Array, dependence: Dependence, n_params: float) -> Products:
        """Estimate the variance of the score: the middle of a sandwich."""
        if isinstance(self.rows, Sample):
            return score_variance(self.likelihood, params, dependence, self.rows.repeats, n_params)
        scores = Scores(self.encoder(self.rows), params)
        middle = self.rows.variance_of_sum(dependence, scores, params.size, n_params)
        return [(np.eye(params.size), middle)]

    def sum_over_units(
        self, dependence: Dependence, terms_of: RowTerms, summary: UnitSummary
    ) -> Any:
        """Add ``summary`` over the independent units: the rows, or their one-way clusters."""
        if not isinstance(self.rows, PartitionedRows):
            repeats = self.sample.repeats
            return units.sum_over_units(self.likelihood, dependence, repeats, terms_of, summary)
        encoder, summarise = self.encoder(self.rows), partial(units.summarise_copies, summary)
        terms = partial(_with_copies, encoder, dependence.weights_copy_terms, terms_of)
        return self.rows.summary_of_units(dependence, terms, summarise)


def _with_copies(encoder: Encoder, is_copied: bool, terms_of: RowTerms, part: Sample) -> Array:
    return units.with_copies(terms_of(encoder(part)[0]), part.repeats, is_copied)


def weight_moments(outcome: Outcome, sample: Sample) -> Array:
    """Sum the sample weights' powers 0, 1 and 2 over the rows that are not right-censored."""
    repeats = 1.0 if sample.repeats is None else sample.repeats
    counts = repeats * (outcome.response(sample.table).upper < np.inf)
    return np.vander(sample.row_weights / repeats, 3, increasing=True).T @ counts
