"""Growth of time and memory with size: python tests/benchmarks/scaling.py [section ...]

Fits are timed from formula and DataFrame to standard errors. Needs Linux or macOS, and 4 GB.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil
import workloads
from timing import duration, medians, print_table, run_sections, timer, yes_no

from tramdag_sm import Colr, TramDAG

ROWS = 100_000  # where something other than the rows grows
WIDE = f"y ~ {workloads.terms()}"


def measure_rows(n):
    """Return the seconds of a fit, its peak bytes beyond the frame, and the frame's bytes."""
    Colr(WIDE, workloads.wide(ROWS)).fit()
    df = workloads.wide(n)
    before = psutil.Process().memory_info().rss
    work = timer(lambda: Colr(WIDE, df).fit().bse)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return medians(work, repeats=7)[0], peak - before, df.memory_usage(index=False).sum()


def in_fresh_process(function, *args):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def rows(sizes=(1_000_000, 10_000_000)):
    """Ten times the rows, with 10 covariates."""
    in_fresh_process(measure_rows, sizes[0])  # fills the disk cache: compiling has its own peak
    results = [in_fresh_process(measure_rows, n) for n in sizes]
    print_table(
        (
            [f"{n:,}", duration(seconds), f"{frame / 1e6:,.0f} MB", f"{extra / 1e6:,.0f} MB"]
            + [f"{extra / frame:.2f}", yes_no(extra < 1.5 * frame)]
            for n, (seconds, extra, frame) in zip(sizes, results, strict=True)
        ),
        [
            "Rows",
            "Time",
            "Columns used",
            "Peak memory beyond them",
            "Ratio",
            "Under 1.5",
        ],
    )
    growth = results[1][0] / results[0][0]
    print(f"Time grows {growth:.1f}-fold; at most 11: {yes_no(growth <= 11)}.\n")


def print_growth(what, sizes, make_work, arithmetic):
    small, large = medians(*(timer(make_work(size)) for size in sizes), repeats=15)
    print_table(
        [[f"{ROWS:,}", duration(small), duration(large), f"{large / small:.1f}", arithmetic]],
        [
            "Rows",
            *(f"{size} {what}" for size in sizes),
            "Growth",
            "Growth of the arithmetic",
        ],
    )


def covariates():
    """Ten times the covariates."""

    def make_work(count):
        df = workloads.wide(ROWS, count)
        return lambda: Colr(f"y ~ {workloads.terms(count)}", df).fit().bse

    # A row adds to a triangle of the Hessian: its covariates and four basis functions.
    products = [(count + 4) * (count + 5) / 2 for count in (10, 100)]
    arithmetic = f"10 for the score, {products[1] / products[0]:.0f} for the Hessian"
    print_growth("covariates", (10, 100), make_work, arithmetic)


def levels():
    """Ten times the levels of a factor, beside 10 covariates."""

    def make_work(count):
        df = workloads.wide_with_factor(ROWS, count)
        return lambda: Colr(f"{WIDE} + g", df).fit().bse

    print_growth("levels", (50, 500), make_work, "1 for each row, cubic for the Newton step")


def nodes():
    """Ten times the nodes, with two parents each."""

    def make_work(count):
        df, formulas = workloads.ladder(ROWS, count)

        def work():
            fit = TramDAG(formulas).fit(df)
            return [fit[name].bse for name in df]

        return work

    print_growth("nodes", (10, 100), make_work, "10 for the nodes, 11.6 for the edges")


if __name__ == "__main__":
    run_sections(__doc__, [rows, covariates, levels, nodes])
