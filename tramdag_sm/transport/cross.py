"""Rank-adaptive cross approximation of the square root of a density ratio."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from tramdag_sm.transport.bases import Basis
from tramdag_sm.transport.target import Array, Function

# Rows per unit of rank. Plain interpolation (1) magnifies what the rank cannot hold.
OVERSAMPLING = 1.5


def maxvol(matrix: Array, count: int) -> NDArray[np.intp]:
    """``count`` rows of a tall matrix that span a large volume, so they determine the rest."""
    rank = matrix.shape[1]
    rows = linalg.qr(matrix.T, mode="r", pivoting=True)[1][:rank].tolist()
    weights = matrix @ np.linalg.pinv(matrix[rows])
    for _ in range(2 * rank):
        i, j = divmod(int(np.abs(weights).argmax()), rank)
        if abs(weights[i, j]) < 1.05:
            break
        change = weights[i].copy()
        change[j] -= 1
        weights -= np.outer(weights[:, j] / weights[i, j], change)
        rows[j] = i
    for _ in range(min(count, len(matrix)) - rank):
        leverage = np.einsum("ij,ij->i", weights, weights)
        leverage[rows] = -1
        i = int(leverage.argmax())
        rows.append(i)
        root = np.sqrt(1 + leverage[i])
        weights -= np.outer(weights @ weights[i], weights[i] / (root * (root + 1)))
    return np.array(rows)


def sweep(
    log_ratio: Function, basis: Basis, columns: Array, max_rank: int, tolerance: float
) -> list[Array]:
    """Cores of a train proportional to exp(log_ratio / 2), from one pass over the coordinates.

    At each coordinate the function is evaluated on fibres: earlier coordinates at the rows that
    `maxvol` kept, this one at the basis nodes, later ones at ``columns``. These should be draws
    from the density, which makes the SVD of the fibres estimate the best truncation in L2.
    Each rank is the least that keeps the train's relative error within ``tolerance``.
    """
    dim, size = columns.shape[1], basis.nodes.size
    prefixes = np.empty((1, 0))
    frame = np.ones((1, 1))  # the orthonormal left part of the train at the prefixes
    weight = np.ones(1)  # the root of the normal probability that each prefix stands for
    cores = []
    for k in range(dim):
        suffixes = columns[: 1 if k == dim - 1 else None, k + 1 :]
        fibres = basis.from_values @ _fibres(log_ratio, prefixes, basis.nodes, suffixes)
        projection = np.linalg.pinv(weight[:, None] * frame) * weight
        block = np.tensordot(projection, fibres, 1).reshape(-1, fibres.shape[2])
        block /= np.linalg.norm(block, axis=0) + 1e-300
        vectors, singular, _ = np.linalg.svd(block, full_matrices=False)
        lost = np.cumsum(singular[::-1] ** 2)[::-1]
        rank = int(np.clip((lost > lost[0] * tolerance**2 / dim).sum(), 1, max_rank))
        cores.append(vectors[:, :rank].reshape(-1, size, rank))

        frame = np.tensordot(frame, basis.to_values @ cores[-1], 1).reshape(-1, rank)
        weight = np.outer(weight, np.sqrt(basis.weights)).ravel()
        rows = maxvol(weight[:, None] * frame, int(np.ceil(OVERSAMPLING * rank)))
        prefixes = np.c_[prefixes[rows // size], basis.nodes[rows % size]]
        frame, weight = frame[rows], weight[rows] / weight[rows].max()
    return cores


def _fibres(log_ratio: Function, prefixes: Array, nodes: Array, suffixes: Array) -> Array:
    """Root ratios by (prefix, node, suffix), each suffix scaled; those all zero are dropped."""
    k = prefixes.shape[1]
    points = np.empty((len(prefixes), len(nodes), len(suffixes), k + 1 + suffixes.shape[1]))
    points[..., :k] = prefixes[:, None, None]
    points[..., k] = nodes[:, None]
    points[..., k + 1 :] = suffixes
    logs = log_ratio(points.reshape(-1, points.shape[3])).reshape(points.shape[:3])
    top = logs.max(axis=(0, 1))
    alive = np.isfinite(top)
    if not alive.any():
        return np.ones_like(logs)
    return np.exp((logs[..., alive] - top[alive]) / 2)
