"""How a prediction changes with one variable, in each row or on average, with derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from tramdag_sm.arrays import Array, Result
from tramdag_sm.errors import collecting_warnings, warn_once_each
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.inference.bands import dense
from tramdag_sm.node.request import Request
from tramdag_sm.rows.table import Column, Table
from tramdag_sm.threads import row_blocks, thread_map

_NUDGE = 3e-4  # of a linear predictor, for a central difference
_CELLS = 131_072  # predictions made at once


@dataclass(frozen=True)
class Change:
    """An effect, as a weighted sum of the predictions under some values of one variable."""

    name: str
    #: Settings by rows, flattened; None if the variable has no marginal effect.
    values: Column | None
    #: Settings by rows.
    coefficients: Array
    note: str = ""
    #: If the effect is the slope of a linear term, its column; then the settings are not needed.
    column: int | None = None


def _on_threads(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Map on the thread pool, and give any warnings from the caller's thread."""
    found = list(thread_map(partial(collecting_warnings, function), items))
    warn_once_each(warning for _, held in found for warning in held)
    return [result for result, _ in found]


@dataclass(frozen=True, eq=False)
class Changes:
    """Effects in the rows of ``table``: rows, or their one average, by the prediction's columns."""

    fit: NodeFit
    table: Table
    request: Request
    #: Each row's share of the average; None for the rows' own effects, which get no derivatives.
    shares: Array | None
    method: str
    #: For an elasticity, the variables of the linear terms. Each multiplies its own slopes.
    multipliers: Sequence[str] = ()

    def _predict(
        self, rows: Any, table: Table, weights: Array | None, factors: Array | None = None
    ) -> tuple[Array, Any]:
        """Return predictions on the method's scale, and the derivatives of their weighted sum.

        With ``factors``, there is a sum for each of their rows.
        """
        scaled = values = self.request.values(rows, table)
        if is_relative := self.method.startswith("ey"):
            if (values <= 0).any():
                raise ValueError(f"method={self.method!r} needs positive predictions.")
            scaled = np.log(values)
        if weights is None:
            return scaled, 0.0
        weights = weights[:, None] / values if is_relative else weights[:, None]
        if factors is not None:
            return scaled, self.request.summed_jacobians(rows, table, values, weights, factors)
        return scaled, dense(self.request.summed_jacobian(rows, table, values, weights))

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        """The effects of each equation's linear predictor, and their derivatives.

        The second axis is that of the rows' own effects, or of the averages under `multipliers`.
        """
        count, width = len(self.fit.structure.equations), self.request.width
        n_averages, every = max(len(self.multipliers), 1), self.fit.conditional(self.table)

        def nudged(task: tuple[slice, int, float]) -> tuple[Array, Any]:
            block, equation, step = task
            rows, table = every.take(block).nudged(equation, step), self.table.take(block)
            if self.shares is None:
                return self._predict(rows, table, None)
            shares, factors = self.shares[block], None
            if self.multipliers:
                factors = np.array([table[name] for name in self.multipliers], float)
            values, jacobian = self._predict(rows, table, shares, factors)
            if factors is None:
                return shares[None] @ values, jacobian
            return np.einsum("fr,rk->fk", factors * shares, values), jacobian  # no BLAS threads

        slopes, jacobians = [], np.zeros((count, n_averages, width, self.fit.params.size))
        # Multipliers take memory too, and larger temporaries would be fresh pages in each block.
        size = int(_CELLS / max(width, 1) / (1 + len(self.multipliers) / 20)) + 1
        for block in row_blocks(self.table.n_rows, size):
            found = _on_threads(nudged, list(product([block], range(count), (_NUDGE, -_NUDGE))))
            pairs = list(zip(found[::2], found[1::2], strict=True))
            slopes.append([ahead[0] - behind[0] for ahead, behind in pairs])
            for total, (ahead, behind) in zip(jacobians, pairs, strict=True):
                total += ahead[1] - behind[1]
        joined = np.hstack(slopes) if self.shares is None else np.sum(slopes, axis=0)
        return joined / (2 * _NUDGE), jacobians / (2 * _NUDGE)

    def _of_column(self, name: str, column: int) -> tuple[Array, Any]:
        """By the chain rule, all linear terms share the work of `_slopes`."""
        structure, (slopes, jacobians) = self.fit.structure, self._slopes
        places = column + structure.predictors.layout.n_outer * np.arange(len(slopes))
        rate = 1 / structure.coordinates.spread[column]
        effects = rate * np.tensordot(self.fit.params[places], slopes, 1)
        if self.shares is None:
            return effects * self.table[name][:, None] if self.multipliers else effects, None
        own = self.multipliers.index(name) if self.multipliers else 0
        jacobian = np.tensordot(self.fit.params[places], jacobians[:, own], 1)
        jacobian[:, places] += slopes[:, own].T
        return effects[[own]], rate * jacobian

    def _of_settings(self, name: str, values: Column, coefficients: Array) -> tuple[Array, Any]:
        n_rows, width = self.table.n_rows, self.request.width
        coefficients = np.broadcast_to(coefficients, (len(coefficients), n_rows))

        def effect(places: Array) -> tuple[Array, Any]:
            factors = coefficients[:, places]
            used = np.flatnonzero(factors.any(axis=1) | (np.arange(len(factors)) == 0))
            settings = values[(n_rows * used[:, None] + places).ravel()]
            stacked = self.table.take(np.tile(places, used.size)).assign({name: settings})
            shares = None if self.shares is None else self.shares[places]
            weights = None if shares is None else (factors[used] * shares).ravel()
            scaled, jacobian = self._predict(self.fit.conditional(stacked), stacked, weights)
            each = scaled.reshape(used.size, places.size, width)
            by_row = np.einsum("sr,srk->rk", factors[used[1:]], each[1:] - each[0])
            return by_row if shares is None else shares[None] @ by_row, jacobian

        # Most rows need no middle setting, so they are taken apart from those that do.
        needs_all, size = coefficients.all(axis=0), _CELLS // max(width, 2) + 1
        groups = [rows for rows in map(np.flatnonzero, (needs_all, ~needs_all)) if rows.size]
        blocks = [rows[block] for rows in groups for block in row_blocks(rows.size, size)]
        parts, jacobians = zip(*_on_threads(effect, blocks), strict=True)
        if self.shares is None:
            return np.vstack(parts)[np.argsort(np.concatenate(blocks))], None
        return np.sum(parts, axis=0), sum(jacobians)

    def effect(self, name: str, change: Change) -> tuple[Array, Any]:
        """Return the effect of a ``change`` in the variable ``name``, and its derivatives."""
        if change.values is None:
            shape = self.table.n_rows if self.shares is None else 1, self.request.width
            return np.full(shape, np.nan), np.zeros((shape[1], self.fit.params.size))
        if change.column is not None:
            return self._of_column(name, change.column)
        return self._of_settings(name, change.values, change.coefficients)
