"""The model families. Each package's own names are all that the rest may use of it."""

from tramdag_sm.causal.weighting.working import WorkingKinds
from tramdag_sm.imputation.working import ImputationKinds
from tramdag_sm.models import multinomial, transformation
from tramdag_sm.models.transformation import BaselineChoice, TramKind
from tramdag_sm.saving.schema import SHARED_RECORDS

#: Every record of a saved file.
SCHEMA = SHARED_RECORDS | transformation.RECORDS | multinomial.RECORDS

_COX = TramKind("Coxph", "cloglog", 1.0, BaselineChoice(partial=True))

#: The models that causal queries fit for themselves.
WORKING_KINDS = WorkingKinds(
    arms=multinomial.MultinomialKind(),
    censoring=_COX,
    mean=TramKind("Lm", "probit", -1.0, BaselineChoice("bernstein", "exact", order=1), True),
)


def _continuous_kinds(bounds: tuple[float, float] | None) -> list[TramKind]:
    choice = BaselineChoice(bounds=bounds)
    return [TramKind("BoxCox", "probit", -1.0, choice), TramKind("Colr", "logit", 1.0, choice)]


#: The models that impute a variable which has no node.
IMPUTATION_KINDS = ImputationKinds(
    continuous=_continuous_kinds,
    ordinal=[
        TramKind("Polr", link, -1.0, BaselineChoice("cutpoints")) for link in ("logit", "probit")
    ],
    unordered=multinomial.MultinomialKind(),
    censoring=_COX,
)
