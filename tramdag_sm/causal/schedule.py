"""The order in which a scenario's variables are computed, and how long each is needed.

A summed node's levels are merged once nothing that is still needed depends on them. That is
variable elimination: a chain costs the sum of its links, and not their product.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tramdag_sm.causal.interventions import IntervenedGraph, Needs

#: Stands among the places of summed steps for the Sobol point.
POINT = -1


@dataclass(frozen=True)
class Step:
    """One variable's turn. The last step is the outcome's distribution."""

    name: str
    #: The field of a `Scenario` that sets it, or None if its model gives it.
    setting: Literal["do", "direct", "reference"] | None
    reads: Sequence[str]
    #: Whether it needs the Sobol points.
    is_random: bool = False
    #: The variables that no later step reads.
    spent: Sequence[str] = ()
    #: What tells a row's points apart afterwards: `POINT`, and the places of summed steps.
    keys: frozenset[int] = frozenset()
    #: The number of combinations of those steps' levels.
    width: int = 1


def in_order(
    intervened: IntervenedGraph,
    worlds: tuple[Needs, Needs],
    integrated: Collection[str],
    outcome: str,
    wanted: Sequence[str],
    direct: Sequence[str],
) -> list[Step]:
    """List the steps under the reference and then under ``do``, as `propagate` would take them."""
    parents, reads, steps = intervened.graph.parents, intervened.reads, []
    for needs, is_reference in zip(worlds, (True, False), strict=True):
        for name in intervened.order:
            if name == outcome and not is_reference:
                steps += [Step(target, "direct", reads[target]) for target in direct]
            if name in needs.drawn and name in integrated:
                steps.append(Step(name, None, parents[name]))
            if name in needs.assigned:
                steps.append(Step(name, "reference" if is_reference else "do", reads[name]))
    known = [name for name in wanted if name != outcome or name in integrated]
    return [*steps, Step(outcome, None, list(dict.fromkeys([*parents[outcome], *known])))]


def _last_uses(steps: Sequence[Step]) -> tuple[list[list[int]], dict[int, int]]:
    """Return the steps whose results each step reads, and the last reader of each."""
    latest: dict[str, int] = {}
    natural: dict[str, int] = {}
    sources = []
    for place, step in enumerate(steps):
        found = (
            (natural if step.setting and k == step.name else latest).get(k) for k in step.reads
        )
        sources.append([source for source in found if source is not None])
        latest[step.name] = place
        if step.setting is None:
            natural[step.name] = place
    return sources, {source: place for place, each in enumerate(sources) for source in each}


def summed_over(
    steps: Sequence[Step], summed: Mapping[str, int], has_random_rule: bool, merges_points: bool
) -> list[Step]:
    """Complete ``steps``, given the numbers of levels of the nodes that are ``summed``.

    With ``merges_points``, a row's Sobol points too are merged once no draw is needed. Their
    errors then average out at each summed node of a chain, and do not multiply along it.
    """
    sources, last_use = _last_uses(steps)
    last_read = {name: place for place, step in enumerate(steps) for name in step.reads}
    depends: list[frozenset[int]] = []
    keys: frozenset[int] = frozenset()
    done = []
    for place, step in enumerate(steps[:-1]):
        is_summed = step.setting is None and step.name in summed
        is_random = has_random_rule if step.setting else not is_summed
        if is_summed:
            depends.append(frozenset([place]))
            live = (depends[k] for k in range(place) if last_use.get(k, 0) > place)
            keys = depends[place].union(*live, () if merges_points else keys & {POINT})
        else:
            own = frozenset([POINT] if is_random else [])
            depends.append(own.union(*(depends[source] for source in sources[place])))
            keys |= own
        spent = [name for name in step.reads if last_read[name] == place and name != step.name]
        width = math.prod(summed[steps[key].name] for key in keys - {POINT})
        done.append(replace(step, is_random=is_random, spent=spent, keys=keys, width=width))
    return [*done, replace(steps[-1], keys=keys, width=done[-1].width if done else 1)]
