"""Learning a problem's terms of many parents, in turn with the transformation that they need."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import SolverOptions, estimate
from tramdag_sm.fit.penalties import WEAK_PRIOR
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.blocks import DRAWS, Posterior
from tramdag_sm.fit.search.greedy import Choice, Greedy, Scope
from tramdag_sm.fit.search.grid import Grid, learn_inputs
from tramdag_sm.fit.search.guards import guard_products, guards
from tramdag_sm.fit.search.process import Process
from tramdag_sm.fit.search.regression import Regression
from tramdag_sm.fit.search.rows import LearningRows, gathered
from tramdag_sm.fit.search.selection import Features, Shrunk, select
from tramdag_sm.formula.terms.expansion import Inputs
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.formula.terms.smooth_terms import SmoothTerm
from tramdag_sm.progress import progress_bar
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.partitions.rows import PartitionedRows

_MOST_ROUNDS, _LITTLE = 8, float(os.environ.get("LI", 0.05))
_FIRST_WORK, _FIRST_BUMPS = 3e8, (256, 512)
_BUMPS_PER_DF, _MOST_BUMPS = 5, 1024
_EVALUATIONS = 16, 8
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

    def _step(self, posterior: Posterior | None) -> tuple[float, Greedy, Regression]:
        """Fit a pilot with what has been selected. Returns its score per row, and the next search."""
        problem, count = self.rows.problem, self.rows.places.size
        blocks = []
        if posterior is not None:
            nothing = np.zeros((posterior.features.terms.size, 0))
            blocks = self.blocks(posterior, nothing, nothing)
        pilot = estimate(problem.with_blocks(blocks).with_ridge(WEAK_PRIOR), _PILOT)
        room = problem.structure.spare_columns - (DRAWS + 8) * len(self.terms)
        most = max(min(_MOST_PRODUCTS, count // _ROWS_PER_PRODUCT, room), 1)
        whitening, base = self.rows.working(pilot)
        greedy = Greedy([scope for scope, _ in self.parts], whitening, most)
        return pilot.loglik / problem.counts.nobs, greedy, base

    def _products(self, bar: Any) -> tuple[float, Greedy, Regression, Choice]:
        """Search and refit in turn, until the pilot gains little."""
        (score, greedy, base), chosen, gain = self._step(None), [], np.inf
        for number in range(_MOST_ROUNDS):
            choice = greedy.search(base, chosen, _SWEEPS if number else _FIRST_SWEEPS)
            bar.update()
            if gain < self._little or number == _MOST_ROUNDS - 1:
                break
            chosen = choice.chosen
            last, (score, greedy, base) = (
                score,
                self._step(Posterior(select(Features(greedy, base, choice.pool, []), choice))),
            )
            gain = score - last
        return score, greedy, base, choice

    @property
    def _little(self) -> float:
        return _LITTLE + 5 / self.rows.places.size

    def run(self, bar: Any) -> list[LearntBlock]:
        """Find products, and then let weak lines and smooth surfaces compete with them."""
        score, greedy, base, choice = self._products(bar)
        linear = self.rows.linear_terms(greedy.whitening)
        own = {name: guard_products(greedy, choice, fit) for name, fit in linear.items()}
        every = [Process.first(choice, term) for term in range(len(self.terms))]
        processes = [process for process in every if process.inputs.size]
        counts = [int(np.clip(np.sqrt(_FIRST_WORK / self.rows.places.size), *_FIRST_BUMPS))] * len(
            processes
        )
        for is_last in (False, True):
            for k, process in enumerate(processes):
                others = [product for product in choice.chosen if product.term != process.term]
                responses = base.with_free(greedy.columns(others)).residuals
                processes[k] = process.tuned(greedy, responses, _EVALUATIONS[is_last])
                bar.update()
            shrunk = [p.part(greedy, count) for p, count in zip(processes, counts, strict=True)]
            shrunk += (_lines(greedy, term) for term in range(len(self.terms)))
            products = list(dict.fromkeys(chain(choice.pool, *own.values())))
            posterior = Posterior(found := select(Features(greedy, base, products, shrunk), choice))
            df = found.by_part(found.df)
            if os.environ.get("V"):
                print(
                    len(choice.chosen),
                    found.stepwise.chosen.sum(),
                    counts,
                    df.round(1),
                    posterior.optimism,
                )
            if is_last or not processes or df.sum() < 10:
                break
            better, *step = self._step(posterior)
            wanted = np.clip(
                _BUMPS_PER_DF * df[: len(counts)], _FIRST_BUMPS[0] // 2, _MOST_BUMPS
            ).astype(int)
            if better < score + self._little and (wanted < 3 * np.array(counts)).all():
                break
            (greedy, base), counts = step, wanted.tolist()
            choice = greedy.search(base, choice.chosen, 1)
            linear = self.rows.linear_terms(greedy.whitening)
        return self.blocks(
            posterior, guards(found, {k: (linear[k], own[k]) for k in own}), posterior.doubts()
        )


def _lines(greedy: Greedy, term: int) -> Shrunk:
    """Return every line of a term, for effects that are many and weak."""
    lines = greedy.lines(term)
    columns = greedy.columns(lines)
    return Shrunk(
        term, columns, lines, np.eye(len(lines)), len(lines) / max(np.square(columns).sum(), 1e-300)
    )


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
    with progress_bar(
        f"Learning the terms of {problem.structure.outcome.name}", unit="step"
    ) as bar:
        return problem.with_blocks(_Search(terms, LearningRows(pilot, dependence)).run(bar))
