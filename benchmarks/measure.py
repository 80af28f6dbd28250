"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(os.environ.get("NEWSRANK_SHARED", Path(__file__).parents[2] / "shared"))
DATA = SHARED / "data"
KB_IN_GB = 2**20

# A child's peak memory starts from its parent's, so a small process stands between.
_RUN_AND_PRINT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(*arguments, cold=False):
    """A command's JSON, with its `wall` seconds and its peak `gb`.

    If `cold`, it finds no cached encodings.
    """
    newsrank = [sys.executable, "-m", "newsrank", *map(str, arguments), "--json"]
    measured = [sys.executable, "-c", _RUN_AND_PRINT_PEAK, *newsrank]
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = dict(os.environ)
        if cold:
            environment["NEWSRANK_CACHE"] = empty_cache
        start = time.perf_counter()
        done = subprocess.run(measured, capture_output=True, text=True, env=environment)
        wall = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    printed, peak_kb = map(json.loads, done.stdout.splitlines())
    figures = printed if isinstance(printed, dict) else {}
    return figures | {"wall": wall, "gb": peak_kb / KB_IN_GB}


def sets(**settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def seconds(work, repeats=1):
    """Of the fastest run."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def yardstick(*jobs):
    """The rates of the usual implementations on this machine, by job."""
    script = SHARED / "tools" / "yardstick.py"
    done = subprocess.run([sys.executable, script, *jobs], capture_output=True, check=True)
    return json.loads(done.stdout)


def row(*cells):
    """Prints a row of a Markdown table."""
    print("|", " | ".join(map(_as_text, cells)), "|", flush=True)


def _as_text(cell):
    if not isinstance(cell, float):
        return str(cell)
    if abs(cell) >= 100:
        return f"{cell:,.0f}"
    if abs(cell) >= 1:
        return f"{cell:.1f}"
    return f"{cell:.3f}"
