"""`--processes N`: runs this same command N times, as `torchrun` would."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from newsrank.core.errors import WorkerLost

GRACE_SECONDS = 20


def status_after(signal_number: int) -> int:
    """The exit status by which shells tell that a signal ended a command."""
    return 128 + signal_number


def is_first_worker() -> bool:
    """The first worker speaks for all. A lone process is the first."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def shared_among(processes: int) -> Iterator[None]:
    """In a worker, joins the team. In the command that the user started, runs the workers and exits with them."""
    if processes > 1 and "WORLD_SIZE" not in os.environ:
        sys.exit(_launch(processes))
    from newsrank.ops import distributed

    with distributed.joined():
        yield


def _launch(processes: int) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    shared |= {
        "WORLD_SIZE": processes,
        "LOCAL_WORLD_SIZE": processes,
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    workers = []
    for rank in range(processes):
        own = {
            name: str(value)
            for name, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()
        }
        quiet = subprocess.DEVNULL if rank else None  # the first worker speaks for all
        command = [sys.executable, "-m", "newsrank", *sys.argv[1:]]
        workers.append(subprocess.Popen(command, env=os.environ | own, stdout=quiet, stderr=quiet))

    def pass_on(*_: object) -> None:
        for worker in workers:
            worker.terminate()

    signal.signal(signal.SIGTERM, pass_on)
    signal.signal(signal.SIGINT, pass_on)
    deadline = None
    while None in (codes := [worker.poll() for worker in workers]):
        deadline = deadline or (time.monotonic() + GRACE_SECONDS if any(codes) else None)
        if deadline and time.monotonic() > deadline:
            for worker in workers:
                worker.kill()
        time.sleep(0.05)
    if (codes[0] or 0) < 0:
        raise WorkerLost(f"A process of this job was killed by signal {-(codes[0] or 0)}.")
    return next((code for code in codes if code), 0)
