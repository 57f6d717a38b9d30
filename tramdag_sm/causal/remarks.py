"""What an effect's summary must say of the graph and its fits."""

from collections.abc import Collection, Sequence

from tramdag_sm.causal.network import Network
from tramdag_sm.causal.plan import Plan
from tramdag_sm.errors import SeparationWarning, warn
from tramdag_sm.fit.node_fit import NodeFit
from tramdag_sm.reporting.wording import cause_notes


def mediators_of(plan: Plan, treatments: Collection[str]) -> list[str]:
    """The variables on the paths from the treatments to the outcome, rules' targets included."""
    graph = plan.intervened.rewired
    between = graph.descendants(treatments) & graph.ancestors([plan.outcome])
    return [name for name in plan.intervened.order if name in between]


def _can_modify(plan: Plan, treatments: Collection[str], by: Collection[str]) -> bool:
    """Whether some term lets the treatment act differently by ``by`` on a latent scale."""
    carriers = {*treatments, *mediators_of(plan, treatments)}
    if any(plan.intervened.reads.values()):  # a rule may do so
        return True
    for name in plan.needs.drawn:
        predictors = plan.structures[name].predictors
        shaping = [*predictors.scale.factors, *predictors.strata.factors]
        shaping += [shape.factor for shape in predictors.shapes]
        shapers = {v for factor in shaping for v in factor.expression.variables}
        if shapers.intersection(by) or (shapers & carriers and set(by) & set(predictors.variables)):
            return True
        terms = (set(block.variables) for block, _ in predictors.blocks)
        if any(term & carriers and term.intersection(by) for term in terms):
            return True
    return False


def caveats(
    network: Network, plan: Plan, treatments: list[str], by: Sequence[str], is_model: bool
) -> list[str]:
    notes = []
    # Subgroups that are not a variable of the graph, such as age bands, may reflect any covariate.
    others = [
        k for k in network.graph.variables if k not in treatments and k not in plan.needs.drawn
    ]
    path = {*plan.needs.assigned, *plan.steps}
    if (
        by
        and is_model
        and not _can_modify(plan, treatments, by if set(by) <= set(others) else others)
    ):
        notes.append(
            f"The model has no term that lets the effect of {' and '.join(treatments)} vary with "
            f"{' and '.join(by)} on the scale of its coefficients. The subgroups differ only in "
            "their other covariates and baseline risk; add an interaction to allow for effect "
            "modification."
        )
    groups = {k for name in plan.needs.drawn for k in plan.structures[name].predictors.groups}
    if is_model and (shared := [name for name in by if name in groups]):
        notes.append(
            f"The subgroups by {shared[0]} differ only in their covariates, since the estimate "
            "averages over the random effects. For each group's own, pass `conditional=True`."
        )
        warn(notes[-1], UserWarning)
    if filled := [name for name in plan.nodes if name in plan.incomplete - plan.modelled]:
        notes.append(f"Where a row lacks {' or '.join(filled)}, it is averaged over its model.")
    for name in plan.wanted:
        if name in plan.structures:
            notes += cause_notes(plan.structures[name].outcome)
    for name, fit in network.fits(*plan.nodes).items():
        if not isinstance(fit, NodeFit):  # a posterior has no such doubts
            continue
        if not fit.report["converged"]:
            notes.append(f"The fit of {name} did not converge.")
        remedy = fit.structure.finite_fits[0]
        for block in fit.separated_blocks:
            if set(block.variables) & path:
                notes.append(
                    f"The effect passes through an infinite coefficient of {block.term} in {name}, "
                    f"so its interval is unreliable. `{remedy}` gives a valid one."
                )
                warn(notes[-1], SeparationWarning)
    return notes
