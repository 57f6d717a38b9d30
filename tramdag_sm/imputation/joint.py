"""The joint model of the incomplete rows: the user's nodes, and working models of the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.weighting.working import Adjusters
from tramdag_sm.fit.binding import bind, rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.rounds import with_learnt_terms
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.imputation.components import Component
from tramdag_sm.imputation.moves import Unknown
from tramdag_sm.imputation.selection import Roles
from tramdag_sm.imputation.survival import FollowUp, censored_column, endings
from tramdag_sm.imputation.values import Values
from tramdag_sm.imputation.working import (
    FEW_VALUES,
    ImputationKinds,
    censoring_model,
    working_model,
)
from tramdag_sm.node.specification import Specification
from tramdag_sm.rows.sample import OFFSET, Selection
from tramdag_sm.rows.table import Table, seen_levels

_FEW_CENSORED = 20  # fewer tell nothing of the covariates


class _Model(NamedTuple):
    """A fit, with flags for the rows that it describes."""

    fit: NodeFit
    describes: Array


@dataclass(frozen=True, eq=False)
class JointModel:
    """Each mapping lists parents before their children."""

    cells: Cells
    #: By key, the user's nodes that read an incomplete column.
    nodes: Mapping[str, _Model]
    #: The keys of those that another kind of model stands in for.
    stand_ins: frozenset[str]
    #: The working models: by variable, and by the column of a time.
    exogenous: Mapping[str, _Model]
    censoring: Mapping[str, _Model]
    statuses: Mapping[str, _Model]

    def with_fits(self, fits: Mapping[str, NodeFit], table: Table) -> "JointModel":
        """Take these ``fits`` of the user's nodes, and refit the other models to ``table``."""
        refits = {
            id(component.fit): component.refitted(self.cells, table).fit
            for component in self.components
            if all(component.fit is not self.nodes[k].fit for k in self._taken(fits))
        }
        refits |= {id(self.nodes[key].fit): fits[key] for key in self._taken(fits)}
        parts = {
            name: {k: m._replace(fit=refits[id(m.fit)]) for k, m in getattr(self, name).items()}
            for name in ("nodes", "exogenous", "censoring", "statuses")
        }
        return replace(self, **parts)  # type: ignore[arg-type]

    def _taken(self, fits: Mapping[str, NodeFit]) -> list[str]:
        return [key for key in self.nodes if key in fits and key not in self.stand_ins]

    @cached_property
    def _parts(self) -> tuple[dict[int, Component], list[Unknown]]:
        """Work from the leaves up: a blank matters only if something observed depends on it."""
        components: dict[int, Component] = {}
        cells, unknowns = self.cells, []
        models = [*self.exogenous.values(), *self.nodes.values(), *self.censoring.values()]
        for fit, describes in reversed(models):
            outcome = fit.structure.outcome
            component = Component(fit, describes, describes & _is_observed(cells, fit))
            if outcome.kind == "plain" and (name := outcome.variables[0]) in cells.blank:
                children = [child for child in components.values() if name in child.parents]
                observed = cells.table[name][~cells.blank[name] & cells.is_fitted]
                unknown = Unknown(name, cells, component, children, Values(fit.structure, observed))
                counts = component.counts | (describes & unknown.is_informed)
                unknowns.append(
                    replace(unknown, model=(component := replace(component, counts=counts)))
                )
            components[id(fit)] = component
        for fit, describes in self.statuses.values():
            components[id(fit)] = Component(fit, describes, describes)
        return components, unknowns[::-1]

    @cached_property
    def components(self) -> list[Component]:
        """All the models."""
        return list(self._parts[0].values())

    @cached_property
    def factors(self) -> list[Component]:
        """The models whose product is the joint density."""
        return self.components[: len(self.components) - len(self.statuses)]

    def component(self, model: _Model | None) -> Component | None:
        """Return the component of one of the models."""
        return None if model is None else self._parts[0][id(model.fit)]

    @property
    def unknowns(self) -> list[Unknown]:
        """The incomplete variables, but for times and their statuses."""
        return self._parts[1]

    @cached_property
    def follow_ups(self) -> list[FollowUp]:
        """The censored outcomes that are incomplete."""
        found = []
        for time, keys in _causes({k: model.fit for k, model in self.nodes.items()}).items():
            causes = [self._parts[0][id(self.nodes[key].fit)] for key in keys]
            if not self.cells.known(causes[0].structure.outcome.variables).all():
                others = (
                    self.component(part.get(time)) for part in (self.censoring, self.statuses)
                )
                found.append(FollowUp(self.cells, causes, *others))
        return found

    @cached_property
    def changing(self) -> list[str]:
        """The data's columns in which a chain draws values."""
        return list(dict.fromkeys([*self.cells.blank, *self.statuses]))

    @property
    def needs_chain(self) -> bool:
        """Whether some imputed value bears on the parameters."""
        return bool(self.follow_ups) or any(u.is_informed.any() for u in self.unknowns)

    def describe(self) -> dict[str, str]:
        """Say which model each variable is drawn from."""
        words: dict[str, str] = {}
        for key, (fit, _) in [*self.exogenous.items(), *self.nodes.items()]:
            is_own = key in self.nodes and key not in self.stand_ins
            model = f"{'its node' if is_own else 'working model'} ({fit.structure.kind.name})"
            words |= dict.fromkeys(fit.structure.outcome.variables, model)
        return words


def _is_observed(cells: Cells, fit: NodeFit) -> Array:
    """Flag the rows that hold some of a model's outcome. Censoring needs the status."""
    outcome = fit.structure.outcome
    if outcome.kind != "Surv":
        return cells.known(outcome.variables)
    return np.any([cells.known(part.variables) for part in outcome.expressions[-2:]], axis=0)


def _causes(fits: Mapping[str, NodeFit]) -> dict[str, list[str]]:
    """Group the keys of the right-censored nodes by their time."""
    found: dict[str, list[str]] = {}
    for key, fit in fits.items():
        if (outcome := fit.structure.outcome).kind == "Surv":
            found.setdefault(outcome.name, []).append(key)
    return found


@dataclass(frozen=True, eq=False)
class _Learner:
    """Fits the first models, to rows whose blanks hold a hot deck."""

    roles: Roles
    cells: Cells
    kinds: ImputationKinds
    table: Table

    @property
    def _everyone(self) -> Array:
        return np.ones(self.table.n_rows, bool)

    def problems(self, name: str, node: Specification) -> Iterator[tuple[str, Problem, Array]]:
        """Learn a node from the rows that have its outcome, lest the hot deck pass for ties."""
        cells, frame = self.cells, pd.DataFrame(self.table.columns)
        parts = self.roles.responses[name]
        is_personal = self.roles.episodes.subject and node.subject is None and len(parts) < 3
        describes = cells.is_earliest if is_personal else self._everyone
        known = cells.known([variable for part in parts for variable in part.variables])
        repeats = 1.0 if cells.repeats is None else cells.repeats
        weights = cells.weights / repeats if "sample" in cells.weighting else None  # type: ignore[operator]
        extra = {OFFSET: self.table[OFFSET]} if OFFSET in self.table.columns else {}
        selection = Selection(
            cells.repeats, weights, "drop", describes & known & cells.is_fitted, extra
        )
        for key, problem in bind({name: node}, frame, selection)[1].items():
            try:
                problem.structure.encode(self.table.take(np.flatnonzero(describes & ~known)))
            except ValueError as error:
                outcome = problem.structure.outcome.name
                raise ValueError(
                    f"{outcome!r} cannot be imputed where no observed row is alike. {error}"
                ) from error
            problem.structure.check_imputable([*cells.blank])
            yield key, problem, describes

    def _observed(self, name: str) -> object:
        return self.cells.table[name][~self.cells.blank[name] & self.cells.is_fitted]

    def needs_levels(self, problem: Problem, coded: set[str]) -> bool:
        """Whether a continuous model, such as Lm, is the node of a variable with few values."""
        structure = problem.structure
        if structure.is_discrete or (name := structure.outcome.name) not in self.cells.blank:
            return False
        is_few = len(seen_levels(self._observed(name))[0]) <= FEW_VALUES
        return structure.outcome.kind == "plain" and (is_few or name in coded)

    def exogenous(self, network: Network, coded: set[str]) -> dict[str, _Model]:
        """Model each on the complete ones, and on those that have fewer blanks."""
        cells, blank, models = self.cells, self.cells.blank, {}
        incomplete = [name for name in network.graph.exogenous if name in blank]
        incomplete.sort(key=lambda name: (name not in cells.personal, blank[name].sum()))
        # Those who enter late are survivors, so their covariates depend on when they enter.
        entries = (s.outcome.expressions[:-2] for s in network.structures.values())
        given = [*network.graph.exogenous, *(k for e in entries for p in e for k in p.variables)]
        given = [name for name in dict.fromkeys(given) if name not in incomplete]
        for name in incomplete:
            describes = cells.is_earliest if name in cells.personal else self._everyone
            rows = np.flatnonzero(describes & ~blank[name] & cells.is_fitted)
            kinds = self.kinds.for_column(self._observed(name), name in coded)
            response = Formula(f"model of {name!r}", "plain", (name,))
            adjusters = Adjusters.of(network, network.graph.order, given)
            fit = working_model(kinds, response, adjusters, cells.sample(self.table, rows))
            models[name] = _Model(fit, describes)
            given.append(name)
        return models

    def follow_up(
        self, network: Network, time: str, keys: list[str]
    ) -> tuple[_Model | None, _Model | None]:
        """Model the censoring where it tells of a blank, and a missing status given its time."""
        cells, outcomes = self.cells, [network.nodes[key].structure.outcome for key in keys]
        *times, status = outcomes[0].expressions
        has_time, has_status = cells.known(times[-1].variables), cells.known(status.variables)
        rows = np.flatnonzero(has_time & has_status & cells.is_fitted)
        is_censored = np.zeros(self.table.n_rows)
        is_censored[rows] = endings(outcomes, self.table.take(rows)) == len(keys)
        others = np.flatnonzero(has_time & has_status & ~cells.is_fitted)
        is_censored[others] = endings(outcomes, self.table.take(others)) == len(keys)
        self.table.columns[flag := censored_column(outcomes[0])] = is_censored
        parents = network.nodes[keys[0]].structure.predictors.variables
        adjusters = Adjusters.of(network, network.graph.order, parents)
        sample, censoring, model = cells.sample(self.table, rows), None, None
        is_whole = not (len(times) > 1 and self.roles.episodes.subject) and times[-1].is_column
        is_whole &= all(part.is_column for part in times)
        if is_whole and is_censored.sum() >= (_FEW_CENSORED if has_time.all() else 1):
            codes = (*(part.variables[0] for part in times), flag)
            response = Formula(f"model of the censoring of {time!r}", "Surv", codes)
            try:
                fit = censoring_model(self.kinds.censoring, response, adjusters, sample)
            except ValueError:
                if not has_time.all():
                    raise
            else:
                if not has_time.all() or cells.blank.keys() & {*fit.structure.predictors.variables}:
                    censoring = _Model(fit, has_status & (cells.is_fitted | ~has_time))
        if (has_time & ~has_status).any():
            name, ends = status.variables[0], (0.0, 0.0)
            adjusters = Adjusters.of(network, network.graph.order, [*parents, time])
            adjusters = replace(adjusters, curved={**adjusters.curved, time: ends})
            response = Formula(f"model of {name!r}", "plain", (name,))
            fit = working_model([self.kinds.unordered], response, adjusters, sample)
            model = _Model(fit, has_status)
        return censoring, model


def learn_joint_model(
    specifications: Mapping[str, Specification],
    roles: Roles,
    cells: Cells,
    kinds: ImputationKinds,
    random: np.random.Generator,
) -> tuple[JointModel, Table]:
    """Fit a first joint model. Also returns the completed rows from which a chain can start."""
    learner = _Learner(roles, cells, kinds, cells.hot_deck(random))
    found = [each for item in specifications.items() for each in learner.problems(*item)]
    factors = [f for _, problem, _ in found for f in problem.structure.predictors.factors]
    coded = {str(factor.column) for factor in factors if factor.levels is not None}
    fits, nodes, stand_ins = {}, {}, set()
    for key, problem, describes in found:
        if learner.needs_levels(problem, coded):
            stand_ins.add(key)
            problem = rebind(replace(problem.specification, kind=kinds.ordinal[0]), problem.rows)
        fits[key] = estimate(with_learnt_terms(problem, None))
        structure = problem.structure
        if cells.blank.keys() & {*structure.outcome.variables, *structure.predictors.variables}:
            nodes[key] = _Model(fits[key], describes)
    network = Network(graph_of(fits), fits, next(iter(fits.values())).counts)
    censoring, statuses = {}, {}
    for time, keys in _causes({key: fits[key] for key in nodes}).items():
        censoring[time], statuses[time] = learner.follow_up(network, time, keys)
    working = ({k: m for k, m in part.items() if m is not None} for part in (censoring, statuses))
    exogenous = learner.exogenous(network, coded)
    return JointModel(cells, nodes, frozenset(stand_ins), exogenous, *working), learner.table
