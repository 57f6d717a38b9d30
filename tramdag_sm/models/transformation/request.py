"""The predictions of a transformation model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tramdag_sm.arrays import Array
from tramdag_sm.errors import check_choice
from tramdag_sm.models.transformation.inference import prediction
from tramdag_sm.models.transformation.inference.grid_errors import grid_errors, has_grid_errors
from tramdag_sm.models.transformation.inference.prediction import (
    AT_VALUES,
    KINDS,
    OF_LATENT,
    defined,
)
from tramdag_sm.models.transformation.likelihood.conditional import TramConditional
from tramdag_sm.models.transformation.likelihood.expectation import (
    mean_variances,
    means,
    means_with_jacobian,
)
from tramdag_sm.models.transformation.structure import TramStructure
from tramdag_sm.node.request import Ends, Request, Variances
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import row_blocks, thread_map

_MEANS = ("mean", "rmst")
_ROWS, _CELLS = 32_768, 131_072  # rows and predictions, differentiated at once
_WIDEST_GRID = 256  # beyond it, derivatives by column are too large to hold densely


@dataclass(frozen=True)
class TramRequest(Request):
    """One of ``KINDS``. See the base class."""

    structure: TramStructure

    @classmethod
    def read(cls, structure: TramStructure, which: str | None, at: Any) -> Request:
        name, is_polr = structure.outcome.name, structure.kind.name == "Polr"
        which = which or ("prob" if is_polr or not structure.has_mean else "mean")
        check_choice("which", which, KINDS)
        if which in ("mean", "rmst", "quantile"):
            structure.require_location()
        if which in _MEANS and not structure.has_mean:
            raise ValueError(
                f"The levels of {name!r} are not numbers, so it has no mean. Use 'prob'."
            )
        if which in ("pdf", "logpdf", "hazard"):
            structure.require_full_likelihood(f"which={which!r}")
        if which in ("pdf", "logpdf") and is_polr:
            raise ValueError(f"{name!r} is ordinal, so it has no density. Use which='prob'.")
        if which == "prob" and not structure.atoms.size:
            raise ValueError(f"{name!r} is continuous, with no point masses. Use 'pdf' or 'cdf'.")
        if at is None:
            if which == "rmst":
                raise ValueError("which='rmst' needs the horizon, as `at=`.")
            if which == "prob":
                return cls(structure, which, structure.atoms, structure.levels)
            return cls(structure, which, np.array([0.5]) if which == "quantile" else None, None)
        if which in ("mean", "linear"):
            raise ValueError(f"which={which!r} takes no `at`.")
        given = [at] if np.ndim(at) == 0 else list(at)
        if which == "quantile":
            numbers = np.array(given, dtype=float)
            if not ((numbers >= 0) & (numbers <= 1)).all():
                raise ValueError(
                    f"For quantiles, `at` must hold probabilities from 0 to 1, not {at!r}."
                )
        else:
            numbers = structure.to_numbers(given)
            structure.warn_beyond_follow_up(numbers, "`at`")
        return cls(structure, which, numbers, None if np.ndim(at) == 0 else given)

    def _outcomes(self, table: Table) -> Array:
        """Return each row's outcome; for a censored row, the last finite end of its interval."""
        response = self.structure.outcome.response(table)
        return np.where(response.upper < np.inf, response.upper, response.lower)

    @property
    def _horizons(self) -> Array:
        """The value at which each column's mean is restricted."""
        return np.array([np.inf]) if self.at is None else self.at

    def _block_values(self, rows: TramConditional, outcomes: Array | None) -> Array:
        which, at, discrete = self.which, self.at, self.structure.is_discrete
        if outcomes is not None:
            return prediction.at_values(which, rows, outcomes, False, discrete)[:, None]
        if which == "linear":
            return prediction.linear_predictor(self.structure, rows)[:, None]
        if at is None:
            return means(rows)[:, None]
        if which == "prob":
            return rows.masses(at)
        if which in AT_VALUES:
            return prediction.at_values(which, rows, at, True, discrete)
        values = np.empty((rows.n_rows, at.size))
        for k, value in enumerate(at):
            values[:, k] = means(rows, value) if which == "rmst" else rows.quantile(value)
        return values

    def values(self, rows: TramConditional, table: Table) -> Array:
        outcomes = self._outcomes(table) if self.needs_outcome else None
        blocks = row_blocks(rows.n_rows, max(_CELLS // max(self.width, 1), _ROWS))

        def block(part: slice) -> Array:
            taken = rows if len(blocks) == 1 else rows.take(part)
            return self._block_values(taken, None if outcomes is None else outcomes[part])

        values = np.concatenate(list(thread_map(block, blocks)))
        if self.which == "quantile":
            self.structure.warn_beyond_follow_up(values, "A quantile")
        elif self.which == "mean":
            self.structure.warn_beyond_follow_up(np.array(np.inf), "The mean (unlike which='rmst')")
        return values

    def _outcome_grid(self, table: Table, values: Array) -> Array:
        """Return the outcome at which each of the ``values`` was predicted."""
        if self.which == "quantile":
            return values
        if self.at is None:
            return self._outcomes(table)[:, None]
        return np.broadcast_to(self.at, values.shape)

    def errors(
        self, rows: TramConditional, table: Table, values: Array, variances: Variances
    ) -> tuple[Array, Ends | None]:
        which, structure = self.which, self.structure
        if which == "linear":
            linear = prediction.linear_jacobian(structure, rows.params, table)
            return np.sqrt(variances(linear))[:, None], None
        if which in _MEANS:

            def of_means(block: slice) -> Array:
                part = rows.take(block)
                if has_grid_errors(part, variances) and part.covariates.levels is None:
                    return np.sqrt([mean_variances(part, k, variances) for k in self._horizons]).T
                each = (means_with_jacobian(part, end)[1] for end in self._horizons)
                return np.sqrt([variances(jacobian) for jacobian in each]).T

            blocks = row_blocks(rows.n_rows, 2_000_000 // rows.params.size + 1)
            se = np.vstack(list(thread_map(of_means, blocks)))
            return np.where(np.isfinite(values), se, np.nan), None
        # The prediction's error, the latent value, and that value's errors at Y < y and Y <= y.
        found = np.zeros((4, *values.shape[::-1])).transpose(0, 2, 1)
        outcomes = self._outcome_grid(table, values)

        def fill(block: slice) -> None:
            part, into = rows.take(block), found[:, block]
            with np.errstate(all="ignore"):
                self._block_errors(part, outcomes[block], values[block], variances, into)

        blocks = row_blocks(rows.n_rows, min(_ROWS, _CELLS // max(values.shape[1], 1) + 1))
        list(thread_map(fill, blocks))
        se = found[0]
        if which in OF_LATENT:
            return se, partial(prediction.latent_interval, which, rows.link, found[1], found[3])
        if which == "quantile" and self.at is not None:
            se[np.isin(values, structure.atoms)] = np.nan
            u = rows.link.ppf(self.at)
            return se, partial(prediction.woodruff_interval, variances, rows, u, found[2:])
        return se, None

    def _block_errors(
        self, rows: TramConditional, y: Array, values: Array, variances: Variances, out: Array
    ) -> None:
        """Write the four results of `errors` for predictions ``values``, made at ``y``."""
        which, at, discrete = self.which, self.at, self.structure.is_discrete
        rates = prediction.latent_rates(which, rows.link, discrete, values)
        if rates and at is not None and has_grid_errors(rows, variances):
            u = {strict: rows.latent_grid(at, strict) for strict in rates}
            if which in OF_LATENT:
                out[1] = u[False]
                out[3] = grid_errors(rows, at, {False: 1.0 * np.isfinite(u[False])}, variances)
            else:
                slopes = {strict: rate(u[strict]) for strict, rate in rates.items()}
                for strict, slope in slopes.items():
                    np.copyto(slope, 0.0, where=~(np.isfinite(u[strict]) & np.isfinite(slope)))
                out[0] = grid_errors(rows, at, slopes, variances)
        else:
            cells = (
                rows if y.shape[1] == 1 else rows.take(np.arange(rows.n_rows).repeat(y.shape[1]))
            )
            self._cell_errors(cells, y.ravel(), values, variances, out)
        if which in OF_LATENT:
            out[0] = np.abs(defined(rates[False](out[1]))) * out[3]

    def _cell_errors(
        self, cells: TramConditional, y: Array, values: Array, variances: Variances, out: Array
    ) -> None:
        """As `_block_errors`, with a distribution and an outcome for each prediction."""
        which, structure = self.which, self.structure

        def error(jacobian: sparse.csr_array) -> Array:
            return np.sqrt(variances(jacobian)).reshape(values.shape)

        if which not in (*OF_LATENT, "quantile"):
            flat = values.ravel()
            out[0] = error(prediction.cell_jacobian(which, cells, y, flat, structure.is_discrete))
            return
        out[2:] = error(cells.latent_jacobian(y))
        if which in OF_LATENT:
            out[1] = cells.latent(y).reshape(values.shape)
            return
        out[0] = np.abs(defined(1 / cells.latent_slope(y))).reshape(values.shape) * out[3]
        if structure.atoms.size:
            out[2] = error(cells.latent_jacobian(y, True))

    def summed_jacobian(
        self, rows: TramConditional, table: Table, values: Array, weights: Array
    ) -> sparse.csr_array:
        weights = np.broadcast_to(weights, values.shape)
        width, size = values.shape[1], rows.params.size
        if self.which in _MEANS:
            pairs = zip(self._horizons, weights.T, strict=True)
            parts = [means_with_jacobian(rows, limit, column[None])[1] for limit, column in pairs]
            return sparse.csr_array(np.vstack(parts))
        if self.which == "linear":
            leading = weights.T @ prediction.linear_jacobian(self.structure, rows.params, table)
            return sparse.csr_array(np.pad(leading, ((0, 0), (0, size - leading.size))))
        rates = partial(prediction.latent_rates, self.which, rows.link, self.structure.is_discrete)
        if rates(values) and self.at is not None and width <= _WIDEST_GRID:
            dense = np.zeros((width, size))
            for block in row_blocks(rows.n_rows, _CELLS // width + 1):
                part = rows.take(block)
                for strict, rate in rates(values[block]).items():
                    with np.errstate(all="ignore"):
                        slopes = defined(rate(part.latent_grid(self.at, strict)))
                        by_latent = slopes * weights[block]
                    dense += part.column_jacobian(self.at, by_latent, strict)
            return sparse.csr_array(dense)
        total, flat = sparse.csr_array((width, size)), weights.ravel()
        outcomes, discrete = self._outcome_grid(table, values), self.structure.is_discrete
        for block in row_blocks(values.size, _CELLS):
            row, column = np.divmod(np.arange(block.start, block.stop), width)
            cells = rows.take(row), outcomes[row, column], values[row, column]
            shares = sparse.csr_array(
                (flat[block], (column, np.arange(row.size))), (width, row.size)
            )
            total = total + shares @ prediction.cell_jacobian(self.which, *cells, discrete)
        return total

    def summed_jacobians(
        self, rows: TramConditional, table: Table, values: Array, weights: Array, factors: Array
    ) -> Array:
        which, discrete = self.which, self.structure.is_discrete
        weights = np.broadcast_to(weights, values.shape)
        if which in _MEANS:
            pairs = zip(self._horizons, weights.T, strict=True)
            parts = [means_with_jacobian(rows, end, factors * w)[1] for end, w in pairs]
            return np.stack(parts, axis=1)
        is_wide = values.shape[1] > _WIDEST_GRID
        if which == "linear" or is_wide or rows.covariates.random is not None:
            return super().summed_jacobians(rows, table, values, weights, factors)
        rates = prediction.latent_rates(which, rows.link, discrete, values)
        if rates and self.at is not None:
            by_latent = (
                (strict, defined(rate(rows.latent_grid(self.at, strict))) * weights)
                for strict, rate in rates.items()
            )
            with np.errstate(all="ignore"):
                return rows.column_jacobians(self.at, by_latent, factors)
        columns = zip(self._outcome_grid(table, values).T, values.T, weights.T, strict=True)
        parts = [
            (factors * w) @ prediction.cell_jacobian(which, rows, y, value, discrete)
            for y, value, w in columns
        ]
        return np.stack(parts, axis=1)

    @property
    def needs_outcome(self) -> bool:
        return self.at is None and self.which in AT_VALUES

    @property
    def times(self) -> Array | None:
        return self.at if self.which in (*AT_VALUES, "rmst") else None

    @property
    def range(self) -> tuple[Any, Any]:
        which, structure = self.which, self.structure
        if which in ("cdf", "sf", "prob") or (which == "hazard" and structure.is_discrete):
            return 0.0, 1.0
        if which in ("pdf", "hazard", "cumhazard"):
            return 0.0, np.inf
        if which not in (*_MEANS, "quantile"):
            return -np.inf, np.inf
        ends = [b.axis.value_at(np.array([-np.inf, np.inf])) for b in structure.baselines]
        limit = self.at if which == "rmst" and self.at is not None else np.inf
        return np.min(ends), np.minimum(np.max(ends), limit)
