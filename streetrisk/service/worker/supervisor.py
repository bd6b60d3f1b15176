"""Supervision of a worker that runs as a child process."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_POLL_INTERVAL_S = 0.2
_RESTART_DELAY_S = 1

_log = logging.getLogger(__name__)


@contextmanager
def supervise_process(command: Sequence[str], stop_timeout_s: float) -> Iterator[None]:
    """Run `command`, and restart it whenever it exits.

    At the end of the block the process is terminated, and killed if it still runs after `stop_timeout_s`.
    """
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.is_set():
            exit_code = _run_until_stopped(command, stop_event, stop_timeout_s)
            if not stop_event.wait(_RESTART_DELAY_S):
                _log.warning("The worker exited with code %s. Restarting it.", exit_code)

    thread = threading.Thread(target=run_loop, name="supervisor")
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def stop_with_supervisor() -> None:
    """Send SIGTERM to this process when its standard input closes.

    That is a pipe from `supervise_process`. It closes even if the supervisor is killed, so no worker is orphaned.
    """

    def wait_for_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()


def _run_until_stopped(command: Sequence[str], stop_event: threading.Event, stop_timeout_s: float) -> int:
    """Run `command` until it exits or `stop_event` is set, and return its exit code."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None and not stop_event.is_set():
            stop_event.wait(_POLL_INTERVAL_S)
        process.terminate()
        try:
            process.wait(stop_timeout_s)
        except subprocess.TimeoutExpired:
            process.kill()
    return process.returncode
