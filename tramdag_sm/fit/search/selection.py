"""One selection for all terms: products, weak lines and smooth surfaces, weighed by evidence."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.fit.search.greedy import Choice, Greedy, Product
from tramdag_sm.fit.search.grid import LINEAR, Ramp
from tramdag_sm.fit.search.process import learn_surface, with_centres
from tramdag_sm.fit.search.regression import Regression
from tramdag_sm.formula.terms.expansion import Surface

MODE = os.environ.get("MODE", "best")
_MOST_INPUTS, _MOST_CELLS = 16, 25_000_000  # of a surface; and its bumps times rows
_LINES_COST, _INPUT_COST = 4.0, 2.0  # in units of chi-squared


class Shrunk(NamedTuple):
    """Columns of one term whose coefficients have a normal prior, with the noise's variance."""

    term: int
    columns: Array
    #: What they are made of: a `Surface` under each root, or products.
    source: Surface | list[Product]
    mixing: Array


@dataclass(frozen=True, eq=False)
class Selection:
    """What was chosen, with its fit."""

    fit: Regression
    choice: Choice
    shrunk: list[Shrunk] = field(default_factory=list)

    @property
    def has_surface(self) -> bool:
        """Whether some part is a Gaussian process."""
        return any(isinstance(part.source, Surface) for part in self.shrunk)


def lines(greedy: Greedy, term: int) -> list[Product]:
    """List the line of every input of a term, under each root."""
    scope = greedy.scopes[term]
    inputs = range(scope.grid.sizes.size)
    return [Product(term, r, (Ramp(j, LINEAR),)) for r in range(len(scope.roots)) for j in inputs]


def _with_part(found: Selection, part: Shrunk, cost: float) -> Selection:
    fit, mixing = found.fit.with_prior(part.columns, cost)
    if not mixing.size:
        return found
    part = part._replace(columns=mixing @ part.columns, mixing=mixing @ part.mixing)
    return Selection(fit, found.choice, [*found.shrunk, part])


def with_lines(greedy: Greedy, found: Selection) -> Selection:
    """Add the many weak effects that the products miss, if there is evidence of them."""
    for term in range(len(greedy.scopes)):
        every = lines(greedy, term)
        part = Shrunk(term, greedy.columns(every), every, np.eye(len(every)))
        found = _with_part(found, part, _LINES_COST)
    return found


def _relevant(choice: Choice, term: int) -> Array:
    """Return the inputs of a term's products, the strongest first; then those that came near."""
    strengths: dict[int, float] = {}
    stepwise = choice.stepwise
    for product, statistic in zip(choice.chosen, stepwise.statistics, strict=True):
        for ramp in product.ramps if product.term == term else ():
            strengths[ramp.input] = strengths.get(ramp.input, 0.0) + statistic
    return np.sort(np.array(sorted(strengths, key=lambda j: -strengths[j])[:_MOST_INPUTS], int))


@dataclass(eq=False)
class Selector:
    """Selects anew for each pilot fit, starting from where the last selection ended."""

    products: list[Product] = field(default_factory=list)
    #: For each term with a surface: its inputs, and the solver's end.
    scales: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    def _surface(self, greedy: Greedy, term: int, inputs: Array, fit: Regression) -> Shrunk:
        scope, whitening = greedy.scopes[term], greedy.whitening
        inputs, start = self.scales.get(term, (inputs, None))
        roots = scope.roots * whitening.roots
        surface, end, df = learn_surface(scope.grid, inputs, roots, fit.residuals, start)
        self.scales[term] = inputs, end
        surface, mixing, values = with_centres(surface, scope.grid, df, _MOST_CELLS // roots.size)
        columns = np.vstack([whitening.centred(values * root) for root in roots])
        return Shrunk(term, columns, surface, linalg.block_diag(*[mixing] * len(roots)))

    def select(self, greedy: Greedy, base: Regression, smooth: bool, sweeps: int) -> Selection:
        """Choose products; and if ``smooth``, try surfaces beside them and in their place."""
        choice = greedy.search(base, self.products, sweeps)
        self.products, found = choice.chosen, Selection(greedy.fitted(base, choice), choice)
        if not smooth:
            return with_lines(greedy, found)
        beside, instead = found, Selection(base, choice)
        for term, scope in enumerate(greedy.scopes):
            inputs = _relevant(choice, term)
            is_plain = all(
                len(p.ramps) == 1 and p.ramps[0].shape == LINEAR
                for p in choice.chosen
                if p.term == term
            )
            if inputs.size < 2 or is_plain:
                continue
            others = base.with_free(greedy.columns([p for p in choice.chosen if p.term != term]))
            part = self._surface(greedy, term, inputs, others)
            beside = _with_part(beside, part, _INPUT_COST * inputs.size)
            instead = _with_part(instead, part, _INPUT_COST * inputs.size)
        options = [beside]
        if instead.shrunk:
            again = greedy.search(instead.fit, (), sweeps)
            options.append(Selection(greedy.fitted(instead.fit, again), again, instead.shrunk))
        if os.environ.get("V"):
            print(
                [
                    (
                        round(o.fit.loss(base.count)),
                        len(o.choice.chosen),
                        [len(s.columns) for s in o.shrunk],
                    )
                    for o in [found, *options]
                ]
            )
        best = min(options, key=lambda option: option.fit.loss(base.count))
        best = {"best": best, "beside": options[0], "instead": options[-1], "greedy": found}[MODE]
        return with_lines(greedy, best)
