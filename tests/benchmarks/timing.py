"""Interleaved timing, and tables of ratios as Markdown.

A timer is a function that does the work once and returns the wall-clock seconds that count.
"""

import argparse
import os
import platform
from importlib import metadata
from statistics import median
from time import perf_counter

HEADER = ["Work", "Ours", "Compared with", "Its time", "Ratio", "Target", "Met"]


def timer(work, warm_up=True):
    """Make a timer of ``work``, after one untimed call that compiles and fills caches."""
    if warm_up:
        work()

    def run():
        start = perf_counter()
        work()
        return perf_counter() - start

    return run


def medians(*timers, repeats=201, budget=15.0):
    """Run the timers in turn, so that drift in the machine's speed reaches them alike.

    Each stops once it has used ``budget`` seconds, so the slowest run only once. The budget is
    released in step with the repeats, which spreads a fast timer's between a slow one's.
    """
    samples = [[] for _ in timers]
    spent = [0.0] * len(timers)
    for repeat in range(1, repeats + 1):
        for i, run in enumerate(timers):
            if spent[i] < budget * repeat / repeats:
                start = perf_counter()
                samples[i].append(run())
                spent[i] += perf_counter() - start
    return [median(seconds) for seconds in samples]


def share_row(work, ours, peer, theirs, at_most=None):
    """A row under ``HEADER``, for a target of at most so many times the other's time."""
    ratio = ours / theirs
    verdict = [f"at most {at_most}", yes_no(ratio <= at_most)] if at_most else ["", ""]
    return [work, duration(ours), peer, duration(theirs), f"{ratio:.2f} of its time", *verdict]


def speedup_row(work, ours, peer, theirs, at_least=None):
    """A row under ``HEADER``, for a target of being so many times faster."""
    ratio = theirs / ours
    verdict = [f"at least {at_least:,}", yes_no(ratio >= at_least)] if at_least else ["", ""]
    return [work, duration(ours), peer, duration(theirs), f"{ratio:,.1f} times faster", *verdict]


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def yes_no(met):
    return "yes" if met else "**no**"


def print_table(rows, header=HEADER):
    rows = list(rows)
    if rows:
        for cells in [header, ["---"] * len(header), *rows]:
            print("| " + " | ".join(cells) + " |")
        print(flush=True)


def print_machine():
    packages = ["numpy", "pandas", "statsmodels", "numba"]
    facts = [
        f"{platform.system()} {platform.machine()}",
        f"{os.cpu_count()} cores",
        f"Python {platform.python_version()}",
        *(f"{name} {metadata.version(name)}" for name in packages),
        *(f"{name}={value}" for name, value in os.environ.items() if name.endswith("NUM_THREADS")),
    ]
    print(", ".join(facts), end="\n\n", flush=True)


def run_sections(description, sections):
    """Run the functions named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(
        description=description,
        epilog="\n".join(f"{name:12}{section.__doc__}" for name, section in by_name.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("section", nargs="*", help="those listed below; all by default")
    names = parser.parse_args().section or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {list(by_name)}")
    print_machine()
    for name in names:
        print(f"### {by_name[name].__doc__.rstrip('.')}\n", flush=True)
        by_name[name]()
