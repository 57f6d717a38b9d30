"""Run other packages' fits in subprocesses.

Each script times itself after its imports, its reading of the data and a warm-up, and prints a
JSON object with ``seconds`` as its last line. ``TRAMDAG_PEER_PYTHON`` names an interpreter that
has tramdag (default: this one); ``Rscript`` is taken from ``PATH``.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
PYTHON = os.environ.get("TRAMDAG_PEER_PYTHON", sys.executable)


def has_tramdag():
    return _found("tramdag", PYTHON, "-c", "import tramdag")


def has_r(package):
    return _found(f"R package {package}", "Rscript", "-e", f"library({package})")


def tramdag(task, *frames, steps=None):
    """Run a task of ``run_tramdag.py``; ``steps`` caps its iterations, to try the script out."""
    limit = ["--steps", str(steps)] if steps else []
    return _run([PYTHON, HERE / "run_tramdag.py", *limit, task], frames)


def r(fitter, frame):
    """Fit ``y`` on all other columns with ``ordinal::clm`` or ``rms::lrm``."""
    return _run(["Rscript", HERE / "run_ordinal.R", fitter], [frame])


def _found(name, *command):
    found = _succeeds(command)
    if not found:
        print(f"Skipped: {name} is not installed for {Path(command[0]).name}.\n")
    return found


@cache
def _succeeds(command):
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, capture_output=True).returncode == 0


def _run(command, frames):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{i}.csv" for i in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        output = subprocess.check_output([*command, *paths], text=True)
    return json.loads(output.splitlines()[-1])
