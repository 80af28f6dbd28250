"""Several processes that serve one port: starting, watching, replacing and stopping them."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, wait

from newsrank.core.errors import UserError
from newsrank.core.progress import log

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
CHECK_SECONDS = 0.2
HEARTBEAT_SECONDS = 5
SILENCE_SECONDS = 120  # after which a worker is taken for hung
STOP_SECONDS = 60  # for a worker to finish its requests and save its snapshot
RETRY_SECONDS = 10  # after a replacement has failed to start

# What a worker does. It calls its argument once it has started, and must be picklable.
Work = Callable[[Callable[[], None]], None]


class _Report(Enum):
    """A worker sends these to its parent, or else the words for why it can't start."""

    ALIVE = auto()
    STARTED = auto()


def run_workers(work: Work, count: int) -> None:
    """Runs until SIGINT or SIGTERM. A worker that dies or hangs is replaced.

    Raises:
        UserError: One of the first workers failed to start, or a later one did and none is left.
    """
    supervisor = _Supervisor(work, count)
    with _noting_stop_signals() as signals:
        try:
            while not signals:
                supervisor.replace_the_lost()
                supervisor.listen()
        finally:
            supervisor.stop()


@contextmanager
def _noting_stop_signals() -> Iterator[list[int]]:
    received: list[int] = []
    earlier_handlers = {}
    for number in STOP_SIGNALS:
        earlier_handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


class _Worker:
    """The parent's view of one."""

    def __init__(self, work: Work, is_replacement: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.reports, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_work_and_report, args=(work, sender))
        self.process.start()
        sender.close()
        self.is_replacement = is_replacement
        self.has_started = False
        self._mistake: str | None = None
        self._silent_seconds = 0.0
        self._checked_at = time.monotonic()

    def _read_reports(self) -> None:
        checked_before = self._checked_at
        self._checked_at = time.monotonic()
        # A longer gap means that the parent was suspended, and its workers may have been too.
        self._silent_seconds += min(self._checked_at - checked_before, HEARTBEAT_SECONDS)
        with suppress(EOFError):
            while self.reports.poll():
                report = self.reports.recv()
                self._silent_seconds = 0
                if report is _Report.STARTED:
                    self.has_started = True
                elif isinstance(report, str):
                    self._mistake = report

    def failure(self) -> str | None:
        """Why it is lost, if it is."""
        status = self.process.exitcode
        self._read_reports()  # after the status, so that its last words are not missed
        if self._mistake:
            return self._mistake
        when = "" if self.has_started else " while it started"
        if status is None:
            is_hung = self._silent_seconds > SILENCE_SECONDS
            return f"A worker hung for {SILENCE_SECONDS} s{when}." if is_hung else None
        if status == -signal.SIGKILL:
            return f"A worker was killed{when}. If memory ran out, use fewer --workers."
        return f"A worker ended with status {status}{when}."

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.reports.close()


class _Supervisor:
    def __init__(self, work: Work, count: int) -> None:
        self._work = work
        self._count = count
        self._workers: list[_Worker] = []
        self._has_lost_one = False
        self._no_start_before = 0.0

    def listen(self) -> None:
        """Returns when a worker has reported or ended, and soon in any case."""
        wait([worker.reports for worker in self._workers], CHECK_SECONDS)

    def replace_the_lost(self) -> None:
        for worker in list(self._workers):
            failure = worker.failure()
            if failure:
                self._give_up_on(worker, failure)
        if time.monotonic() >= self._no_start_before:
            while len(self._workers) < self._count:
                self._workers.append(_Worker(self._work, is_replacement=self._has_lost_one))

    def _give_up_on(self, worker: _Worker, failure: str) -> None:
        worker.kill()
        self._workers.remove(worker)
        self._has_lost_one = True
        if not worker.has_started:
            # The cause may pass, as an outage does, so it must not stop those that still serve.
            is_serving = any(other.has_started for other in self._workers)
            if not (worker.is_replacement and is_serving):
                raise UserError(failure)
            self._no_start_before = time.monotonic() + RETRY_SECONDS
        log.error("%s Another worker will be started.", failure)

    def stop(self) -> None:
        for worker in self._workers:
            worker.process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for worker in self._workers:
            worker.process.join(max(0, deadline - time.monotonic()))
            worker.kill()


def _work_and_report(work: Work, reports: Connection) -> None:
    """A worker's whole life."""
    sending = threading.Lock()

    def report(message: _Report | str) -> None:
        with sending, suppress(BrokenPipeError):  # the parent may be gone
            reports.send(message)

    threading.Thread(target=_live_as_long_as_the_parent, args=[report], daemon=True).start()
    try:
        work(lambda: report(_Report.STARTED))
    except UserError as error:
        report(str(error))
    except KeyboardInterrupt:
        pass  # Ctrl-C reaches the parent too


def _live_as_long_as_the_parent(report: Callable[[_Report], None]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive():
        report(_Report.ALIVE)
        parent.join(HEARTBEAT_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os._exit(1)
