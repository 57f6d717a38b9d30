"""What a graph implies before any data: adjustment sets and conditional independencies.

Both are minimal separators in a moralised ancestral graph. The exogenous variables keep their
joint distribution, so they count as the children of one hidden parent.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import pandas as pd

from tramdag_sm.causal.graph import Graph
from tramdag_sm.errors import check_choice, check_count, listing

MAX_SETS = 1000
Names = str | Iterable[str]
#: An undirected graph, as each vertex's neighbours. The vertex None is the hidden parent.
Neighbours = dict[str | None, set[str | None]]
Separator = frozenset[str | None]


def _moral_graph(graph: Graph, names: Collection[str], exogenous: Collection[str]) -> Neighbours:
    """Keep ``names`` and their ancestors, and join each variable and its parents to one another."""
    neighbours: Neighbours = {}
    for name in graph.ancestors(names).union(names):
        family = {name, None} if name in exogenous else {name, *graph.parents.get(name, ())}
        for member in family:
            neighbours.setdefault(member, set()).update(family - {member})
    return neighbours


def _bypass(neighbours: Neighbours, vertex: str | None) -> None:
    """Remove a vertex that may not block a path, and keep the paths through it."""
    for other in (around := neighbours.pop(vertex, set())):
        neighbours[other] = (neighbours[other] | around) - {other, vertex}


def _boundary(neighbours: Neighbours, start: str, walls: Collection[str | None]) -> Separator:
    """Return the ``walls`` that paths from ``start`` meet first."""
    seen: set[str | None] = {start}
    waiting = set(seen)
    while waiting:
        new = neighbours[waiting.pop()] - seen
        seen |= new
        waiting |= new.difference(walls)
    return frozenset(seen.intersection(walls))


def _minimal_separators(neighbours: Neighbours, first: str, second: str) -> Iterator[Separator]:
    """Yield them with polynomial delay, for two vertices that are not neighbours.

    Each arises from the one nearest to ``first`` by pushing vertices towards ``second``, one at
    a time.
    """
    waiting = deque([_boundary(neighbours, second, neighbours[first])])
    found = set(waiting)
    yield waiting[0]
    while waiting:
        separator = waiting.popleft()
        for vertex in separator - neighbours[second]:
            pushed = _boundary(neighbours, second, separator | neighbours[vertex])
            if pushed not in found:
                found.add(pushed)
                waiting.append(pushed)
                yield pushed


def read_variables(graph: Graph, role: str, given: Names) -> list[str]:
    """Return one name or several as a list, and refuse any that the graph lacks."""
    names = list(dict.fromkeys([given] if isinstance(given, str) else given))
    for name in names:
        check_choice(role, name, graph.variables)
    return names


def _without(graph: Graph, cut: Mapping[str, Collection[str]]) -> Graph:
    """Return the graph less some parents of some nodes."""
    parents = graph.parents
    return Graph({k: [p for p in parents[k] if p not in cut.get(k, ())] for k in parents})


def _back_door_graph(
    graph: Graph, treatments: list[str], outcome: str, hidden: list[str]
) -> Neighbours:
    """Return a graph whose separators of the first treatment and the outcome are the valid sets."""
    leading = _without(graph, dict.fromkeys(graph.order, treatments)).ancestors([outcome])
    on_causal_paths = graph.descendants(treatments) & (leading | {outcome})
    forbidden, ends = on_causal_paths | graph.descendants(on_causal_paths), {*treatments, outcome}
    back_doors = _without(graph, dict.fromkeys(on_causal_paths, treatments))
    moral, neighbours = _moral_graph(back_doors, ends, graph.exogenous), Neighbours()
    merged: dict[str | None, str] = dict.fromkeys(treatments, treatments[0])
    for vertex, around in moral.items():
        into = merged.get(vertex, vertex)
        neighbours.setdefault(into, set()).update({merged.get(k, k) for k in around} - {into})
    for vertex in (None, *hidden, *forbidden - ends):
        _bypass(neighbours, vertex)
    return neighbours


def _why_none(graph: Graph, treatments: list[str], outcome: str, hidden: list[str]) -> str:
    if caused := graph.descendants([outcome]).intersection(treatments):
        return f"{outcome!r} is a cause of {listing(sorted(caused))}, and not the reverse"
    if outcome in graph.exogenous and set(treatments).intersection(graph.exogenous):
        return "both are exogenous, so they may be dependent in any way"
    if outcome not in _back_door_graph(graph, treatments, outcome, [])[treatments[0]]:
        return f"a back-door path stays open without the unobserved {listing(hidden)}"
    return "a variable that one treatment affects confounds another, which calls for the g-formula"


def adjustment_sets(
    graph: Graph, treatment: Names, outcome: str, unobserved: Names = (), max_sets: int = MAX_SETS
) -> list[list[str]]:
    """List the minimal sets that meet the adjustment criterion, smallest first."""
    treatments = read_variables(graph, "treatment", treatment)
    check_choice("outcome", outcome, graph.variables)
    hidden = read_variables(graph, "unobserved variable", unobserved)
    most = check_count("max_sets", max_sets)
    if not treatments or outcome in treatments:
        raise ValueError(f"Give at least one treatment, and not the outcome {outcome!r} itself.")
    if both := {*treatments, outcome}.intersection(hidden):
        raise ValueError(f"{listing(sorted(both))} is a treatment or the outcome, yet unobserved.")
    neighbours = _back_door_graph(graph, treatments, outcome, hidden)
    effect = f"the effect of {listing(treatments)} on {outcome!r}"
    if outcome in neighbours[treatments[0]]:
        cause = _why_none(graph, treatments, outcome, hidden)
        raise ValueError(f"No adjustment set identifies {effect}: {cause}.")
    found = islice(_minimal_separators(neighbours, treatments[0], outcome), most + 1)
    sets = [sorted(map(str, separator)) for separator in found]
    if len(sets) > most:
        raise ValueError(
            f"There are more than {most:,} minimal adjustment sets for {effect}. Rule "
            "some variables out with `unobserved`, or raise `max_sets`."
        )
    return sorted(sets, key=lambda names: (len(names), names))


def implied_independencies(graph: Graph) -> pd.DataFrame:
    """Separate each node from each earlier variable that is not its parent."""
    variables, rows = sorted(graph.exogenous) + graph.order, []
    for node in graph.order:
        for other in variables[: variables.index(node)]:
            if other not in graph.parents[node]:
                neighbours = _moral_graph(graph, (node, other), graph.exogenous)
                given = _boundary(neighbours, other, graph.parents[node])
                rows.append((node, other, sorted(map(str, given))))
    return pd.DataFrame(rows, columns=["variable", "independent_of", "given"])
