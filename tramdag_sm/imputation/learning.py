"""Fitting a first joint model, to rows whose blanks hold a hot deck."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.weighting.working import Adjusters
from tramdag_sm.fit.binding import bind, rebind
from tramdag_sm.fit.estimate import estimate
from tramdag_sm.fit.problem import Problem
from tramdag_sm.fit.search.rounds import with_learnt_terms
from tramdag_sm.formula.syntax import Formula
from tramdag_sm.imputation.cells import Cells
from tramdag_sm.imputation.joint import JointModel, Model, causes_by_time
from tramdag_sm.imputation.selection import Roles
from tramdag_sm.imputation.survival import censored_column, endings
from tramdag_sm.imputation.working import (
    FEW_VALUES,
    ImputationKinds,
    censoring_model,
    working_model,
)
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.sample import OFFSET, Selection
from tramdag_sm.rows.table import Column, Table, seen_levels

_MANY_LEVELS = 60
_FEW_CENSORED = 20  # fewer tell nothing of the covariates


@dataclass(frozen=True, eq=False)
class _Learner:
    """Each model learns from the rows that have its outcome, lest the hot deck pass for ties."""

    roles: Roles
    cells: Cells
    kinds: ImputationKinds
    table: Table

    def _describes(self, is_personal: bool) -> Array:
        return self.cells.is_earliest | (not is_personal)

    def _observed(self, name: str) -> Column:
        return self.cells.table[name][~self.cells.blank[name] & self.cells.is_fitted]

    def _require_alike(self, structure: Structure, learns: Array, describes: Array) -> None:
        """Refuse to impute an outcome in rows of a kind in which it is never observed."""
        refusal = f"{structure.outcome.name!r} is never observed in rows like some that lack it."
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

    def problems(self, name: str, node: Specification) -> Iterator[tuple[str, Problem, Array]]:
        """Yield a node's problems by key, with flags for the rows that they describe."""
        cells, table, parts = self.cells, self.table, self.roles.responses[name]
        describes = self._describes(
            bool(self.roles.episodes.subject) and node.subject is None and len(parts) < 3
        )
        learns = (
            describes & cells.is_fitted & cells.known([k for part in parts for k in part.variables])
        )
        extra = {OFFSET: table[OFFSET]} if OFFSET in table.columns else {}
        selection = Selection(cells.repeats, cells.sample_weights, "drop", learns, extra)
        for key, problem in bind({name: node}, pd.DataFrame(table.columns), selection)[1].items():
            self._require_alike(problem.structure, learns, describes)
            problem.structure.check_imputable([*cells.blank])
            yield key, problem, describes

    def needs_levels(self, structure: Structure, coded: set[str]) -> bool:
        """Whether a continuous model, such as Lm, is the node of a variable with few values."""
        if structure.is_discrete or (name := structure.outcome.name) not in self.cells.blank:
            return False
        is_few = len(seen_levels(self._observed(name))[0]) <= FEW_VALUES
        return structure.outcome.kind == "plain" and (is_few or name in coded)

    def _adjusters(
        self, network: Network, variables: list[str], name: str | None = None
    ) -> Adjusters:
        """Collect the nodes' terms in these ``variables``, for a working model of ``name``.

        A factor of very many levels, such as matched sets, would make every draw slow. It enters
        through what is observed of ``name`` in the other rows of the same level.
        """
        adjusters = Adjusters.of(network, network.graph.order, variables)
        large = {k: f for k, f in adjusters.factors.items() if len(f.levels or ()) > _MANY_LEVELS}
        terms = [term for term in adjusters.terms if large.keys().isdisjoint(term)]
        for code, factor in large.items() if name is not None else ():
            for k, column in enumerate(self.cells.of_mates(str(name), factor.values(self.table))):
                self.table.columns[private := f"\0{name} by {code} {k}"] = column
                terms.append((private,))
        private_columns = [term[0] for term in terms if term[0].startswith("\0")]
        return replace(adjusters, variables=variables + private_columns, terms=terms)

    def exogenous(self, network: Network, coded: set[str]) -> dict[str, Model]:
        """Model each on the complete ones, and on those that have fewer blanks."""
        cells, blank, models = self.cells, self.cells.blank, {}
        incomplete = [name for name in network.graph.exogenous if name in blank]
        incomplete.sort(key=lambda name: (name not in cells.personal, blank[name].sum()))
        # Those who enter late are survivors, so their covariates depend on when they enter.
        entries = [k for part in network.episodes.parts[:1] for k in part.variables]
        given = [k for k in dict.fromkeys(network.graph.exogenous + entries) if k not in incomplete]
        for name in incomplete:
            describes = self._describes(name in cells.personal)
            kinds = self.kinds.for_column(self._observed(name), name in coded)
            response = Formula(f"model of {name!r}", "plain", (name,))
            adjusters = self._adjusters(network, given, name)
            learns = describes & ~blank[name] & cells.is_fitted
            fit = working_model(kinds, response, adjusters, cells, self.table, learns, describes)
            models[name] = Model(fit, describes)
            given.append(name)
        return models

    def censoring(self, network: Network, keys: list[str]) -> Model | None:
        """Model the censoring if times are missing, or if it depends on an incomplete parent."""
        cells, structures = self.cells, [network.nodes[key].structure for key in keys]
        outcomes, (*times, status) = (
            [s.outcome for s in structures],
            structures[0].outcome.expressions,
        )
        if (times[1:] and self.roles.episodes.subject) or not all(part.is_column for part in times):
            return None  # most episodes end because a covariate changes
        has_time, has_status = cells.known(times[-1].variables), cells.known(status.variables)
        is_censored, is_known = np.zeros(has_time.size), has_time & has_status
        is_censored[is_known] = endings(outcomes, self.table.take(np.flatnonzero(is_known))) == len(
            keys
        )
        if is_censored.sum() < (_FEW_CENSORED if has_time.all() else 1):
            return None
        self.table.columns[flag := censored_column(outcomes[0])] = is_censored
        codes = (*(part.variables[0] for part in times), flag)
        response = Formula(f"model of the censoring of {outcomes[0].name!r}", "Surv", codes)
        adjusters = self._adjusters(network, structures[0].predictors.variables)
        with suppress(*[ValueError] * int(has_time.all())):
            fit = censoring_model(
                self.kinds.censoring,
                response,
                adjusters,
                cells,
                self.table,
                is_known & cells.is_fitted,
            )
            if not has_time.all() or cells.blank.keys() & {*fit.structure.predictors.variables}:
                return Model(fit, has_status)
        return None

    def status(self, network: Network, key: str) -> Model | None:
        """Model the status given the time, if some rows have only the time."""
        cells, structure = self.cells, network.nodes[key].structure
        time, status = (part.variables for part in structure.outcome.expressions[-2:])
        has_time, has_status = cells.known(time), cells.known(status)
        if not (has_time & ~has_status).any():
            return None
        adjusters = self._adjusters(network, structure.predictors.variables + time)
        adjusters = replace(adjusters, curved={**adjusters.curved, time[0]: (0.0, 0.0)})
        response, kinds = (
            Formula(f"model of {status[0]!r}", "plain", (status[0],)),
            [self.kinds.unordered],
        )
        learns = has_time & has_status & cells.is_fitted
        fit = working_model(
            kinds, response, adjusters, cells, self.table, learns, self._describes(False)
        )
        return Model(fit, has_status)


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
        if learner.needs_levels(problem.structure, coded):
            stand_ins.add(key)
            problem = rebind(replace(problem.specification, kind=kinds.ordinal[0]), problem.rows)
        fits[key] = estimate(with_learnt_terms(problem, None))
        if cells.blank.keys() & {*problem.structure.variables}:
            nodes[key] = Model(fits[key], describes)
    network = Network(graph_of(fits), fits, next(iter(fits.values())).counts)
    causes = causes_by_time({key: fits[key] for key in nodes}).items()
    censoring = {
        time: model for time, keys in causes if (model := learner.censoring(network, keys))
    }
    statuses = {time: model for time, keys in causes if (model := learner.status(network, keys[0]))}
    exogenous = learner.exogenous(network, coded)
    return JointModel(
        cells, nodes, frozenset(stand_ins), exogenous, censoring, statuses
    ), learner.table
