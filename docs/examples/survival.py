"""Hormonal therapy and recurrence-free survival in the German Breast Cancer Study Group 2."""

import numpy as np
from matplotlib import pyplot

from tramdag_sm import Coxph, Survreg, datasets

df = datasets.gbsg2()
terms = "horTh + age + menostat + np.log(pnodes) + np.log1p(progrec)"
res = Coxph(f"Surv(time, cens) ~ {terms} + tgrade", df).fit()
print(res.hazard_ratios())

print("\nAre the hazards proportional?")
print(res.test_constant_shift())

# Not for the tumour's grade, so give each grade its own baseline.
res = Coxph(f"Surv(time, cens) | tgrade ~ {terms}", df).fit()
print("\nWith strata, the profile interval of the therapy's log hazard ratio:")
print(res.conf_int_profile(params="horTh[T.yes]"))

five_years = 5 * 365
for therapy in ("no", "yes"):
    everyone = df.assign(horTh=therapy)
    print(f"\nSurvival at two and five years if all had horTh = {therapy}:")
    print(res.get_prediction(everyone, "sf", [730, five_years], average=True).summary_frame())

# Follow-up ends before most recurrences, so the mean is restricted to five years.
print(res.get_margeff(which="rmst", which_at=five_years, variables="horTh").summary())

print("\nParametric alternatives, by AIC:")
for dist in ("weibull", "lognormal", "loglogistic"):
    print(dist, round(Survreg(f"Surv(time, cens) ~ {terms} + tgrade", df, dist=dist).fit().aic, 1))

figure, ax = pyplot.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
res.plot_survival({"horTh": ["no", "yes"]}, average=True, ax=ax[0])
res.plot_distribution(which="cumhazard", at=np.linspace(100, five_years, 100), ax=ax[1])
res.plot_marginal(ax=ax[2])
figure.savefig("survival.png")
