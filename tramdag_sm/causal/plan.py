"""Which nodes an average integrates over, and which variables the rows supply."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.interventions import IntervenedGraph, Needs
from tramdag_sm.causal.parents import rough_parents
from tramdag_sm.causal.schedule import Step, in_order, summed_over
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks

_MAX_SUMMED, _MAX_SUMMED_BESIDE_DRAWN = 512, 8  # combinations of levels
_MAX_CARRIED, _MAX_CARRIED_BESIDE_DRAWN = 32, 16  # those held at once along a chain
_FEW_STEPS = 3


@dataclass(frozen=True, eq=False)
class Plan:
    """What must be computed to reach the variables ``wanted``. It holds no rows."""

    intervened: IntervenedGraph
    structures: Mapping[str, Structure]
    wanted: Sequence[str]
    #: The nodes whose values come from their models, and not from the rows.
    modelled: frozenset[str]
    #: The nodes that some rows lack, under ``missing="nodewise"``. There they are modelled.
    incomplete: frozenset[str]
    #: Whether a target needs the outcome's value, and not just its distribution.
    needs_value: bool = False
    #: Those of `variables` that the population has no column for.
    absent: frozenset[str] = frozenset()
    #: For a nested counterfactual: the treatment, and the mediators that ignore its change.
    treatment: str = ""
    through: tuple[str, ...] = ()

    @cached_property
    def needs(self) -> Needs:
        """The variables that are drawn, supplied and set."""
        return self.intervened.trace(self.wanted, self.modelled)

    @cached_property
    def outcome(self) -> str:
        """The last node."""
        return self.needs.drawn[-1]

    @cached_property
    def steps(self) -> list[str]:
        """The nodes that are integrated over: the outcome too, if its value is read."""
        read = (self.outcome in self.intervened.reads[name] for name in self.needs.assigned)
        return self.needs.drawn if self.needs_value or any(read) else self.needs.drawn[:-1]

    @property
    def has_many_steps(self) -> bool:
        """Whether the cost of each point matters more than the last digits of the integral."""
        return len(self.steps) > _FEW_STEPS

    @cached_property
    def is_deep(self) -> bool:
        """Whether some variable that is set acts only along long chains, which may damp it."""
        parents, steps = self.intervened.rewired.parents, set(self.steps) - {self.outcome}
        distance = {self.outcome: 0.0}  # the fewest steps on an indirect path to the outcome
        for name in filter(distance.__contains__, reversed(self.intervened.order)):
            for parent in parents[name] if name in steps or name == self.outcome else ():
                if name in steps or parent in steps:
                    length = distance[name] + (name in steps)
                    distance[parent] = min(distance.get(parent, np.inf), length)
        return any(distance.get(name, 0) >= _FEW_STEPS for name in self.needs.assigned)

    @cached_property
    def rough(self) -> frozenset[str]:
        """The steps that are discrete, or at whose values a term, rule or event may jump."""
        names = {*self.wanted, *(k for k in self.steps if self.structures[k].is_discrete)}
        names.update(*(self.intervened.reads[name] for name in self.needs.assigned))
        names.update(*(rough_parents(self.structures[name]) for name in self.needs.drawn))
        return frozenset(names.intersection(self.steps))

    @cached_property
    def _worlds(self) -> tuple[Needs, Needs]:
        """What a nested counterfactual computes under the reference, and what after that."""
        graph, first = self.intervened.rewired, self.intervened.trace(self.through, self.modelled)
        changed, needed = {self.treatment}, set(self.wanted)
        for name in graph.order:
            if name not in self.through and changed.intersection(graph.parents[name]):
                changed.add(name)
        for name in filter(needed.__contains__, reversed(graph.order)):
            needed.update(() if name in self.through else graph.parents[name])
        shared = {*first.drawn, *first.assigned} - (changed & needed)
        drawn = [k for k in self.needs.drawn if k not in shared]
        if self.treatment in first.drawn:  # its natural value is the same in both worlds
            drawn = [k for k in drawn if k != self.treatment]
        return first, Needs(drawn, [], [k for k in self.needs.assigned if k not in shared])

    @cached_property
    def witnesses(self) -> list[str]:
        """The recanting witnesses: nodes that a nested counterfactual needs in both worlds."""
        if not self.through:
            return []
        first, second = self._worlds
        return [name for name in first.drawn if name in second.drawn]

    @property
    def has_other_paths(self) -> bool:
        """Whether the treatment acts past the mediators in ``through``."""
        return self.treatment in self._worlds[1].assigned

    def _in_order(self, direct: tuple[str, ...], is_nested: bool) -> list[Step]:
        worlds = self._worlds if is_nested else (Needs([], [], []), self.needs)
        return in_order(self.intervened, worlds, self.steps, self.outcome, self.wanted, direct)

    @cached_property
    def _schedules(self) -> dict[tuple[tuple[str, ...], bool], list[Step]]:
        return {}

    def schedule(self, direct: tuple[str, ...] = (), is_nested: bool = False) -> list[Step]:
        """List the steps of a scenario, which sets ``direct`` in the outcome's equation."""
        if (direct, is_nested) not in self._schedules:
            steps = self._scheduled(self._in_order(direct, is_nested), self.summed)
            self._schedules[direct, is_nested] = steps
        return self._schedules[direct, is_nested]

    def _scheduled(self, steps: list[Step], summed: Mapping[str, int]) -> list[Step]:
        return summed_over(steps, summed, self.intervened.is_random, self.has_many_steps)

    def _most_carried(self, summed: Mapping[str, int]) -> int:
        orders = (self._in_order((), is_nested) for is_nested in {False, bool(self.through)})
        return max(step.width for steps in orders for step in self._scheduled(steps, summed))

    @cached_property
    def width(self) -> int:
        """The most combinations of summed levels that are held at once."""
        return self._most_carried(self.summed)

    @cached_property
    def summed(self) -> dict[str, int]:
        """The steps that are summed over, with their numbers of levels."""
        discrete = (name for name in self.steps if self.structures[name].is_discrete)
        sizes = {k: self.structures[k].atoms.size for k in discrete if k not in self.witnesses}
        all_discrete = len(sizes) == len(self.steps) and not self.intervened.is_random
        if all_discrete and math.prod(sizes.values()) <= _MAX_SUMMED:
            return sizes
        if self.has_many_steps:
            # Beside draws, a sum multiplies the points. That pays only in a chain, where the
            # scenarios' discrete draws would soon coincide and lose a small effect.
            most = _MAX_CARRIED if all_discrete else _MAX_CARRIED_BESIDE_DRAWN * self.is_deep
            return sizes if self._most_carried(sizes) <= most else {}
        chosen: dict[str, int] = {}
        for name, size in sizes.items():
            if size * math.prod(chosen.values()) <= _MAX_SUMMED_BESIDE_DRAWN:
                chosen[name] = size
        return chosen

    @cached_property
    def drawn(self) -> dict[str, int]:
        """The steps that take Sobol points, with the dimension of their noise.

        A random rule is listed too, so that each row gets many points to average it over.
        """
        drawn = (name for name in self.steps if name not in self.summed)
        rule = {"\0rule": 1} if self.intervened.is_random else {}
        return {name: len(self.structures[name].noise_names(name)) for name in drawn} | rule

    @cached_property
    def _tolerated(self) -> Blanks:
        """The missing values that the terms deal with themselves."""
        used = self.needs.drawn if self.incomplete else self.structures
        blanks = Blanks.of(
            reader for name in used for reader in self.structures[name].readers(False)
        )
        return replace(blanks, allowed=blanks.allowed.difference(self.wanted))

    @cached_property
    def fills(self) -> bool:
        """Whether a node that the rows supply may be missing in some, and so modelled there."""
        return bool(self.incomplete.intersection(self.needs.supplied) - self._tolerated.allowed)

    @cached_property
    def variables(self) -> list[str]:
        """The columns that some row may have to supply."""
        graph, supplied = self.intervened.graph, self.needs.supplied
        further = graph.ancestors(supplied) - self.modelled if self.fills else ()
        return [name for name in graph.variables if name in supplied or name in further]

    @cached_property
    def nodes(self) -> list[str]:
        """The nodes on whose parameters the answer may depend."""
        filled = [name for name in self.variables if name in self.structures and self.fills]
        return [*filled, *self.needs.drawn]

    @property
    def blanks(self) -> Blanks:
        """The missing values with which a row still counts."""
        if not self.fills:
            return self._tolerated
        return Blanks(frozenset(self.variables), (*self._tolerated.readers, _Fillable(self)))

    def _lacking(self, blank: set[str]) -> "Plan | None":
        """Return the plan for rows without some values; None if no model can supply them."""
        plan, graph = self, self.intervened.graph
        while absent := blank.intersection(plan.needs.supplied) - self._tolerated.allowed:
            if not absent <= self.structures.keys():
                return None
            # Observed descendants would be inconsistent with a drawn value, so model them too.
            plan = replace(plan, modelled=plan.modelled | absent | graph.descendants(absent))
        return plan

    def patterns(self, table: Table, rows: Array) -> Iterator[tuple["Plan | None", Array]]:
        """Split ``rows`` by the values that they lack, each part with its plan."""
        if not self.fills:
            yield self, rows
            return
        given = [name for name in self.variables if name in table.columns]
        flags = pd.DataFrame({name: pd.isna(table[name][rows]) for name in given})
        for alike in flags.groupby(given).indices.values():
            blank = set(self.variables).difference(flags.columns[~flags.iloc[alike[0]]])
            yield self._lacking(blank), rows[alike]

    def blocks(self, table: Table, rows: Array) -> Iterator[tuple["Plan", Array]]:
        """Cut ``rows`` into blocks that share a plan."""
        for plan, alike in self.patterns(table, rows):
            assert plan is not None
            most = min(2**14 if plan.drawn else 2**16, 2**19 // plan.width)
            for piece in row_blocks(alike.size, most if table.columns else alike.size):
                yield plan, alike[piece]


@dataclass(frozen=True)
class _Fillable:
    """A `ColumnReader` that can use a row if models can supply what the row lacks."""

    plan: Plan

    @property
    def variables(self) -> list[str]:
        return [name for name in self.plan.variables if name not in self.plan.absent]

    optional = variables

    def lacking(self, table: Table) -> Array:
        flags = np.zeros(table.n_rows, bool)
        for plan, rows in self.plan.patterns(table, np.arange(table.n_rows)):
            flags[rows] = plan is None
        return flags
