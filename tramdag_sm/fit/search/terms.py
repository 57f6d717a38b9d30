"""A problem's terms of many parents: what each may be made of, and the blocks that it gets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.grid import Grid, learn_inputs
from tramdag_sm.fit.search.posterior import Posterior
from tramdag_sm.fit.search.rows import LearningRows
from tramdag_sm.fit.search.space import Scope
from tramdag_sm.formula.terms.expansion import Inputs
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.formula.terms.smooth_terms import SmoothTerm


@dataclass(frozen=True, eq=False)
class LearntTerms:
    """Some terms, those without ``by`` first, in the rows from which they learn."""

    terms: list[SmoothTerm]
    rows: LearningRows

    @cached_property
    def _scopes(self) -> tuple[list[Scope], list[Inputs | None]]:
        table, weights = self.rows.problem.sample.table.take(self.rows.places), self.rows.weights
        scopes: list[Scope] = []
        bys: list[Inputs | None] = []
        parents = [sorted(term.parents, key=lambda factor: factor.name) for term in self.terms]
        for term, factors in zip(self.terms, parents, strict=True):
            if term.by is None:
                grid = Grid.of(factors, {f: f.values(table) for f in factors}, weights)
                scopes.append(Scope(grid, np.ones((1, weights.size))))
                bys.append(None)
                continue
            values, main = {term.by: term.by.values(table)}, parents.index(factors)
            by = learn_inputs([term.by], values, weights)
            if term.by.levels is not None:  # a rare level's effect varies no more than another's
                by = replace(by, units=np.ones(by.units.size))
            bys.append(by)
            roots = by.matrix(values)
            arms = values[term.by] if term.by.levels is not None else (roots > 0).sum(axis=0)
            scopes.append(Scope(scopes[main].grid.within_overlap(arms), roots, main))
        return scopes, bys

    @property
    def scopes(self) -> list[Scope]:
        """Each term's scope."""
        return self._scopes[0]

    def blocks(self, posterior: Posterior, guards: Array, doubts: Array) -> list[LearntBlock]:
        """Make each term's block."""
        blocks, taken = [], self.rows.problem.structure.predictors.terms
        for k, (term, scope, by) in enumerate(zip(self.terms, *self._scopes, strict=True)):
            fields, first = posterior.fields(k, guards, doubts), len(taken.get(term.label, ()))
            names = [f"{term.label}[{first + j}]" for j in range(fields["loadings"].shape[2])]
            grid, shares = scope.grid, self.rows.weights / self.rows.weights.sum()
            fields |= {"moments": fields["products"].moments(grid.values, shares)}
            background = self.scopes[k if scope.main is None else scope.main].grid.background
            block = LearntBlock.of(
                term.label, names, grid.inputs, by, background=background, **fields
            )
            # With mean zero, it leaves the mean effect of its `by` to that variable's own term.
            functions = block.functions(grid.values)
            means = functions @ shares
            block.loadings[:, 0] -= means
            # The node's likelihood takes rows as independent, so its penalties must be stronger.
            columns = ((functions - means[..., None]) * scope.roots[:, None]).sum(axis=0)
            whitening, precisions = posterior.features.space.whitening, block.precisions
            effects = whitening.design_effects(columns[: precisions.size])
            blocks.append(replace(block, precisions=precisions * effects))
        return blocks
