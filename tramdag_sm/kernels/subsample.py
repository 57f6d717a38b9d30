"""Sampling rows at a rate that depends on their cell."""

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.kernels.jit import kernel

PERIOD = 251  # a prime, so that panels and other periodic orders are sampled evenly
_LEAP = 155  # the period over the golden ratio, which spreads any quota's rows evenly


@kernel
def add_counts(codes: Array, counts: Array) -> None:
    """``counts += bincount(codes)``."""
    for i in range(codes.size):
        counts[np.uint64(codes[i])] += 1


@kernel
def raise_quotas(codes: Array, by_cell: Array, quotas: Array) -> None:
    """``quotas = maximum(quotas, by_cell[codes])``."""
    for i in range(codes.size):
        quotas[i] = max(quotas[i], by_cell[np.uint64(codes[i])])


def within_quota(quotas: Array) -> Array:
    """List the rows that are drawn, if each has a chance of its quota in `PERIOD`."""
    turns = (np.arange(PERIOD) * _LEAP % PERIOD).astype(np.uint8)
    return np.flatnonzero(np.tile(turns, quotas.size // PERIOD + 1)[: quotas.size] < quotas)
