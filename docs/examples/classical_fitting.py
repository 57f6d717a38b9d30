"""A study of classical fitting, from logistic regression to a warm start, checking each claim.

The R figures are from R 4.2.2: glm, and tram 1.4-1 with ``prob = c(0.1, 0.9)``.
"""

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tramdag_sm import Colr, Polr, TramDAG, datasets


def check(claim, gap, limit):
    """Print a claim with its largest gap, and stop if that is past the limit."""
    gap = float(np.max(np.abs(gap)))
    print(f"{claim}: off by {gap:.1e} (limit {limit:.0e})")
    if not gap < limit:
        raise SystemExit(f"Failed: {claim}")


births = datasets.birthwt()

# 1. A two-level ordinal node is logistic regression, with intercept = -cutpoint.
logistic = Polr("low ~ age + lwt + smoke", births).fit()
r_glm = [-0.0389945827, -0.0121385423, 0.6707637407, -1.3682252685]
check("Logistic coefficients equal R's glm", logistic.params - r_glm, 1e-8)
check("So does the log-likelihood", logistic.llf + 111.43967649, 1e-8)

# 2. The classical basis carries R's models over. R's optimiser stops a little short.
colr = Colr("bwt ~ age + lwt + smoke", births, order=21).fit()
print(colr.summary())
r_coef, r_se = np.array([[-0.0220639, -0.0102399, 0.667540], [0.0252974, 0.00411544, 0.260045]])
check("Order-21 coefficients, in R's errors", (colr.params[:3] - r_coef) / r_se, 0.05)
check("Their errors, relative to R's", colr.bse[:3] / r_se - 1, 0.005)
check("The log-likelihood is at least R's", min(colr.llf + 1499.667206, 0), 1e-9)

# 3. The VACA triangle: x2 = -x1 + noise, and x3 = x1 + 0.25 x2 + noise.
vaca = datasets.vaca(1000, rng=42)
nodes = [Colr(formula, order=21) for formula in ("x1 ~ 1", "x2 ~ x1", "x3 ~ x1 + x2")]
triangle = TramDAG(nodes).fit(vaca)
edges = triangle.edge_table()
print(edges[["parent", "child", "coef", "raises", "std_err"]])
r_edges = [1.800130, -1.777041, -0.455152]
check("The edges, in errors from R's", (edges.coef - r_edges) / edges.std_err, 0.05)
under_do = [triangle.distribution("x3", do={"x2": x2}).mean() for x2 in (-1, 0)]
check("One unit of x2 adds 0.25 to x3", np.diff(under_do) - 0.25, 0.05)

# 4. The conditional density is a density, and it moves with the parent.
grid = np.linspace(-15, 15, 3001)
density = triangle["x2"].predict(pd.DataFrame({"x1": [-2, 0, 2]}), which="pdf", at=grid)
check("Each density integrates to 1", density.sum(axis=1) * 0.01 - 1, 1e-4)
check("Its mode is near -x1", density.idxmax(axis=1) - [2, 0, -2], 0.6)

# 5. Adam arrives where Newton's method does.
adam = TramDAG(nodes).fit(vaca, method="adam")
check("Adam's edges equal Newton's", adam.edge_table().coef - edges.coef, 1e-3)

# 6. An ordinal node is statsmodels' OrderedModel.
mixed = datasets.triangle(5000, "linear", mixed=True, rng=0)
ordinal = Polr("x3 ~ x1 + x2", mixed).fit()
peer = OrderedModel(mixed.x3, mixed[["x1", "x2"]], distr="logit").fit(method="newton", disp=0)
check("Ordinal coefficients equal OrderedModel's", ordinal.params[:2] - peer.params[:2], 1e-5)
check("So do their errors", ordinal.bse[:2] - peer.bse[:2], 1e-5)

# 7. Started at the optimum, minibatch training stays there.
settings = {"epochs": 300, "learning_rate": 1e-3, "batch_size": 256}
warm = ordinal.model.fit(ordinal.params, method="adam", **settings)
check("300 more epochs, in errors", (warm.params - ordinal.params) / ordinal.bse, 0.1)
