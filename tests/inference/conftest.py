import numpy as np
import pandas as pd
import pytest

from tramdag_sm import BoxCox, Colr, Coxph, Lehmann, Lm, Polr, Survreg


@pytest.fixture(scope="session")
def frame():
    rng, n = np.random.default_rng(0), 300
    df = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(2, 4, n)})
    df = df.assign(g=rng.choice(list("abc"), n), w=rng.integers(1, 4, n), id=np.arange(n) // 5)
    latent = df.x + 0.5 * (df.g == "b") + rng.logistic(size=n)
    return df.assign(
        y=np.exp(0.3 * latent),
        k=np.digitize(latent, [-1.5, 0, 1.5]),
        zero=np.maximum(latent, 0),
        seen=1 * (rng.random(n) < 0.7),
        start=rng.uniform(0, 0.1, n),
        top=lambda d: d.y * 1.3,
    )


MODELS = {
    "colr": Colr("y ~ x + g"),
    "scale": BoxCox("y ~ x + g | z"),
    "strata": Lehmann("y | g ~ x + z"),
    "ramp": Colr("y | z ~ x"),
    "entry": Coxph("Surv(start, y, seen) ~ x + g"),
    "interval": Survreg("Interval(y, top) ~ x + g | z"),
    "mixed": Colr("zero ~ x + g"),
    "ordinal": Polr("k ~ x + g", freq_weights="w"),
    "large factor": Polr("k ~ x + C(id % 20)"),
    "levels": Polr("y ~ x + g", link="probit"),
    "offset": Lm("y ~ x + g", offset="z"),
    "smooth": Colr("y ~ x + cs(z)"),
}


@pytest.fixture(scope="session", params=MODELS)
def res(request, frame):
    return MODELS[request.param].fit(data=frame)
