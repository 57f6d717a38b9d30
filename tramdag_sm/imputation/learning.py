"""Fitting a first joint model, to rows whose blanks hold a hot deck."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.fit.binding import bind, rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.penalties import MILD_PRIOR
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.rounds import with_learnt_terms
from tramdag_sm.formula.code import spelled
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.imputation.follow_up_models import FollowUpLearner
from tramdag_sm.imputation.joint import JointModel, Model, causes_by_time
from tramdag_sm.imputation.selection import Roles
from tramdag_sm.imputation.working import (
    FEW_VALUES,
    ImputationKinds,
    is_needed,
    solved,
    with_columns,
    with_intercepts,
    working_model,
)
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.sample import OFFSET, Selection
from tramdag_sm.rows.table import Table, factorize, is_number, seen_levels

_FEW_GROUPS, _FEW_ROWS = 12, 10  # more groups borrow from one another, and fewer rows have a prior


class _Learner(FollowUpLearner):
    """Each model learns from the rows that have its outcome, lest the hot deck pass for ties."""

    def _require_alike(self, structure: Structure, learns: Array, describes: Array) -> None:
        """Refuse to impute an outcome in rows of a kind in which it is never observed."""
        refusal = f"{structure.outcome.name!r} is never observed in rows like some that lack it."
        # What is wrong with further rows has its own words.
        are_further = describes & ~self.cells.is_fitted
        first = learns & (learns.cumsum() == 1)
        structure.encode(self.table.take(np.flatnonzero(are_further | first)))
        try:
            structure.encode(self.table.take(np.flatnonzero(describes & ~learns)))
        except ValueError as error:
            raise ValueError(f"{refusal} {error} Merge rare levels, or drop those rows.") from error
        for factor in (f for f in structure.predictors.factors if f.levels and not learns.all()):
            rows = np.flatnonzero(learns & self.cells.known(factor.expression.variables))
            if unseen := np.setdiff1d(
                range(len(factor.levels or ())), factor.values(self.table.take(rows))
            ).tolist():
                level = (factor.levels or [])[unseen[0]]
                raise ValueError(
                    f"{refusal} They have {factor.name} = {level!r}. Merge rare levels, or drop "
                    "those rows."
                )

    def problems(
        self, name: str, node: Specification
    ) -> Iterator[tuple[str, Problem, Array | None]]:
        """Yield a node's problems by key, with its `Component.holders`."""
        cells, table, parts = self.cells, self.table, self.roles.responses[name]
        is_personal = self.roles.episodes.subject and node.subject is None and len(parts) < 3
        holders = cells.earliest if is_personal else None
        describes, read = cells.holds(holders), [k for part in parts for k in part.variables]
        learns = describes & cells.is_fitted & cells.known(read)
        if len(read) == 1 and cells.groups.firsts and not node.formula.random:
            # A variable of whole groups, such as their arm, counts once in each.
            of_groups = cells.groups.holders(table[read[0]], cells.is_fitted & cells.known(read))
            holders = holders if of_groups is None else of_groups
        extra = {OFFSET: table[OFFSET]} if OFFSET in table.columns else {}
        selection = Selection(cells.repeats, cells.sample_weights, "drop", learns, extra)
        for key, problem in bind({name: node}, pd.DataFrame(table.columns), selection)[1].items():
            self._require_alike(problem.structure, learns, describes)
            problem.structure.check_imputable([*cells.blank])
            yield key, problem, holders

    def _with_group_means(self, fit: NodeFit, cells: Cells, learns: Array) -> NodeFit | None:
        """Add the parents' group means that the outcome depends on, lest imputing hide that."""
        node, predictors = fit.require_problem("").specification, fit.structure.predictors
        has_episodes = fit.structure.episodes.parts and self.roles.episodes.subject
        if has_episodes:  # a mean over episodes would read the outcome
            return None
        if fit.counts.used != learns.sum():  # it borrowed rows, for levels that these lack
            return None

        def refitted(flags: Array, names: Sequence[str] = ()) -> NodeFit:
            formula = replace(node.formula, shift=(*node.formula.shift, *((k,) for k in names)))
            sample = cells.sample(self.table, np.flatnonzero(flags))
            return solved(rebind(replace(node, formula=formula), sample))

        with suppress(ValueError):
            # The hot deck weakens a parent, for which its mean would make up.
            complete, names = learns & cells.known(predictors.variables), []
            tested = fit if (complete == learns).all() else refitted(complete)
            parents = [name for name in predictors.variables if name in cells.table.columns]
            for columns, parent in product(predictors.intercept_groupings, parents):
                means = cells.group_means(parent, cells.groups.firsts[columns])
                if means.size and is_needed(tested, means[:, complete], means[:0, complete]):
                    names += self._private(f"{parent} in {columns}", means)
            return refitted(learns, names) if names else None
        return None

    def allowing_for_groups(self, fit: NodeFit, holders: Array | None) -> NodeFit | None:
        """Return a stand-in for a node that ignores some groups, or what they confound."""
        cells, structure = self.cells.counted_by(holders), fit.structure
        node, name = fit.require_problem("").specification, structure.outcome.variables[0]
        learns = cells.holds(holders) & cells.is_fitted & cells.known(structure.outcome.variables)
        groupings = self.groupings(structure.predictors.factors, holders, learns)
        if node.formula.random:
            return self._with_group_means(fit, cells, learns)
        if not groupings:
            return None
        found = with_intercepts(node, groupings, cells.sample(self.table, np.flatnonzero(learns)))
        if found is not None:
            return self._with_group_means(found, cells, learns) or found
        if structure.outcome.kind == "plain" and name in cells.blank:
            terms = ((column,) for column in self.proxies(name, groupings, holders))
            formula = replace(node.formula, shift=(*node.formula.shift, *terms))
            node = replace(node, formula=formula, ridge=node.ridge or MILD_PRIOR)
            with suppress(ValueError):
                problem = rebind(node, cells.sample(self.table, np.flatnonzero(learns)))
                return estimate(with_learnt_terms(problem, None))
        return None

    def needs_levels(self, structure: Structure, coded: set[str]) -> bool:
        """Whether a continuous model, such as Lm, is the node of a variable with few values."""
        if structure.is_discrete or (name := structure.outcome.name) not in self.cells.blank:
            return False
        is_few = len(seen_levels(self.cells.observed(name))[0]) <= FEW_VALUES
        return structure.outcome.kind == "plain" and (is_few or name in coded)

    def exogenous(self, network: Network, coded: set[str]) -> dict[str, Model]:
        """Model each on the complete ones, and on those that have fewer blanks."""
        cells, blank, models = self.cells, self.cells.blank, {}
        incomplete = [name for name in network.graph.exogenous if name in blank]
        # The variables of groups and people come first, since those of rows may depend on them.
        incomplete.sort(key=lambda k: (cells.holds(cells.holders.get(k)).sum(), blank[k].sum()))
        # Those who enter late are survivors, so their covariates depend on when they enter.
        entries = [k for part in network.episodes.parts[:1] for k in part.variables]
        given = [k for k in dict.fromkeys(network.graph.exogenous + entries) if k not in incomplete]
        for name in incomplete:
            models[name] = self._working(network, name, given, name in coded)
            given.append(name)
        return models

    def _working(self, network: Network, name: str, given: list[str], is_coded: bool) -> Model:
        """Choose the terms while `proxies` stand for the groups, and then put in their effects."""
        cells = self.cells.counted_by(holders := self.cells.holders.get(name))
        describes = cells.holds(holders)
        learns = describes & ~cells.blank[name] & cells.is_fitted
        if holders is not None and cells.groups.includes(holders):
            adjusters = self.of_groups(network, given, holders)
        else:
            adjusters = self.adjusters(network, given, name)
        groupings = self.groupings(adjusters.factors.values(), holders, learns)
        adjusters = with_columns(adjusters, proxies := self.proxies(name, groupings, holders))
        kinds = self.kinds.for_column(cells.observed(name), is_coded)
        response = Formula(f"model of {name!r}", "plain", (name,))
        fit = working_model(kinds, response, adjusters, cells, self.table, learns, describes)
        if groupings:
            problem = fit.require_problem("")
            if mixed := with_intercepts(problem.specification, groupings, problem.sample, proxies):
                fit = self._with_group_means(mixed, cells, learns) or mixed
        return Model(fit, describes, holders)

    def require_identified(self, coded: set[str]) -> None:
        """Refuse a variable that is never observed in a group, unless chance could explain that."""
        cells, groups = self.cells, {name for names in self.roles.groupings for name in names}
        # Groups with random effects borrow from one another.
        exempt = {*self.roles.episodes.subjects} | (groups - coded)
        for other in (name for name in self.roles.variables if name not in exempt):
            codes, levels = factorize(cells.table[other])
            is_factor = other in coded or not is_number(cells.table[other])
            if len(levels) > (_FEW_GROUPS if is_factor else 2):
                continue
            rows = cells.is_fitted & (codes >= 0)
            sizes = np.bincount(codes[rows], minlength=len(levels))
            for name, blank in cells.blank.items():
                is_unseen = np.bincount(codes[rows], ~blank[rows], len(levels)) == 0
                is_telling = (sizes >= _FEW_ROWS) & (blank[rows].mean() ** sizes < 1e-4)
                for k in np.flatnonzero(is_unseen & is_telling):
                    raise ValueError(
                        f"{name!r} is missing in all {sizes[k]:,} rows with {other} = "
                        f"{levels[k]!r}, so nothing says what it is like there. If it does not "
                        f"apply to them, write {spelled(name)}.fillna(0); else leave out the "
                        "variable or those rows."
                    )


def learn_joint_model(
    specifications: Mapping[str, Specification],
    roles: Roles,
    cells: Cells,
    kinds: ImputationKinds,
    only_events: bool | None,
    random: np.random.Generator,
) -> tuple[JointModel, Table]:
    """Fit a first joint model. Also returns the completed rows from which a chain can start."""
    learner = _Learner(roles, cells, kinds, cells.hot_deck(random))
    found = [each for item in specifications.items() for each in learner.problems(*item)]
    factors = [f for _, problem, _ in found for f in problem.structure.predictors.factors]
    coded = {str(factor.column) for factor in factors if factor.levels is not None}
    learner.require_identified(coded)
    fits, nodes, stand_ins = {}, {}, set()
    for key, problem, holders in found:
        if learner.needs_levels(problem.structure, coded):
            stand_ins.add(key)
            problem = rebind(replace(problem.specification, kind=kinds.ordinal[0]), problem.rows)
        fits[key] = estimate(with_learnt_terms(problem, None))
        if cells.blank.keys() & {*problem.structure.variables}:
            stand_in = learner.allowing_for_groups(fits[key], holders)
            stand_ins.update([key] * (stand_in is not None))
            nodes[key] = Model(stand_in or fits[key], cells.holds(holders), holders)
    network = Network(graph_of(fits), fits, next(iter(fits.values())).counts)
    causes = causes_by_time({key: fits[key] for key in nodes}).items()
    censoring = dict(each for _, keys in causes for each in learner.censorings(network, keys))
    found_statuses = {time: learner.status(network, keys, only_events) for time, keys in causes}
    statuses = {time: model for time, model in found_statuses.items() if model is not None}
    exogenous = learner.exogenous(network, coded)
    return JointModel(
        cells, nodes, frozenset(stand_ins), exogenous, censoring, statuses
    ), learner.table
