"""The nested counterfactual Y(t1, M(t0)), for mediation through named mediators.

The mediators take the values that they would have under the reference, and all else follows the
other value of the treatment. Each node has the same noise in both worlds.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tramdag_sm.causal.integration import Scenario
from tramdag_sm.causal.plan import Plan
from tramdag_sm.errors import listing, unknown


def nested(
    plan: Plan, scenarios: Sequence[Scenario], treatment: str, through: Any
) -> tuple[Plan, Scenario, list[str]]:
    """Mix a reference scenario and another, along the paths ``through`` a name or several.

    Returns the plan for all three scenarios, the nested one, and the recanting witnesses: the
    nodes that the treatment changes, and that reach the outcome both through the mediators and
    past them. With one, the answer rests on its keeping its noise, which no data can test.
    If every path passes through the mediators, the nested scenario is the reference itself.
    """
    names = [through] if isinstance(through, str) else through
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`through` must name a mediator or list several, not {through!r}.")
    if not names:
        raise ValueError("`through` must name at least one mediator.")
    graph, outcome = plan.intervened.rewired, plan.outcome
    on_paths = graph.descendants([treatment]) & graph.ancestors([outcome])
    between = [name for name in plan.intervened.order if name in on_paths]
    for name in names:
        if name not in graph.variables:
            raise ValueError(unknown("mediator", name, graph.variables))
        if name not in between:
            past = " past `do`" if len(plan.intervened.reads) > 1 else ""
            others = f"Choose from {listing(between)}." if between else "No node does."
            raise ValueError(
                f"{name!r} is no mediator: it does not lie between {treatment!r} and "
                f"{outcome!r} on a directed path{past}. {others}"
            )
    plan = replace(plan, treatment=treatment, through=tuple(k for k in between if k in names))
    reference, other = scenarios
    mixed = Scenario(other.do, reference=reference.do) if plan.has_other_paths else reference
    return plan, mixed, plan.witnesses
