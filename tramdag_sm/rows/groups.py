"""The groups of random effects, as codes for rows."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tramdag_sm.arrays import Array
from tramdag_sm.rows.table import Column, factorize


def group_codes(columns: Sequence[Column]) -> Array:
    """Number the combinations of values that occur, in their order."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own, levels = factorize(column)
        codes = renumbered(codes * len(levels) + own)
    return codes


def renumbered(codes: Array) -> Array:
    """Close the gaps between codes."""
    if codes.max() > 4 * codes.size:
        return np.unique(codes, return_inverse=True)[1]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def first_rows(codes: Array) -> Array:
    """Return a row of each code."""
    rows = np.zeros(codes.max() + 1, np.int64)
    rows[codes[::-1]] = np.arange(codes.size)[::-1]
    return rows


def is_nested(inner: Array, outer: Array) -> bool:
    """Whether the rows of each ``inner`` group all lie in one ``outer`` group."""
    return bool((outer[first_rows(inner)][inner] == outer).all())


def outermost(groupings: Sequence[Array]) -> list[int]:
    """List the groupings that are nested in no other, those with few groups first."""
    kept: list[int] = []
    for k in sorted(range(len(groupings)), key=lambda k: groupings[k].max()):
        if not any(is_nested(groupings[k], groupings[j]) for j in kept):
            kept.append(k)
    return kept


def linked(groupings: Sequence[Array]) -> Array:
    """Number the sets of rows that some chain of shared groups links."""
    if len(groupings) == 1:
        return groupings[0]
    others = np.concatenate([first_rows(codes)[codes] for codes in groupings])
    size = groupings[0].size
    rows = np.tile(np.arange(size), len(groupings))
    graph = sparse.csr_matrix((np.ones(rows.size, bool), (rows, others)), (size, size))
    return connected_components(graph, directed=False)[1]


def ranges(starts: Array, stops: Array) -> Array:
    """Join the ranges of integers between ``starts`` and ``stops``."""
    sizes = stops - starts
    return np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)
