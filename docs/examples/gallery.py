"""Draw the pictures of the plots page: ``python docs/examples/gallery.py docs/pictures``."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot

from tramdag_sm import Colr, Coxph, Polr, TramDAG, datasets

folder = Path(sys.argv[1] if sys.argv[1:] else ".")


def sheet(rows, columns):
    size = (4 * columns, 3 * rows)
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1].ravel()


def save(ax, name):
    ax.figure.savefig(folder / f"{name}.png", dpi=72)


wage = Colr("wage ~ gender + union + education + cs(experience)", datasets.cps1985()).fit()
wine = Polr("rating ~ temp + contact", datasets.wine()).fit()
cancer = Coxph("Surv(time, cens) ~ horTh + tgrade + np.log(pnodes)", datasets.gbsg2()).fit()

ax = sheet(2, 3)
wage.plot_coefficients(ax=ax[0])
wage.plot_density({"education": [10, 16]}, ax=ax[1])
wage.plot_shift_curve("experience", ax=ax[2])
wine.plot_density({"temp": ["cold", "warm"]}, ax=ax[3])
cancer.plot_survival({"horTh": ["no", "yes"]}, average=True, ax=ax[4])
wage.plot_transformation(ax=ax[5])
save(ax[0], "node")

ax = sheet(1, 3)
wage.plot_qq(ax=ax[0])
wage.plot_marginal(ax=ax[1])
cancer.plot_marginal(ax=ax[2])
save(ax[0], "checks")

stroke = TramDAG(
    [
        Polr("mRS_pre ~ Age"),
        "NIHSSa ~ Age + mRS_pre",
        "T ~ Age + mRS_pre + NIHSSa",
        Polr("mRS_3m ~ Age + mRS_pre + NIHSSa + T"),
    ]
).fit(datasets.stroke(1500, rng=0))
save(stroke.plot_dag(), "dag")

ax = sheet(2, 3)
stroke.plot_coefficients(ax=ax[0])
stroke.plot_distribution("mRS_3m", [{"T": 0}, {"T": 1}], ax=ax[1])
stroke.plot_dose_response("mRS_3m <= 2", "NIHSSa", np.arange(6, 26, 2), ax=ax[2])
stroke.plot_marginals(["NIHSSa", "mRS_3m"], ax=ax[3:5])
stroke.plot_distribution("NIHSSa", [{"Age": 50}, {"Age": 85}], "cdf", ax=ax[5])
save(ax[0], "causal")

therapy = Coxph("Surv(time, cens) ~ horTh + age + menostat + pnodes + progrec", datasets.gbsg2())
therapy, ax = therapy.fit(), sheet(1, 2)
ax[0].figure.set_size_inches(11, 3.4)
therapy.plot_overlap("horTh", ax=ax[0])
therapy.plot_balance("horTh", ax=ax[1])
save(ax[0], "overlap")
save(therapy.effect("time <= 1095", "horTh").sensitivity(["age", "pnodes"]).plot(), "sensitivity")

causes = Coxph("Competing(time, cause) ~ age + sex", datasets.mgus2(), censored="none").fit()
save(causes.plot_incidence({"age": [60, 80]})[0], "competing")

births = datasets.birthwt()
lost = np.random.default_rng(0).random((2, len(births)))
births["lwt"] = births["lwt"].mask(lost[0] < np.where(births["bwt"] < 2800, 0.5, 0.1))
births["race"] = births["race"].mask(lost[1] < 0.15)
pooled = TramDAG(["smoke ~ age + C(race)", "bwt ~ age + lwt * smoke + C(race)"])
save(pooled.fit(births, missing="impute").plot_imputations()[0], "imputations")

slopes = Colr("Reaction ~ Days + (Days | Subject)", datasets.sleepstudy()).fit()
save(slopes.plot_random_effects(effect="Days"), "caterpillar")
