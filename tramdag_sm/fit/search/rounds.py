"""Learning a problem's terms of many parents, in turn with the transformation that they need."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from tramdag_sm.fit.binding import rebind
from tramdag_sm.fit.estimate import SolverOptions, estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import WEAK_PRIOR
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.greedy import Choice, search
from tramdag_sm.fit.search.guards import guard_products, guards
from tramdag_sm.fit.search.posterior import DRAWS, Posterior
from tramdag_sm.fit.search.process import Process
from tramdag_sm.fit.search.regression import Regression
from tramdag_sm.fit.search.rows import LearningRows, gathered
from tramdag_sm.fit.search.selection import Features, Selection, select, weak_parts
from tramdag_sm.fit.search.space import Product, Space
from tramdag_sm.fit.search.terms import LearntTerms
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.node.predictors import MAX_CELLS
from tramdag_sm.progress import progress_bar
from tramdag_sm.rows.dependence import Dependence
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample

_MOST_ROUNDS, _FIRST_SWEEPS, _SWEEPS = 8, 3, 15
_LITTLE = 0.05  # a gain in log-likelihood per row that hardly moves the latent scale
_FEWEST_PRODUCTS, _MOST_PRODUCTS, _ROWS_PER_PRODUCT = 10, 150, 6
_PILOT = SolverOptions(maxiter=30, tol=1e-3)
_FEW_DF = 10  # of surfaces, which then need no second try


class _Round(NamedTuple):
    """A pilot's log-likelihood per row, the least-squares problem that it poses, and its answer."""

    score: float
    space: Space
    base: Regression
    choice: Choice


@dataclass(frozen=True, eq=False)
class _Search:
    """The steps of learning some terms. Each step calls ``tick``."""

    terms: LearntTerms
    room: int
    tick: Callable[[], object]

    @property
    def rows(self) -> LearningRows:
        return self.terms.rows

    def _posterior(self, selection: Selection) -> Posterior:
        return Posterior(selection, self.rows.problem.structure.spread_information)

    def pilot(self, selection: Selection | None) -> NodeFit:
        """Fit the node roughly, with what has been selected."""
        blocks = []
        if selection is not None:
            nothing = np.zeros((2, selection.features.terms.size, 0))
            blocks = self.terms.blocks(self._posterior(selection), nothing, nothing[0])
        return estimate(self.rows.problem.with_blocks(blocks).with_ridge(WEAK_PRIOR), _PILOT)

    def after(self, pilot: NodeFit, start: list[Product], sweeps: int) -> _Round:
        """Search for products on the pilot's latent scale."""
        whitening, base = self.rows.working(pilot)
        most = min(_MOST_PRODUCTS, self.room, int(base.independent_rows / _ROWS_PER_PRODUCT))
        space = Space(self.terms.scopes, whitening, max(most, 1))
        self.tick()
        return _Round(_score(pilot), space, base, search(space, base, start, sweeps))

    def _has_moved(self, pilot: NodeFit, last: _Round) -> bool:
        return _score(pilot) > last.score + _LITTLE + 5 / self.rows.places.size

    def _pilot_of(self, last: _Round) -> NodeFit:
        return self.pilot(
            select(Features(last.space, last.base, last.choice.pool, []), last.choice)
        )

    def products(self, last: _Round) -> _Round:
        """Refit and search in turn, until the pilot gains little.

        The first pilot ranks the outcomes, which suits a skewed one. If the outcome's own scale is
        the right one, rounds from there would stop short of it, so that is tried as a start too.
        """
        if not last.choice.chosen:
            return last
        starts = [last]
        if (own := self.rows.on_own_scale(last.space.whitening)) is not None:
            starts.append(
                last._replace(base=own, choice=search(last.space, own, [], _FIRST_SWEEPS))
            )
        pilot, last = max(((self._pilot_of(start), start) for start in starts), key=_net_score)
        for _ in range(_MOST_ROUNDS):
            has_moved = self._has_moved(pilot, last)
            last = self.after(pilot, last.choice.chosen, _SWEEPS)
            if not has_moved:
                break
            pilot = self._pilot_of(last)
        return last

    def _with_surfaces(
        self, last: _Round, processes: list[Process], others: list[Product]
    ) -> Selection:
        """Let weak parts and surfaces compete with the products. The ``others`` only stand by."""
        _, space, base, choice = last
        shrunk = [*(process.part(space) for process in processes), *weak_parts(space, choice)]
        products = list(dict.fromkeys([*choice.pool, *others]))
        self.tick()
        return select(Features(space, base, products, shrunk), choice)

    def blocks(self, last: _Round) -> list[LearntBlock]:
        """Complete the terms. Surfaces are tuned again if they move the pilot or lack room."""
        linear = self.rows.linear_terms(last.space.whitening)
        own = {name: guard_products(last.space, fit) for name, fit in linear.items()}
        others, processes = [*chain(*own.values())], Process.first(*last[1:])
        found = self._with_surfaces(last, processes, others)
        if (df := found.by_part(found.df)[: len(processes)]).sum() > _FEW_DF:
            pilot = self.pilot(found)
            if self._has_moved(pilot, last) or any(map(Process.is_cramped, processes, df)):
                last = self.after(pilot, last.choice.chosen, 1)
                processes = [
                    old.again(*last[1:], used) for old, used in zip(processes, df, strict=True)
                ]
                found = self._with_surfaces(last, processes, others)
                linear = self.rows.linear_terms(last.space.whitening)
        posterior, regressions = self._posterior(found), {k: (linear[k], own[k]) for k in own}
        return self.terms.blocks(posterior, guards(found, regressions), posterior.doubts())


def _room(problem: Problem, n_terms: int) -> int:
    """Return how many products the model has room for, beside each term's other columns."""
    structure, others = problem.structure, (DRAWS + 8) * n_terms
    room = structure.spare_columns - others
    if isinstance(problem.rows, Sample):
        width = structure.predictors.layout.columns.size + others
        room = min(room, MAX_CELLS // problem.counts.used - width)
    if room < _FEWEST_PRODUCTS:
        raise ValueError(
            f"{structure.formula!r} would be past the limit on parameters or on memory, once its "
            "terms of many parents have their columns. Use fewer levels or terms, or for very many "
            "rows a Dask DataFrame."
        )
    return room


def _score(fit: NodeFit) -> float:
    return fit.loglik / fit.counts.nobs


def _net_score(start: tuple[NodeFit, _Round]) -> float:
    pilot, choice = start[0], start[1].choice
    return pilot.loglik - choice.costs[choice.stepwise.chosen].sum() / 2


def with_learnt_terms(
    problem: Problem, dependence: Dependence | None, enough: NodeFit | None = None
) -> Problem:
    """Give any terms of many parents their columns, allowing for the rows' ``dependence``.

    Given a fit without them that may be ``enough``, they get none unless it misses some product.
    """
    terms = [term for term in problem.structure.predictors.smooths if term.is_learnt]
    if not terms:
        return problem
    pilot, dependence = (problem := problem.with_blocks([])), dependence or Dependence()
    room = _room(problem, len(terms))
    if isinstance(problem.rows, PartitionedRows):
        sample, dependence = gathered(problem.rows, dependence)
        pilot = rebind(problem.specification, sample)
    terms.sort(key=lambda term: term.by is not None)
    label = f"Learning the terms of {problem.structure.outcome.name}"
    with progress_bar(label, unit="step") as bar:
        steps = _Search(LearntTerms(terms, LearningRows.of(pilot, dependence)), room, bar.update)
        if enough is not None and pilot is not problem:
            enough = estimate(pilot, None, dependence)
        first = steps.after(enough or steps.pilot(None), [], _FIRST_SWEEPS)
        if enough is not None and not first.choice.chosen:
            return problem
        return problem.with_blocks(steps.blocks(steps.products(first)))
