"""The likelihood of rows in partitions, each of which is encoded as in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import methodcaller
from typing import Any

from tramdag_sm.arrays import Array, Result
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.node.structure import Structure
from tramdag_sm.optimize.sums import INFORMATION, Sums
from tramdag_sm.rows.partitions.passes import Job, compute, task, total
from tramdag_sm.rows.partitions.recipe import Recipe, Remote
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample


@dataclass(frozen=True, eq=False)
class PartitionEncoder:
    """An `Encoder` that a worker can run."""

    structure: Structure
    weight_mean: float
    #: Selects the node's rows, if they are not those of the partition.
    recipe: Recipe | None = None

    def __call__(self, part: Sample) -> tuple[Likelihood | None, Array | slice]:
        rows = part if self.recipe is None else self.recipe.select(part.frame)
        if not rows.table.n_rows:
            return None, slice(0)
        weights = None if rows.weights is None else rows.weights / self.weight_mean
        return self.structure.fitted_likelihood(replace(rows, weights=weights)), part.places(rows)


def row_bytes(structure: Structure) -> int:
    """Return about the memory that an encoded row takes."""
    predictors = structure.predictors
    mixing = 20 * predictors.n_curves * bool(predictors.shapes)
    return 8 * predictors.layout.columns.size + 64 + mixing


@dataclass(frozen=True, eq=False)
class EncodedPartition:
    """The likelihood of one partition."""

    number: int
    likelihood: Any
    n_bytes: int

    def __sizeof__(self) -> int:  # Dask places and spills data by their size
        return self.n_bytes


def _encode(encoder: PartitionEncoder, part: Sample) -> EncodedPartition:
    n_bytes = part.table.n_rows * row_bytes(encoder.structure)
    return EncodedPartition(part.partition, encoder(part)[0], n_bytes)


def _apply(functions: tuple[Callable[[Any], Any], ...], part: EncodedPartition | None) -> Any:
    return None if part is None else reduce(lambda value, f: f(value), functions, part.likelihood)


@dataclass(frozen=True, eq=False)
class PartitionedLikelihood(Remote):
    """It has the sums of a `Likelihood`, each of which takes a pass."""

    structure: Structure
    rows: PartitionedRows
    mean_offset: float = 0.0
    #: The `parts`, if they are held in memory.
    held: list[Job] | None = None
    #: What is done to each part's likelihood before it is read.
    changes: tuple[Callable[[Any], Any], ...] = ()
    is_partial = False

    def parts(self) -> list[Job]:
        """Encode each partition."""
        encoder = PartitionEncoder(self.structure, self.rows.weight_mean)
        return self.held or self.rows.each(partial(_encode, encoder))

    def total(self, function: Callable[[Any], Any]) -> Job:
        """Merge what ``function`` makes of each partition's likelihood."""
        return total([task(partial(_apply, (*self.changes, function)), p) for p in self.parts()])

    def reduce(self, function: Callable[[Any], Result]) -> Result:
        """Compute `total`."""
        return compute(self.total(function))[0]

    def evaluate(self, params: Array, order: int = INFORMATION) -> Sums:
        """Sum the log-likelihood, and its derivatives up to ``order``, over the rows."""
        return self.reduce(methodcaller("evaluate", params, order))

    def gram(self) -> Array:
        """Sum the weighted products of the covariates and, last, the strata's indicators."""
        return self.reduce(methodcaller("gram"))

    def without_covariates(self) -> "PartitionedLikelihood":
        """Return the empty model's likelihood."""
        return self.mapped(methodcaller("without_covariates"))

    def mapped(self, change: Callable[[Any], Any]) -> "PartitionedLikelihood":
        """Apply ``change`` to each partition's likelihood."""
        return replace(self, changes=(*self.changes, change))

    def exact_sums(self, params: Array) -> Sums:
        """Add up `Likelihood.exact_sums`."""
        return self.reduce(methodcaller("exact_sums", params))

    def completed(self, params: Array) -> Array:
        """Return ``params``, of which a solver moves all."""
        return params
