"""Predict a randomised trial from a confounded registry. Both are simulated."""

from tramdag_sm import Polr, TramDAG, datasets

registry = datasets.stroke(3000, rng=0)
trial = datasets.stroke(500, trial=True, rng=1)

dag = TramDAG(
    [
        "Age ~ 1",
        Polr("mRS_pre ~ Age"),
        "NIHSSa ~ Age + C(mRS_pre)",
        "T ~ Age + C(mRS_pre) + NIHSSa",
        Polr("mRS_3m ~ Age + C(mRS_pre) + NIHSSa + T"),
    ]
)
effect = dag.fit(registry).effect("mRS_3m <= 2", "T", population=trial)
print(effect.summary())

naive = (registry.mRS_3m <= 2).groupby(registry["T"]).mean()
untreated, treated = (
    (datasets.stroke(500_000, trial=True, rng=2, do={"T": t}).mRS_3m <= 2).mean() for t in (0, 1)
)
print(f"\nUnadjusted difference in the registry: {naive[1] - naive[0]:.3f}")
print(f"Estimate for the trial's patients:     {effect.estimate:.3f}")
print(f"True effect in such patients:          {treated - untreated:.3f}")
