"""Differentiating an average in the parameters, backwards along a `Walk`.

A summed node's derivative is exact. For a drawn node there are three estimators:

- pathwise: the chain rule at fixed noise. Its error shrinks with the effect along a chain, but it
  misses jumps, so the node must be continuous and act smoothly.
- secant: a central difference in the node's noise, with common random numbers. It allows jumps,
  but takes two more walks from that node on.
- score: the likelihood ratio method. It allows jumps at no cost, but its error is that of the
  whole outcome however little the node matters, and that error's square enters a variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.causal.integration import BATCH_CELLS
from tramdag_sm.causal.parents import predictor_slopes
from tramdag_sm.causal.targets import Target
from tramdag_sm.causal.walk import Draw, Spread, Sum, Walk, added_by
from tramdag_sm.node.conditional import Slopes
from tramdag_sm.rows.table import Table

Methods = Mapping[str, Literal["pathwise", "secant", "score"]]

_NOISE_STEP = 0.1  # wide enough that many points cross a jump; the bias is about 0.2%
_PREDICTOR_STEP = 1e-3
_MAX_SECANT_POINTS, _FEW_SECANTS = 2**21, 2


def choose_methods(walk: Walk, n_points: float) -> Methods:
    """Choose each drawn node's estimator, for an average over ``n_points`` in all."""
    plan, draws = walk.plan, {step.name: step for step in walk.record if isinstance(step, Draw)}
    if len(plan.steps) < 2 or not draws:  # Sobol points integrate one node's score very well
        return dict.fromkeys(draws, "score")
    rough = {name for name, draw in draws.items() if name in plan.rough or draw.rows.has_jumps()}
    cost = sum(plan.drawn[name] for name in rough)
    is_affordable = cost <= max(_MAX_SECANT_POINTS / n_points, _FEW_SECANTS)
    # A random rule would draw anew in each walk.
    takes_secants = plan.is_deep and is_affordable and not plan.intervened.is_random
    methods: dict[str, Literal["pathwise", "secant", "score"]] = {}
    for name in filter(draws.__contains__, reversed(plan.steps)):
        if name not in rough:
            methods[name] = "pathwise"
        elif takes_secants or name in plan.witnesses:  # two values from one noise have no score
            methods[name] = "secant"
        else:
            methods[name] = "score"
            rough.update(plan.intervened.graph.parents[name])  # it passes no derivative to them
    return methods


def _control(walk: Walk, targets: Sequence[Target], averages: Array, weights: Array) -> Array:
    """Predict each row's values without its noise, as a control variate for the scores."""
    medians = Walk(walk.batch.at_medians, walk.scenario, walk.params)
    control = np.array([medians.by_row(medians.values(target)[0]) for target in targets])
    weights = weights * walk.batch.share
    if not walk.plan.has_many_steps or not weights.sum() > 0:
        return control
    # Many medians together are no typical point, so regress the rows' averages on them.
    averages, weights = averages / walk.batch.share, weights / weights.sum()
    control -= (control @ weights)[:, None]
    mean, squares = (averages @ weights)[:, None], control**2 @ weights
    slope = (control * (averages - mean)) @ weights / np.where(squares > 0, squares, 1.0)
    return mean + slope.clip(0, 1)[:, None] * control


class _Backward:
    """One pass from the outcome to the rows, for a few targets. Arrays run by target first."""

    def __init__(
        self, walk: Walk, targets: Sequence[Target], weights: Array, methods: Methods
    ) -> None:
        self.walk, self.targets, self.weights, self.methods = walk, targets, weights, methods
        self.gradients: dict[str, Array] = {}
        #: The sums' derivatives in each pathwise node's values, at the current points.
        self.adjoints: dict[str, Array] = {}
        points, outcome = walk.points, walk.plan.outcome
        mass = weights[points.owner] * points.share
        found = [walk.values(target, mass) for target in targets]
        zeros, values = np.zeros(walk.params[outcome].size), np.array([each for each, _ in found])
        self.averages = np.array([walk.by_row(each) for each in values])
        gradient = np.array([zeros + each for _, each in found])
        by_predictor = self._outcome_slopes() * mass if self._pathwise(points.table) else zeros
        self._add(outcome, points.table, Slopes(gradient, by_predictor))
        if "score" in methods.values():
            self.control = _control(walk, targets, self.averages, weights)
        # From here on, `values` are each point's expectations over the later steps.
        for step in reversed(walk.record):
            if isinstance(step, Draw):
                self._draw(step, values)
            else:
                values = self._regroup(step, values)

    def _pathwise(self, parents: Table) -> list[str]:
        return [name for name in parents.columns if self.methods.get(name) == "pathwise"]

    def _outcome_slopes(self) -> Array:
        points, plan = self.walk.points, self.walk.plan

        def at(equation: int, step: float) -> Array:
            moved = replace(points, outcome=points.outcome.nudged(equation, step))
            return np.array([target.evaluate(moved, None)[0] for target in self.targets])

        equations = range(len(plan.structures[plan.outcome].equations))
        rises = [at(k, _PREDICTOR_STEP) - at(k, -_PREDICTOR_STEP) for k in equations]
        return np.stack(rises, axis=1) / (2 * _PREDICTOR_STEP)

    def _add(self, name: str, parents: Table, slopes: Slopes) -> None:
        """Take in a node's derivatives, and pass them on to its parents."""
        self.gradients[name] = self.gradients.get(name, 0.0) + slopes.params
        structure, params = self.walk.plan.structures[name], self.walk.params[name]
        for parent in self._pathwise(parents):
            chained = slopes.predictors * predictor_slopes(structure, params, parents, parent)
            self.adjoints[parent] = self.adjoints.get(parent, 0.0) + chained.sum(axis=1)

    def _regroup(self, step: Spread | Sum, values: Array) -> Array:
        size = step.size if isinstance(step, Spread) else step.group.size
        self.adjoints = {k: added_by(step.source, v, size) for k, v in self.adjoints.items()}
        if isinstance(step, Sum):
            mass = self.weights[step.state.owner] * step.state.share
            atoms = self.walk.plan.structures[step.name].atoms
            slopes = step.rows.mass_slopes(atoms, step.by_level(values) * mass)
            self._add(step.name, step.parents, slopes)
        return step.before(values)

    def _redrawn(self, draw: Draw, nudge: Array) -> Array:
        """Return the expectations at a draw's points, after its noise has changed."""
        walk = Walk(self.walk.batch, self.walk.scenario, self.walk.params, True, (draw, nudge))
        values = np.array([walk.values(target)[0] for target in self.targets])
        for step in reversed(walk.record):
            values = step.before(values)
        return values

    def _draw(self, draw: Draw, values: Array) -> None:
        name, rows, numbers, owner = draw.name, draw.rows, draw.numbers, draw.state.owner
        if self.methods[name] == "pathwise":
            by_noise = self.adjoints.pop(name) * rows.outcome_slopes(numbers)
            self._add(name, draw.parents, rows.slopes_from_noise(numbers, by_noise[:, None]))
            return
        mass = self.weights[owner] * draw.state.share
        if self.methods[name] == "score":
            terms = mass * (values - self.control.take(owner, axis=1))
            self.gradients[name] = self.gradients.get(name, 0.0) + rows.score_sums(numbers, terms)
            return
        for step in (_NOISE_STEP, -_NOISE_STEP):
            nudges = step * np.eye(self.walk.plan.drawn[name])
            rises = np.stack([self._redrawn(draw, nudge) - values for nudge in nudges], axis=1)
            slopes = rows.slopes_from_noise(numbers, rises * mass / (2 * step), below=step < 0)
            self._add(name, draw.parents, slopes)


def differentiate(
    walk: Walk, targets: Sequence[Target], weights: Array, methods: Methods
) -> tuple[Array, dict[str, Array]]:
    """Return the targets by the batch's rows, and the gradients of their sums under ``weights``."""
    plan = walk.plan
    cells = len(methods) + 3 * max(plan.summed.values(), default=0) + 4
    count = max(BATCH_CELLS // (2 * cells * int(walk.batch.counts.sum()) * plan.width), 1)
    averages, gradients = [], []
    for start in range(0, len(targets), count):
        backward = _Backward(walk, targets[start : start + count], weights, methods)
        averages.append(backward.averages)
        gradients.append(backward.gradients)
    return np.vstack(averages), {k: np.vstack([g[k] for g in gradients]) for k in gradients[0]}
