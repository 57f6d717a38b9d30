"""Fitting with ``missing="impute"``, and completing rows under a fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from tramdag_sm.causal.fitting import fit_network, solvers_of
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.recognition import covariance_options, fitted_weights
from tramdag_sm.errors import listing
from tramdag_sm.fit.binding import bind
from tramdag_sm.fit.cohort import Cohort, weighing
from tramdag_sm.fit.estimate import SolverOptions
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.imputation.completions import Completions
from tramdag_sm.imputation.drawing import ImputationOptions, draw_imputations, gaps_of
from tramdag_sm.imputation.selection import Roles, one_row_each
from tramdag_sm.imputation.working import ImputationKinds
from tramdag_sm.node.competing.structure import node_of
from tramdag_sm.node.specification import Specification
from tramdag_sm.rows.dependence import CovarianceOptions
from tramdag_sm.rows.dropped import warn_of_dropped_rows
from tramdag_sm.rows.partitions.passes import is_partitioned
from tramdag_sm.rows.partitions.recipe import refuse
from tramdag_sm.rows.sample import OFFSET, Selection
from tramdag_sm.rows.table import as_frame

Specifications = Mapping[str, Specification]


def _frame(data: Any) -> pd.DataFrame:
    if is_partitioned(data):
        refuse("Imputation, whose chains revisit every row,", "Impute a sample in memory")
    return as_frame(data).copy()


def fit_specifications(
    specifications: Specifications,
    data: Any,
    selection: Selection,
    covariance: CovarianceOptions,
    solver: SolverOptions,
    starts: Mapping[str, Any],
    options: ImputationOptions | None,
) -> Network:
    """Fit some nodes: with ``options``, to each imputation, unless no value needs to be drawn."""
    if options is not None:
        roles = Roles.of(specifications, (data := _frame(data)).columns)
        given = sample = roles.select(data, selection, covariance.groups)
        longer, selection, groups = one_row_each(roles, data, selection, covariance.groups)
        if longer is not data:
            data, sample = longer, roles.select(longer, selection, groups)
        covariance = replace(covariance, groups=groups)
        selection = replace(selection, missing="drop")
        if gaps_of(roles, sample):
            imputations = draw_imputations(specifications, roles, sample, covariance, options)
            if imputations.run is not None:
                network = imputations.network
                cohort = Cohort.of(given, network.variables, network.episodes)
                completions = Completions.of(
                    imputations, cohort, solvers_of(network.nodes, solver, starts), options.progress
                )
                warn_of_dropped_rows(
                    sample, groups, "Their blanks are of a kind that cannot be imputed"
                )
                bound = {
                    k: fit.require_problem("").specification for k, fit in network.nodes.items()
                }
                return completions.pooled(refitter(network.nodes, bound, options.kinds))
            data = imputations.rows.sample(0).frame
    rows, problems = bind(specifications, data, selection, covariance.groups)
    return fit_network(rows, problems, solvers_of(problems, solver, starts), covariance)


def _by_node(fits: Mapping[str, NodeFit], specifications: Specifications) -> Specifications:
    """Join the causes of a node again, and leave out the options that are values of single rows."""
    found = {}
    for key, fit in fits.items():
        node, names = specifications[key], ("freq_weights", "sample_weights")
        dropped: dict[str, Any] = dict.fromkeys([*names, "causes"])
        offset = node.offset if isinstance(node.offset, str | None) else 0.0
        found[node_of(key, fit.structure)] = replace(node, offset=offset, **dropped)
    return found


def _refit(
    specifications: Specifications,
    kinds: ImputationKinds,
    network: Network,
    frame: pd.DataFrame,
    weights: Any,
    groups: Any,
) -> Network:
    pooling, fitted = (
        network.pooling,
        "`population` holds the fitted rows, which must be imputed anew",
    )
    assert pooling is not None
    if absent := [name for name in network.cohort.variables if name not in frame.columns]:
        raise ValueError(f"{fitted}. That needs the columns {listing(absent)} too.")
    if any(node.offset_column == OFFSET for node in specifications.values()):
        raise ValueError(f"{fitted}. That needs the model's offset to be a column's name.")
    selection = Selection.weighted(fitted_weights(network, frame.columns, weights))
    options = ImputationOptions(
        kinds, pooling.between.count, pooling.report.seed, True, pooling.report.only_events
    )
    covariance = covariance_options(network, frame.columns, groups)
    return fit_specifications(
        specifications, frame, selection, covariance, SolverOptions(), {}, options
    )


def refitter(
    fits: Mapping[str, NodeFit], specifications: Specifications, kinds: ImputationKinds
) -> Any:
    """Return what makes a pooled fit again from its rows, with the same seed."""
    return partial(_refit, _by_node(fits, specifications), kinds)


def impute_frames(
    network: Network, specifications: Specifications, data: Any, options: ImputationOptions
) -> list[pd.DataFrame]:
    """Complete ``data``, or the fitted rows. Without its rows, the fit learns from ``data``."""
    nodes = _by_node(network.nodes, specifications)
    pooling, fitted = network.pooling, network.sample
    options = replace(options, only_events=pooling.report.only_events) if pooling else options
    if pooling is not None and pooling.completions is not None:
        fitted = pooling.completions.rows.observed
    if data is None and fitted is None:
        raise ValueError(f"{network.why_no_rows}. Pass the rows to complete.")
    frame = _frame(fitted.frame if fitted is not None and data is None else data)
    roles = Roles.of(nodes, frame.columns if fitted is None else fitted.frame.columns)
    given = Selection.weighted(weighing(network.cohort.weights, frame.columns))
    if any(node.offset_column == OFFSET for node in nodes.values()) and data is not None:
        raise ValueError("To complete other rows, the model's offset must be a column's name.")
    further = None
    if fitted is None or data is None:
        selection = given if fitted is None else fitted.selection
        sample = roles.select(*one_row_each(roles, frame, selection, None))
    else:
        sample = roles.select(*one_row_each(roles, fitted.frame, fitted.selection, None))
        longer = one_row_each(roles, frame, given, None)[0]
        further = roles.select(longer, Selection(extra={}))
        sample = replace(sample, table=sample.table.select(further.table.columns))
    if not gaps_of(roles, target := further or sample):
        return [target.frame.copy() for _ in range(options.count)]
    rows = draw_imputations(nodes, roles, sample, CovarianceOptions(), options, further).rows
    return [rows.frame(k) for k in range(options.count)]
