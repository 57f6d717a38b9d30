"""A checked effect query, and its results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from tramdag_sm.arrays import Array
from tramdag_sm.causal.comparison import OVERLAP, Comparison, Pairs
from tramdag_sm.causal.effect_results import AgainstModel, Arms, Findings
from tramdag_sm.causal.effect_table import Headings
from tramdag_sm.causal.estimand import Estimand, Quantile
from tramdag_sm.causal.interventions import is_constant
from tramdag_sm.causal.network import Network
from tramdag_sm.causal.population import Population, PopulationOptions
from tramdag_sm.causal.proportion import Mediated
from tramdag_sm.causal.questions import Question
from tramdag_sm.causal.remarks import caveats
from tramdag_sm.causal.sensitivity import Exposure
from tramdag_sm.causal.uncertainty import Uncertainty
from tramdag_sm.causal.weighting.confounding import Confounding
from tramdag_sm.errors import check_choice, in_words, literal
from tramdag_sm.inference.estimates import Estimates, Reciprocals, to_scale
from tramdag_sm.reporting.wording import capitalised, the
from tramdag_sm.rows.labels import distinct_names

#: Each contrast is a difference on some scale, and has a name in words.
CONTRASTS = {
    "difference": ("identity", "difference"),
    "ratio": ("log", "ratio"),
    "odds_ratio": ("logit", "odds ratio"),
    "nnt": ("identity", "number needed to treat"),
    "win_odds": ("log", "win odds"),
}
ESTIMATORS = ("auto", "augmented", "model", "weighting")
_ESTIMATES = {
    "augmented": "Doubly robust estimates (AIPW)",
    "model": "Estimates by standardisation (g-formula)",
    "weighting": "Estimates by inverse probability weighting",
}
_MAX_PAIRS = 4000  # times subgroups and targets
_NNT = (
    "The number needed to treat is 1 / (risk difference): treating that many gives one more event, "
    "or one fewer if it is negative. If the interval of the difference includes 0, that of the "
    "number runs from its first limit up to infinity, and from minus infinity up to its second."
)

#: The name and labels of an index level.
Level = tuple[str | None, list[Any]]


@dataclass(frozen=True)
class EffectOptions:
    """The keywords of ``effect`` and ``mediation``, but for those of the population."""

    quantile: Any = None
    rmst: Any = None
    time_lost: Any = None
    cause: Any = None
    contrast: str = "difference"
    by: Any = None
    do: Any = None
    regimes: Any = None
    estimator: str = "auto"
    among: Any = None
    mediation: bool = False
    through: Any = None

    def __post_init__(self) -> None:
        check_choice("contrast", self.contrast, CONTRASTS)
        check_choice("estimator", self.estimator, ESTIMATORS)
        if self.mediation and self.contrast in ("nnt", "win_odds"):
            raise ValueError(
                f"contrast={self.contrast!r} does not split into parts, as a mediation needs."
            )
        if self.cause is not None and self.time_lost is None:
            raise TypeError(
                "`cause` belongs to `time_lost`. For an incidence, name the cause in the event, as "
                "in 'time <= 5 and cause == 1'."
            )
        if self.through is not None and not self.mediation:
            raise TypeError("`through` belongs to `mediation`.")


@dataclass(frozen=True, eq=False)
class Levels:
    """The answers under each scenario, as some estimator found them."""

    estimates: Estimates
    estimator: str
    #: The sentences on the estimator and on overlap.
    notes: Sequence[str]
    #: Whether the covariance is that of the stacked estimating equations.
    is_stacked: bool = True
    #: Of an augmented estimator: its answers and then the model's, for a test of their difference.
    with_model: Estimates | None = None
    confounding: Confounding | None = None
    #: The groupings within which the g-formula compared rows, in words.
    within: str = ""


@dataclass(frozen=True, eq=False)
class EffectQuery:
    """Contrasts between the scenarios of an estimand."""

    network: Network
    population: Population
    estimand: Estimand
    question: Question
    comparison: Comparison
    options: EffectOptions
    request: PopulationOptions
    #: As from `Comparison.among`.
    among: Any
    pairs: Pairs
    pair_labels: Level
    scenario_labels: Level
    remarks: Sequence[str]

    @property
    def _is_win_odds(self) -> bool:
        return self.options.contrast == "win_odds"

    @property
    def _outcome_words(self) -> str:
        return self.estimand.plan.outcome if self._is_win_odds else the(self.question.words)

    @property
    def _whom(self) -> str:
        """The clause that names the population, if the answer depends on it."""
        rows = self.population.describe()
        if self.among == OVERLAP:
            rows += ", with overlap weights, which favour those who could have been in any arm"
        elif self.among:
            rows = f"those with {self.comparison.name} = {literal(self.among[0])} among {rows}"
        return f", in {rows}" * (self._depends_on_rows or bool(self.among))

    @property
    def fixed(self) -> list[str]:
        """The fixed coefficients on the paths from the treatments."""
        treatments = self.comparison.treatments
        affected = {*treatments, *self.network.graph.descendants(treatments)}
        fits = self.network.fits(*self.estimand.plan.nodes).values()
        return [name for fit in fits for name in fit.structure.fixed_on(affected)]

    def _statement(self) -> str:
        """Return the estimand in words."""
        words, comparison = self._outcome_words, self.comparison
        what = {
            "difference": f"the difference in {words}",
            "ratio": f"the ratio of {words}",
            "odds_ratio": f"the marginal odds ratio for {words}",
            "nnt": f"1 over the difference in {words}",
            "win_odds": f"the odds of a higher {words} in a random pair (ties count half)",
        }[self.options.contrast]
        assumed = "no unmeasured confounding"
        if self.options.mediation:
            assumed += " between any two of treatment, mediators and outcome"
        elif len(self.network.graph.order) == 1:
            assumed += ", and that the treatment affects no other covariate"
        return (
            f"Estimand: {what} {comparison.words}{self._whom}. A causal reading assumes {assumed}."
        )

    def _headings(self, found: Levels, doubts: Sequence[str]) -> Headings:
        """Word the titles and headers of the tables."""
        contrast, comparison, measure = (
            self.options.contrast,
            self.comparison,
            self.question.noun,
        )
        name = CONTRASTS[contrast][1]
        name = self.question.contrast_name(name) if contrast in ("difference", "ratio") else name
        treatment = in_words(comparison.treatments)
        labels: Level = None, ["total", "natural direct", "natural indirect"]
        if self.options.mediation:
            treatment += f" ({comparison.versus([(1, 0)])[0]})"
        else:
            labels = comparison.name, comparison.versus(self.pairs)
        fixed = self.fixed * (found.estimator == "model")
        within = f" within the groups of {found.within}" * bool(found.within)
        notes = [f"{_ESTIMATES[found.estimator]}{within}{self._whom}.", *doubts]
        notes += (
            [f"The coefficient of {in_words(fixed)} was fixed, not estimated."] if fixed else []
        )
        return Headings(
            f"Effect of {treatment} on {self._outcome_words}{comparison.holding}",
            f"{capitalised(self.question.words)} under each intervention",
            name,
            None if self._is_win_odds or self.options.mediation else measure,
            self._index(labels, not self._is_win_odds, keeps_last=True),
            notes,
            bool(fixed),
        )

    @property
    def _depends_on_rows(self) -> bool:
        return bool(self.estimand.table.columns)

    def _index(self, last: Level, by_target: bool = True, keeps_last: bool = False) -> pd.Index:
        """Label the answers by subgroup, by target and by ``last``, as far as those vary."""
        names: list[Any] = []
        parts: list[list[tuple[Any, ...]]] = []
        if (groups := self.population.labels) is not None:
            # Subgroups of the treatment itself are by its observed value, not the one that is set.
            observed = (f"observed {k}" if k == self.comparison.name else k for k in groups.names)
            ours = [self.comparison.name, *(self.question.labels or ())[:1]]
            names.extend(distinct_names(observed, ours))
            parts.append([label if groups.nlevels > 1 else (label,) for label in groups])
        levels: list[Level] = [self.question.labels] if self.question.labels and by_target else []
        if keeps_last or len(last[1]) > 1 or not (parts or levels):
            levels.append(last)
        for name, labels in levels:
            names.append(name)
            parts.append([(label,) for label in labels])
        keys = [sum(key, ()) for key in product(*parts)]
        if len(names) > 1:
            return pd.MultiIndex.from_tuples(keys, names=distinct_names(names))
        return pd.Index([key[0] for key in keys], name=names[0])

    def _win_odds(self, values: Array, pairs: Pairs) -> tuple[Array, Array]:
        """As `_scaled`. Each pair's rows are independent draws from the two distributions."""
        count, width = len(self.estimand.targets), len(self.estimand.scenarios)
        masses = values.reshape(*values.shape[:-1], -1, count, width)
        wins = np.tri(count) - np.eye(count) / 2
        logs, slopes = [], np.zeros((len(pairs), *masses.shape))
        for k, (new, old) in enumerate(pairs):
            first, second = masses[..., new], masses[..., old]
            won, lost = (((first @ w) * second).sum(-1, keepdims=True) for w in (wins, wins.T))
            logs.append(np.log(won / lost))
            slopes[k, ..., new] += second @ wins.T / won - second @ wins / lost
            slopes[k, ..., old] += first @ wins / won - first @ wins.T / lost
        scaled = np.concatenate(logs, axis=-1).reshape(*values.shape[:-1], -1)
        by_group = slopes.reshape(len(pairs), -1, count * width).swapaxes(0, 1)
        return scaled, linalg.block_diag(*by_group[: masses.shape[-3]])

    def _scaled(self, values: Array, pairs: Pairs, contrast: str) -> tuple[Array, Array]:
        """Contrast flattened values on the contrast's scale. Also differentiate the first set."""
        with np.errstate(all="ignore"):
            if contrast == "win_odds":
                return self._win_odds(values, pairs)
            scenarios = np.eye(len(self.estimand.scenarios))
            steps = np.array([scenarios[new] - scenarios[old] for new, old in pairs])
            differences = np.kron(np.eye(values.shape[-1] // len(scenarios)), steps)
            scaled, slopes = to_scale(CONTRASTS[contrast][0], values)
            # A zero risk has no logarithm, which must not spoil the other contrasts.
            ends = scaled.reshape(*values.shape[:-1], -1, len(scenarios))[..., np.array(pairs)]
            jacobian = np.where(differences != 0, differences * np.atleast_2d(slopes)[0], 0.0)
            return (ends[..., 0] - ends[..., 1]).reshape(*values.shape[:-1], -1), jacobian

    def undefined(self, values: Array) -> str | None:
        """Say why flattened ``values`` have no contrast, if they have none."""
        scale, kind = CONTRASTS[self.options.contrast]
        if self._is_win_odds:
            is_finite = np.isfinite(self._scaled(values, self.pairs, "win_odds")[0]).all()
            return None if is_finite else "one arm always wins, so there are no win odds"
        if not (bad := values[~np.isfinite(to_scale(scale, values)[0])]).size:
            return None
        return f"{self._outcome_words} is {bad[0]:g} under some intervention, so it has no {kind}"

    def check(self, values: Array) -> None:
        """Raise if the model's answers show that the query makes no sense."""
        estimand, question = self.estimand, self.question
        if isinstance(estimand.targets[0], Quantile):
            structure = estimand.plan.structures[estimand.plan.outcome]
            structure.warn_beyond_follow_up(values, "A quantile")
            check_horizon(self.network, estimand, values)
        if question.is_risk and (np.abs(values - np.round(values[0])) < 1e-14).all():
            raise ValueError(
                f"{capitalised(the(question.words))} is {values[0]:.0f} under every intervention. "
                f"Check the event against the values that {estimand.plan.outcome!r} takes."
            )

    def _contrasts(
        self, levels: Estimates, pairs: Pairs, labels: Level, contrast: str | None = None
    ) -> Estimates:
        """Contrast the pairs of scenarios, in every group and for every target."""
        contrast = contrast or self.options.contrast
        is_ratio = CONTRASTS[contrast][0] != "identity"

        def contrasted(values: Array) -> Array:
            scaled = self._scaled(values, pairs, contrast)[0]
            return np.exp(scaled) if is_ratio else scaled

        jacobian = self._scaled(levels.values, pairs, contrast)[1]
        with np.errstate(invalid="ignore"):  # an E-value may ask for the ratio of a zero risk
            jacobian = jacobian * contrasted(levels.values)[:, None] if is_ratio else jacobian
            contrasts = levels.transformed(contrasted, jacobian)
        index = self._index(labels, contrast != "win_odds")
        contrasts = replace(contrasts, index=index, scale="log" if is_ratio else "identity")
        return Reciprocals.of(contrasts) if contrast == "nnt" else contrasts

    def _against_model(self, both: Estimates, contrasts: Estimates) -> AgainstModel:
        """Test the augmented contrasts against the model's, on their scale."""
        contrast = self.options.contrast
        (ours, slopes), (model, others) = (
            self._scaled(values, self.pairs, contrast) for values in np.split(both.values, 2)
        )
        jacobian = np.nan_to_num(np.hstack([slopes, -others]), posinf=0.0, neginf=0.0)
        difference = Estimates(ours - model, jacobian @ both.covariance @ jacobian.T, both.t_df)
        shown = np.exp(model) if contrasts.scale == "log" else to_scale(contrasts.scale, model)[0]
        return AgainstModel(shown, replace(difference, index=contrasts.index))

    def _all_pairs(self, levels: Estimates) -> Estimates | None:
        """Contrast every two arms, unless they are too many."""
        treatment, arms = self.scenario_labels
        if levels.values.size * (len(arms) - 1) > 2 * _MAX_PAIRS:
            return None
        pairs = [(new, old) for old, new in combinations(range(len(arms)), 2)]
        return self._contrasts(levels, pairs, (treatment, self.comparison.versus(pairs)))

    def findings(self, uncertainty: Uncertainty, found: Levels) -> Findings:
        """Contrast the levels, and describe the answer."""
        population, estimand, question = self.population, self.estimand, self.question
        levels, comparison, contrast = found.estimates, self.comparison, self.options.contrast
        for values in (levels.values, levels.draws):
            if values is not None and (reason := self.undefined(values)):
                raise ValueError(f"{capitalised(reason)}. Use contrast='difference'.")
        contrasted = partial(self._contrasts, levels, self.pairs, self.pair_labels)
        contrasts, rows = contrasted(), "treat the population's covariates as fixed"
        if self.network.is_conditional:
            rows += ", and are for the fitted groups with their own random effects"
        elif population.is_random:
            rows = "allow for the sampling of the covariates"
        method = uncertainty.describe(estimand, contrasts, found.is_stacked)
        by = [] if population.labels is None else list(map(str, population.labels.names))
        notes = [self._statement(), *population.dropped(self.network.counts), *comparison.notes]
        doubts = [_NNT] * (contrast == "nnt") + caveats(
            self.network, estimand.plan, comparison.treatments, by, found.estimator == "model"
        )
        notes += [*found.notes, *self.remarks, *doubts]
        has_arms = len(comparison.labels) > 2 and len(comparison.levels) > 2
        has_arms = has_arms and all(map(is_constant, comparison.values))
        scale = "logit" if question.is_risk else "identity"
        findings = Findings(
            contrasts,
            replace(levels, index=self._index(self.scenario_labels), scale=scale),
            headings=self._headings(found, doubts),
            notes=[*notes, method + f" They {rows}." * self._depends_on_rows],
            estimator=found.estimator,
            n_groups=None if population.labels is None else len(population.labels),
            n_clusters=self.network.fit(estimand.plan.outcome).n_clusters,
            complete_df=getattr(self.network.fit(estimand.plan.outcome), "complete_df", np.inf),
            arms=Arms(len(self.pairs) + 1, self._all_pairs(levels)) if has_arms else None,
            against_model=self._against_model(found.with_model, contrasts)
            if found.with_model
            else None,
            mediated=Mediated(contrasted("difference")) if self.options.mediation else None,
        )
        if self._is_win_odds or self.options.mediation:
            return findings
        exposure = Exposure(
            in_words(comparison.treatments), self._outcome_words, contrasted("difference"),
            contrasted("ratio") if question.is_risk else None, self.pairs, found.confounding,
        )  # fmt: skip
        return replace(findings, exposure=exposure)


def check_horizon(network: Network, estimand: Estimand, times: Array | None) -> None:
    """Check that each average's strata were followed up to ``times``."""
    name = estimand.plan.outcome
    for scenario, group in product(estimand.scenarios, estimand.groups):
        parts = estimand.parts(scenario, network.params, group)
        network.structures[name].check_horizon(network.fit(name).rows, times, parts)
