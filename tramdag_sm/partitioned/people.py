"""Start-stop rows in partitions: each person's first row, and whether rows continue others."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tramdag_sm.fitting.episodes import Episodes
from tramdag_sm.partitioned.rows import Part, Recipe, project

_MOST_TIMES = 4096


def _flags(recipe: Recipe, episodes: Episodes, frame: pd.DataFrame) -> pd.Series:
    flags = np.zeros(len(frame), bool)
    if len(frame):
        sample = recipe.select(frame)
        flags = sample.take(episodes.first_rows(frame, sample.positions)).mask
    return pd.Series(flags, frame.index)


def with_first_rows(data: Any, recipe: Recipe, episodes: Episodes) -> tuple[Any, Recipe]:
    """Gather each person's rows in one partition. Returns the recipe for the first ones."""
    if episodes.subject is not None:
        data = data.shuffle(on=episodes.subject, shuffle_method="tasks")
    known = project(data, [*recipe.columns, *(k for k in episodes.columns if k in data.columns)])
    name = f"rows that count ({len(data.columns)})"
    flags = known.map_partitions(partial(_flags, recipe, episodes), meta=(name, bool))
    return data.assign(**{name: flags}), replace(recipe, subset=name)


@dataclass(frozen=True)
class Continuations:
    """`Episodes.counts` at a few thousand times, which are chosen by their hash."""

    counts: pd.DataFrame

    @classmethod
    def of(cls, episodes: Episodes, part: Part) -> "Continuations":
        """Count in one partition."""
        return cls(episodes.counts(part.sample.frame, part.sample.positions))._thinned()

    def _thinned(self) -> "Continuations":
        hashes = pd.util.hash_array(self.counts.index.to_numpy(float))
        return Continuations(self.counts.iloc[hashes.argsort()[:_MOST_TIMES]])

    def __add__(self, other: "Continuations") -> "Continuations":
        return Continuations(self.counts.add(other.counts, fill_value=0.0))._thinned()
