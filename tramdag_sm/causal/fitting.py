"""Fitting a DAG, and scoring rows under it, wherever the rows are."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.causal.covariance import with_joint_covariance
from tramdag_sm.causal.graph import graph_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.simulation import observed_frame
from tramdag_sm.fit.estimate import SolverOptions, public_vector
from tramdag_sm.fit.fitting import finished, fit_nodes
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.partitions.people import by_person
from tramdag_sm.fit.prediction import lazy_frame, row_log_scores
from tramdag_sm.fit.problem import Problem
from tramdag_sm.node.competing.structure import members_of
from tramdag_sm.node.episodes import Episodes
from tramdag_sm.node.newdata import NewRows
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.dependence import CovarianceOptions
from tramdag_sm.rows.dropped import warn_of_dropped_rows
from tramdag_sm.rows.partitions.recipe import project
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.source import RowSource


def solvers_of(
    problems: Mapping[str, Problem], solver: SolverOptions, starts: Mapping[str, Any]
) -> dict[str, SolverOptions]:
    """Give each problem its part of its node's starting values."""
    solvers: dict[str, SolverOptions] = {}
    for name, keys in members_of(problems).items():
        parts: Any = [starts.get(name)] * len(keys)
        if keys != [name] and parts[0] is not None:
            each = [problems[key].structure for key in keys]
            names = [
                [f"{s.outcome.causes.label}:{k}" for k in s.param_names]
                for s in each
                if s.outcome.causes
            ]
            vector = public_vector(sum(names, []), parts[0], "start_params")
            parts = np.split(vector, np.cumsum([len(own) for own in names])[:-1])
        solvers |= {k: replace(solver, start_params=v) for k, v in zip(keys, parts, strict=True)}
    return solvers


def fit_network(
    rows: RowSource,
    problems: Mapping[str, Problem],
    solvers: Mapping[str, SolverOptions],
    options: CovarianceOptions,
) -> Network[NodeFit]:
    """Fit every node, in topological order."""
    graph, members = graph_of(problems), members_of(problems)
    with rows.counting("Fitting the DAG") as passes:
        ordered = {key: problems[key] for name in graph.order for key in members[name]}
        dependence = rows.dependence(options)
        fits, dependence = fit_nodes(rows, dependence, ordered, solvers, options.is_default)
        network = Network(graph, fits, rows.counts, rows, dependence)
        if isinstance(rows, PartitionedRows):  # a later query should need no pass
            cohort = rows.cohort.with_dependence(dependence)
            network = replace(with_joint_covariance(network), known_cohort=cohort)
    is_nodewise = network.sample and network.sample.selection.missing == "nodewise"
    for some in dict.fromkeys(each.rows for each in problems.values()) if is_nodewise else [rows]:
        outcomes = (
            p.structure.outcome for p in problems.values() if not is_nodewise or p.rows is some
        )
        causes = [columns for outcome in outcomes for columns in outcome.cause_columns]
        warn_of_dropped_rows(some, options.groups, causes=causes)
    return replace(network, nodes={k: finished(fit, rows, passes) for k, fit in fits.items()})


def _scores(
    nodes: Mapping[str, tuple[Structure, Array]],
    episodes: Episodes,
    first: Any,
    frame: pd.DataFrame,
) -> pd.DataFrame:
    scores = {}
    for name, (structure, params) in nodes.items():
        rows = NewRows.for_model(structure, frame, with_outcome=True)
        scores[name] = row_log_scores(structure, params, rows).to_numpy()
        if structure.per_person and len(frame):
            first = episodes.earliest(frame, slice(None)) if first is None else first
            scores[name] = np.where(first, scores[name], np.nan)
    return pd.DataFrame(scores, frame.index)


def network_log_scores(network: Network, data: Any) -> Any:
    """Return each row's log score under each node; for a Dask DataFrame, lazily."""
    nodes = {name: (node.structure, node.params) for name, node in network.nodes.items()}
    episodes, structures = network.episodes, network.structures.values()
    per_person = any(structure.per_person for structure in structures)
    if (frame := lazy_frame(network.rows, data)) is not None:
        for node in network.nodes.values():
            node.structure.require_independent_rows("A log score on Dask")
        columns = [k for s in structures for k in (*s.predictors.variables, *s.outcome.variables)]
        people = [name for name in episodes.subjects if name in frame.columns]
        frame, score = project(frame, columns + people), partial(_scores, nodes, episodes, None)
        frame = by_person(frame, episodes) if people and per_person else frame
        return frame.map_partitions(score, meta=pd.DataFrame(0.0, frame._meta.index, list(nodes)))
    frame, first = observed_frame(network, data), None
    if data is None and per_person and network.sample is not None:
        first = episodes.first_of(network.sample)
    return _scores(nodes, episodes, first, frame)
