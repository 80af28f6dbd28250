"""Keeps training's progress safe from Ctrl-C, SIGTERM and kills."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from newsrank.core.errors import Interrupted
from newsrank.models.checkpoint import Checkpoint
from newsrank.ops import distributed
from newsrank.training.state import TrainingState


class _ProcessStatus(NamedTuple):
    checkpoint_is_due: bool
    caught_signals: list[int]


class Checkpointer:
    """Writes a checkpoint now and then, and before a signal stops the run. With None it is idle."""

    def __init__(self, checkpoint: Checkpoint | None, state: TrainingState, seconds: float) -> None:
        self.checkpoint = checkpoint
        self.state = state
        self.seconds_between = seconds
        self._caught_signals: list[int] = []
        # A job of several processes is likelier to lose one, so it saves after its first step.
        self._saved_at = time.monotonic() if distributed.size() == 1 else -math.inf

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Lets the step end before Ctrl-C or SIGTERM acts. A second Ctrl-C stops at once."""
        previous_handlers = {}
        may_set_handlers = threading.current_thread() is threading.main_thread()
        if self.checkpoint is not None and may_set_handlers:
            for number in signal.SIGINT, signal.SIGTERM:
                previous_handlers[number] = signal.signal(number, self._note_signal)
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def after_step(self) -> None:
        """All processes must call it together, so that they save and stop at the same step."""
        if self.checkpoint is None:
            return
        is_due = time.monotonic() - self._saved_at > self.seconds_between
        statuses = distributed.collect(_ProcessStatus(is_due, self._caught_signals.copy()))
        signals = []
        for status in statuses:
            signals += status.caught_signals
        if statuses[0].checkpoint_is_due or signals:
            self.state.save(self.checkpoint)
            self._saved_at = time.monotonic()
        if signals:
            step = self.state.progress.step
            raise Interrupted(f"Stopped at step {step}. Run the same command to go on.", signals[0])

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if signal.SIGINT in self._caught_signals:  # a launcher passes the second on as SIGTERM
            raise KeyboardInterrupt
        self._caught_signals.append(number)
