"""The whole wage distribution, not just its mean, in the 1985 Current Population Survey."""

from matplotlib import pyplot

from tramdag_sm import Colr, Polr, datasets

df = datasets.cps1985()
formula = "wage ~ gender + union + education + experience + I(experience**2)"
res = Colr(formula, df, ties="exact").fit(cov_type="HC1")
print(res.summary())

# Ranks alone, with a cutpoint for each distinct wage, give the same odds ratios.
print("\nCoefficients from ranks, in Colr's sign:")
print(-Polr(formula, df).fit().params.iloc[:5])

print("\nDoes each term shift low and high wages alike?")
print(res.test_constant_shift())
print("\nDoes it change their spread?")
print(res.test_scale())

# Experience enters twice, and has one marginal effect: dollars an hour per year.
print(res.get_margeff().summary())

print("\nThe gap between women and men who are otherwise alike, along the distribution:")
pair = {"gender": ["male", "female"], "union": "no", "education": 12, "experience": 15}
print(res.get_prediction(pair, "quantile", [0.1, 0.5, 0.9]).summary_frame())
print("\nThe chance of out-earning someone who differs only by one unit of a term:")
print(res.probabilistic_index().iloc[:3])
print("\nThe share who would earn at most $5 an hour if all were in a union:")
print(res.get_prediction(df.assign(union="yes"), "cdf", 5, average=True).summary_frame())

figure, ax = pyplot.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
res.plot_density(pair, ax=ax[0])
res.plot_distribution({"union": ["no", "yes"]}, average=True, ax=ax[1])
res.plot_qq(ax=ax[2])
figure.savefig("wages.png")
