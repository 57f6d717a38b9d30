"""Learning a problem's terms of many parents, in turn with the transformation that they need."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import SolverOptions, estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import WEAK_PRIOR
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.blocks import DRAWS, Posterior
from tramdag_sm.fit.search.greedy import Greedy, Scope
from tramdag_sm.fit.search.grid import Grid, learn_inputs
from tramdag_sm.fit.search.guards import with_guards
from tramdag_sm.fit.search.rows import LearningRows, gathered
from tramdag_sm.fit.search.selection import Selector
from tramdag_sm.formula.terms.expansion import Inputs
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.formula.terms.smooth_terms import SmoothTerm
from tramdag_sm.progress import progress_bar
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.partitions.rows import PartitionedRows

_MOST_ROUNDS, _MOST_SMOOTH_ROUNDS = 8, 2
_FIRST_SWEEPS, _SWEEPS = 3, 15
_MOST_PRODUCTS, _ROWS_PER_PRODUCT = 150, 6
_PILOT = SolverOptions(maxiter=30, tol=1e-3)


@dataclass(frozen=True, eq=False)
class _Search:
    """Some terms, those without ``by`` first, in the rows from which they learn."""

    terms: Sequence[SmoothTerm]
    rows: LearningRows

    @cached_property
    def parts(self) -> list[tuple[Scope, Inputs | None]]:
        """Each term's scope, and the inputs of its ``by``."""
        table, weights = self.rows.problem.sample.table.take(self.rows.places), self.rows.weights
        parts: list[tuple[Scope, Inputs | None]] = []
        for term in self.terms:
            same = [
                k
                for k, other in enumerate(self.terms[: len(parts)])
                if {*other.parents} == {*term.parents}
            ]
            if same:
                grid = parts[same[0]][0].grid
            else:
                parents = sorted(term.parents, key=lambda factor: factor.name)
                grid = Grid.of(parents, {f: f.values(table) for f in parents}, weights)
            if term.by is None:
                parts.append((Scope(grid, np.ones((1, weights.size))), None))
                continue
            values = {term.by: term.by.values(table)}
            by = learn_inputs([term.by], values, weights)
            parts.append((Scope(grid, by.matrix(values), same[0]), by))
        return parts

    def blocks(self, posterior: Posterior, guards: Array, doubts: Array) -> list[LearntBlock]:
        """Make each term's block."""
        blocks, taken = [], self.rows.problem.structure.predictors.terms
        for k, (term, (scope, by)) in enumerate(zip(self.terms, self.parts, strict=True)):
            fields, first = posterior.fields(k, guards, doubts), len(taken.get(term.label, ()))
            places = range(first, first + fields["loadings"].shape[2])
            factors = [*scope.grid.inputs.factors, *(() if by is None else by.factors)]
            block = LearntBlock(
                term.label, [f"{term.label}[{place}]" for place in places], factors, [None] * len(factors),
                parents=scope.grid.inputs, by=by, background=scope.grid.background, **fields,
            )  # fmt: skip
            for loadings in block.loadings:  # the first product is the constant
                loadings[0] -= np.average(
                    block.combined(scope.grid.values, loadings), 1, self.rows.weights
                )
            blocks.append(block)
        return blocks

    def _pilot(self, blocks: Sequence[LearntBlock]) -> NodeFit:
        return estimate(self.rows.problem.with_blocks(blocks).with_ridge(WEAK_PRIOR), _PILOT)

    def run(self) -> list[LearntBlock]:
        """Select and refit until the pilot gains little; then try surfaces in the same way."""
        problem, count = self.rows.problem, self.rows.places.size
        room = problem.structure.spare_columns - (DRAWS + 8) * len(self.terms)
        most = max(min(_MOST_PRODUCTS, count // _ROWS_PER_PRODUCT, room), 1)
        pilot, selector, smooth_rounds = self._pilot([]), Selector(), 0
        scopes, is_settled = [scope for scope, _ in self.parts], False
        label = f"Learning the terms of {problem.structure.outcome.name}"
        for number in progress_bar(label, range(_MOST_ROUNDS + _MOST_SMOOTH_ROUNDS), unit="round"):
            whitening, base = self.rows.working(pilot)
            greedy, is_smooth = (
                Greedy(scopes, whitening, most),
                is_settled or number >= _MOST_ROUNDS,
            )
            selection = selector.select(
                greedy, base, is_smooth, _SWEEPS if number else _FIRST_SWEEPS
            )
            smooth_rounds += is_smooth
            if is_smooth and (smooth_rounds == _MOST_SMOOTH_ROUNDS or not selection.has_surface):
                break
            posterior = Posterior(greedy, base, selection, [])
            nothing = np.zeros((posterior.terms.size, 0))
            before, pilot = pilot, self._pilot(self.blocks(posterior, nothing, nothing))
            gain = (pilot.loglik - before.loglik) / problem.counts.nobs
            if os.environ.get("V"):
                print(
                    number,
                    round(time.time() % 100, 2),
                    len(selection.choice.chosen),
                    round(gain, 3),
                    round(posterior.variance, 2),
                    round(posterior.optimism, 2),
                )
            is_settled |= gain < 0.02 + 5 / count
        posterior, guards = with_guards(greedy, base, selection, self.rows.linear_terms(whitening))
        return self.blocks(posterior, guards, posterior.doubts())


def with_learnt_terms(problem: Problem, dependence: Dependence | None) -> Problem:
    """Give any terms of many parents their columns, allowing for the rows' ``dependence``."""
    terms = [term for term in problem.structure.predictors.smooths if term.is_learnt]
    if not terms:
        return problem
    pilot, dependence = (problem := problem.with_blocks([])), dependence or Dependence()
    if isinstance(problem.rows, PartitionedRows):
        sample, dependence = gathered(problem.rows, dependence)
        pilot = rebind(problem.specification, sample)
    terms.sort(key=lambda term: term.by is not None)
    return problem.with_blocks(_Search(terms, LearningRows(pilot, dependence)).run())
