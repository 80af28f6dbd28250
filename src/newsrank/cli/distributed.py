"""`--processes N`: PyTorch's launcher runs this same command N times."""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from newsrank.core.errors import WorkerLost

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = 1
CHECKPOINT_SECONDS = 3600  # after a signal, for the workers to end their step and save it


def status_after(signal_number: int) -> int:
    """The exit status by which shells tell that a signal ended a command."""
    return 128 + signal_number


def is_first_worker() -> bool:
    """The first worker speaks for all. A lone process is the first."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def shared_among(processes: int) -> Iterator[None]:
    """In a worker, joins the job. In the command that the user started, runs the workers and exits.

    `torchrun` starts workers too, so they are known by their environment.
    """
    is_worker = "WORLD_SIZE" in os.environ
    if processes > 1 and not is_worker:
        with tempfile.TemporaryDirectory() as logs:
            sys.exit(_launch(processes, Path(logs)))
    from newsrank.ops import distributed

    with distributed.joined():
        yield


def _launch(processes: int, logs: Path) -> int:
    logging.disable()  # the launcher's own account of starts and failures
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, Std
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    # The launcher expands `${local_rank}` in arguments, and reads `$$` as `$`.
    arguments = [argument.replace("$", "$$") for argument in sys.argv[1:]]
    into_logs = dict.fromkeys(range(1, processes), Std.ALL)
    with _on_loopback() as port:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=processes,
            run_id="newsrank",
            rdzv_backend="static",
            rdzv_endpoint=f"{LOOPBACK}:{port}",
            rdzv_configs={"rank": 0},
            max_restarts=0,
            shutdown_timeout=CHECKPOINT_SECONDS,
            logs_specs=DefaultLogsSpecs(str(logs), redirects=into_logs),
        )
        try:
            elastic_launch(config, sys.executable)("-m", "newsrank", *arguments)
        except SignalException as stop:
            return status_after(stop.sigval)
        except ChildFailedError as error:
            statuses = {rank: failure.exitcode for rank, failure in error.failures.items()}
            return _report_failure(statuses, logs)
    return 0


@contextmanager
def _on_loopback() -> Iterator[int]:
    """Keeps the job off the network, and yields the port on which its workers meet.

    A store listens on every interface unless it is handed a socket, and the launcher has no option
    for that. But its store shares the server of an earlier multi-tenant store on the same port.
    """
    from torch.distributed import TCPStore

    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(LOOPBACK_INTERFACE)
    listener = socket.create_server((LOOPBACK, 0))
    _, port = listener.getsockname()
    store = TCPStore(
        LOOPBACK, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
    )
    yield store.port


def _report_failure(statuses: dict[int, int], logs: Path) -> int:
    """Sees to it that the user gets one message, and returns the job's exit status.

    `statuses` are those of the workers that failed, by rank. Minus N is death by signal N.
    """
    # Once a worker has failed, the launcher ends the others with SIGTERM.
    terminated = (-signal.SIGTERM, status_after(signal.SIGTERM))
    causes = {rank: status for rank, status in statuses.items() if status not in terminated}
    if not causes:
        return status_after(signal.SIGTERM)
    if causes.get(0, 0) > 0:  # the first worker has said why
        return causes[0]
    lowest_status = min(causes.values())
    if lowest_status < 0:
        raise WorkerLost(f"A process of this job was killed by signal {-lowest_status}.")
    rank = min(causes)
    (errors,) = logs.glob(f"*/attempt_0/{rank}/stderr.log")
    sys.stderr.write(errors.read_text(errors="replace"))
    return causes[rank]
