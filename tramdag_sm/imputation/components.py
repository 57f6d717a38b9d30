"""One factor of the joint model: its likelihood in changed rows, and draws of its parameters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.resampling import random_weights, reweighted
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.node.structure import Structure
from tramdag_sm.optimize.newton import maximize
from tramdag_sm.optimize.sums import SCORE, VALUE, Sums
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Table

_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class Parameters:
    """A component's parameters in one chain."""

    #: A feasible point near the maximum in the completed rows, and that maximum.
    anchor: Array
    mode: Array
    draw: Array


@dataclass(frozen=True, eq=False)
class Component:
    """A node of the user's, or a working model of something that has no node."""

    #: A fit to some completed rows, whose structure, penalties and prior are held.
    fit: NodeFit
    #: Flags the rows that it describes.
    describes: Array
    #: Flags those of them whose outcome is observed, or bears on something that is.
    counts: Array

    @property
    def structure(self) -> Structure:
        """The model."""
        return self.fit.structure

    @cached_property
    def reads(self) -> list[str]:
        """The table's columns that its likelihood reads."""
        return list(dict.fromkeys([*self.structure.outcome.variables, *self.parents]))

    @property
    def parents(self) -> list[str]:
        """The table's columns that its distribution reads."""
        return self.structure.predictors.variables

    @property
    def start(self) -> Parameters:
        """The fit's own parameters."""
        return Parameters(*[self.fit.params] * 3)

    def sample(self, cells: Cells, table: Table) -> Sample:
        """Return the rows from which it learns, as they are completed in ``table``."""
        return cells.sample(table.select(self.reads), np.flatnonzero(self.counts & cells.is_fitted))

    def refitted(self, cells: Cells, table: Table) -> "Component":
        """Choose the penalties and the prior anew."""
        specification = self.fit.require_problem("").specification
        problem = Problem.of_structure(self.structure, self.sample(cells, table), specification)
        return replace(self, fit=estimate(problem))

    def log_density(self, table: Table, rows: Array, params: Array) -> Array:
        """Score changed copies of some ``rows``. One that a term cannot read is impossible."""
        predictors, counts = self.structure.predictors, self.counts[rows]
        if counts.all():
            try:
                return np.nan_to_num(self.structure.row_values(table, params), False, -np.inf)
            except ValueError:
                if predictors.can_encode(table).all():
                    raise
        is_valid = predictors.can_encode(table)
        values = np.where(is_valid, 0.0, -np.inf)
        if (scored := np.flatnonzero(is_valid & counts)).size:
            values[scored] = self.log_density(table.take(scored), rows[scored], params)
        return values

    def redrawn(self, sample: Sample, old: Parameters, random: np.random.Generator) -> Parameters:
        """Draw the parameters given the completed rows, from a normal approximation.

        The score under random weights has the right variance for any weights and penalties, and
        a Newton step along it keeps the constraints.
        """
        fit, likelihood = self.fit, self.structure.fitted_likelihood(sample)
        geometry, regularizer = fit.require_problem("").geometry, fit.regularizer

        def evaluate(params: Array) -> Sums:
            return regularizer.added_to(likelihood.evaluate(params), params, exact=False)

        near = maximize(evaluate, geometry, old.anchor, tol=self.structure.n_free / 2, polish=False)
        anchor, factors = near.params, random_weights(sample, Dependence(), random)
        score = reweighted(fit, likelihood, factors, random)(anchor, SCORE).score
        if (penalties := fit.penalties) is not None:
            score[: penalties.size] -= penalties.matrix @ anchor[: penalties.size]
        step = geometry.step(replace(near.sums, score=score), anchor).direction
        for _ in range(_HALVINGS):
            if np.isfinite(likelihood.evaluate(anchor + step, VALUE).loglik):
                break
            step = step / 2
        draw = likelihood.completed(anchor + step, random)
        return Parameters(anchor, anchor + near.step.direction, draw)
