"""Time a fresh process that fits and prints birthwt: python tests/benchmarks/startup.py"""

import os
import subprocess
import sys
import tempfile
from importlib.resources import files

from timing import medians, print_machine, print_table, share_row, timer

# Both sides read the same file, so that least squares does not pay for importing tramdag_sm.
SCRIPT = """
import sys
import pandas as pd
{}
print(model("bwt ~ age + lwt + smoke", pd.read_csv(sys.argv[1])).fit().summary())
"""
OURS = SCRIPT.format("from tramdag_sm import Colr as model")
OLS = SCRIPT.format("from statsmodels.formula.api import ols as model")


def run(script, cache):
    subprocess.run(
        [sys.executable, "-c", script, str(files("tramdag_sm.data") / "birthwt.csv")],
        env={**os.environ, "NUMBA_CACHE_DIR": cache},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def run_with_empty_cache():
    with tempfile.TemporaryDirectory() as cache:
        run(OURS, cache)


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as cache:
        ols, later, first = medians(
            timer(lambda: run(OLS, cache)),
            timer(lambda: run(OURS, cache)),
            timer(run_with_empty_cache, warm_up=False),
            repeats=7,
            budget=20,
        )
    print_table(
        [
            share_row("Fresh process, kernels cached", later, "`smf.ols`", ols, 1.6),
            share_row("First process, empty cache", first, "`smf.ols`", ols, 8),
        ]
    )


if __name__ == "__main__":
    main()
