"""Recognising the fitted rows when they are passed as a population, and joining them to the fit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from tramdag_sm.arrays import Array
from tramdag_sm.causal.network import Network
from tramdag_sm.errors import listing
from tramdag_sm.fit.binding import NodeNeeds
from tramdag_sm.fit.cohort import Cohort, Digest, row_hashes, weighing
from tramdag_sm.fit.groups import of_node, on_groups
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.fit.problem import Problem
from tramdag_sm.node.competing.structure import node_of
from tramdag_sm.optimize.sums import VALUE
from tramdag_sm.rows.blanks import Blanks
from tramdag_sm.rows.dependence import CLUSTERED, CovarianceOptions, cluster_options
from tramdag_sm.rows.partitions.passes import Job, task, total
from tramdag_sm.rows.partitions.recipe import project, refuse
from tramdag_sm.rows.sample import OFFSET, Sample, Selection, per_row, select_rows
from tramdag_sm.rows.source import RowSource

_FITTED = "`population` holds the fitted rows"


def _columns(keys: Iterable[str | None]) -> str:
    """Offer the columns that have a readable name, as a remedy."""
    names = [key for key in keys if key is not None and not key.startswith("#")]
    return f"the column {listing(names)} too, or " if names else ""


def fitted_weights(network: Network, columns: Collection[str], given: Any) -> dict[str, Any]:
    """Find the fit's weights among ``columns``, or else take them to be the ``given`` ones."""
    weights, found = network.cohort.weights, weighing(network.cohort.weights, columns)
    absent = [kind for kind in weights if kind not in found]
    if len(absent) > (given is not None):
        raise ValueError(
            f"{_FITTED}, but not their {absent[0]} weights, which this result lacks too. Pass "
            f"{_columns([weights[absent[0]]])}`population_weights=`, or save the fit with "
            "`remove_data=False`."
        )
    return found | dict.fromkeys(absent, given)


def fitted_clusters(network: Network, columns: Collection[str], given: Any) -> Any:
    """Return the ``given`` clusters, or the fit's columns if they are among ``columns``."""
    return (network.cohort.cluster_columns(columns) or None) if given is None else given


def covariance_options(
    network: Network, columns: Collection[str], groups: Any
) -> CovarianceOptions:
    """Return the fit's options, after asking for whatever its rows' scores need."""
    cohort, cov_type = network.cohort, network.cov_type
    if absent := [name for name in network.variables if name not in columns]:
        raise ValueError(f"{_FITTED}, whose interval also needs the columns {listing(absent)}.")
    options = CovarianceOptions(cov_type, None, cohort.maxlags, cohort.use_correction)
    if cov_type not in CLUSTERED:
        return options
    if (groups := fitted_clusters(network, columns, groups)) is None:
        if network.groupings:  # they were those groups, or else the errors will differ
            return replace(options, cov_type="HC0")
        named = _columns(cohort.clusters)
        raise ValueError(
            f"{_FITTED}, whose interval needs their clusters. Pass {named}`population_groups=` "
            "as for `cov_kwds['groups']`, or save the fit with `remove_data=False`."
        )
    return replace(options, groups=groups, of_people=cohort.of_people)


def _require_same_covariance(again: NodeFit, fit: NodeFit) -> None:
    """Refuse rows whose weights, clusters or order are not those of the fit."""
    ends = np.array([np.arange(fit.params.size) == k for k in (0, fit.params.size - 1)], float)
    found, known = (node.variance_of(ends).diagonal() for node in (again, fit))
    if np.allclose(found, known, 1e-3, 0.0):
        return
    wanted = "weights and order" if fit.cov_type == "HAC" else "weights and clusters"
    message = (
        f"{_FITTED}, but not with the fit's {wanted}, which the interval needs. Pass them as they "
        "were fitted; other weights to average by go in `population_weights=`."
    )
    if not fit.cohort.digests:
        message += (
            " A file of format 1 holds no `maxlags` or `use_correction`: refit, or leave the "
            "outcome's column out to hold the rows fixed."
        )
    raise ValueError(message)


def with_rows(
    network: Network, rows: RowSource, by_node: Mapping[str, RowSource], options: CovarianceOptions
) -> Network:
    """Return ``network`` with the fitted rows, as it was before they were removed."""
    dependence = on_groups(rows.dependence(options), rows, network.structures.values(), True)
    nodes = {}
    for name, fit in network.nodes.items():
        problem = Problem.of_structure(fit.structure, by_node[node_of(name, fit.structure)])
        among = rows.among(dependence, problem.rows)
        among = among if fit.cov_type == "nonrobust" else of_node(among, fit.structure)
        nodes[name] = replace(fit, problem=problem, dependence=among)
        if network.is_robust:
            _require_same_covariance(nodes[name].with_dependence(among), fit)
    return replace(
        network, nodes=nodes, rows=rows, dependence=dependence, known_cohort=network.cohort
    )


@dataclass(frozen=True, eq=False)
class Recognised:
    """The fitted rows in a frame of the user's."""

    frame: pd.DataFrame
    #: For each row of the frame, its place among the fitted rows; -1 if it was not used.
    places: Array
    #: Selects the fitted rows, with the fit's weights.
    selection: Selection
    groups: Any = None

    def first(self, network: Network) -> Array:
        """Flag, among the fitted rows, those that count in an average."""
        episodes = network.episodes
        if network.sample is not None:
            return episodes.first_of(network.sample)
        flags = episodes.earliest(self.frame, np.flatnonzero(self.places >= 0))
        if network.cohort.people not in (None, flags.sum()):
            episodes.refuse_unlinked()
        return flags

    def rows(self, network: Network) -> tuple[Sample, dict[str, Sample]]:
        """Select the fitted rows, and each node's."""
        nodewise = network.cohort.nodewise
        missing, blanks = "nodewise" if nodewise else "drop", Blanks.of(network.readers)
        selection = replace(self.selection, missing=missing, blanks=blanks)
        sample = select_rows(self.frame, [] if nodewise else network.variables, selection)
        if network.episodes.subject is not None:
            sample = replace(sample, first=self.first(network))
        needs = {name: NodeNeeds.of(structure) for name, structure in network.structures.items()}
        return sample, {name: needs[name].rows_in(sample, network.episodes) for name in needs}

    def has_likelihood_of(self, network: Network) -> bool:
        """Whether the rows give every node the log-likelihood of its fit."""
        rows, fits = self.rows(network)[1], network.nodes
        likelihoods = {
            k: fit.structure.fitted_likelihood(rows[node_of(k, fit.structure)])
            for k, fit in fits.items()
        }
        found = [likelihoods[k].evaluate(fit.params, VALUE).loglik for k, fit in fits.items()]
        return bool(np.allclose(found, [fit.loglik for fit in fits.values()], 1e-9, 1e-7))

    def join(self, network: Network) -> Network:
        """Return ``network`` with these rows, as it was before they were removed."""
        options = covariance_options(network, self.frame.columns, self.groups)
        return with_rows(network, *self.rows(network), options)


def _keys(frame: pd.DataFrame, positions: Array | slice, names: list[str], labels: bool) -> Any:
    """Key some rows by a hash of their values, numbering the duplicates to keep keys unique."""
    index = frame.index[positions]
    hashes = row_hashes((frame[name].iloc[positions] for name in names), len(index))[0]
    keys = pd.Series(hashes + hash_pandas_object(index).to_numpy() if labels else hashes)
    return pd.MultiIndex.from_arrays([keys, keys.groupby(keys).cumcount()])


def _matched(network: Network, sample: Sample, frame: pd.DataFrame) -> Recognised | None:
    """Find each row that the fit still holds in ``frame``."""
    cohort, complete = network.cohort, network.cohort.complete(frame)
    shared = frame.columns.intersection(sample.frame.columns)
    names = [name for name in cohort.variables if name in shared]
    further = [*weighing(cohort.weights, shared).values(), *cohort.cluster_columns(shared)]
    # Rows that are equal in the models' columns may still differ in label, weight or cluster.
    for columns, labels in ((names + further, True), (names + further, False), (names, False)):
        fitted = _keys(sample.frame, sample.positions, columns, labels)
        if ((found := _keys(frame, complete, columns, labels).get_indexer(fitted)) >= 0).all():
            break
    else:
        return None
    places = np.full(len(frame), -1)
    places[complete[found]] = np.arange(found.size)
    given = sample.selection.weights
    weights = {kind: sample.values(given[kind], kind).to_numpy()[places] for kind in given}
    offset = {OFFSET: sample.table[OFFSET][places]} if OFFSET in sample.table.columns else {}
    weights |= weighing(cohort.weights, frame.columns)
    return Recognised(frame, places, Selection.weighted(weights, subset=places >= 0, extra=offset))


def _selected(network: Network, frame: pd.DataFrame, weights: Any, groups: Any) -> Recognised:
    """Select the rows from ``frame`` as the fit did."""
    cohort, used = network.cohort, np.zeros(len(frame), bool)
    used[cohort.complete(frame)] = True
    selection = Selection.weighted(fitted_weights(network, frame.columns, weights), subset=used)
    if used.sum() > network.counts.used:
        clusters = fitted_clusters(network, frame.columns, groups)
        names = [k for k in network.variables if k in frame.columns and not cohort.nodewise]
        extra, blanks = cluster_options(clusters), Blanks.of(network.readers)
        used = select_rows(frame, names, replace(selection, extra=extra, blanks=blanks)).mask
    if weights is not None and selection.freq_weights is weights:
        total = per_row(frame, weights, "population_weights")[used].sum()
        if not np.isclose(total, network.counts.nobs):
            raise ValueError(
                f"{_FITTED}, whose interval needs their frequency weights, with a sum of "
                f"{network.counts.nobs:g}. Pass those as `population_weights=`."
            )
    places = np.where(used, used.cumsum() - 1, -1)
    return Recognised(frame, places, replace(selection, subset=used), groups)


def recognise(
    network: Network, frame: pd.DataFrame, weights: Any, groups: Any
) -> Recognised | None:
    """Find the fitted rows in ``frame``, if its complete rows are those and no others."""
    cohort, counts = network.cohort, network.counts
    if not cohort.digests:  # a file of format 1 knows its rows only by their log-likelihood
        sizes = counts.used, counts.used + counts.zero_weight
        if cohort.complete(frame).size not in sizes or not {*cohort.variables} <= {*frame.columns}:
            return None
        found = _selected(network, frame, weights, groups)
        try:
            return found if found.has_likelihood_of(network) else None
        except ValueError:  # such as a level that the fit has not seen
            return None
    is_as_many = cohort.complete(frame).size in (fitted.count for fitted in cohort.digests)
    if not (is_as_many and cohort.matches(cohort.digest(frame))):
        return None
    if network.sample is not None:
        return _matched(network, network.sample, frame)
    found = _selected(network, frame, weights, groups)
    if found.places.max() + 1 != counts.used:
        raise ValueError(
            f"{_FITTED} and some that the fit dropped, but not the weights or clusters that told "
            "them apart. Pass those as `population_weights=` and `population_groups=`."
        )
    return found


def digest_of(cohort: Cohort, data: Any) -> Job:
    """Digest the complete rows, as `Cohort.digest` does."""
    known = project(data, [name for name in cohort.variables if name in data.columns])
    return total([task(cohort.digest, frame) for frame in known.to_delayed()])


def recognises(network: Network, digest: Digest) -> bool:
    """Whether ``digest`` is of the fitted rows."""
    cohort = network.cohort
    could_be = digest.count == network.counts.used and digest.columns.keys() == {*cohort.variables}
    if could_be and not cohort.digests:
        refuse("Recognising the rows of a file of format 1", "Pass the rows from pandas, or others")
    return cohort.matches(digest)
