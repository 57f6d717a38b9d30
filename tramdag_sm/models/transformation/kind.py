"""The entry to the family: learning a transformation model from its rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tramdag_sm.arrays import Array
from tramdag_sm.fit.problem import Problem
from tramdag_sm.formula.expression import Expression
from tramdag_sm.formula.outcome import Outcome, Response, learn_outcome
from tramdag_sm.models.transformation.baseline.marginal import Marginal
from tramdag_sm.models.transformation.baseline.transformation import Family, Transformation
from tramdag_sm.models.transformation.fit import TramFit
from tramdag_sm.models.transformation.learning import (
    by_stratum,
    refined_structure,
    smooth_structure,
    summarise_strata,
)
from tramdag_sm.models.transformation.likelihood.full import FullLikelihood
from tramdag_sm.models.transformation.likelihood.links import LINKS
from tramdag_sm.models.transformation.mixed.census import Census
from tramdag_sm.models.transformation.mixed.fit import MixedFit
from tramdag_sm.models.transformation.mixed.problem import MixedProblem
from tramdag_sm.models.transformation.options import Preset
from tramdag_sm.models.transformation.partial.likelihood import PartialLikelihood, refusal
from tramdag_sm.models.transformation.partial.risk_sets import RiskSets
from tramdag_sm.models.transformation.partial.small_strata import reason_for_partial
from tramdag_sm.models.transformation.partial.steps import StepCoordinates, step_baselines
from tramdag_sm.models.transformation.partial.structure import PartialStructure
from tramdag_sm.models.transformation.problem import TramProblem
from tramdag_sm.models.transformation.request import TramRequest
from tramdag_sm.models.transformation.structure import TramStructure
from tramdag_sm.node.likelihood import Likelihood
from tramdag_sm.node.predictors import MAX_CELLS, MAX_PARAMS, Predictors
from tramdag_sm.node.specification import Specification
from tramdag_sm.node.structure import Structure, Survey
from tramdag_sm.rows.partitions.rows import PartitionedRows
from tramdag_sm.rows.sample import Sample
from tramdag_sm.rows.table import Table
from tramdag_sm.threads import in_background

_MOST_SLOPES = MAX_CELLS // 8  # events times coefficients, of which a fit holds a few copies


@dataclass(frozen=True)
class TramKind(Preset):
    """See the base classes."""

    problem_class: ClassVar[Any] = TramProblem
    fit_class: ClassVar[Any] = TramFit
    request_class = TramRequest

    def for_rounded(self) -> "TramKind":
        is_free = self.choice.ties == "auto"
        return replace(self, choice=replace(self.choice, ties="interval")) if is_free else self

    def with_random_effects(self) -> "MixedKind":
        if self.choice.partial:
            raise refusal("A random effect")
        choice = replace(self.choice, partial=False)
        return MixedKind(self.name, self.link, self.sign, choice, self.is_linear, self.known_scale)

    def learn_outcome(
        self, specification: Specification, parts: list[Expression], table: Table
    ) -> Outcome:
        response_kind, causes = specification.formula.response_kind, specification.causes
        outcome = learn_outcome(response_kind, parts, table, specification.levels, causes=causes)
        if self.name in ("Coxph", "Survreg") and (negative := outcome.negative_time(table)):
            raise ValueError(
                f"{negative[0]!r} has negative times, such as {negative[1]:g}, which {self.name} "
                "does not take. If that is a code for missing, replace it with NaN; else move the "
                "origin."
            )
        return outcome

    def summarise(self, outcome: Outcome, predictors: Predictors, part: Sample) -> Any:
        if self.choice.partial:
            raise refusal("A Dask DataFrame")
        return summarise_strata(outcome, predictors.strata, part)

    def _obstacle_to_partial(self, survey: Survey, n_events: float) -> str | None:
        """Name the part of a model that the partial likelihood cannot fit, if it has one."""
        outcome, predictors = survey.outcome, survey.predictors
        n_outer = predictors.layout.n_outer
        shaping = [shape.factor.name for shape in predictors.shapes]
        if outcome.kind == "Interval":
            return f"Left or interval censoring, as in Interval() of {outcome.name!r},"
        if outcome.labels is not None:
            return f"A categorical outcome, such as {outcome.name!r},"
        if predictors.layout.n_scale:
            return f"A scale term, such as {predictors.scale.names[0]!r},"
        if shaping:
            return f"A baseline that changes with {shaping[0]!r}, by ci() or as a numeric stratum,"
        if n_outer > MAX_PARAMS or n_outer * n_events > _MOST_SLOPES:
            return f"A model of {n_outer:,} coefficients and {n_events:,.0f} events"
        if self.choice.kind == "bernstein":
            return "A Bernstein basis (`order`, `prob`, `support` or `log_first`)"
        if self.choice.ties != "auto":
            return "The option `ties`"
        return None if self.choice.bounds is None else "The option `bounds`"

    def _can_be_partial(self, survey: Survey, n_events: float) -> bool:
        """Whether the partial likelihood can fit the model. Raises if it must but cannot."""
        if self.name != "Coxph" or self.choice.partial is False:
            return False
        obstacle = self._obstacle_to_partial(survey, n_events)
        if obstacle is not None and self.choice.partial:
            raise refusal(obstacle)
        return obstacle is None and n_events > 0

    def learn_structure(self, survey: Survey, summary: Any, rows: PartitionedRows) -> Structure:
        if self.name == "Coxph" and len(summary) > 1:  # in memory it might get another estimate
            events = np.array([part.marginal().events.counts.sum() for part in summary.values()])
            reason = reason_for_partial(self.choice, events)
            if reason and self._can_be_partial(survey, events.sum()):
                why = f" {survey.outcome.name!r} needs it because {reason}. Fit the rows in memory."
                raise refusal("A Dask DataFrame", why)
        return refined_structure(self, survey, rows, summary)

    def _structure_or_reason(
        self, survey: Survey, response: Response, stratum: Array | None, repeats: Array | None
    ) -> TramStructure | str:
        """Return the model with smooth baselines, or why to take the partial likelihood."""
        strata, may_switch = survey.predictors.strata, False
        n_strata, is_event = strata.cells.size, response.upper < np.inf
        if n_strata > 1 or self.choice.partial:
            is_constant = is_event.all() and response.lower.min() == response.lower.max()
            may_switch = not is_constant and self._can_be_partial(survey, is_event.sum())
        if may_switch:
            codes = np.zeros(is_event.size, int) if stratum is None else stratum
            counts = is_event if repeats is None else is_event * repeats
            if reason := reason_for_partial(self.choice, np.bincount(codes, counts, n_strata)):
                return reason
        strata.require_few()
        marginals = [Marginal.of(y, w) for _, y, w in by_stratum(response, stratum, repeats)]
        try:
            return smooth_structure(self, survey, marginals)
        except ValueError:
            if may_switch:
                return f"smooth baselines could not be set up in all {n_strata} strata"
            raise

    def learn_problem(
        self, specification: Specification, survey: Survey, sample: Sample
    ) -> Problem:
        table, predictors = sample.table, survey.predictors
        response, stratum = survey.outcome.response(table), predictors.strata.codes(table)
        # Sorting the outcome takes one thread, so the others encode the covariates meanwhile.
        choose = partial(self._structure_or_reason, survey, response, stratum, sample.repeats)
        chosen = in_background(choose, table.n_rows)
        covariates, structure = predictors.encode(table, survey.coordinates), chosen()
        likelihood: Likelihood
        if isinstance(structure, str):
            sets = RiskSets.of(response, stratum, predictors.strata.cells.size, sample.repeats)
            steps = Transformation(step_baselines(sets))
            coordinates = StepCoordinates(**vars(survey.coordinates), n_steps=steps.size)
            structure = PartialStructure(
                **vars(replace(survey, coordinates=coordinates)),
                family=Family(LINKS[self.link], steps, predictors.layout, True),
                follow_up=float(response.lower.max()),
                reason=structure,
            )
            likelihood = PartialLikelihood(structure.family, covariates, sets, sample.weights)
        else:
            likelihood = FullLikelihood.of(structure.family, covariates, response, sample.weights)
        return TramProblem(specification, structure, sample, likelihood)


@dataclass(frozen=True)
class MixedKind(TramKind):
    """The same model with random effects. It always has a full likelihood."""

    problem_class, fit_class = MixedProblem, MixedFit

    def summarise(self, outcome: Outcome, predictors: Predictors, part: Sample) -> Any:
        return super().summarise(outcome, predictors, part), Census.of(outcome, predictors, part)

    def learn_structure(self, survey: Survey, summary: Any, rows: PartitionedRows) -> Structure:
        plain = refined_structure(self, survey, rows, summary[0])
        return summary[1].applied_to(plain, rows.counts.nobs)

    def learn_problem(
        self, specification: Specification, survey: Survey, sample: Sample
    ) -> Problem:
        table, predictors = sample.table, survey.predictors
        if sample.repeats is not None and survey.subject in predictors.groups:
            raise ValueError(
                f"With subject={survey.subject!r}, `freq_weights` count people, and each would "
                "need random effects of their own. Repeat those people, or give `sample_weights`."
            )
        response, stratum = survey.outcome.response(table), predictors.strata.codes(table)
        plain: Any = self._structure_or_reason(survey, response, stratum, sample.repeats)
        census = Census.of(survey.outcome, predictors, sample)
        problem = MixedProblem.of_structure(
            census.applied_to(plain, sample.counts.nobs), sample, specification
        )
        problem.likelihood.check_weights()  # type: ignore[attr-defined]
        return problem
