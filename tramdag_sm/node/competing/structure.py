"""The models of all causes as one node, whose outputs are a time and its cause."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import tee
from typing import Any, NoReturn

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.errors import ExtrapolationWarning, warn
from tramdag_sm.formula.causes import Causes
from tramdag_sm.node.competing.conditional import CompetingConditional, no_horizon
from tramdag_sm.node.competing.grid import Grid
from tramdag_sm.node.structure import Structure, Survey
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.source import RowCounts, RowSource
from tramdag_sm.rows.table import Column, Table

_NEGLIGIBLE = 0.02  # of survival


def cause_key(node: str, causes: Causes) -> str:
    """Name the model of one cause among a DAG's problems and fits."""
    return f"{node}[{causes.label}]"


def node_of(key: str, structure: Structure) -> str:
    """Return the node to which a problem or a fit belongs."""
    causes = structure.outcome.causes
    return key if causes is None else key.removesuffix(cause_key("", causes))


def members_of(models: Mapping[str, Any]) -> dict[str, list[str]]:
    """Group the keys of some problems or fits by their node."""
    members: dict[str, list[str]] = {}
    for key, model in models.items():
        members.setdefault(node_of(key, model.structure), []).append(key)
    return members


@dataclass(frozen=True)
class _Encoded:
    """The rows' `Covariates` for each cause, whose learnt terms may differ."""

    causes: Sequence[Any]

    def take(self, rows: Array | slice) -> "_Encoded":
        return _Encoded([covariates.take(rows) for covariates in self.causes])


@dataclass(frozen=True, eq=False, kw_only=True)
class CompetingStructure(Structure):
    """Only queries use it: each cause is fitted, summarised and saved as a node of its own.

    Its outcome is the time to any cause, and it has an equation for each. They share their
    variables, so one cause's ``predictors`` say what the node reads.
    """

    causes: Causes
    models: Sequence[Structure]

    @classmethod
    def of(cls, models: Sequence[Structure]) -> "CompetingStructure":
        """Join the causes' models."""
        main = max(models, key=lambda model: model.predictors.overfit)
        assert main.outcome.causes is not None
        causes = replace(main.outcome.causes, place=None)
        survey = {field.name: getattr(main, field.name) for field in fields(Survey)}
        survey["outcome"] = replace(main.outcome, causes=causes)
        follow_up = min(model.follow_up for model in models)
        return cls(**survey, follow_up=follow_up, causes=causes, models=models)

    @property
    def members(self) -> Sequence[Structure]:
        return self.models

    @cached_property
    def grid(self) -> Grid:
        """The cells of its integrals."""
        return Grid.of(self.models)

    @property
    def n_params(self) -> int:
        return sum(model.n_params for model in self.models)

    @property
    def equations(self) -> list[Any]:
        return self.causes.labels

    @cached_property
    def atoms(self) -> Array:
        return np.unique(np.concatenate([model.atoms for model in self.models]))

    @property
    def is_discrete(self) -> bool:
        return all(model.is_discrete for model in self.models)

    def horizons(self, given: Sequence[Any], what: str) -> Array:
        """Read the times that the user gave."""
        times = self.to_numbers(given)
        if not np.isfinite(times).all():
            raise no_horizon(self.outcome, f"An infinite {what}")
        self.warn_beyond_follow_up(times, what)
        return times

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The times at which its curves start, and at which the follow-up ends."""
        known = np.concatenate([self.atoms, *(model.landmarks[1:] for model in self.models)])
        return min(known.min(), 0.0), self.follow_up if self.follow_up < np.inf else known.max()

    def encode(self, table: Table) -> Any:
        return _Encoded([model.encode(table) for model in self.models])

    def distribution(self, covariates: Any, params: Array, layout: Any = None) -> Any:
        parts = zip(self.models, covariates.causes, self.split(params), strict=True)
        causes: Any = [model.distribution(encoded, own) for model, encoded, own in parts]
        closings = [model.closings for model in self.models]
        return CompetingConditional(self.outcome, self.grid, causes, closings)

    def conditional(self, table: Table, params: Array) -> Any:
        return super().conditional(table, params)

    def noise_names(self, name: str) -> list[str]:
        return [name, self.causes.name]

    def effect_names(self, name: str) -> list[str]:
        each = zip(self.causes.labels, self.models, strict=True)
        return [k for label, model in each for k in model.effect_names(f"{name}[{label}]")]

    def draw_noise(self, random: np.random.Generator, n_rows: int) -> Array:
        return random.random((n_rows, 2))

    def noise_from_uniform(self, uniform: Array) -> Array:
        return uniform

    def outputs(self, name: str, drawn: tuple[Array, Array]) -> dict[str, Column]:
        """Label times and causes. Who outlives every baseline is censored where follow-up ends."""
        times, places = drawn
        return {
            name: np.where(places < 0, self.extent[1], times),
            self.causes.name: self.causes.column(places),
        }

    def require_full_likelihood(self, what: str) -> None:
        for model in self.models:
            model.require_full_likelihood(what)

    def check_averages(self, counts: RowCounts, rows: RowSource | None) -> None:
        for model in self.models:
            model.check_averages(counts, rows)

    def check_horizon(
        self, rows: RowSource | None, at: Array | None, parts: Iterable[tuple[Any, Array | None]]
    ) -> None:
        """Check each cause, among those whom the others have spared."""
        if at is None or not (at <= self.follow_up).any():  # later times have their own warning
            return
        horizon = at[at <= self.follow_up].max(keepdims=True)

        def of_cause(k: int, each: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
            for part, shares in each:
                spared = part.sf(horizon) / np.maximum(part.causes[k].sf(horizon), 1e-300)
                yield part.causes[k], None if shares is None else shares * spared[:, 0]

        own, smooth, *by_cause = tee(parts, len(self.models) + 2)
        self._check_smooth_strata(rows, horizon[0], smooth)
        for k, each in enumerate(by_cause):
            self.models[k].check_horizon(rows, at, of_cause(k, each))
        is_closed = np.min([model.closings for model in self.models], axis=0) <= horizon
        for part, _ in own if is_closed.any() else ():
            stratum = part.causes[0].covariates.stratum
            if (left := part.sf(horizon)[:, 0] * is_closed[stratum]).max() > _NEGLIGIBLE:
                warn(
                    f"{self.outcome.name!r} = {horizon[0]:g} is beyond the follow-up of "
                    f"{self.predictors.strata.names[stratum[left.argmax()]]}. Its incidences are "
                    "carried forward, so they may be too low.",
                    ExtrapolationWarning,
                )
                break

    def _check_smooth_strata(
        self, rows: RowSource | None, horizon: float, parts: Iterable[tuple[Any, Array | None]]
    ) -> None:
        """Warn if smooth hazards go on beyond a stratum's last time, while some are left."""
        is_smooth = np.isinf([model.closings for model in self.models]).all(axis=0)
        if is_smooth.size == 1 or not is_smooth.any() or not isinstance(rows, Sample):
            return
        strata, ends = self.predictors.strata, np.full(is_smooth.size, -np.inf)
        times = self.outcome.response(rows.table).lower
        np.maximum.at(ends, np.asarray(strata.codes(rows.table)), times)
        short, left = (is_smooth & (ends < horizon)).nonzero()[0], np.zeros(ends.size)
        for part, shares in parts if short.size else ():
            stratum = part.causes[0].covariates.stratum
            for k in np.intersect1d(short, stratum):
                own = (stratum == k).nonzero()[0]
                alive = np.prod([c.sf(ends[[k]])[:, 0] for c in part.take(own).causes], axis=0)
                if shares is None:
                    left[k] = max(left[k], alive.max())
                else:
                    left[k] += alive @ shares[own]
        if left.sum() > _NEGLIGIBLE:
            worst = left.argmax()
            warn(
                f"{self.outcome.name!r} = {horizon:g} is beyond the follow-up of "
                f"{strata.names[worst]}, which ends at {ends[worst]:g}. Its hazards go on by their "
                "form, and the data say nothing about that part.",
                ExtrapolationWarning,
            )

    def _by_cause(self) -> NoReturn:
        raise TypeError(f"{self.outcome.name!r} has a model for each cause. Take one of those.")

    @property
    def baseline_names(self) -> NoReturn:
        self._by_cause()

    def start(self, mean_offset: float) -> NoReturn:
        self._by_cause()

    def likelihood(self, covariates: Any, response: Any, sample: Any) -> NoReturn:
        self._by_cause()

    def notes(self) -> NoReturn:
        self._by_cause()
