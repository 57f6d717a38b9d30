"""What would these rows have been with x2 = 0? The simulator knows the answer."""

from tramdag_sm import TramDAG, datasets

observed = datasets.vaca(5000, rng=0)
fit = TramDAG(["x1 ~ 1", "x2 ~ x1", "x3 ~ x1 + x2"]).fit(observed)

answer = fit.counterfactual(observed, do={"x2": 0})
truth = observed.x3 - 0.25 * observed.x2  # x3 = x1 + 0.25 x2 + noise, and the noise is kept

print(observed.assign(x3_counterfactual=answer.x3, x3_true=truth).head())
print(f"Mean absolute error: {(answer.x3 - truth).abs().mean():.3f}")
