"""What the terms of many parents make of each parent, on average over the others."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from tramdag_sm.arrays import Array
from tramdag_sm.errors import listing
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.formula.terms.expansion import PLACES
from tramdag_sm.formula.terms.learnt import LearntBlock
from tramdag_sm.node.predictors import Predictors
from tramdag_sm.node.structure import Structure
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import thread_map

_SHUFFLES = 4
_PAIRED = 8  # the strongest parents, whose interactions are measured


def _shuffled(block: LearntBlock, parents: Collection[int]) -> Array:
    """Return copies of the background, in which some parents come from other rows, together."""
    is_moved, background = np.isin(block.parents.owners, list(parents))[:, None], block.background
    rolled = (np.roll(background, k + 1, axis=1) for k in range(_SHUFFLES))
    return np.hstack([np.where(is_moved, other, background) for other in rolled])


def _averaged(block: LearntBlock, table: Table, given: list[int], is_centred: bool) -> Array:
    """Average the block's functions, with some parents as in each row of ``table``.

    Products have exact means. Bumps are averaged over the background.
    """
    inputs, products, surface, background = (
        block.parents,
        block.products,
        block.surface,
        block.background,
    )
    is_given, points = np.isin(inputs.owners, given), np.zeros((inputs.owners.size, table.n_rows))
    points[is_given] = np.vstack(
        [inputs.of_factor(k, inputs.factors[k].values(table)) for k in given]
    )
    is_used, is_set = products.inputs >= 0, np.append(is_given, False)[products.inputs]
    whole, chosen, others = (
        np.take_along_axis(block.moments, (flags @ PLACES)[:, None], axis=1)
        for flags in (is_used, is_set, is_used & ~is_set)
    )
    of_products = products.only(is_set).at(points) * others - (
        chosen * others if is_centred else whole
    )
    of_bumps = np.zeros((surface.centres.shape[1], table.n_rows))
    if is_given[surface.inputs].any():

        def mean(point: Array) -> Array:
            return surface.at(np.where(is_given[:, None], point[:, None], background)).mean(axis=1)

        level = surface.at(_shuffled(block, given) if is_centred else background).mean(axis=1)
        of_bumps = (np.reshape(list(thread_map(mean, [*points.T])), of_bumps.shape[::-1]) - level).T
    return block.loadings.transpose(0, 2, 1) @ np.vstack([of_products, of_bumps])


def partial_columns(predictors: Predictors, table: Table, is_centred: bool) -> Array:
    """Return the learnt blocks' partial dependence on the columns of ``table``; others are 0."""
    matrix, known = np.zeros((len(predictors.shift.names), table.n_rows)), {*table.columns}
    for block, places in predictors.learnt:
        reads = [{*factor.expression.variables} for factor in block.parents.factors]
        given = [k for k, variables in enumerate(reads) if variables & known]
        for k in (k for k in given if reads[k] - known):
            name = block.parents.factors[k].name
            raise ValueError(
                f"{name!r} is one parent, so its curve needs {listing(sorted(reads[k]))}."
            )
        by = [] if block.by is None else block.by.factors
        # Where `by` is not given, its inputs have mean zero.
        if not given or any(known.isdisjoint(factor.expression.variables) for factor in by):
            continue
        functions = _averaged(block, table, given, is_centred)
        multipliers = block.multipliers({factor: factor.values(table) for factor in by})
        matrix[places] = (functions * multipliers[:, None]).sum(axis=0)
    return matrix.T


def few_values(structure: Structure, name: str) -> list[float]:
    """Return the values of a number that is a parent and has only two; else nothing."""
    for block, _ in structure.predictors.learnt:
        inputs, ends = block.parents, structure.ranges.get(name, (np.nan, np.nan))
        for j in (j for j, owner in enumerate(inputs.owners) if inputs.factors[owner].name == name):
            standardised = (np.array(ends) - inputs.origins[j]) / inputs.units[j]
            if np.isclose(block.background[j, :, None], standardised).any(axis=1).all():
                return list(ends)
    return []


def _ranking(block: LearntBlock, coefficients: Array) -> Iterator[tuple[str, str, str, float]]:
    """Yield the total effects of Sobol', and then the pairs' total interactions."""
    per_unit = 1.0 if block.by is None else block.by.units[:, None, None]
    one = replace(block, loadings=block.loadings @ coefficients / per_unit)
    names = [factor.name for factor in block.parents.factors]
    base = np.tile(one.functions(block.background), _SHUFFLES)
    moves = [one.functions(_shuffled(one, [k])) - base for k in range(len(names))]
    totals = np.sqrt([np.square(move).mean() / 2 for move in moves])
    yield from (
        (block.term, name, "parent", total) for name, total in zip(names, totals, strict=True)
    )
    for j, k in combinations(np.argsort(-totals, kind="stable")[:_PAIRED], 2):
        joint = one.functions(_shuffled(one, [j, k])) - base - moves[j] - moves[k]
        if (size := np.sqrt(np.square(joint).mean() / 4)) > 1e-9 * totals.max():
            yield block.term, f"{names[j]}:{names[k]}", "interaction", size


def importance_frame(fit: NodeFit) -> pd.DataFrame:
    """Rank the parents of each term of many parents, and then their interactions."""
    structure, rows = fit.structure, []
    slopes = fit.public_params[: structure.n_outer].reshape(len(structure.equations), -1)
    for block, places in structure.predictors.learnt:
        found = _ranking(block, (structure.equation_contrasts @ slopes[:, places]).T)
        rows += sorted(found, key=lambda row: (row[2] != "parent", -row[3]))
    frame = pd.DataFrame(rows, columns=["term", "parents", "kind", "importance"])
    return frame.set_index(["term", "parents"])
