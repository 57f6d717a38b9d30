"""Informative cluster size: large groups may respond otherwise than small ones.

A mixed model then gives neither the average over rows nor that over groups. No adjustment would be
safe by default, since a person's number of visits can result from the treatment.
"""

from collections.abc import Collection
from contextlib import suppress

from tramdag_sm.causal.contrasts import EffectQuery
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.weighting.group_summaries import Groups
from tramdag_sm.errors import in_words, warn
from tramdag_sm.fit.group_means import GroupMeans
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.inference.hypothesis import Hypothesis
from tramdag_sm.rows.sample import Sample

_LEVEL = 0.01


def _informative(fit: NodeFit, treatments: Collection[str], sample: Sample) -> list[str]:
    """Name a fit's groupings, if the treatments interact with their sizes."""
    predictors = fit.structure.predictors
    every = Groups.each(predictors.intercept_groupings, sample)
    if not every or {*treatments}.isdisjoint(predictors.variables):
        return []
    places = sample.places(fit.require_rows("").sample)
    columns = GroupMeans(fit, treatments, [groups.codes for groups in every], places).times_size().T
    with suppress(ValueError):
        if columns.size:
            test = Hypothesis.adding(fit, *fit.extended(columns, columns[:0])).best_test()
            return [groups.name for groups in every if test.pvalue < _LEVEL]
    return []


def size_notes(query: EffectQuery, network: Network) -> list[str]:
    """Warn of informative sizes. The ``network`` has its rows in memory."""
    assert network.sample is not None
    needs = query.estimand.plan.needs
    fits = network.fits(*needs.drawn).values()
    names = [name for fit in fits for name in _informative(fit, needs.assigned, network.sample)]
    if not names:
        return []
    note = (
        f"The effect of {in_words(query.comparison.treatments)} differs with the size of the "
        f"groups of {in_words(list(dict.fromkeys(names)))}. The model counts small groups for more "
        "than their rows, so this is not the average over all rows. For the effect of arms, "
        "estimator='augmented' gives that. If the sizes result from dropout, keep this answer."
    )
    warn(note, UserWarning)
    return [note]
