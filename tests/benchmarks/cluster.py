"""Fit the wide workload from Parquet, on two local workers of 1 GB each.

    python tests/benchmarks/cluster.py [--rows 5e7]

The files (about 90 bytes a row) go to a temporary folder, which is removed afterwards.
Times are also given in reads: plain passes that only load every partition.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from tramdag_sm import Colr

BETA = np.linspace(-0.5, 0.5, 10)
NAMES = [f"x{j}" for j in range(BETA.size)]
FORMULA = "y ~ " + " + ".join(NAMES)


def write_partition(number, n_rows, folder):
    random = np.random.default_rng(number)
    x = random.normal(size=(BETA.size, n_rows))
    z = random.logistic(size=n_rows) - BETA @ x
    frame = pd.DataFrame(x.T, columns=NAMES).assign(y=z + 0.3 * np.sinh(z / 2))
    path = Path(folder) / f"part.{number:04}.parquet"
    frame.to_parquet(path, compression=None, use_dictionary=False)


def peak_bytes():
    """The calling process's peak resident memory."""
    status = Path("/proc/self/status")
    if not status.exists():
        return getattr(memory := psutil.Process().memory_info(), "peak_wset", memory.rss)
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=float, default=5e7)
    parser.add_argument("--partition-rows", type=float, default=5e5)
    arguments = parser.parse_args()
    size = int(min(arguments.partition_rows, arguments.rows))
    count = round(arguments.rows / size)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, memory_limit="1GB", **options) as cluster,
        Client(cluster) as client,
    ):
        client.gather(client.map(write_partition, range(count), n_rows=size, folder=folder))
        workers, data = set(client.nthreads()), dd.read_parquet(folder)
        on_disk = sum(path.stat().st_size for path in Path(folder).iterdir())
        read = timed(data.map_partitions(lambda part: part.iloc[:1].copy()).compute)[1]
        res, seconds = timed(lambda: Colr(FORMULA, data).fit())
        summary_seconds = timed(res.summary)[1]
        peaks = client.run(peak_bytes)
    misses = np.abs(res.params[NAMES] - BETA) / res.bse[NAMES]
    print(f"rows: {res.nobs:,} in {data.npartitions} partitions, {on_disk / 1e9:.1f} GB of Parquet")
    print(f"one read: {read:.1f} s")
    print(f"fit: {seconds:.1f} s = {seconds / read:.1f} reads; summary: {summary_seconds:.2f} s")
    print(f"passes: {res.mle_retvals['passes']}; converged: {res.converged}")
    print(f"largest error of a coefficient: {misses.max():.2f} standard errors")
    print("peak worker memory:", ", ".join(f"{peak / 1e6:.0f} MB" for peak in peaks.values()))
    print(f"peak client memory: {peak_bytes() / 1e6:.0f} MB")
    print(f"workers restarted: {len(workers - set(peaks))}")


if __name__ == "__main__":
    main()
