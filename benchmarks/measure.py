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


# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(*arguments, cold=False):
    """A command's JSON, with its `wall` seconds and its peak `gb`. If `cold`, it finds no cached encodings."""
    with tempfile.TemporaryDirectory() as cache:
        start, environment = (
            time.perf_counter(),
            os.environ | ({"NEWSRANK_CACHE": cache} if cold else {}),
        )
        line = [
            sys.executable,
            "-c",
            _LAUNCH,
            sys.executable,
            "-m",
            "newsrank",
            *map(str, arguments),
            "--json",
        ]
        done = subprocess.run(line, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    result, peak = map(json.loads, done.stdout.splitlines())
    return (result if isinstance(result, dict) else {}) | {
        "wall": time.perf_counter() - start,
        "gb": peak / 2**20,
    }


def sets(**settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def seconds(work, repeats=1):
    """Of the fastest run."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def yardstick(*jobs):
    script = SHARED / "tools" / "yardstick.py"
    return json.loads(
        subprocess.run([sys.executable, script, *jobs], capture_output=True, check=True).stdout
    )


def row(*cells):
    """Prints a row of a Markdown table."""
    spelt = (
        x
        if not isinstance(x, float)
        else f"{x:,.0f}"
        if abs(x) >= 100
        else f"{x:.1f}"
        if abs(x) >= 1
        else f"{x:.3f}"
        for x in cells
    )
    print("|", " | ".join(map(str, spelt)), "|", flush=True)
