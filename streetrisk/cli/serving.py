"""The `streetrisk serve` and `streetrisk worker` commands."""

import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streetrisk.cli.console import open_context
from streetrisk.errors import InvalidInputError, UnavailableError

if TYPE_CHECKING:
    from streetrisk.service.context import Context

_STOP_TIMEOUT_S = 5
_WORKER_COMMAND = (sys.executable, "-m", "streetrisk", "worker", "--stop-with-input")

_log = logging.getLogger(__name__)


def start_server(
    host: Annotated[str, typer.Option(help="Any address other than loopback requires an access key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    with_worker: Annotated[bool, typer.Option("--worker/--no-worker", help="Also start a worker process.")] = True,
    demo: Annotated[bool, typer.Option("--demo", help="Add central Helsinki as the area helsinki-demo.")] = False,
) -> None:
    """Serve the REST API and the map layers."""
    from streetrisk.api.app import create_app
    from streetrisk.api.security.route_policy import is_loopback
    from streetrisk.api.server import Server
    from streetrisk.service.admin.access_keys import load_valid_keys
    from streetrisk.service.areas.demo import DEMO_AREA, DEMO_POINT_QUERY, ensure_demo_area
    from streetrisk.service.jobs.dispatch import get_queue_client
    from streetrisk.service.worker.supervisor import supervise_process

    with _open_service_context() as context, ExitStack() as stack:
        is_shared = not is_loopback(host) or context.settings.public_url is not None
        if is_shared and not load_valid_keys(context):
            raise InvalidInputError(
                f"Other machines could reach the service at {context.settings.public_url or host}, and no access key "
                "exists. Run `streetrisk keys create NAME --role write` first."
            )
        listener = stack.enter_context(_open_listener(host, port))
        get_queue_client(context.database)  # Creates DBOS's tables before the worker starts.
        # uvicorn re-raises the signal once it has stopped. Exiting by an exception still stops the worker.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        if with_worker:
            stack.enter_context(supervise_process(_WORKER_COMMAND, _STOP_TIMEOUT_S + 1))
        if demo:
            ensure_demo_area(context)
        server = Server(create_app(context, is_shared=is_shared), context, _STOP_TIMEOUT_S)
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        _log.info("streetrisk is at %s", url)
        if demo:
            _log.info("Try %s/v1/risk?%s and %s/v1/areas/%s/report", url, DEMO_POINT_QUERY, url, DEMO_AREA)
        _freeze_heap()
        server.run([listener])


def start_worker(
    queue: Annotated[
        Literal["all", "models", "light"], typer.Option(help="`models` holds the jobs that can use a GPU.")
    ] = "all",
    health_file: Annotated[
        Path | None, typer.Option(help="A file to touch each second while the worker can reach the database.")
    ] = None,
    stop_with_input: Annotated[bool, typer.Option("--stop-with-input", hidden=True)] = False,
) -> None:
    """Run jobs. By default, `serve` starts one worker itself."""
    from streetrisk.service.jobs.dispatch import WORKER_ROLES
    from streetrisk.service.worker.process import run_worker
    from streetrisk.service.worker.supervisor import stop_with_supervisor

    if stop_with_input:
        stop_with_supervisor()
    roles = WORKER_ROLES if queue == "all" else (queue,)
    stop_event = threading.Event()
    with ExitStack() as worker_stack:
        with _open_service_context() as context:
            worker = worker_stack.enter_context(run_worker(context, roles, health_file))
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: stop_event.set())
            _freeze_heap()
            stop_event.wait()
            # With a timeout: if the database is down, other workers requeue the jobs later.
            requeue_thread = threading.Thread(target=worker.requeue_running_jobs, daemon=True)
            requeue_thread.start()
            requeue_thread.join(_STOP_TIMEOUT_S)
            _log.info("Worker stopped")
        # Exit without unwinding `worker_stack`, which would wait for jobs: a running model cannot be interrupted.
        os._exit(0)


@contextmanager
def _open_service_context() -> Iterator[Context]:
    """Open the context of a long-running process, with its logging and its temporary directory."""
    from streetrisk.logs import configure_logging
    from streetrisk.store.temporary_directory import use_temporary_directory

    with open_context() as context, use_temporary_directory(context.data_dir / "scratch") as temporary_directory:
        os.environ["CPL_TMPDIR"] = str(temporary_directory)  # GDAL defaults to the working directory.
        configure_logging(context.settings.log_level)
        yield context


def _freeze_heap() -> None:
    """Exclude existing objects from garbage collection, which would rescan every library during each large batch."""
    gc.collect()
    gc.freeze()


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UnavailableError(f"Cannot listen on port {port} of {host}: {cause}. Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
