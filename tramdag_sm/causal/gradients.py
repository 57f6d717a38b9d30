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
from typing import Any, Literal

import numpy as np
from scipy import sparse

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
        values, gradient = self._of_outcome(mass)
        self.averages = np.array([walk.by_row(each) for each in values])
        by_predictor = self._outcome_slopes() * mass if self._pathwise(points.table) else mass[:0]
        self._add(outcome, points.table, Slopes(gradient, by_predictor))
        if "score" in methods.values():
            self.control = self._control()
        # From here on, `values` are each point's expectations over the later steps.
        for step in reversed(walk.record):
            if isinstance(step, Draw):
                self._draw(step, values)
            else:
                values = self._regroup(step, values)

    def _of_outcome(self, mass: Array) -> tuple[Array, Array]:
        """Return the targets at the points, and their gradients in the outcome's parameters."""
        found = [self.walk.values(target, mass) for target in self.targets]
        zeros = np.zeros(self.walk.params[self.walk.plan.outcome].size)
        return np.array([each for each, _ in found]), np.array([zeros + each for _, each in found])

    def _of_masses(self, step: Sum, atoms: Array, weights: Array) -> Slopes:
        return step.rows.mass_slopes(atoms, weights)

    def _of_noise(self, draw: Draw, by_noise: Array, below: bool = False) -> Slopes:
        return draw.rows.slopes_from_noise(draw.numbers, by_noise, below)

    def _of_scores(self, draw: Draw, weights: Array) -> Array:
        return draw.rows.score_sums(draw.numbers, weights)

    def _control(self) -> Array:
        return _control(self.walk, self.targets, self.averages, self.weights)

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
            slopes = self._of_masses(step, atoms, step.by_level(values) * mass)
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
            self._add(name, draw.parents, self._of_noise(draw, by_noise[:, None]))
            return
        mass = self.weights[owner] * draw.state.share
        if self.methods[name] == "score":
            terms = mass * (values - self.control.take(owner, axis=1))
            self.gradients[name] = self.gradients.get(name, 0.0) + self._of_scores(draw, terms)
            return
        for step in (_NOISE_STEP, -_NOISE_STEP):
            nudges = step * np.eye(self.walk.plan.drawn[name])
            rises = np.stack([self._redrawn(draw, nudge) - values for nudge in nudges], axis=1)
            slopes = self._of_noise(draw, rises * mass / (2 * step), below=step < 0)
            self._add(name, draw.parents, slopes)


class _RowBackward(_Backward):
    """The same pass for one target, with a gradient for each run of ``copies`` batch rows."""

    def __init__(self, walk: Walk, target: Target, copies: int, methods: Methods) -> None:
        self.copies, self.size = copies, walk.batch.rows.size // copies
        super().__init__(walk, [target], np.ones(walk.batch.rows.size), methods)

    def _sums(self, owner: Array, weights: Array) -> sparse.csr_array:
        """Return the matrix that adds up each run's points under ``weights``."""
        entries = weights, owner // self.copies, np.arange(owner.size + 1)
        return sparse.csc_array(entries, (self.size, owner.size)).tocsr()

    def _of_outcome(self, mass: Array) -> tuple[Array, Array]:
        walk = self.walk
        values, gradient = walk.values(self.targets[0], self._sums(walk.points.owner, mass))
        none = sparse.csr_array((self.size, walk.params[walk.plan.outcome].size))
        return values[None], none if isinstance(gradient, float) else gradient

    def _of_masses(self, step: Sum, atoms: Array, weights: Array) -> Slopes:
        owner = step.state.owner
        params: Any = sum(
            self._sums(owner, each) @ step.rows.finite_scores(np.full(owner.size, atom))
            for atom, each in zip(atoms, weights[0] * step.masses, strict=True)
        )
        return super()._of_masses(step, atoms, weights)._replace(params=params)

    def _of_noise(self, draw: Draw, by_noise: Array, below: bool = False) -> Slopes:
        sums = self._sums(draw.state.owner, np.ones(draw.numbers.size))
        jacobian = sums @ draw.rows.noise_jacobian(draw.numbers, by_noise[0], below)
        return super()._of_noise(draw, by_noise, below)._replace(params=jacobian)

    def _of_scores(self, draw: Draw, weights: Array) -> Array:
        return self._sums(draw.state.owner, weights[0]) @ draw.rows.finite_scores(draw.numbers)

    def _control(self) -> Array:
        """A run has so many points that its own average serves."""
        return self.averages.reshape(-1, self.copies).sum(axis=1).repeat(self.copies)[None]


def differentiate_rows(
    walk: Walk, target: Target, copies: int, methods: Methods
) -> tuple[Array, dict[str, Any]]:
    """Differentiate a target's average in each row, of which the batch holds ``copies`` in a run.

    Return the average's terms, rows by copies; and each node's Jacobian, which is rows by
    parameters and may be sparse.
    """
    backward = _RowBackward(walk, target, copies, methods)
    return backward.averages.reshape(-1, copies), backward.gradients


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
