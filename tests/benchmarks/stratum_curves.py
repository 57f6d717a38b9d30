"""The bias of a risk difference that averages the step curves of a partial fit's strata."""

import warnings

import numpy as np
import pandas as pd

from tramdag_sm import Coxph, ExtrapolationWarning

TRUTH = np.exp(-0.5 * np.exp(0.7)) - np.exp(-0.5)


def study(size: int, censoring: float, closed: float = 0.0, runs: int = 200) -> str:
    """Simulate 1,200 rows, of whose strata the share ``closed`` ends at half of the horizon."""
    rng, rows = np.random.default_rng(0), np.arange(1200)
    frame, ratios, covered = pd.DataFrame({"s": rows // size, "x": rows % 2}), [], []
    for _ in range(runs):
        time = rng.exponential(np.exp(-0.7 * frame.x))
        end = rng.exponential(1 / censoring, rows.size) if censoring else np.inf
        end = np.where(rows < closed * rows.size, np.minimum(end, 0.25), end)
        frame = frame.assign(t=np.minimum(time, end), seen=time <= end)
        res = Coxph("Surv(t, seen) | C(s) ~ x", frame, partial=True).fit()
        arms = [res.predict(frame.assign(x=x), "sf", 0.5).mean() for x in (0, 1)]
        ratios.append((arms[1] - arms[0]) / TRUTH)
        if size >= 30 and not closed:  # the others are refused
            found = res.effect("t > 0.5", "x", estimator="model").summary_frame().iloc[0]
            covered.append(found.lower < TRUTH < found.upper)
    text = f"bias {np.mean(ratios) - 1:.1%} ± {np.std(ratios) / runs**0.5:.1%}"
    return text + (f", coverage {np.mean(covered):.1%}" if covered else "")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ExtrapolationWarning)
    for size in (2, 10, 20, 30):
        print(f"{size} rows: uncensored {study(size, 0)}; 58% censored {study(size, 2)}")
    print(f"100 rows, half of the strata close early: {study(100, 0, 0.5)}")
