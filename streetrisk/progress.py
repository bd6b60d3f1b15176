"""Progress reporting and cancellation interfaces for long-running operations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and its completed fraction, from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    pass


class ProgressReporter(Protocol):
    """The receiver of an operation's progress: its job, or a command's progress bar."""

    def report_progress(self, stage: str, fraction: float, /) -> None:
        """Record the completed `fraction` of the entire operation. Raises if the job was cancelled."""

    def disable_cancellation(self) -> None:
        """Reject any later cancellation. Call this just before storing results."""


@dataclass(frozen=True)
class CallbackProgressReporter:
    """A `ProgressReporter` for an operation that cannot be cancelled."""

    callback: ProgressCallback = ignore_progress

    def report_progress(self, stage: str, fraction: float) -> None:
        self.callback(stage, fraction)

    def disable_cancellation(self) -> None:
        pass
