"""Fit a DAG to the birth weight data, and ask what smoking does."""

from tramdag_sm import Colr, Polr, TramDAG, datasets

births = datasets.birthwt()
dag = TramDAG(
    [
        Polr("smoke ~ age + C(race)"),
        Colr("bwt ~ age + lwt + C(race) + smoke"),
    ]
)
fit = dag.fit(births)
print(fit.summary(), end="\n\n")
print(fit.effect("bwt", "smoke").summary(), end="\n\n")
print(fit.effect("bwt < 2500", "smoke", contrast="ratio").summary())
