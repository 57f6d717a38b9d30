"""The validation page's figures from real data.

python tests/benchmarks/real_data.py [nsw] [nhefs] [mgus]

`nsw` reads `../shared/data/benchmarks`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, run_sections
from workloads import SHARED

from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, datasets

R_FITS = Path(__file__).parents[1] / "references" / "fits.json"


def effects(fit, treatment):
    found = (fit.effect(treatment, estimator=name) for name in ("model", "auto"))
    return [f"{effect.estimate:,.2f}" for effect in found]


def nsw(n_resamples=100):
    """The NSW trial, whose means a shift misses."""
    trial = pd.read_csv(SHARED / "benchmarks" / "nsw.csv")
    fit = Colr("re78 ~ treat", trial).fit()
    print_table([effects(fit, "treat")], ["By the model", "Default"])
    print(fit.check(progress=False)[["check", "term", "pvalue", "verdict"]], end="\n\n")
    failures = []
    for seed in range(n_resamples):
        larger = trial.sample(frac=10, replace=True, random_state=seed, ignore_index=True)
        table = Colr("re78 ~ treat", larger).fit().check(progress=False)
        failures.append((table.verdict == "fail").groupby(table.check).any())
    print(f"Failures in {n_resamples} resamples of ten times the size:")
    print(pd.DataFrame(failures).sum().to_string(), end="\n\n")


def nhefs():
    """NHEFS: the effect of quitting on weight, with Hernán and Robins's covariates."""
    squares = (f"{x} + I({x}**2)" for x in ("age", "smokeintensity", "smokeyrs", "wt71"))
    terms = " + ".join(["qsmk + sex + race + C(education) + C(exercise) + C(active)", *squares])
    cohort = datasets.nhefs().dropna(subset="wt82_71")
    rows = (
        [kind.__name__, *effects(kind(f"wt82_71 ~ {terms}", cohort).fit(), "qsmk")]
        for kind in (Lm, Colr, BoxCox, Lehmann, Coxph)
    )
    print_table(rows, ["Class", "By the model", "Default"])


def mgus():
    """MGUS: the largest distance of average incidences from Aalen and Johansen's, in errors."""
    reference = json.loads(R_FITS.read_text())["competing"]
    cohort = datasets.mgus2().assign(cause=lambda d: d.cause.cat.codes)
    groups = {"all": cohort, **dict(list(cohort.groupby("sex", observed=True)))}

    def distance(fit, group):
        known, times = reference["aalen_johansen"][group], reference["times"]
        found = [
            fit.predict(groups[group], which="incidence", at=times, cause=cause).mean()
            for cause in (1, 2)
        ]
        return np.max(np.abs(np.array(found) - known["incidence"]) / known["se"])

    rows = []
    for terms in ("~ age + sex", "| sex ~ age", "| sex ~ 1"):
        fit = Coxph(f"Competing(time, cause) {terms}", cohort).fit()
        rows.append([terms.replace("|", r"\|"), *(f"{distance(fit, k):.2f}" for k in groups)])
    print_table(rows, ["Terms", *groups])


if __name__ == "__main__":
    run_sections(__doc__, [nsw, nhefs, mgus])
