"""Counting a mixed model's groups, and refusing random effects that the rows cannot tell apart."""

from dataclasses import dataclass, fields, replace
from itertools import combinations

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.formula.outcome import Outcome
from tramdag_sm.formula.terms.random import MAX_EFFECTS
from tramdag_sm.models.transformation.mixed.grouping import chain_of
from tramdag_sm.models.transformation.mixed.structure import MixedStructure
from tramdag_sm.models.transformation.structure import TramStructure
from tramdag_sm.node.predictors import MAX_PARAMS, Predictors
from tramdag_sm.rows.groups import first_rows, is_nested
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import is_number, refuse_stray_spellings, seen_levels


def _varying(groups: Array, *columns: Array) -> int:
    """Count the rows that differ from their group's first."""
    first = first_rows(groups)[groups]
    return int(np.any([column != column[first] for column in columns], axis=0).sum())


@dataclass(frozen=True)
class Census:
    """Counts by term, which add up over partitions that hold whole groups."""

    n_groups: Array
    #: Terms by terms: the partitions in which a group of one spans several of the other's.
    spanning: Array
    #: The rows whose outcome differs from their group's first; and by effect, whose column does.
    outcomes: Array
    columns: Array
    #: The effects outside the chain, which Laplace's approximation holds in a dense matrix.
    n_crossed: int

    @classmethod
    def of(cls, outcome: Outcome, predictors: Predictors, part: Sample) -> "Census":
        """Count in one partition."""
        table, terms = part.table, predictors.random
        for name in predictors.groups:
            if not (is_number(table[name]) or isinstance(table[name], pd.Categorical)):
                refuse_stray_spellings(seen_levels(table[name])[0], name)
        codes, response = predictors.group_codes(table), outcome.response(table)
        pairs, chain = list(zip(codes, terms, strict=True)), chain_of(codes)
        sizes = [(own.max() + 1) * len(term.effects) for own, term in pairs]
        return cls(
            np.array([own.max() + 1 for own in codes]),
            np.array([[not is_nested(inner, outer) for outer in codes] for inner in codes], int),
            np.array([_varying(own, response.lower, response.upper) for own in codes]),
            np.array([_varying(own, z) for own, term in pairs for z in term.columns(table)]),
            int(np.delete(sizes, chain).sum()),
        )

    def __add__(self, other: "Census") -> "Census":
        return Census(*(own + vars(other)[name] for name, own in vars(self).items()))

    @property
    def nesting(self) -> Array:
        """Terms by terms, whether one's groups lie within the other's."""
        return self.spanning == 0

    def _check(self, name: str, predictors: Predictors, nobs: float) -> None:
        """Raise if the variances of the outcome ``name`` cannot be estimated."""
        terms, effects = predictors.random, predictors.layout.effects
        if sum(effects) > MAX_EFFECTS or self.n_crossed > MAX_PARAMS:
            raise ValueError(
                f"A row may have {MAX_EFFECTS} random effects, and the groupings that cross the "
                f"largest one {MAX_PARAMS:,} in all. {name!r} has {sum(effects)} and "
                f"{self.n_crossed:,}."
            )
        columns = np.split(self.columns, np.cumsum(effects)[:-1])
        for term, count, outcomes, own in zip(
            terms, self.n_groups, self.outcomes, columns, strict=True
        ):
            if count < 2:
                raise ValueError(f"{term.grouping!r} has one group, and a variance needs several.")
            if count >= nobs:
                raise ValueError(
                    f"Every group of {term.grouping!r} has one row, so its effect cannot be told "
                    "from the row's own noise. Drop the term."
                )
            if count * len(term.effects) >= nobs:
                raise ValueError(
                    f"The groups of {term.grouping!r} have no more rows than their "
                    f"{len(term.effects)} effects, so those cannot be told from the rows' own "
                    f"noise. Keep only (1 | {term.grouping})."
                )
            if not outcomes:
                raise ValueError(
                    f"{name!r} is the same in all rows of each {term.grouping!r}, so their "
                    "variance is infinite. Fit one row for each group, without the term."
                )
            if term.intercept and not own[1:].all():
                raise ValueError(
                    f"{term.effects[own[1:].argmin() + 1]!r} is the same in all rows of each "
                    f"{term.grouping!r}, so a group has no slope in it. Make it a fixed term only."
                )
        for j, k in combinations(range(len(terms)), 2):
            shared = [effect for effect in terms[j].effects if effect in terms[k].effects]
            if shared and self.nesting[j, k] and self.nesting[k, j]:
                raise ValueError(
                    f"{terms[j].grouping!r} and {terms[k].grouping!r} make the same groups, and "
                    f"both terms have {shared[0]!r}, so only their sum has a variance. Drop one; "
                    "(0 + x | g) is a slope without an intercept."
                )

    def applied_to(self, plain: TramStructure, nobs: float) -> MixedStructure:
        """Check the groups, and add them to a model whose baseline was chosen."""
        name, predictors = plain.outcome.name, plain.predictors
        self._check(name, predictors, nobs)
        for term in (term for term in predictors.smooths if term.is_learnt):
            raise ValueError(
                f"{term.label} is learnt from rows that are taken as independent, so it takes no "
                "random effects. Give each cs() at most three parents, or use cov_type='cluster'."
            )
        if plain.n_params > MAX_PARAMS:
            raise ValueError(
                f"With random effects, {name!r} may have {MAX_PARAMS:,} parameters, not "
                f"{plain.n_params:,}. Round it, or use a smooth baseline such as Colr's."
            )
        known = {field.name: getattr(plain, field.name) for field in fields(plain)}
        known["family"] = replace(plain.family, tridiagonal=False)  # a group ties its cutpoints
        return MixedStructure(**known, n_groups=self.n_groups, nesting=self.nesting)
