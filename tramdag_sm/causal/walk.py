"""Passing a batch of points down the graph, under one scenario."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.integration import Batch, Scenario, WeightedPoints
from tramdag_sm.causal.interventions import natural_key
from tramdag_sm.causal.network import Params
from tramdag_sm.causal.schedule import POINT, Step
from tramdag_sm.causal.targets import Target, ValuesAndGradient
from tramdag_sm.node.conditional import Conditional
from tramdag_sm.rows.table import Column, Table


@dataclass(frozen=True, eq=False)
class State:
    """The points between two steps."""

    #: The variables that were drawn or set, and are still needed.
    table: Table
    #: Each point's row, and its share of that row.
    owner: Array
    share: Array
    #: For each of `Step.keys`, each point's Sobol point or level.
    codes: dict[int, Array]
    #: The rows' columns at the points, as far as they were read; None if the points are the rows.
    supplied: dict[str, Column] | None = field(default_factory=dict)

    def take(self, source: Array, share: Array) -> "State":
        """Make new points from those at ``source``."""
        codes = {key: each[source] for key, each in self.codes.items()}
        return State(self.table.take(source), self.owner[source], share, codes)

    def read(self, rows: Table, names: Iterable[str]) -> Table:
        """Return some variables at the points. Those not computed come from the ``rows``."""
        columns, supplied = {}, rows.columns if self.supplied is None else self.supplied
        for name in names:
            if name not in self.table.columns and name not in supplied:
                supplied[name] = rows[name][self.owner]
            columns[name] = self.table[name] if name in self.table.columns else supplied[name]
        return replace(self.table, columns=columns)


def added_by(places: Array, values: Array, size: int) -> Array:
    """Add up the last axis of ``values`` by ``places``."""
    return np.array([np.bincount(places, each, size) for each in values])


@dataclass(frozen=True, eq=False)
class Spread:
    """Each of ``size`` points became one for each Sobol point of its row."""

    size: int
    source: Array
    factor: Array

    def before(self, values: Array) -> Array:
        """Average sums by points over the step."""
        return added_by(self.source, values * self.factor, self.size)


@dataclass(frozen=True, eq=False)
class NodeStep:
    """A node's distribution at the points of ``state``, given its ``parents``."""

    name: str
    state: State
    parents: Table
    rows: Conditional


@dataclass(frozen=True, eq=False)
class Draw(NodeStep):
    """Each point drew a value at the step in this ``place``."""

    place: int
    numbers: Array

    def before(self, values: Array) -> Array:
        """Average sums by points over the step."""
        return values


@dataclass(frozen=True, eq=False)
class Sum(NodeStep):
    """Each group of points that had become alike was replaced by one point for each level."""

    #: Levels by points.
    masses: Array
    group: Array
    #: Levels by groups: which pairs have any mass, and so became points.
    is_possible: Array
    #: For each new point, a member of its group.
    source: Array

    def by_level(self, values: Array) -> Array:
        """Lay the new points' values out as sums by levels by old points."""
        shape = len(values), *self.is_possible.shape
        if values.shape[1] == self.is_possible.size:
            return values.reshape(shape).take(self.group, axis=2)
        full = np.zeros(shape)
        full[:, self.is_possible] = values
        return full.take(self.group, axis=2)

    def before(self, values: Array) -> Array:
        """Average sums by points over the step."""
        return np.einsum("tkn,kn->tn", self.by_level(values), self.masses)


def _groups(state: State, keys: Iterable[int]) -> tuple[Array, Array]:
    """Number the points that agree in their row and in ``keys``. Also return a member of each."""
    keys = sorted(keys)
    code = state.codes[POINT] if POINT in keys else state.owner
    for levels in (state.codes[key] for key in keys if key != POINT):
        code = code * (levels.max() + 1) + levels
    member = np.full(code.max() + 1, -1)
    member[code] = np.arange(code.size)
    return (np.cumsum(member >= 0) - 1)[code], member[member >= 0]


class Walk:
    """A batch's way from its rows to the outcome's distribution.

    Parameters
    ----------
    batch : Batch
    scenario : Scenario
    params : mapping
        The nodes' internal parameters.
    is_recorded : bool
        Keep each step in ``record``, for derivatives.
    redraw : tuple, optional
        A `Draw` of another walk to start from, and what to add to its noise.
    """

    def __init__(
        self,
        batch: Batch,
        scenario: Scenario,
        params: Params,
        is_recorded: bool = False,
        redraw: tuple[Draw, Array] | None = None,
    ) -> None:
        self.batch, self.scenario, self.params = batch, scenario, params
        self.plan = plan = batch.plan
        self.record: list[Spread | Draw | Sum] = []
        self._is_recorded, self._redraw = is_recorded, redraw
        size, structure = batch.rows.size, plan.structures[plan.outcome]
        state = State(Table({}, size, batch.table.drawn), np.arange(size), batch.share, {}, None)
        if batch.encoded is not None and scenario in batch.encoded:
            table, covariates = batch.encoded[scenario]
        else:
            *steps, last = plan.schedule(tuple(scenario.direct), scenario.reference is not None)
            state, start = (state, 0) if redraw is None else (redraw[0].state, redraw[0].place)
            for place in range(start, len(steps)):
                state = self._step(place, steps[place], state)
            table = state.read(batch.table, last.reads)
            covariates = structure.encode(table)
            if batch.encoded is not None:
                batch.encoded[scenario] = table, covariates
        outcome = structure.distribution(covariates, params[plan.outcome])
        self.points = WeightedPoints(table, outcome, state.owner, state.share, plan.steps)

    def _note(self, step: Spread | Draw | Sum) -> None:
        if self._is_recorded:
            self.record.append(step)

    def _step(self, place: int, step: Step, state: State) -> State:
        if step.is_random and POINT not in state.codes:
            state = self._spread(state)
        if step.setting is not None:
            return self._set(step, state)
        name, structure = step.name, self.plan.structures[step.name]
        parents = state.read(self.batch.table, step.reads)
        if self._redraw is not None and self._redraw[0].place == place:
            rows, nudge = self._redraw[0].rows, self._redraw[1]
        else:
            rows, nudge = structure.conditional(parents, self.params[name]), None
        node = NodeStep(name, state, parents, rows)
        spent = {*step.spent, natural_key(name)}
        live = state.table.select(k for k in state.table.columns if k not in spent)
        state = replace(state, table=live)
        if step.is_random:
            noise = self.batch.noise[name].take(state.codes[POINT], axis=0)
            numbers = rows.from_noise(noise if nudge is None else noise + nudge)
            self._note(Draw(name, node.state, parents, rows, place, numbers))
            column = structure.to_column(numbers)
        else:
            state = self._sum(place, step, state, node)
            column = structure.to_column(structure.atoms)[state.codes[place]]
        table = self.plan.intervened.marked(state.table.assign({name: column}), name, True)
        return replace(state, table=table)

    def _set(self, step: Step, state: State) -> State:
        name, rows = step.name, self.batch.table
        setting = getattr(self.scenario, str(step.setting))[name]
        table = state.read(rows, [*rows.columns, *state.table.columns])
        table = self.plan.intervened.assign(name, setting, table)
        kept = [*state.table.columns, name, natural_key(name)]
        return replace(state, table=table.select(k for k in kept if k in table.columns))

    def _spread(self, state: State) -> State:
        counts = self.batch.counts
        each = counts[state.owner]
        source = np.repeat(np.arange(each.size), each)
        offsets = np.cumsum(counts)[state.owner] - np.cumsum(each)
        factor = np.repeat(1 / each, each)
        self._note(Spread(each.size, source, factor))
        spread = state.take(source, state.share[source] * factor)
        spread.codes[POINT] = np.arange(source.size) + offsets[source]
        return spread

    def _sum(self, place: int, step: Step, state: State, node: NodeStep) -> State:
        masses = node.rows.masses(self.plan.structures[step.name].atoms).T
        keys = step.keys - {place}
        group, member = _groups(state, keys)
        share = added_by(group, masses * state.share, member.size)
        level, which = (is_possible := share > 0).nonzero()
        source = member[which]
        self._note(
            Sum(**vars(node), masses=masses, group=group, is_possible=is_possible, source=source)
        )
        state = replace(state, codes={key: state.codes[key] for key in keys})
        state = state.take(source, share[is_possible])
        state.codes[place] = level
        return state

    def values(self, target: Target, weights: Array | None = None) -> ValuesAndGradient:
        """Evaluate a target at the points, as `Target.evaluate` does."""
        values, gradient = target.evaluate(self.points, weights)
        if not np.isfinite(values).all():
            raise ValueError(
                f"The fitted tail of {self.plan.outcome!r} is too heavy to have a mean. Ask for "
                "a quantile, an event or a restricted mean."
            )
        return values, gradient

    def by_row(self, values: Array) -> Array:
        """Return what values at the points add to each row's average."""
        return np.bincount(self.points.owner, values * self.points.share, self.batch.rows.size)
